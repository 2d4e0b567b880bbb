// A TIFF's pixels pass through a ring of lines: a row of tiles, or one line of a strip, and the
// lines above that the next rectangle may ask for again.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "data/pictures/tiff/tiff.h"
#include "formats/safetensors.h"

// Measured against VmHWM.
enum {
    LIBRARY_BYTES = 3 * MIB,         // the pages of libtiff and its codecs that come to be resident
    HANDLE_BYTES = 192 * KIB,        // with the tables of any codec
    MOST_DIRECTORY_BYTES = 64 * MIB, // of one tag
    MOST_UNMAPPED_BYTES = 4 * MIB,   // of a strip, which libtiff reads whole unless it is mapped
    BYTES_BETWEEN_DROPS = MIB,       // decoded, which reads at most twice as much of the map
    FAULT_BYTES = 4 * MIB,           // a line may lie in two huge pages of the file cache
    MOST_SKIPPED_BYTES = 32 * MIB,   // decoded in vain, before a scratch copy is made
    MOST_WINDOW_BYTES = 128 * MIB,   // of Zstandard or LZMA at their highest settings
};

struct tiff {
    struct tiff_file file;
    struct tiff_form form;
    const struct raster *raster;
    const struct view *view;
    int64_t planes, handle_count;
    TIFF **handles; // one for each plane that has a page or a place in a strip to keep

    uint8_t *block; // a tile or a line as libtiff gives it
    int64_t block_line_bytes, undropped_bytes;
    int64_t next_row;      // of the strips
    int64_t skipped_bytes; // decoded only to reach a later line
    int copy;              // a scratch file of decoded lines, or -1

    uint8_t *ring;
    int64_t *rows; // the one that each of its lines holds, or -1
    int64_t lines, line_bytes;
    int64_t left, right; // the columns that they hold
};

// ---- Samples ----

static enum stored_type type_of(struct tiff_form form) {
    static const enum stored_type types[][4] = {
        [SAMPLEFORMAT_UINT] = {STORED_U8, STORED_U16, STORED_U32, STORED_U64},
        [SAMPLEFORMAT_INT] = {STORED_I8, STORED_I16, STORED_I32, STORED_I64},
        [SAMPLEFORMAT_IEEEFP] = {STORED_U8, STORED_F16, STORED_F32, STORED_F64},
    };
    return types[form.number_format][__builtin_ctz(form.bits / 8U)];
}

// What stands in for a sample without data. A mask keeps its own value, if that is a number.
static float filling(const struct tiff *tiff, int64_t channel) {
    const struct view *view = tiff->view;
    if (view->mask)
        return isfinite(tiff->raster->no_data) ? tiff->raster->no_data : -1;
    if (tiff->raster->depth != DEPTH_FLOAT)
        return 0;
    return view->no_data_is_nan ? NAN
           : view->ranges       ? view->ranges[channel % view->shape.channels].low
                                : 0;
}

