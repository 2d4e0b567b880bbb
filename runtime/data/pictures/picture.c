#include "data/pictures/picture.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "data/pictures/format.h"

// The decoder's blocks are few, and each is rounded up.
enum { ROUNDING_BYTES = 64 * ROOM_ALIGNMENT, MAGIC_BYTES = 16 };

#define MAGIC(at, text) at, sizeof(text) - 1, text
static const struct format {
    const char *name;
    size_t magic_offset, magic_length;
    const char *magic;
    picture_surveyor *survey; // NULL if it cannot be read
    picture_decoder *decode;
} formats[] = {
    {"JPEG", MAGIC(0, "\xFF\xD8\xFF"), survey_jpeg, decode_jpeg},
    {"PNG", MAGIC(0, "\x89PNG\r\n\x1A\n"), survey_png, decode_with_stb},
    {"BMP", MAGIC(0, "BM"), survey_bmp, decode_with_stb},
    {"GIF", MAGIC(0, "GIF8"), survey_gif, decode_with_stb},
    {"PGM", MAGIC(0, "P5"), survey_pnm, decode_pnm},
    {"PPM", MAGIC(0, "P6"), survey_pnm, decode_pnm},
    {"PBM", MAGIC(0, "P1"), NULL, NULL},
    {"PBM", MAGIC(0, "P4"), NULL, NULL},
    {"plain-text PGM", MAGIC(0, "P2"), NULL, NULL},
    {"plain-text PPM", MAGIC(0, "P3"), NULL, NULL},
    {"TIFF", MAGIC(0, "II*\0"), NULL, NULL},
    {"TIFF", MAGIC(0, "MM\0*"), NULL, NULL},
    {"TIFF", MAGIC(0, "II+\0"), NULL, NULL},
    {"TIFF", MAGIC(0, "MM\0+"), NULL, NULL},
    {"WebP", MAGIC(8, "WEBP"), NULL, NULL},
    {"AVIF", MAGIC(4, "ftypavi"), NULL, NULL},
    {"HEIC", MAGIC(4, "ftyphe"), NULL, NULL},
    {"HEIC", MAGIC(4, "ftypmif1"), NULL, NULL},
    {"HEIC", MAGIC(4, "ftypmsf1"), NULL, NULL},
    {"JPEG XL", MAGIC(0, "\xFF\x0A"), NULL, NULL},
    {"JPEG XL", MAGIC(4, "JXL "), NULL, NULL},
    {"JPEG 2000", MAGIC(4, "jP  "), NULL, NULL},
    {"Photoshop", MAGIC(0, "8BPS"), NULL, NULL},
};

static const char *const extensions[] = {"jpg",  "jpeg", "jpe",  "jfif", "png", "bmp",  "gif",
                                         "pgm",  "ppm",  "pnm",  "pbm",  "tif", "tiff", "webp",
                                         "heic", "heif", "avif", "jxl",  "jp2", "psd",  "tga",
                                         "dng",  "cr2",  "cr3",  "nef",  "arw", NULL};

struct opened {
    const struct format *format;
    struct survey survey;
};

static tly_status find_format(struct opened *opened) {
    char start[MAGIC_BYTES + 1] = {0};
    if (fread(start, 1, MAGIC_BYTES, opened->survey.file) == 0)
        return FAIL(TLY_INVALID, "the file is empty");
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        const struct format *format = &formats[index];
        if (memcmp(start + format->magic_offset, format->magic, format->magic_length) == 0) {
            opened->format = format;
            return TLY_OK;
        }
    }
    if (start[strspn(start, "\xEF\xBB\xBF \t\r\n")] == '<')
        return FAIL(TLY_INVALID, "is not a picture: it looks like a web page");
    return FAIL(TLY_INVALID, "is not a picture in a known format (JPEG, PNG, BMP, GIF, PGM, PPM)");
}

static tly_status survey_file(struct opened *opened) {
    TRY(find_format(opened));
    if (!opened->format->survey)
        return FAIL(TLY_INVALID, "%s pictures are not supported; convert it to JPEG or PNG",
                    opened->format->name);
    if (opened->survey.file_bytes > MOST_PICTURE_BYTES)
        return FAIL(TLY_INVALID, "the file is larger than the limit of %d MiB",
                    MOST_PICTURE_BYTES >> 20);
    rewind(opened->survey.file);
    return opened->format->survey(&opened->survey);
}

static tly_status open_file(const char *path, bool whole, struct opened *opened) {
    *opened = (struct opened){.survey = {.whole = whole, .orientation = 1}};
    int descriptor = -1;
    TRY(file_open(path, &descriptor, &opened->survey.file_bytes));
    opened->survey.file = fdopen(descriptor, "rb");
    if (opened->survey.file)
        return TLY_OK;
    close(descriptor);
    return OUT_OF_MEMORY();
}

static tly_status close_file(const char *path, struct opened *opened, tly_status status) {
    if (ferror(opened->survey.file))
        status = FAIL(TLY_INVALID, "the file cannot be read");
    fclose(opened->survey.file);
    return status == TLY_OK ? TLY_OK : FAIL(status, "%s: %s", path, tly_error());
}

bool picture_is_likely(const char *path) {
    const char *dot = strrchr(path, '.');
    if (dot && !strchr(dot, '/'))
        return text_find_word(dot + 1, extensions) >= 0;
    struct opened opened;
    return open_file(path, false, &opened) == TLY_OK &&
           close_file(path, &opened, find_format(&opened)) == TLY_OK;
}

tly_status picture_inspect(const char *path, struct picture_facts *facts) {
    struct opened opened;
    TRY(open_file(path, false, &opened));
    TRY(close_file(path, &opened, survey_file(&opened)));
    const struct survey *survey = &opened.survey;
    bool sideways = is_sideways(survey->orientation);
    *facts = (struct picture_facts){
        .height = sideways ? survey->width : survey->height,
        .width = sideways ? survey->height : survey->width,
        .decoder_bytes = room_needed(survey->work_bytes) + ROUNDING_BYTES,
    };
    return TLY_OK;
}

static tly_status decode(struct opened *opened, struct shape shape, enum input_resize resize,
                         struct room room, uint8_t *pixels) {
    TRY(survey_file(opened));
    if (opened->survey.work_bytes > room.bytes)
        return FAIL(TLY_INVALID, "the file has changed since it was checked");
    rewind(opened->survey.file);
    struct raster raster = {.orientation = opened->survey.orientation};
    TRY(opened->format->decode(&opened->survey, &room, &raster));
    return resize_raster(raster, shape, resize, room, pixels);
}

tly_status picture_read(const char *path, struct shape shape, enum input_resize resize,
                        struct room room, uint8_t *pixels) {
    struct opened opened;
    TRY(open_file(path, true, &opened));
    return close_file(path, &opened, decode(&opened, shape, resize, room, pixels));
}

tly_status picture_load(const char *path, struct picture *picture) {
    *picture = (struct picture){0};
    struct picture_facts facts;
    TRY(picture_inspect(path, &facts));
    struct room room;
    TRY(room_reserve(facts.decoder_bytes, &room));
    struct shape shape = {facts.height, facts.width, 3};
    uint8_t *pixels = malloc((size_t)(shape.height * shape.width * shape.channels));
    tly_status status =
        pixels ? picture_read(path, shape, INPUT_REFUSE, room, pixels) : OUT_OF_MEMORY();
    room_release(&room);
    if (status == TLY_OK)
        *picture = (struct picture){shape, pixels};
    else
        free(pixels);
    return status;
}
