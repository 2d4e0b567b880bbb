// How a picture is wanted, whatever its file holds.
#pragma once

#include "ops/input.h"

// The bytes of a sample. White is 255, 65535 or 1; a file's floats and signed or 32-bit integers
// are never scaled or clipped on the way to DEPTH_FLOAT.
enum depth { DEPTH_8 = 1, DEPTH_16 = 2, DEPTH_FLOAT = 4 };

// A mask's pixel is an int32_t: a palette's index, a grey level, or MASK_COLOUR | 0xRRGGBB for a
// colour that is not a grey. A float that is not whole is rounded and marked as a fraction, and the
// value that a TIFF declares to be no data is marked too.
enum { MASK_COLOUR = 1 << 24, MASK_FRACTION = 1 << 25, MASK_NO_DATA = 1 << 26 };

static inline int32_t mask_value_of_colour(const uint8_t colour[3]) {
    bool grey = colour[0] == colour[1] && colour[1] == colour[2];
    return grey ? colour[0] : MASK_COLOUR | colour[0] << 16 | colour[1] << 8 | colour[2];
}

// The values in a file that become 0 and 1.
struct pixel_range {
    float low, high;
};

struct view {
    struct shape shape;       // of the whole picture; a height of 0 keeps its own size
    enum input_resize resize; // how it gets that size
    enum depth depth;         // 8 or float
    bool mask;                // resized by nearest neighbour; `depth` and the channels are not used
    int level;                // of a TIFF's pyramid; 0 is the largest
    int64_t widest;           // rectangle that will be read, which saves memory; 0 for any
    int64_t page; // of a TIFF's stack, counting from 1; with 0, its pages must be the channels
    // For each channel of a picture of more than 8 bits, read as DEPTH_FLOAT; or NULL. Pixels
    // without data are filled with its low end, or with 0.
    const struct pixel_range *ranges;
    bool no_data_is_nan; // instead
};

struct rectangle {
    int64_t top, left, height, width;
};