// Spreads `count` pixels of one plane over the ring's line for `row`, from column `left` on. A
// block that the writer left out is `absent`.
static tly_status unpack(const struct tiff *tiff, const uint8_t *from, int64_t plane, int64_t row,
                         int64_t left, int64_t count, bool absent) {
    const struct raster *raster = tiff->raster;
    int64_t channels = raster->shape.channels, stride = tiff->planes;
    int bits = tiff->form.bits;
    uint8_t *to = tiff->ring + row % tiff->lines * tiff->line_bytes +
                  ((left - tiff->left) * channels + plane) * raster->depth;
    count *= channels / stride;
    if (raster->depth == DEPTH_FLOAT) {
        enum stored_type type = type_of(tiff->form);
        for (int64_t index = 0; index < count; index++) {
            float value = type == STORED_F32
                              ? ((const float *)from)[index]
                              : (float)stored_number(type, from + index * (bits / 8));
            bool is_extreme = !(fabsf(value) < 3.4e38F); // writers round FLT_MAX in the tag
            if (raster->has_no_data && (absent || value == raster->no_data || is_extreme))
                value = filling(tiff, (plane + index * stride) % channels);
            else if (!isfinite(value))
                return FAIL(TLY_INVALID,
                            "has a value that is not finite, at row %" PRId64 ", column %" PRId64
                            ", and declares no no-data value",
                            row, left + index * stride / channels);
            ((float *)to)[index * stride] = value;
        }
    } else if (stride == 1 && bits == 8 * (int)raster->depth) {
        memcpy(to, from, (size_t)(count * raster->depth));
    } else if (raster->depth == DEPTH_16) {
        for (int64_t index = 0; index < count; index++)
            ((uint16_t *)to)[index * stride] = bits == 16
                                                   ? ((const uint16_t *)from)[index]
                                                   : (uint16_t)packed_sample(from, index, bits);
    } else {
        uint32_t white = raster->colours == COLOURS_PALETTE ? UINT8_MAX : (1U << bits) - 1;
        for (int64_t index = 0; index < count; index++)
            to[index * stride] =
                (uint8_t)(bits == 8 ? from[index]
                                    : packed_sample(from, index, bits) * UINT8_MAX / white);
    }
    if (!raster->has_no_data || bits != 8 || raster->depth != DEPTH_8)
        return TLY_OK;
    if (tiff->view->mask || raster->colours == COLOURS_GREY || raster->colours == COLOURS_BANDS) {
        for (int64_t index = 0; index < count; index++)
            if (absent || (float)to[index * stride] == raster->no_data)
                to[index * stride] = (uint8_t)fminf(fmaxf(filling(tiff, 0), 0), UINT8_MAX);
    } else if (raster->colours == COLOURS_RGB && plane == stride - 1) {
        // One colour with that value may just be saturated, so all three must have it.
        for (uint8_t *rgb = to - plane; rgb < to - plane + count * stride; rgb += channels)
            if ((float)rgb[0] == raster->no_data && rgb[1] == rgb[0] && rgb[2] == rgb[0])
                memset(rgb, 0, 3);
    }
    return TLY_OK;
}

// ---- Filling the ring ----

static tly_status read_block(struct tiff *tiff, int64_t plane, int64_t row, int64_t left,
                             bool *absent) {
    TIFF *handle = tiff->handles[plane % tiff->handle_count];
    uint16_t sample = tiff->form.samples > 1 ? (uint16_t)plane : 0;
    bool tiled = tiff->form.tile_width;
    uint32_t block = tiled ? libtiff.ComputeTile(handle, (uint32_t)left, (uint32_t)row, 0, sample)
                           : libtiff.ComputeStrip(handle, (uint32_t)row, sample);
    int64_t bytes = tiff->block_line_bytes * size_max(tiff->form.tile_height, 1);
    memset(tiff->block, 0, (size_t)bytes);
    *absent = libtiff.GetStrileByteCount(handle, block) == 0;
    if (*absent)
        return TLY_OK;
    errno = 0, tiff->file.message[0] = '\0';
    int64_t done = tiled ? libtiff.ReadEncodedTile(handle, block, tiff->block, bytes)
                         : libtiff.ReadScanline(handle, tiff->block, (uint32_t)row, sample);
    tiff->undropped_bytes += bytes;
    if (tiff->file.map && tiff->undropped_bytes >= BYTES_BETWEEN_DROPS) {
        madvise(tiff->file.map, (size_t)tiff->file.bytes, MADV_DONTNEED);
        tiff->undropped_bytes = 0;
    }
    return done < 0 || tiff->file.message[0] ? tiff_file_failure(&tiff->file) : TLY_OK;
}

// Reads the blocks that begin at `top`, across the ring's columns.
static tly_status read_blocks(struct tiff *tiff, int64_t top) {
    struct tiff_form form = tiff->form;
    int64_t bottom = size_min(top + size_max(form.tile_height, 1), form.height);
    int64_t width = form.tile_width ? form.tile_width : form.width;
    for (int64_t row = top; row < bottom; row++)
        tiff->rows[row % tiff->lines] = -1;
    for (int64_t left = tiff->left; left < tiff->right; left += width)
        for (int64_t plane = 0; plane < tiff->planes; plane++) {
            bool absent;
            TRY(read_block(tiff, plane, top, left, &absent));
            for (int64_t row = top; row < bottom; row++)
                TRY(unpack(tiff, tiff->block + (row - top) * tiff->block_line_bytes, plane, row,
                           left, size_min(width, tiff->right - left), absent));
        }
    for (int64_t row = top; row < bottom; row++)
        tiff->rows[row % tiff->lines] = row;
    return TLY_OK;
}

