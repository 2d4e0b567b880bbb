// What reference.c and agreement_test.c must agree on: the images and labels of a case.
//
// For NAME.cfg, libdarknet leaves NAME.weights (random), NAME.trained (those after CASE_STEPS
// updates, if it trains) and NAME.expected. That holds floats: the batch's outputs, head after
// head; the number of boxes in the first image and six values for each; then each step's loss.
#pragma once

#include "base/random.h"

enum { CASE_STEPS = 2, CASE_BOXES = 3 };
#define CASE_THRESHOLD 0.005F

static inline float case_draw(int kind, int64_t image, int64_t index) {
    return random_unit(random_mix(random_mix((uint64_t)kind, (uint64_t)image), (uint64_t)index));
}

// Both count values in channel, row, column order.
static inline float case_pixel(int64_t image, int64_t index) {
    return case_draw(1, image, index);
}

static inline float case_target(int64_t image, int64_t index) {
    return case_draw(2, image, index);
}

static inline int case_class(int64_t image, int label, int64_t classes) {
    return (int)(case_draw(3, image, label) * (float)classes);
}

// x, y, width and height.
static inline float case_box(int64_t image, int label, int coordinate) {
    float draw = case_draw(4, image, 4 * label + coordinate);
    return coordinate < 2 ? 0.15F + 0.7F * draw : 0.05F + 0.25F * draw;
}
