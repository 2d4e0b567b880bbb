// What each picture format provides. stb_image trusts its input, so a survey walks the file first:
// it sizes the decoder's memory and refuses what stb_image would misread.
#ifndef DATA_PICTURES_FORMAT_H
#define DATA_PICTURES_FORMAT_H

#include <stdio.h>

#include "base/error.h"
#include "data/resize.h"

struct survey {
    FILE *file; // at its start
    int64_t file_bytes;
    bool whole; // read to the picture's end, not just its header

    int64_t height, width; // as stored
    int orientation;
    int64_t work_bytes; // the most that decoding takes, the pixels included
    int64_t scans_end;  // where a JPEG's last scan ends
};

// No message here names the file.
typedef tly_status picture_surveyor(struct survey *survey);
picture_surveyor survey_jpeg, survey_png, survey_bmp, survey_gif, survey_pnm;

// Reads from the file's start. The pixels, and all else, are taken from `room`.
typedef tly_status picture_decoder(const struct survey *survey, struct room *room,
                                   struct raster *raster);
picture_decoder decode_jpeg, decode_with_stb, decode_pnm;

#define CUT_SHORT() FAIL(TLY_INVALID, "the picture is cut short")
#define DAMAGED(cause) FAIL(TLY_INVALID, "the picture is damaged: %s", cause)

// Records the size, if it is within the limits.
tly_status survey_set_size(struct survey *survey, int64_t height, int64_t width);
tly_status survey_read(struct survey *survey, void *bytes, int64_t count);
tly_status survey_skip(struct survey *survey, int64_t count);

#define EXIF_PREFIX "Exif\0" // with the string's own zero
// Takes the orientation from a block that begins with EXIF_PREFIX.
tly_status survey_exif(struct survey *survey, const uint8_t *block, int64_t count);

static inline int64_t big_endian(const uint8_t *bytes, int count) {
    int64_t value = 0;
    for (int index = 0; index < count; index++)
        value = value << 8 | bytes[index];
    return value;
}

static inline int64_t little_endian(const uint8_t *bytes, int count) {
    int64_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

#endif