// In the copy, each line is followed by a byte that says that it is there.
static bool read_from_copy(struct tiff *tiff, int64_t row) {
    int64_t bytes = tiff->line_bytes, start = row * (bytes + 1);
    char is_there = 0;
    if (tiff->copy < 0 || pread(tiff->copy, &is_there, 1, start + bytes) != 1 || !is_there)
        return false;
    bool read =
        pread(tiff->copy, tiff->ring + row % tiff->lines * bytes, (size_t)bytes, start) == bytes;
    tiff->rows[row % tiff->lines] = read ? row : -1;
    return read;
}

static bool write_to_copy(const struct tiff *tiff, int64_t row) {
    int64_t bytes = tiff->line_bytes, start = row * (bytes + 1);
    return pwrite(tiff->copy, tiff->ring + row % tiff->lines * bytes, (size_t)bytes, start) ==
               bytes &&
           pwrite(tiff->copy, "1", 1, start + bytes) == 1;
}

// A compressed strip can only be read on from its start, so going up a long one would take
// quadratic time. Once as much has been decoded in vain as the picture holds, its lines are also
// kept in a scratch file. If that cannot be written, reading is slow but still right.
static tly_status read_down_to(struct tiff *tiff, int64_t row) {
    if (read_from_copy(tiff, row))
        return TLY_OK;
    uint32_t strip_lines = UINT32_MAX;
    libtiff.GetField(tiff->handles[0], TIFFTAG_ROWSPERSTRIP, &strip_lines);
    int64_t top = tiff->form.compression == COMPRESSION_NONE ? row : row - row % strip_lines;
    if (tiff->next_row > top && tiff->next_row <= row)
        top = tiff->next_row;
    tiff->skipped_bytes += row - top > OVERLAP_LINES ? (row - top) * tiff->line_bytes : 0;
    if (tiff->copy < 0 &&
        tiff->skipped_bytes > size_max(tiff->form.height * tiff->line_bytes, MOST_SKIPPED_BYTES))
        file_open_scratch(&tiff->copy);
    tiff->next_row = 0;
    for (bool copying = tiff->copy >= 0; top <= row; top++) {
        TRY(read_blocks(tiff, top));
        copying = copying && write_to_copy(tiff, top);
    }
    tiff->next_row = top;
    return TLY_OK;
}

static tly_status find_line(void *context, int64_t row, int64_t left, int64_t count,
                            const uint8_t **line) {
    struct tiff *tiff = context;
    struct tiff_form form = tiff->form;
    if (left < tiff->left || left + count > tiff->right) {
        int64_t width = form.tile_width ? form.tile_width : form.width;
        tiff->left = left - left % width;
        tiff->right = size_min(round_up(left + count, width), form.width);
        memset(tiff->rows, -1, (size_t)tiff->lines * sizeof *tiff->rows);
    }
    if (tiff->rows[row % tiff->lines] != row)
        TRY(form.tile_width ? read_blocks(tiff, row - row % form.tile_height)
                            : read_down_to(tiff, row));
    *line = tiff->ring + row % tiff->lines * tiff->line_bytes +
            (left - tiff->left) * tiff->raster->shape.channels * tiff->raster->depth;
    return TLY_OK;
}

// ---- Opening ----

// What libtiff takes from the heap for one handle.
static int64_t handle_bytes(const struct tiff *tiff, const struct tiff_layout *layout) {
    struct tiff_form form = layout->form;
    int64_t height = form.tile_height ? form.tile_height : layout->strip_lines;
    int64_t width = form.tile_width ? form.tile_width : form.width;
    int64_t decoded = size_multiply(height, tiff->block_line_bytes);
    int64_t codec = 2 * tiff->block_line_bytes; // a predictor's lines
    if (form.compression == COMPRESSION_JPEG)   // lines, and a progressive tile's coefficients
        codec = 192 * width + (form.tile_width ? size_multiply(2, decoded) : 0);
    if (form.compression >= COMPRESSION_CCITTRLE && form.compression <= COMPRESSION_CCITTFAX4)
        codec = 20 * width;
    if (form.compression == COMPRESSION_ZSTD || form.compression == COMPRESSION_LZMA)
        codec += 512 * KIB + size_min(decoded, MOST_WINDOW_BYTES);
    if (form.compression == COMPRESSION_WEBP || form.compression == COMPRESSION_LERC)
        codec = size_add(512 * KIB + 4 * height * width, size_multiply(3, decoded));
    int64_t directory = 2 * layout->directory_bytes + 16 * layout->blocks;
    int64_t stored = tiff->file.mapped ? FAULT_BYTES : layout->largest_block;
    return size_add(HANDLE_BYTES + directory + stored, codec);
}

