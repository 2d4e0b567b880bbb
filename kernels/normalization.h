// Batch norm's loops over [pixels][channels]. The arithmetic per channel is the caller's.
#pragma once

#include "kernels/bf16.h"
#include "kernels/variants.h"
#include "kernels/view.h"

struct normalization {
    struct span pixels;
    int64_t channels;
    const float *input;
    struct input_view view;            // or the input is this, whose parts must be read as stored
    const float *mean, *scale, *shift; // normalised = (input - mean) * scale + shift

    const float *residual;        // optional; added before the activation
    struct activation activation; // the gradients find its input again, so they allow no residual

    const float *gradient; // of the output; g below is this, taken through the activation
    const float *gradient_mean, *gradient_tilt;

    float *result; // may be any of the arrays that have pixels
    bool add;
    struct {
        bool input, residual, gradient, result;
    } bf16; // such an array holds bfloat16, whatever its pointer's type

    double *sums;     // [2][channels], added to
    double *partials; // normalization_partials() bytes of rubbish
};

// Each thread's two sums per channel, padded for a vector that starts at the last.
static inline int64_t normalization_stride(int64_t channels) {
    return (channels + 15 + 7) / 8 * 8;
}

static inline int64_t normalization_partials(int threads, int64_t channels) {
    return threads * 2 * normalization_stride(channels) * (int64_t)sizeof(double);
}

static inline void add_partials(double *sums, const double *partials, int threads,
                                int64_t channels) {
    for (int row = 0; row < 2 * threads; row++)
        for (int64_t channel = 0; channel < channels; channel++)
            sums[row % 2 * channels + channel] +=
                partials[row * normalization_stride(channels) + channel];
}

struct normalization_kernels {
    // Sums input and input^2, in double precision.
    void (*sum)(const struct processor *, struct normalization);
    void (*apply)(const struct processor *, struct normalization);
    // Sums g and g * (input - mean): a few pixels as floats, and those sums in double precision.
    // If there is a result it gets g, and the sums are optional.
    void (*sum_gradient)(const struct processor *, struct normalization);
    // result = scale * (g - gradient_mean - gradient_tilt * (input - mean))
    void (*input_gradient)(const struct processor *, struct normalization);
    // result = scale * g, for fixed statistics
    void (*fixed_input_gradient)(const struct processor *, struct normalization);
};
DECLARE_VARIANTS(struct normalization_kernels, normalization);
