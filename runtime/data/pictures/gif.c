// Walks a GIF to the end of its first frame, which is the one used.
#include "data/pictures/format.h"

enum { EXTENSION = 0x21, FRAME = 0x2C };

static tly_status skip_palette(struct survey *survey, int flags) {
    return survey_skip(survey, flags & 0x80 ? 6 << (flags & 7) : 0);
}

// One byte, then blocks that each begin with their length.
static tly_status skip_blocks(struct survey *survey) {
    uint8_t block[UINT8_MAX];
    for (uint8_t length = 1; length > 0;) {
        TRY(survey_read(survey, block, length));
        TRY(survey_read(survey, &length, 1));
    }
    return TLY_OK;
}

tly_status survey_gif(struct survey *survey) {
    uint8_t header[13];
    TRY(survey_read(survey, header, sizeof header));
    TRY(survey_set_size(survey, little_endian(header + 8, 2), little_endian(header + 6, 2)));
    survey->work_bytes = survey->height * survey->width * 9; // two canvases and a mask
    TRY(skip_palette(survey, header[10]));

    uint8_t kind = 0;
    TRY(survey_read(survey, &kind, 1));
    while (kind == EXTENSION) {
        TRY(skip_blocks(survey));
        TRY(survey_read(survey, &kind, 1));
    }
    if (kind != FRAME)
        return DAMAGED("it has no frame");
    uint8_t frame[9];
    TRY(survey_read(survey, frame, sizeof frame));
    TRY(skip_palette(survey, frame[8]));
    return survey->whole ? skip_blocks(survey) : TLY_OK;
}
