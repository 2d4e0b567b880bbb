#include "data/pictures/picture.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/display.h"
#include "base/file.h"
#include "data/names.h"
#include "data/pictures/format.h"

enum { MAGIC_BYTES = 16 };

#define MAGIC(at, text) at, sizeof(text) - 1, text
static const struct picture_format {
    const char *name;
    size_t magic_offset, magic_length;
    const char *magic;
    picture_decoder *decode; // NULL if it cannot be read
} formats[] = {
    {"JPEG", MAGIC(0, "\xFF\xD8\xFF"), decode_jpeg},
    {"PNG", MAGIC(0, "\x89PNG\r\n\x1A\n"), decode_png},
    {"BMP", MAGIC(0, "BM"), decode_bmp},
    {"GIF", MAGIC(0, "GIF8"), decode_gif},
    {"PGM", MAGIC(0, "P5"), decode_pnm},
    {"PPM", MAGIC(0, "P6"), decode_pnm},
    {"PBM", MAGIC(0, "P1"), NULL},
    {"PBM", MAGIC(0, "P4"), NULL},
    {"plain-text PGM", MAGIC(0, "P2"), NULL},
    {"plain-text PPM", MAGIC(0, "P3"), NULL},
    {"TIFF", MAGIC(0, "II*\0"), decode_tiff},
    {"TIFF", MAGIC(0, "MM\0*"), decode_tiff},
    {"TIFF", MAGIC(0, "II+\0"), decode_tiff},
    {"TIFF", MAGIC(0, "MM\0+"), decode_tiff},
    {"WebP", MAGIC(8, "WEBP"), NULL},
    {"AVIF", MAGIC(4, "ftypavi"), NULL},
    {"HEIC", MAGIC(4, "ftyphe"), NULL},
    {"HEIC", MAGIC(4, "ftypmif1"), NULL},
    {"HEIC", MAGIC(4, "ftypmsf1"), NULL},
    {"JPEG XL", MAGIC(0, "\xFF\x0A"), NULL},
    {"JPEG XL", MAGIC(4, "JXL "), NULL},
    {"JPEG 2000", MAGIC(4, "jP  "), NULL},
    {"Photoshop", MAGIC(0, "8BPS"), NULL},
};

static const char *const extensions[] = {
    "jpg", "jpeg", "jpe",  "jfif", "png",  "bmp",  "gif",  "pgm", "ppm", "pnm",
    "pbm", "tif",  "tiff", "webp", "heic", "heif", "avif", "jxl", "jp2", "psd",
    "tga", "dng",  "cr2",  "cr3",  "nef",  "arw",  "svs",  "btf", NULL};

struct picture_reader {
    const char *path;
    struct decoding decoding;
    struct work_buffer buffer; // what is left of it
};

static tly_status find_format(FILE *file, const struct picture_format **found) {
    char start[MAGIC_BYTES + 1] = {0};
    if (fread(start, 1, MAGIC_BYTES, file) == 0)
        return FAIL(TLY_INVALID, "the file is empty");
    rewind(file);
    for (const struct picture_format *format = formats; format < formats + COUNT_OF(formats);
         format++)
        if (memcmp(start + format->magic_offset, format->magic, format->magic_length) == 0) {
            *found = format;
            return TLY_OK;
        }
    if (start[strspn(start, "\xEF\xBB\xBF \t\r\n")] == '<')
        return FAIL(TLY_INVALID, "is not a picture: it looks like a web page");
    return FAIL(TLY_INVALID,
                "is not a picture in a known format (JPEG, PNG, TIFF, BMP, GIF, PGM, PPM)");
}

static tly_status open_file(const char *path, struct view view, struct picture_reader *reader) {
    *reader = (struct picture_reader){path, .decoding = {.view = view, .raster.orientation = 1}};
    int descriptor = -1;
    TRY(file_open(path, &descriptor, &reader->decoding.file_bytes));
    reader->decoding.file = fdopen(descriptor, "rb");
    if (reader->decoding.file)
        return TLY_OK;
    close(descriptor);
    return OUT_OF_MEMORY();
}

void picture_close(struct picture_reader *reader) {
    if (!reader)
        return;
    if (reader->decoding.release)
        reader->decoding.release(reader->decoding.raster.context);
    fclose(reader->decoding.file);
}

static tly_status name_file(const struct picture_reader *reader, tly_status status) {
    if (ferror(reader->decoding.file))
        status = FAIL(TLY_INVALID, "the file cannot be read");
    return status == TLY_OK ? TLY_OK : FAIL(status, "%s: %s", reader->path, tly_error());
}

static tly_status decode(struct decoding *decoding) {
    const struct picture_format *format = NULL;
    TRY(find_format(decoding->file, &format));
    if (!format->decode)
        return FAIL(TLY_INVALID, "%s pictures are not supported; convert it to JPEG or PNG",
                    format->name);
    if (decoding->view.level && format->decode != decode_tiff)
        return FAIL(TLY_INVALID, "has no level %d: only a TIFF has a pyramid",
                    decoding->view.level);
    if (decoding->view.page > 1 && !decoding->view.mask && format->decode != decode_tiff)
        return FAIL(TLY_INVALID, "has only page 0: only a TIFF can be a stack");
    TRY(format->decode(decoding));
    return resize_check(&decoding->raster, decoding->view);
}

