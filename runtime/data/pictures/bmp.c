// BMP. stb_image misreads some forms and lacks others, and checking for those would take more code
// than reading the format does.
#include <stdlib.h>
#include <string.h>

#include "data/pictures/format.h"

enum { FILE_HEADER_BYTES = 14, OS2_BYTES = 12, WINDOWS_BYTES = 40, ALPHA_BYTES = 56 };
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, FIELDS, ALPHA_FIELDS = 6 };

struct bmp {
    struct decoding *decoding;
    int64_t pixels_start, compression;
    int bits;
    bool top_first;
    uint32_t masks[4]; // of red, green, blue and alpha
};

static uint8_t *line_of(const struct bmp *bmp, int64_t row) {
    const struct raster *raster = &bmp->decoding->raster;
    row = bmp->top_first ? row : raster->shape.height - 1 - row;
    return raster->pixels + row * raster->shape.width * raster->shape.channels;
}

static tly_status read_palette(const struct bmp *bmp, int64_t start, int entry_bytes) {
    struct raster *raster = &bmp->decoding->raster;
    raster->colours = COLOURS_PALETTE;
    int64_t count = size_min((bmp->pixels_start - start) / entry_bytes, 1 << bmp->bits);
    if (count < 1)
        return DAMAGED("it has no palette");
    for (int index = 0; index < 256; index++) {
        uint8_t entry[4] = {0};
        TRY(decoding_read(bmp->decoding, entry, index < count ? entry_bytes : 0));
        memcpy(raster->palette[index], (uint8_t[]){entry[2], entry[1], entry[0], UINT8_MAX}, 4);
    }
    return TLY_OK;
}

// The masks follow the header's first 40 bytes, whether or not it counts them as its own.
static tly_status read_masks(struct bmp *bmp, uint8_t *header, int64_t header_bytes) {
    static const uint32_t of_16_bits[4] = {0x7C00, 0x3E0, 0x1F},
                          of_24_bits[4] = {0xFF0000, 0xFF00, 0xFF};
    memcpy(bmp->masks, bmp->bits == 16 ? of_16_bits : of_24_bits, sizeof bmp->masks);
    if (bmp->compression == PLAIN || bmp->bits <= 8)
        return TLY_OK;
    int64_t count = header_bytes >= ALPHA_BYTES || bmp->compression == ALPHA_FIELDS ? 4 : 3;
    TRY(decoding_read(bmp->decoding, header + WINDOWS_BYTES, 4 * count));
    for (int64_t index = 0; index < count; index++)
        bmp->masks[index] = (uint32_t)little_endian(header + WINDOWS_BYTES + 4 * index, 4);
    return TLY_OK;
}

static bool is_known_form(const struct bmp *bmp) {
    int bits = bmp->bits;
    if (bmp->compression == RUNS_OF_8 || bmp->compression == RUNS_OF_4)
        return bits == (bmp->compression == RUNS_OF_8 ? 8 : 4);
    if (bmp->compression == PLAIN && (bits == 1 || bits == 2 || bits == 4 || bits == 8))
        return true;
    return (bmp->compression == PLAIN || bmp->compression == FIELDS ||
            bmp->compression == ALPHA_FIELDS) &&
           (bits == 16 || bits == 24 || bits == 32);
}

static tly_status read_header(struct bmp *bmp) {
    struct decoding *decoding = bmp->decoding;
    uint8_t start[FILE_HEADER_BYTES + ALPHA_BYTES] = {0}, *header = start + FILE_HEADER_BYTES;
    TRY(decoding_read(decoding, start, FILE_HEADER_BYTES + OS2_BYTES));
    bmp->pixels_start = little_endian(start + 10, 4);
    int64_t header_bytes = little_endian(header, 4), end = FILE_HEADER_BYTES + header_bytes;
    if (header_bytes < OS2_BYTES || bmp->pixels_start < end)
        return DAMAGED("its pixels begin inside its header");
    TRY(decoding_read(decoding, header + OS2_BYTES,
                      size_min(header_bytes, WINDOWS_BYTES) - OS2_BYTES));
    int side_bytes = header_bytes == OS2_BYTES ? 2 : 4;
    int64_t width = (int32_t)little_endian(header + 4, side_bytes);
    int64_t height = (int32_t)little_endian(header + 4 + side_bytes, side_bytes);
    bmp->top_first = height < 0;
    bmp->bits = (int)little_endian(header + (side_bytes == 2 ? 10 : 14), 2);
    bmp->compression = little_endian(header + 16, 4);
    if (!is_known_form(bmp))
        return FAIL(TLY_INVALID, "BMP of %d bits with compression %d is not supported", bmp->bits,
                    (int)bmp->compression);
    TRY(read_masks(bmp, header, header_bytes));
    struct shape shape = {llabs(height), width, bmp->bits <= 8 ? 1 : bmp->masks[3] ? 4 : 3};
    TRY(decoding_set_shape(decoding, shape, DEPTH_8));
    fseeko(decoding->file, end, SEEK_SET);
    return bmp->bits <= 8 ? read_palette(bmp, end, side_bytes == 2 ? 3 : 4) : TLY_OK;
}

