// Layer norm and PReLU on [pixels][channels]: each pixel stands alone, and each channel has
// weights.
#pragma once

#include "kernels/normalization.h"

enum pixelwise_function {
    LAYERNORM_OUTPUT,
    LAYERNORM_MOMENTS, // the result has two floats a pixel: see `pixel_norm` in kernels/view.h
    LAYERNORM_INPUT_GRADIENT,
    LAYERNORM_WEIGHT_GRADIENT,
    PRELU_OUTPUT,
    PRELU_INPUT_GRADIENT,
    PRELU_WEIGHT_GRADIENT,
};

struct pixelwise {
    enum pixelwise_function function;
    int64_t pixels, channels;
    const float *input, *gradient; // of the output
    const float *weights, *bias;   // layer norm may have neither
    bool one_weight;               // serves every channel
    float epsilon;

    float *result; // may be either of the arrays that have pixels
    bool add;

    float *weight_gradient, *bias_gradient; // added to, unless NULL
    void *workspace;                        // pixelwise_workspace() bytes, for those two
};

// Each thread has its two sums per channel in double precision, and the latest part in single.
static inline int64_t pixelwise_workspace(int threads, int64_t channels) {
    return normalization_partials(threads, channels) / 2 * 3;
}

struct pixelwise_kernels {
    void (*run)(const struct processor *, struct pixelwise);
};
DECLARE_VARIANTS(struct pixelwise_kernels, pixelwise);
