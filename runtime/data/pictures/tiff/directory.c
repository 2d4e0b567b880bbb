#include "data/pictures/tiff/directory.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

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

struct search {
    struct tiff_file *file;
    TIFF *handle;
    struct tiff_layout *layout;
};

// Goes to the directory at that offset, or the next for 0.
static tly_status go_to(const struct search *search, uint64_t directory) {
    search->file->bytes_read = 0, search->file->complaint[0] = '\0';
    bool read = directory ? libtiff.SetSubDirectory(search->handle, directory)
                          : libtiff.ReadDirectory(search->handle);
    return read ? TLY_OK : tiff_file_failure(search->file);
}

// A slide's file also holds a thumbnail in strips, and photographs of other proportions.
static bool is_next_level(struct tiff_form above, struct tiff_form form) {
    double height = (double)above.height * form.width / above.width;
    return form.width < above.width && form.samples == above.samples &&
           (form.tile_width || !above.tile_width) &&
           fabs(height - form.height) <= 2 + 2.0 * above.height / above.width;
}

// A pyramid's levels are the first directory's children, if it has any, or else its successors.
static tly_status find_level(const struct search *search, int level) {
    uint64_t children[MOST_LEVELS] = {0}, *listed = NULL;
    uint16_t count = 0;
    if (libtiff.GetField(search->handle, TIFFTAG_SUBIFD, &count, &listed) && count) {
        count = (uint16_t)size_min(count, MOST_LEVELS);
        memcpy(children, listed, count * sizeof *children);
    }
    struct tiff_form above = tiff_prepare(search->handle);
    int found = 0;
    for (int index = 0; found < level && index < (count ? count : MOST_DIRECTORIES); index++) {
        if (!count && libtiff.LastDirectory(search->handle))
            break;
        TRY(go_to(search, count ? children[index] : 0));
        struct tiff_form form = tiff_prepare(search->handle);
        if (above.width && is_next_level(above, form)) {
            above = form;
            found++;
        }
    }
    if (found < level)
        return FAIL(TLY_INVALID, "has no level %d: its smallest is level %d, of %ux%u", level,
                    found, above.height, above.width);
    return TLY_OK;
}

static tly_status add_page(const struct search *search) {
    struct tiff_layout *layout = search->layout;
    TIFF *handle = search->handle;
    layout->directories[layout->pages++] = libtiff.CurrentDirOffset(handle);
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

// Microscopes save a grey page for each channel. Any other stack is taken for its first page.
static tly_status find_pages(const struct search *search, int64_t channels) {
    struct tiff_layout *layout = search->layout;
    while (layout->pages <= channels && layout->pages < MOST_BANDS &&
           !libtiff.LastDirectory(search->handle)) {
        TRY(go_to(search, 0));
        struct tiff_form form = tiff_prepare(search->handle);
        if (memcmp(&form, &layout->form, sizeof form) != 0)
            break;
        TRY(add_page(search));
    }
    return TLY_OK;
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
    raster->tones = TONES_PALETTE;
    return TLY_OK;
}

static tly_status describe(struct decoding *decoding, TIFF *handle, struct tiff_form form) {
    struct raster *raster = &decoding->raster;
    enum depth depth = form.bits <= 8 ? DEPTH_8 : DEPTH_16;
    if (form.number_format != SAMPLEFORMAT_UINT || form.bits > 16)
        depth = DEPTH_FLOAT;
    TRY(decoding_set_shape(decoding, (struct shape){form.height, form.width, form.samples}, depth));
    if (depth == DEPTH_16)
        raster->white = (float)((1 << form.bits) - 1);
    int orientation = short_field(handle, TIFFTAG_ORIENTATION, 1);
    raster->orientation = orientation >= 1 && orientation <= 8 ? orientation : 1;

    int colours = 1;
    if (form.photometric == PHOTOMETRIC_RGB) {
        raster->tones = TONES_COLOUR, colours = 3;
    } else if (form.photometric == PHOTOMETRIC_SEPARATED) {
        raster->tones = TONES_INK, colours = 4;
    } else if (form.photometric == PHOTOMETRIC_PALETTE && depth == DEPTH_8) {
        TRY(read_palette(handle, form.bits, raster));
    } else if (form.photometric == PHOTOMETRIC_MINISWHITE && depth != DEPTH_FLOAT) {
        raster->tones = TONES_NEGATIVE;
    } else if (form.photometric <= PHOTOMETRIC_PALETTE) {
        raster->tones = TONES_GREY;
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
    if (colours == 1 && raster->tones != TONES_PALETTE && form.samples > 1 + !!raster->alpha)
        raster->tones = TONES_BANDS;
    return TLY_OK;
}

// A camera's raw file is a TIFF whose first picture is only a preview.
static bool is_camera_raw(const struct search *search) {
    uint8_t start[10] = {0}, *version = NULL;
    uint16_t children = 0;
    uint64_t *listed = NULL;
    const char *maker = NULL;
    if (pread(search->file->descriptor, start, sizeof start, 0) > 0 && !memcmp(start + 8, "CR", 2))
        return libtiff.CurrentDirOffset(search->handle) != 8;
    return libtiff.GetField(search->handle, TIFFTAG_DNGVERSION, &version) ||
           (long_field(search->handle, TIFFTAG_SUBFILETYPE, 0) & FILETYPE_REDUCEDIMAGE &&
            libtiff.GetField(search->handle, TIFFTAG_MAKE, &maker) &&
            libtiff.GetField(search->handle, TIFFTAG_SUBIFD, &children, &listed));
}

static tly_status search_file(struct decoding *decoding, const struct search *search) {
    struct tiff_layout *layout = search->layout;
    struct view view = decoding->view;
    if (is_camera_raw(search))
        return FAIL(TLY_INVALID,
                    "camera raw pictures are not supported; convert it to JPEG or PNG");
    TRY(find_level(search, view.level));
    layout->form = tiff_prepare(search->handle);
    TRY(check_form(layout->form));
    TRY(describe(decoding, search->handle, layout->form));
    TRY(add_page(search));
    int64_t channels = view.mask || layout->form.samples > 1 ? 1 : view.shape.channels;
    // A later page that is damaged matters only if it would be a channel.
    tly_status status = find_pages(search, channels);
    TRY(channels > 1 ? status : TLY_OK);
    if (layout->pages > 1 && layout->pages != channels) {
        layout->pages = 1;
        decoding->caveat = "only the first of its pages is read; pages are channels if the model's "
                           "input has as many";
    } else if (!view.mask && decoding->raster.alpha && decoding->raster.depth != DEPTH_8 &&
               !has_alpha(view.shape.channels)) {
        decoding->caveat = "its last channel is marked as transparency, and so lays it on white; "
                           "an input with one more channel takes it as it is";
    }
    if (layout->pages > 1) {
        decoding->raster.shape.channels = layout->pages;
        decoding->raster.tones = TONES_BANDS;
    }
    return TLY_OK;
}

tly_status tiff_find_layout(struct decoding *decoding, struct tiff_file *file,
                            struct tiff_layout *layout) {
    *layout = (struct tiff_layout){0};
    struct search search = {file, NULL, layout};
    tly_status status = tiff_file_open(file, 0, &search.handle);
    if (status == TLY_OK)
        status = search_file(decoding, &search);
    if (search.handle)
        libtiff.Close(search.handle);
    return status;
}