static void unpack_line(const struct bmp *bmp, const uint8_t *from, uint8_t *to) {
    struct shape shape = bmp->decoding->raster.shape;
    for (int64_t column = 0; bmp->bits <= 8 && column < shape.width; column++)
        to[column] = (uint8_t)packed_sample(from, column, bmp->bits);
    for (int64_t channel = 0; bmp->bits > 8 && channel < shape.channels; channel++) {
        uint32_t mask = bmp->masks[channel];
        int shift = mask ? __builtin_ctz(mask) : 0, bytes = bmp->bits / 8;
        int64_t white = size_max(mask >> shift, 1);
        for (int64_t column = 0; column < shape.width; column++) {
            int64_t value = (little_endian(from + column * bytes, bytes) & mask) >> shift;
            to[column * shape.channels + channel] =
                (uint8_t)(white == UINT8_MAX ? value : (value * UINT8_MAX + white / 2) / white);
        }
    }
}

// Pairs of bytes: a count and what it repeats, or 0 and one of these, or 0 and a count of pixels
// that follow. Pixels that are skipped have the first colour.
static tly_status read_runs(const struct bmp *bmp) {
    enum { END_OF_LINE, END_OF_PICTURE, MOVE };
    struct decoding *decoding = bmp->decoding;
    struct shape shape = decoding->raster.shape;
    memset(decoding->raster.pixels, 0, (size_t)shape_size(shape));
    for (int64_t row = 0, column = 0; row < shape.height;) {
        uint8_t pair[2], run[256];
        TRY(decoding_read(decoding, pair, 2));
        int64_t count = pair[0] ? pair[0] : pair[1];
        if (pair[0]) {
            memset(run, pair[1], (size_t)count);
        } else if (pair[1] == END_OF_PICTURE) {
            break;
        } else if (pair[1] == END_OF_LINE) {
            row++, column = 0;
        } else if (pair[1] == MOVE) {
            TRY(decoding_read(decoding, pair, 2));
            column += pair[0], row += pair[1], count = 0;
        } else {
            TRY(decoding_read(decoding, run, 2 * divide_up(count * bmp->bits, 16)));
        }
        for (int64_t index = 0; index < count && column < shape.width; index++)
            line_of(bmp, row)[column++] = (uint8_t)packed_sample(run, index, bmp->bits);
    }
    return TLY_OK;
}

tly_status decode_bmp(struct decoding *decoding) {
    struct bmp bmp = {.decoding = decoding};
    TRY(read_header(&bmp));
    struct shape shape = decoding->raster.shape;
    int64_t length = divide_up(shape.width * bmp.bits, 8), padded = round_up(length, 4);
    bool runs = bmp.compression == RUNS_OF_8 || bmp.compression == RUNS_OF_4;
    if (bmp.pixels_start + (runs ? 0 : padded * (shape.height - 1) + length) > decoding->file_bytes)
        return CUT_SHORT();
    TRY(decoding_reserve(decoding, shape_size(shape) + padded, 0));
    if (!decoding->buffer)
        return TLY_OK;

    decoding->raster.pixels = work_buffer_take(decoding->buffer, shape_size(shape));
    uint8_t *line = work_buffer_take(decoding->buffer, padded);
    fseeko(decoding->file, bmp.pixels_start, SEEK_SET);
    if (runs)
        return read_runs(&bmp);
    for (int64_t row = 0; row < shape.height; row++) {
        TRY(decoding_read(decoding, line, row + 1 < shape.height ? padded : length));
        unpack_line(&bmp, line, line_of(&bmp, row));
    }
    return TLY_OK;
}
