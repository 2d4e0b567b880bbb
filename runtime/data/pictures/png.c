// PNG, read and written by libpng.
#include <errno.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "data/pictures/format.h"

// Mostly zlib's. The library also holds a few lines, of up to 8 bytes a pixel.
enum { READER_BYTES = 64 * KIB, WRITER_BYTES = 384 * KIB, BYTES_PER_COLUMN = 24 };
enum { MOST_EXIF_BYTES = 60 * KIB };

static void on_error(png_structp png, const char *message) {
    error_set("%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void use_own_byte_order(png_structp png) {
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
}

// ---- Reading ----

// Cameras put the orientation first, so the start of a long block is enough.
static tly_status read_exif(struct decoding *decoding, const uint8_t *exif, int64_t count) {
    uint8_t block[sizeof EXIF_PREFIX + MOST_EXIF_BYTES] = EXIF_PREFIX;
    count = size_min(count, MOST_EXIF_BYTES);
    memcpy(block + sizeof EXIF_PREFIX, exif, (size_t)count);
    return decoding_exif(decoding, block, count + (int64_t)sizeof EXIF_PREFIX);
}

static void read_palette(png_structp png, png_infop info, struct raster *raster) {
    png_colorp colours = NULL;
    png_bytep alphas = NULL;
    int colour_count = 0, alpha_count = 0;
    png_get_PLTE(png, info, &colours, &colour_count);
    png_get_tRNS(png, info, &alphas, &alpha_count, NULL);
    raster->colours = COLOURS_PALETTE;
    for (int index = 0; index < 256; index++) {
        png_color colour = index < colour_count ? colours[index] : (png_color){0};
        uint8_t alpha = index < alpha_count ? alphas[index] : UINT8_MAX;
        memcpy(raster->palette[index], (uint8_t[]){colour.red, colour.green, colour.blue, alpha},
               4);
    }
}

static tly_status read_file(struct decoding *decoding, png_structp png, png_infop info) {
    png_init_io(png, decoding->file);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); // ours have a better message
    png_set_chunk_malloc_max(png, (size_t)decoding->file_bytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    // Some writers get zlib's header or sum wrong. Each chunk's own sum is checked.
    png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
#ifdef PNG_IGNORE_ADLER32
    png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);
#endif
    png_read_info(png, info);

    bool indexed = png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE;
    bool keyed = !indexed && png_get_valid(png, info, PNG_INFO_tRNS);
    struct shape shape = {png_get_image_height(png, info), png_get_image_width(png, info),
                          png_get_channels(png, info) + keyed};
    struct raster *raster = &decoding->raster;
    TRY(decoding_set_shape(decoding, shape, png_get_bit_depth(png, info) > 8 ? DEPTH_16 : DEPTH_8));
    if (indexed)
        read_palette(png, info, raster);
    png_bytep exif = NULL;
    png_uint_32 exif_bytes = 0;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif))
        TRY(read_exif(decoding, exif, exif_bytes));
    TRY(decoding_reserve_pixels(decoding, READER_BYTES + BYTES_PER_COLUMN * shape.width +
                                              2 * (int64_t)exif_bytes));
    if (!decoding->buffer)
        return TLY_OK;

    (indexed ? png_set_packing : png_set_expand)(png);
    use_own_byte_order(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    int64_t length = shape.width * shape.channels * raster->depth;
    if ((int64_t)png_get_rowbytes(png, info) != length)
        return DAMAGED("its header contradicts itself");
    for (int64_t row = 0; row < passes * shape.height; row++)
        png_read_row(png, raster->pixels + row % shape.height * length, NULL);
    png_read_end(png, NULL);
    return TLY_OK;
}

static tly_status read_guarded(struct decoding *decoding, png_structp png, png_infop info) {
    errno = 0;
    if (!setjmp(png_jmpbuf(png)))
        return read_file(decoding, png, info);
    if (errno == ENOMEM)
        return OUT_OF_MEMORY();
    return feof(decoding->file) ? CUT_SHORT() : DAMAGED(tly_error());
}

tly_status decode_png(struct decoding *decoding) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    tly_status status = info ? read_guarded(decoding, png, info) : OUT_OF_MEMORY();
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

// ---- Writing ----

struct writing {
    const struct png_request *request;
    png_structp png;
    png_infop info;
    uint8_t *line;
};

static tly_status write_lines(const struct writing *writing, FILE *stream) {
    static const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
    const struct png_request *request = writing->request;
    png_structp png = writing->png;
    png_init_io(png, stream);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_compression_level(png, 1);
    png_set_filter(png, 0, PNG_FILTER_NONE);
    png_set_IHDR(png, writing->info, (png_uint_32)request->shape.width,
                 (png_uint_32)request->shape.height, 8 * (int)request->depth,
                 request->palette ? PNG_COLOR_TYPE_PALETTE : types[request->shape.channels - 1],
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (request->palette)
        png_set_PLTE(png, writing->info, (png_const_colorp)request->palette, 256);
    png_write_info(png, writing->info);
    png_write_chunk(png, (png_const_bytep)PNG_MARK, (png_const_bytep) "tensortally", 11);
    use_own_byte_order(png);
    for (int64_t row = 0; row < request->shape.height; row++) {
        TRY(request->fill_line(request->context, row, writing->line));
        png_write_row(png, writing->line);
    }
    png_write_end(png, NULL);
    return TLY_OK;
}

static tly_status write_guarded(void *context, FILE *stream, const char *path) {
    const struct writing *writing = context;
    errno = 0;
    if (!setjmp(png_jmpbuf(writing->png)))
        return write_lines(writing, stream);
    if (errno == ENOMEM)
        return OUT_OF_MEMORY();
    return FAIL(TLY_FAILED, "%s: %s", path, ferror(stream) ? strerror(errno) : tly_error());
}

tly_status picture_write_lines(const char *path, const struct png_request *request) {
    struct writing writing = {
        .request = request,
        .png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning),
        .line = malloc((size_t)(request->shape.width * request->shape.channels * request->depth)),
    };
    writing.info = png_create_info_struct(writing.png);
    tly_status status = writing.info && writing.line
                            ? atomic_file_write(path, write_guarded, &writing)
                            : OUT_OF_MEMORY();
    png_destroy_write_struct(&writing.png, &writing.info);
    free(writing.line);
    return status;
}

int64_t picture_writer_bytes(int64_t width) {
    return WRITER_BYTES + BYTES_PER_COLUMN * width;
}

static tly_status copy_line(void *context, int64_t row, void *line) {
    const struct bitmap *picture = context;
    int64_t length = picture->shape.width * picture->shape.channels;
    memcpy(line, picture->pixels + row * length, (size_t)length);
    return TLY_OK;
}

tly_status picture_write_png(const char *path, const struct bitmap *picture) {
    return picture_write_lines(
        path, &(struct png_request){picture->shape, DEPTH_8, NULL, copy_line, (void *)picture});
}