static void release(void *context) {
    struct tiff *tiff = context;
    for (int64_t index = 0; index < tiff->handle_count && tiff->handles[index]; index++)
        libtiff.Close(tiff->handles[index]);
    if (tiff->file.map)
        munmap(tiff->file.map, (size_t)tiff->file.bytes);
    if (tiff->copy >= 0)
        close(tiff->copy);
}

static tly_status open_handles(struct tiff *tiff, const struct tiff_layout *layout) {
    for (int64_t index = 0; index < tiff->handle_count; index++) {
        TRY(tiff_file_open(&tiff->file, layout->directories[index % layout->pages],
                           &tiff->handles[index]));
        TIFF *handle = tiff->handles[index];
        struct tiff_form form = tiff_prepare(handle);
        int64_t bytes = form.tile_width ? libtiff.TileSize(handle) : libtiff.ScanlineSize(handle);
        if (memcmp(&form, &tiff->form, sizeof form) != 0 ||
            bytes != tiff->block_line_bytes * size_max(form.tile_height, 1))
            return DAMAGED("its strips or tiles are not of the size that its directory implies");
    }
    return TLY_OK;
}

tly_status decode_tiff(struct decoding *decoding) {
    struct raster *raster = &decoding->raster;
    struct tiff tiff = {
        .file = {decoding->file, decoding->file_bytes, .most_allocation = MOST_DIRECTORY_BYTES},
        .raster = raster,
        .view = &decoding->view,
        .copy = -1,
    };
    decoding->in_pieces = true;
    decoding->library_bytes = LIBRARY_BYTES;
    struct tiff_layout layout;
    TRY(tiff_find_layout(decoding, &tiff.file, &layout));
    struct tiff_form form = tiff.form = layout.form;
    int64_t channels = raster->shape.channels;
    tiff.planes = form.planar || layout.pages > 1 ? channels : 1;
    tiff.handle_count = form.tile_width ? layout.pages : tiff.planes;
    tiff.file.mapped =
        !form.tile_width && !layout.reversed_bits && layout.largest_block > MOST_UNMAPPED_BYTES;

    int64_t height = size_max(form.tile_height, 1);
    int64_t width = form.tile_width ? form.tile_width : form.width;
    struct pair reach = resize_reach(raster, decoding->view);
    raster->most_columns = size_min(round_up(reach.width, width) + width, form.width);
    tiff.block_line_bytes = divide_up(width * channels / tiff.planes * form.bits, 8);
    tiff.lines = size_min(height + (form.tile_width ? OVERLAP_LINES : reach.height), form.height);
    tiff.line_bytes = raster->most_columns * channels * raster->depth;

    int64_t sizes[] = {sizeof tiff, tiff.handle_count * (int64_t)sizeof(TIFF *),
                       tiff.lines * (int64_t)sizeof *tiff.rows, tiff.lines * tiff.line_bytes,
                       height * tiff.block_line_bytes};
    int64_t heap = size_multiply(tiff.handle_count, handle_bytes(&tiff, &layout));
    if (tiff.file.mapped)
        heap = size_add(heap, 2 * (BYTES_BETWEEN_DROPS + tiff.block_line_bytes));
    TRY(decoding_reserve(decoding, sizes[0] + sizes[1] + sizes[2] + sizes[3] + sizes[4], heap));
    if (!decoding->buffer)
        return TLY_OK;

    struct tiff *kept = work_buffer_take(decoding->buffer, sizes[0]);
    tiff.handles = memset(work_buffer_take(decoding->buffer, sizes[1]), 0, (size_t)sizes[1]);
    tiff.rows = work_buffer_take(decoding->buffer, sizes[2]);
    tiff.ring = work_buffer_take(decoding->buffer, sizes[3]);
    tiff.block = work_buffer_take(decoding->buffer, sizes[4]);
    tiff.file.most_allocation = heap;
    *kept = tiff;
    raster->find_line = find_line;
    raster->context = kept;
    decoding->release = release;
    return open_handles(kept, &layout);
}
