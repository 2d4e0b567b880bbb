// Augmentation's arithmetic, on one [height][width][channels] picture. Each function writes
// `target`, or adds to it. Except in picture_move, it may be the array of an operand.
#ifndef KERNELS_PICTURE_H
#define KERNELS_PICTURE_H

#include <stdbool.h>
#include <stdint.h>

struct picture {
    int64_t height, width, channels;
};

// Target pixel (y, x) is source pixel (y + down, x + across), or zero if there is none.
// A mirrored source is turned left to right first.
struct picture_move {
    struct picture source, target;
    int64_t down, across;
    bool mirrored;
};
void picture_move(struct picture_move, const float *source, float *target, bool add);

void picture_brighten(struct picture, float amount, const float *source, float *target);
// Scales each value's distance from its channel's mean. The map is its own transpose.
void picture_contrast(struct picture, double factor, const float *source, float *target, bool add);

// (x - mean) / max(deviation, 1 / sqrt(values)), over the whole picture.
void picture_standardize(struct picture, const float *source, float *target);
void picture_standardize_gradient(struct picture, const float *source, const float *gradient,
                                  float *target, bool add);

#endif