bool picture_is_likely(const char *path) {
    const char *dot = strrchr(path, '.');
    if (dot && !strchr(dot, '/'))
        return text_find_word(dot + 1, extensions) >= 0;
    struct picture_reader reader;
    if (open_file(path, (struct view){0}, &reader) != TLY_OK)
        return false;
    const struct picture_format *format = NULL;
    bool known = find_format(reader.decoding.file, &format) == TLY_OK;
    picture_close(&reader);
    return known;
}

tly_status picture_survey(const char *path, struct view view, struct picture_facts *facts) {
    struct picture_reader reader;
    TRY(open_file(path, view, &reader));
    const struct decoding *decoding = &reader.decoding;
    tly_status status = name_file(&reader, decode(&reader.decoding));
    picture_close(&reader);
    TRY(status);
    struct shape own = resize_shape(&decoding->raster, (struct view){0});
    *facts = (struct picture_facts){
        .height = own.height,
        .width = own.width,
        .depth = decoding->raster.depth,
        .white = decoding->raster.white,
        .whole = !decoding->in_pieces,
        .decoder_bytes = size_add(
            size_add(decoding->reserved_bytes, work_buffer_needed(sizeof reader) + PATH_MAX),
            resize_work_bytes(&decoding->raster, view)),
        .library_bytes = decoding->library_bytes,
    };
    return TLY_OK;
}

tly_status picture_open(const char *path, struct view view, struct work_buffer buffer,
                        struct picture_reader **reader) {
    *reader = NULL;
    struct picture_reader *made = work_buffer_take(&buffer, sizeof *made);
    char *copy = work_buffer_take(&buffer, PATH_MAX);
    if (!made || !copy)
        return OUT_OF_MEMORY();
    TRY(open_file(path, view, made));
    made->path = strcpy(copy, path); // NOLINT(*insecureAPI*): a longer one could not be opened
    made->buffer = buffer;
    made->decoding.buffer = &made->buffer;
    tly_status status = name_file(made, decode(&made->decoding));
    if (status == TLY_OK)
        *reader = made;
    else
        picture_close(made);
    return status;
}

tly_status picture_fetch(struct picture_reader *reader, struct rectangle part, void *pixels) {
    const struct decoding *decoding = &reader->decoding;
    return name_file(reader,
                     resize_part(&decoding->raster, decoding->view, part, reader->buffer, pixels));
}

const uint8_t *picture_palette_colour(const struct picture_reader *reader, int32_t index) {
    const struct raster *raster = reader ? &reader->decoding.raster : NULL;
    return raster && raster->colours == COLOURS_PALETTE ? raster->palette[index] : NULL;
}

static tly_status visit_every_line(const struct raster *raster) {
    for (int64_t left = 0; raster->find_line && left < raster->shape.width;
         left += raster->most_columns)
        for (int64_t row = 0; row < raster->shape.height; row++) {
            const uint8_t *line = NULL;
            TRY(raster_line(raster, row, left,
                            size_min(raster->most_columns, raster->shape.width - left), &line));
        }
    return TLY_OK;
}

tly_status picture_decode(const char *path, struct view view, struct work_buffer buffer,
                          void *pixels) {
    struct picture_reader *reader = NULL;
    TRY(picture_open(path, view, buffer, &reader));
    const struct raster *raster = &reader->decoding.raster;
    struct shape shape = resize_shape(raster, view);
    tly_status status =
        pixels ? picture_fetch(reader, (struct rectangle){0, 0, shape.height, shape.width}, pixels)
               : name_file(reader, visit_every_line(raster));
    picture_close(reader);
    return status;
}

struct picture_advice picture_tiling_advice(const char *path) {
    struct picture_advice advice;
    snprintf(advice.text, sizeof advice.text,
             "a tiled TIFF is read in pieces; make one with: "
             "vips tiffsave %s %s --tile --bigtiff --compression deflate",
             text_for_shell(path).text,
             text_for_shell(name_format("%s.tif", path_stem(path).text).text).text);
    return advice;
}

tly_status picture_load(const char *path, struct bitmap *picture) {
    *picture = (struct bitmap){0};
    struct view view = {.shape.channels = 3, .depth = DEPTH_8};
    struct picture_facts facts;
    TRY(picture_survey(path, view, &facts));
    struct work_buffer buffer;
    TRY(work_buffer_reserve(facts.decoder_bytes, &buffer));
    view.shape = (struct shape){facts.height, facts.width, 3};
    uint8_t *pixels = malloc((size_t)shape_size(view.shape));
    tly_status status = pixels ? picture_decode(path, view, buffer, pixels) : OUT_OF_MEMORY();
    work_buffer_release(&buffer);
    if (status == TLY_OK)
        *picture = (struct bitmap){view.shape, pixels};
    else
        free(pixels);
    return status;
}
