// Pixels as a file holds them, and what their samples mean.
#pragma once

#include "data/view.h"

// Grey, grey and alpha, colour, or colour and alpha: these convert into each other.
enum { MOST_PICTURE_CHANNELS = 4 };

enum colour_model {
    COLOURS_GREY,
    COLOURS_RGB,
    COLOURS_INVERTED, // grey, with 0 for white
    COLOURS_CMYK,     // cyan, magenta, yellow and black
    COLOURS_PALETTE,  // one byte
    COLOURS_BANDS,    // measurements, which convert into nothing else
};
enum alpha { ALPHA_NONE, ALPHA_STRAIGHT, ALPHA_MULTIPLIED };

struct raster {
    struct shape shape; // as stored. Alpha follows the colours, and other channels may follow that.
    int orientation;    // EXIF's, 1 to 8
    enum depth depth;
    float white;
    enum colour_model colours;
    enum alpha alpha;
    uint8_t palette[256][4];
    bool has_no_data;
    float no_data; // the sample that stands for a missing one

    // Either all the pixels, or a function that finds up to `most_columns` of a line. What it
    // points to lasts until its next call.
    uint8_t *pixels;
    tly_status (*find_line)(void *context, int64_t row, int64_t left, int64_t count,
                            const uint8_t **line);
    void *context;
    int64_t most_columns;
};

static inline bool is_sideways(int orientation) {
    return orientation >= 5;
}

static inline bool has_alpha(int64_t channels) {
    return channels % 2 == 0;
}

static inline float white_of(enum depth depth) {
    return depth == DEPTH_8 ? 255.0F : depth == DEPTH_16 ? 65535.0F : 1;
}

// Describes whole pixels of 1 to 4 channels.
void raster_describe(struct raster *raster, struct shape shape, enum depth depth);
tly_status raster_line(const struct raster *raster, int64_t row, int64_t left, int64_t count,
                       const uint8_t **line);

// Whether the samples serve a view of that many channels as they are. If not, raster_show makes
// them grey or colour, with alpha if `alpha`, and otherwise on white.
bool raster_is_plain(const struct raster *raster, int64_t channels);
int64_t raster_shown_colours(const struct raster *raster);
void raster_show(const struct raster *raster, const uint8_t *line, int64_t count, bool alpha,
                 float *shown);

int32_t raster_mask_value(const struct raster *raster, const uint8_t *line, int64_t column);
