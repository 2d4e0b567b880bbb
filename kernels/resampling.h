// Makes each pixel of a picture from at most two lines and two columns of another: enlarging,
// shrinking and padding.
#pragma once

#include "kernels/picture.h"
#include "kernels/variants.h"

// Along one axis: input `first`, mixed with `share` of the next. Below 0 there is only `fill`.
struct blend {
    int64_t first;
    float share;
};

struct resampling {
    int64_t images;
    struct picture input, output;
    struct blend (*blend_at)(const void *context, bool across, int64_t output);
    const void *context;
    float fill;

    const void *values; // the input, or the output's gradient
    void *result;       // the output, or the input's gradient
    bool add;           // to the gradient
    bool bf16_values, bf16_result;
};

// Each is run on a struct resampling.
struct resampling_kernels {
    thread_job *forward, *gradient;
};
DECLARE_VARIANTS(struct resampling_kernels, resampling);
