// Brings 8-bit pixels to a model's size and channels.
#ifndef DATA_RESIZE_H
#define DATA_RESIZE_H

#include "data/room.h"
#include "ops/input.h"

// Channels are grey, grey and alpha, colour, or colour and alpha.
enum { MOST_PICTURE_CHANNELS = 4 };

struct raster {
    uint8_t *pixels;
    struct shape shape; // as stored
    int orientation;    // EXIF's, 1 to 8
};

static inline bool is_sideways(int orientation) {
    return orientation >= 5;
}

// Fails if INPUT_REFUSE forbids going from this upright size to `shape`.
tly_status resize_allowed(int64_t height, int64_t width, struct shape shape,
                          enum input_resize resize);
int64_t resize_bytes(int64_t height, int64_t width, struct shape shape);
// May change the source's pixels.
tly_status resize_raster(struct raster source, struct shape shape, enum input_resize resize,
                         struct room room, uint8_t *pixels);

#endif
