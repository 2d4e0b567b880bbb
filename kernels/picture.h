// Augmentation's arithmetic, on one [height][width][channels] picture. Each function writes
// `target`, or adds to it. Except in picture_move, it may be the array of an operand.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct picture {
    int64_t height, width, channels;
};

// Pixel (y, x) goes to (top + y * down + x * down_by_x, left + y * across_by_y + x * across): a
// shift, with mirrorings and quarter turns.
struct picture_map {
    int64_t top, left;
    int64_t down, down_by_x, across_by_y, across;
};

static inline struct picture_map picture_shift(int64_t top, int64_t left) {
    return (struct picture_map){top, left, 1, 0, 0, 1};
}
struct picture_map picture_map_then(struct picture_map first, struct picture_map second);
struct picture_map picture_map_inverse(struct picture_map);

// The number of the pixel that (y, x) goes to, or -1 if that is outside the picture.
static inline int64_t picture_map_find(struct picture_map map, struct picture picture, int64_t y,
                                       int64_t x) {
    int64_t line = map.top + y * map.down + x * map.down_by_x,
            column = map.left + y * map.across_by_y + x * map.across;
    bool inside = line >= 0 && line < picture.height && column >= 0 && column < picture.width;
    return inside ? line * picture.width + column : -1;
}

// Each target pixel is the source pixel that it maps to, or zero if there is none.
void picture_move(struct picture_map, struct picture from, const float *source, struct picture to,
                  float *target, bool add);

void picture_brighten(struct picture, float amount, const float *source, float *target);
