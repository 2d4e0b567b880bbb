// Finds the picture that a view asks for among a TIFF's directories, and says how it is stored.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "data/pictures/tiff/tiff.h"

enum { MOST_LEVELS = 32, MOST_DIRECTORIES = 64, MOST_BLOCKS = 1 << 22 };
enum { COMPRESSION_APERIO_YCBCR = 33003, COMPRESSION_APERIO_RGB = 33005 };

static uint16_t short_field(TIFF *handle, uint32_t tag, uint16_t otherwise) {
    libtiff.GetField(handle, tag, &otherwise);
    return otherwise;
}

static uint32_t long_field(TIFF *handle, uint32_t tag, uint32_t otherwise) {
    libtiff.GetField(handle, tag, &otherwise);
    return otherwise;
}

struct tiff_form tiff_prepare(TIFF *handle) {
    bool tiled = libtiff.IsTiled(handle);
    struct tiff_form form = {
        .height = long_field(handle, TIFFTAG_IMAGELENGTH, 0),
        .width = long_field(handle, TIFFTAG_IMAGEWIDTH, 0),
        .tile_height = tiled ? long_field(handle, TIFFTAG_TILELENGTH, 0) : 0,
        .tile_width = tiled ? long_field(handle, TIFFTAG_TILEWIDTH, 0) : 0,
        .samples = short_field(handle, TIFFTAG_SAMPLESPERPIXEL, 1),
        .bits = short_field(handle, TIFFTAG_BITSPERSAMPLE, 1),
        .number_format = short_field(handle, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT),
        .compression = short_field(handle, TIFFTAG_COMPRESSION, COMPRESSION_NONE),
        .photometric = short_field(handle, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK),
        .planar = short_field(handle, TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE,
    };
    if (form.number_format == SAMPLEFORMAT_VOID)
        form.number_format = SAMPLEFORMAT_UINT;
    if (form.compression == COMPRESSION_JPEG && form.photometric == PHOTOMETRIC_YCBCR &&
        !form.planar && libtiff.SetField(handle, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB))
        form.photometric = PHOTOMETRIC_RGB;
    return form;
}

// ---- Choosing directories ----

struct tiff_search {
    struct tiff_file *file;
    TIFF *handle;
    struct tiff_layout *layout;
    // What the first page's description says, or 0.
    int64_t declared_channels, declared_pages;
    bool is_microscopy;
};

// Goes to the directory at that offset, or the next for 0.
static tly_status go_to(const struct tiff_search *search, uint64_t directory) {
    search->file->bytes_read = 0, search->file->message[0] = '\0';
    bool read = directory ? libtiff.SetSubDirectory(search->handle, directory)
                          : libtiff.ReadDirectory(search->handle);
    return read ? TLY_OK : tiff_file_failure(search->file);
}

// Philips's scanners pad each level to whole tiles. Returns by how much such a level is smaller
// than the one above, or 0 if it is not one.
static int64_t padded_ratio(struct pair above, struct tiff_form form) {
    if (!form.tile_width || !form.tile_height || form.width % form.tile_width ||
        form.height % form.tile_height)
        return 0;
    for (int64_t ratio = 2; ratio <= 4; ratio *= 2)
        if (llabs(form.width - above.width / ratio) < form.tile_width &&
            llabs(form.height - above.height / ratio) < form.tile_height)
            return ratio;
    return 0;
}

// Moves `size` down to that level, if `form` is the next. A slide's file also holds a thumbnail in
// strips, and photographs of other proportions.
static bool is_next_level(struct tiff_form above, struct tiff_form form, struct pair *size) {
    if (!above.width || form.samples != above.samples || (above.tile_width && !form.tile_width) ||
        (uint64_t)form.width * form.height >= (uint64_t)above.width * above.height)
        return false;
    int64_t ratio = padded_ratio(*size, form);
    double slope = (double)above.height / above.width;
    if (!ratio && fabs(slope * form.width - form.height) > 2 + 2 * slope)
        return false;
    *size = (struct pair){size_min(form.height, ratio ? divide_up(size->height, ratio) : TOO_LARGE),
                          size_min(form.width, ratio ? divide_up(size->width, ratio) : TOO_LARGE)};
    return true;
}

static int list_children(TIFF *handle, uint64_t children[MOST_LEVELS]) {
    uint64_t *listed = NULL;
    uint16_t count = 0;
    if (!libtiff.GetField(handle, TIFFTAG_SUBIFD, &count, &listed) || !count)
        return 0;
    count = (uint16_t)size_min(count, MOST_LEVELS);
    memcpy(children, listed, count * sizeof *children);
    return count;
}

// A pyramid's levels are the directory's children, if it has any, or else its successors.
static tly_status find_level(const struct tiff_search *search, int level) {
    uint64_t children[MOST_LEVELS] = {0};
    int count = list_children(search->handle, children), found = 0;
    struct tiff_form above = tiff_prepare(search->handle);
    struct pair *size = &search->layout->size;
    *size = (struct pair){above.height, above.width};
    for (int index = 0; found < level && index < (count ? count : MOST_DIRECTORIES); index++) {
        if (!count && libtiff.LastDirectory(search->handle))
            break;
        TRY(go_to(search, count ? children[index] : 0));
        struct tiff_form form = tiff_prepare(search->handle);
        if (is_next_level(above, form, size)) {
            above = form;
            found++;
        }
    }
    if (found < level)
        return FAIL(TLY_INVALID, "has no level %d: its smallest is level %d, of %ux%u", level,
                    found, above.height, above.width);
    return TLY_OK;
}

static tly_status measure_page(const struct tiff_search *search) {
    struct tiff_layout *layout = search->layout;
    TIFF *handle = search->handle;
    layout->directory_bytes = size_max(layout->directory_bytes, search->file->bytes_read);
    layout->reversed_bits |= short_field(handle, TIFFTAG_FILLORDER, 0) == FILLORDER_LSB2MSB;
    layout->strip_lines =
        size_max(layout->strip_lines, size_min(long_field(handle, TIFFTAG_ROWSPERSTRIP, UINT32_MAX),
                                               layout->form.height));
    uint32_t blocks =
        layout->form.tile_width ? libtiff.NumberOfTiles(handle) : libtiff.NumberOfStrips(handle);
    if (blocks > MOST_BLOCKS)
        return FAIL(TLY_INVALID, "has more than %d strips or tiles", MOST_BLOCKS);
    layout->blocks = size_max(layout->blocks, blocks);
    uint64_t size = (uint64_t)search->file->bytes;
    for (uint32_t block = 0; block < blocks; block++) {
        uint64_t bytes = libtiff.GetStrileByteCount(handle, block);
        uint64_t start = libtiff.GetStrileOffset(handle, block);
        if (bytes > size || (bytes && start > size - bytes))
            return CUT_SHORT();
        layout->largest_block = size_max(layout->largest_block, (int64_t)bytes);
    }
    return layout->largest_block ? TLY_OK : DAMAGED("it has no pixels");
}

static int64_t number_after(const char *text, const char *key, int64_t otherwise) {
    const char *found = strstr(text, key);
    return found ? strtoll(found + strlen(key), NULL, 10) : otherwise;
}

// ImageJ, OME-TIFF and tifffile each say there what a stack's pages are.
static void read_description(struct tiff_search *search) {
    const char *text = "";
    libtiff.GetField(search->handle, TIFFTAG_IMAGEDESCRIPTION, &text);
    const char *axes = strstr(text, "\"axes\": \"");
    bool imagej = strncmp(text, "ImageJ=", 7) == 0;
    search->is_microscopy = imagej || strstr(text, "<OME") || strstr(text, ":OME");
    search->declared_pages = imagej ? number_after(text, "images=", 0) : 0;
    if (search->is_microscopy)
        search->declared_channels = number_after(text, imagej ? "channels=" : "SizeC=\"", 1);
    else if (axes && axes[9 + strcspn(axes + 9, "ZT\"")] != '"')
        search->declared_channels = 1;
}

// Goes through the pages of the first one's size, until it has seen `most` or they end, and returns
// how many it saw. It keeps the offset of each, or with `only`, of that one.
static tly_status list_pages(const struct tiff_search *search, int64_t most, int64_t only,
                             int64_t *count) {
    struct tiff_form first = tiff_prepare(search->handle);
    for (*count = 1;; ++*count) {
        if (*count <= (only ? only : MOST_BANDS))
            search->layout->directories[only ? 0 : *count - 1] =
                libtiff.CurrentDirOffset(search->handle);
        if (*count == most || libtiff.LastDirectory(search->handle))
            return TLY_OK;
        TRY(go_to(search, 0));
        struct tiff_form form = tiff_prepare(search->handle);
        if (form.height != first.height || form.width != first.width ||
            long_field(search->handle, TIFFTAG_SUBFILETYPE, 0) & FILETYPE_MASK)
            return TLY_OK;
    }
}

// Microscopes save a grey page for each channel. Of any other stack, the user must choose a page.
static tly_status choose_pages(const struct tiff_search *search, struct view view) {
    int64_t channels =
        view.mask || tiff_prepare(search->handle).samples > 1 ? 1 : view.shape.channels;
    int64_t count = 0;
    tly_status status = list_pages(search, view.page ? view.page : channels + 1, view.page, &count);
    TRY(channels > 1 || view.page ? status : TLY_OK); // a damaged directory may not be a page
    search->layout->pages = view.page ? 1 : count;
    if (count == 1 && search->declared_pages > 1 && view.page != 1)
        return FAIL(TLY_INVALID,
                    "is a stack of %" PRId64
                    " pages in ImageJ's own layout, of which only --page 0 "
                    "can be read; save it as OME-TIFF",
                    search->declared_pages);
    if (view.page > count && !(view.mask && count == 1)) // one mask may serve every page
        return FAIL(TLY_INVALID, "has no page %" PRId64 ": its last is page %" PRId64,
                    view.page - 1, count - 1);
    if (view.page || count == 1 ||
        (count == channels && count <= MOST_BANDS &&
         (!search->declared_channels || search->declared_channels == count)))
        return TLY_OK;
    return FAIL(TLY_INVALID, "is a stack whose pages are not the model's channels; --page N says "
                             "which page to read, counting from 0");
}

// ---- What the samples mean ----

static tly_status check_form(struct tiff_form form) {
    static const uint16_t compressions[] = {
        COMPRESSION_NONE,      COMPRESSION_LZW,      COMPRESSION_ADOBE_DEFLATE,
        COMPRESSION_DEFLATE,   COMPRESSION_JPEG,     COMPRESSION_PACKBITS,
        COMPRESSION_ZSTD,      COMPRESSION_LZMA,     COMPRESSION_WEBP,
        COMPRESSION_LERC,      COMPRESSION_CCITTRLE, COMPRESSION_CCITTFAX3,
        COMPRESSION_CCITTFAX4,
    };
    bool known = false;
    for (size_t index = 0; index < COUNT_OF(compressions); index++)
        known |= form.compression == compressions[index];
    if (form.compression == COMPRESSION_APERIO_YCBCR ||
        form.compression == COMPRESSION_APERIO_RGB || form.compression == COMPRESSION_JP2000)
        return FAIL(TLY_INVALID, "JPEG 2000 inside a TIFF is not supported; convert it with: "
                                 "vips tiffsave SLIDE OUT.tif --tile --pyramid --bigtiff "
                                 "--compression jpeg");
    if (!known || !libtiff.IsCODECConfigured(form.compression))
        return FAIL(TLY_INVALID, "TIFF's compression %d is not supported", form.compression);

    bool whole_bytes = form.bits == 16 || form.bits == 32;
    if (!(form.number_format == SAMPLEFORMAT_UINT && (whole_bytes || form.bits < 16)) &&
        !(form.number_format == SAMPLEFORMAT_INT && (whole_bytes || form.bits == 8)) &&
        !(form.number_format == SAMPLEFORMAT_IEEEFP && whole_bytes) &&
        !(form.number_format <= SAMPLEFORMAT_IEEEFP && form.bits == 64))
        return FAIL(TLY_INVALID, "TIFF's sample format %d of %d bits is not supported",
                    form.number_format, form.bits);
    if (form.samples > MOST_BANDS)
        return FAIL(TLY_INVALID, "has more than %d channels", MOST_BANDS);
    if (!form.samples || !form.bits || !form.tile_width != !form.tile_height ||
        size_max(form.tile_height, form.tile_width) > MOST_PICTURE_SIDE)
        return DAMAGED("its directory is wrong");
    return TLY_OK;
}

static tly_status read_palette(TIFF *handle, int bits, struct raster *raster) {
    uint16_t *colours[3];
    if (!libtiff.GetField(handle, TIFFTAG_COLORMAP, colours, colours + 1, colours + 2))
        return DAMAGED("it has no palette");
    int shift = 0; // some writers fill only the low bytes
    for (int index = 0; index < 3 << bits; index++)
        if (colours[index % 3][index / 3] > UINT8_MAX)
            shift = 8;
    for (int index = 0; index < 1 << bits; index++) {
        for (int colour = 0; colour < 3; colour++)
            raster->palette[index][colour] = (uint8_t)(colours[colour][index] >> shift);
        raster->palette[index][3] = UINT8_MAX;
    }
    raster->colours = COLOURS_PALETTE;
    return TLY_OK;
}

// Whether the palette only shows intensities, each colour rising with the index.
static bool is_ramp(const struct raster *raster) {
    for (int index = 1; index < 256; index++)
        for (int colour = 0; colour < 3; colour++)
            if (raster->palette[index][colour] < raster->palette[index - 1][colour])
                return false;
    return true;
}

// GDAL's tag holds a number as text. libtiff gives its length too, unless it knows the tag.
static void read_no_data(TIFF *handle, struct raster *raster) {
    const TIFFField *field = libtiff.FindField(handle, TIFFTAG_GDAL_NODATA, TIFF_ASCII);
    uint32_t length = sizeof(struct short_text);
    const char *text = NULL;
    if (field && libtiff.FieldPassCount(field))
        libtiff.GetField(handle, TIFFTAG_GDAL_NODATA, &length, &text);
    else if (field)
        libtiff.GetField(handle, TIFFTAG_GDAL_NODATA, &text);
    struct short_text copy;
    snprintf(copy.text, sizeof copy.text, "%.*s", (int)size_min(length, 100), text ? text : "");
    double value = NAN; // which stands for any that is not finite
    raster->has_no_data = text && *text;
    raster->no_data = text_to_number(text_trim(copy.text), &value) ? (float)value : NAN;
}

static tly_status describe(struct decoding *decoding, const struct tiff_search *search) {
    struct raster *raster = &decoding->raster;
    struct tiff_form form = search->layout->form;
    struct pair size = search->layout->size;
    TIFF *handle = search->handle;
    enum depth depth = form.bits <= 8 ? DEPTH_8 : DEPTH_16;
    bool has_white = form.number_format == SAMPLEFORMAT_UINT && form.bits <= 16;
    if (!has_white || (form.bits == 16 && raster->has_no_data)) // a float can hold the filling
        depth = DEPTH_FLOAT;
    TRY(decoding_set_shape(decoding, (struct shape){size.height, size.width, form.samples}, depth));
    if (has_white && form.bits > 8)
        raster->white = (float)((1 << form.bits) - 1);
    int orientation = short_field(handle, TIFFTAG_ORIENTATION, 1);
    raster->orientation = orientation >= 1 && orientation <= 8 ? orientation : 1;

    int colours = 1;
    if (form.photometric == PHOTOMETRIC_RGB) {
        raster->colours = COLOURS_RGB, colours = 3;
    } else if (form.photometric == PHOTOMETRIC_SEPARATED) {
        raster->colours = COLOURS_CMYK, colours = 4;
    } else if (form.photometric == PHOTOMETRIC_PALETTE && depth == DEPTH_8) {
        TRY(read_palette(handle, form.bits, raster));
        // A lookup table for display is no part of the measurement.
        if (!decoding->view.mask && decoding->view.shape.channels == 1 && form.bits == 8 &&
            (search->is_microscopy || is_ramp(raster)))
            raster->colours = COLOURS_GREY;
    } else if (form.photometric == PHOTOMETRIC_MINISWHITE && (has_white || !decoding->view.mask)) {
        raster->colours = COLOURS_INVERTED;
    } else if (form.photometric <= PHOTOMETRIC_PALETTE) {
        raster->colours = COLOURS_GREY;
    } else {
        return FAIL(TLY_INVALID,
                    "TIFF's photometric interpretation %d is not supported; convert "
                    "it to RGB or grey",
                    form.photometric);
    }
    if (form.samples < colours)
        return DAMAGED("it has too few channels for its colours");

    uint16_t extra_count = 0, *extras = NULL;
    libtiff.GetField(handle, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    int extra = extra_count && form.samples > colours ? extras[0] : EXTRASAMPLE_UNSPECIFIED;
    raster->alpha = extra == EXTRASAMPLE_ASSOCALPHA   ? ALPHA_MULTIPLIED
                    : extra == EXTRASAMPLE_UNASSALPHA ? ALPHA_STRAIGHT
                                                      : ALPHA_NONE;
    if (colours == 1 && raster->colours != COLOURS_PALETTE && form.samples > 1 + !!raster->alpha)
        raster->colours = COLOURS_BANDS;
    return TLY_OK;
}

// A camera's raw file is a TIFF whose first picture is only a preview.
static bool is_camera_raw(const struct tiff_search *search) {
    uint8_t start[10] = {0}, *version = NULL;
    uint64_t children[MOST_LEVELS];
    const char *maker = NULL;
    if (pread(fileno(search->file->stream), start, sizeof start, 0) > 0 &&
        !memcmp(start + 8, "CR", 2))
        return libtiff.CurrentDirOffset(search->handle) != 8;
    return libtiff.GetField(search->handle, TIFFTAG_DNGVERSION, &version) ||
           (long_field(search->handle, TIFFTAG_SUBFILETYPE, 0) & FILETYPE_REDUCEDIMAGE &&
            libtiff.GetField(search->handle, TIFFTAG_MAKE, &maker) &&
            list_children(search->handle, children));
}

static tly_status search_file(struct decoding *decoding, struct tiff_search *search) {
    struct tiff_layout *layout = search->layout;
    struct view view = decoding->view;
    if (is_camera_raw(search))
        return FAIL(TLY_INVALID,
                    "camera raw pictures are not supported; convert it to JPEG or PNG");
    read_description(search);
    read_no_data(search->handle, &decoding->raster);
    // Either each page has its own levels as children, or each level has its own pages.
    uint64_t children[MOST_LEVELS];
    bool nested = list_children(search->handle, children) > 0;
    TRY(find_level(search, nested ? 0 : view.level));
    TRY(choose_pages(search, view));
    for (int64_t page = 0; page < layout->pages; page++) {
        if (layout->directories[page] != libtiff.CurrentDirOffset(search->handle))
            TRY(go_to(search, layout->directories[page]));
        TRY(nested ? find_level(search, view.level) : TLY_OK);
        layout->directories[page] = libtiff.CurrentDirOffset(search->handle);
        struct tiff_form form = tiff_prepare(search->handle);
        if (page > 0 && memcmp(&form, &layout->form, sizeof form) != 0)
            return FAIL(TLY_INVALID, "its pages are not stored alike; --page N reads one");
        layout->form = form;
        TRY(check_form(form));
        TRY(measure_page(search));
    }
    TRY(describe(decoding, search));
    // Satellites' fourth band is often marked as alpha, and laying it on white would ruin the rest.
    if (decoding->raster.depth != DEPTH_8 && !has_alpha(view.shape.channels))
        decoding->raster.alpha = ALPHA_NONE;
    if (layout->pages > 1) {
        decoding->raster.shape.channels = layout->pages;
        decoding->raster.colours = COLOURS_BANDS;
    }
    return TLY_OK;
}

tly_status tiff_find_layout(struct decoding *decoding, struct tiff_file *file,
                            struct tiff_layout *layout) {
    *layout = (struct tiff_layout){0};
    struct tiff_search search = {file, .layout = layout};
    tly_status status = tiff_file_open(file, 0, &search.handle);
    if (status == TLY_OK)
        status = search_file(decoding, &search);
    if (search.handle)
        libtiff.Close(search.handle);
    return status;
}
