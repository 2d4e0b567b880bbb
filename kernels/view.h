// An input that is never stored. Its reader works it out, as it reads, from arrays that are.
#pragma once

#include <stdint.h>

#include "kernels/activation.h"

// (value - mean) * scale + shift, with numbers for each channel.
struct channel_norm {
    const float *mean, *scale, *shift;
};

// Some of a view's channels: a stored array, and what is done to it, in this order.
struct view_part { // NOLINT(clang-analyzer-optin.performance.Padding): ordered by meaning
    const void *values;
    int64_t channels;
    bool bf16;
    const float *pixel_norm;      // optional, with `norm`: a mean and a scale for each pixel
    struct channel_norm norm;     // optional
    struct activation activation; // optional
    const float *gate;            // or instead of those three, factors [images][channels]
    int64_t zoom;                 // a stored pixel fills so many rows and columns; at least 1
    int64_t skipped_rows;         // of the first stored row's copies, where a band starts there
};

// The parts' channels lie side by side. Any widths work, but only multiples of this are fast.
enum { VIEW_ALIGNMENT = 16 };

struct input_view {
    const struct view_part *parts;
    int part_count;
};
