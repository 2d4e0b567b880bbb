// Loops in which each result depends on the same position of its operands, so that any of them
// may be the result's own array.
#pragma once

#include "kernels/activation.h"
#include "kernels/variants.h"

enum elementwise_function {
    ELEMENTWISE_COPY,
    ELEMENTWISE_SUM,              // of `terms`, in order
    ELEMENTWISE_RECTIFY,          // values, times `if_clear` where `reference` is not positive
    ELEMENTWISE_RECTIFY_AND_MARK, // likewise, and writes to `mask` where it was positive
    ELEMENTWISE_MASK,             // values, times `if_set` or `if_clear` as `mask` says
    ELEMENTWISE_ACTIVATE,
    ELEMENTWISE_ACTIVATION_GRADIENT, // of values, at the activation's output or input in
                                     // `reference`
};

struct elementwise {
    enum elementwise_function function;
    int64_t count;
    const void *values, *reference;
    const float *const *terms;
    int term_count;
    uint8_t *mask;
    float if_set, if_clear;
    struct activation activation;
    void *result;
    bool add;
    bool bf16_values, bf16_reference, bf16_result;
    uint64_t bf16_terms; // a bit for each
};

// Zeroes each value with probability `rate` and scales the rest by `scale`.
struct dropout {
    int64_t rows, size;
    int64_t first_position; // of each row's first value: a draw depends on key and position
    uint64_t (*key_of_row)(const void *context, int64_t row);
    const void *context;
    float rate, scale;
    const void *values;
    uint8_t *mask; // written, unless NULL
    void *result;
    bool add, bf16_values, bf16_result;
};

// result = byte * scale[channel] + shift[channel]
struct pixel_conversion {
    int64_t pixels, channels;
    const uint8_t *bytes;
    const float *scale, *shift;
    float *result;
};

// Copies `width` values of each pixel between arrays with different numbers of channels.
struct channel_copy {
    int64_t pixels, width;
    const void *source;
    int64_t source_channels;
    void *target;
    int64_t target_channels;
    bool add, bf16_source, bf16_target;
};

struct elementwise_kernels {
    void (*apply)(const struct processor *, struct elementwise);
    void (*dropout)(const struct processor *, struct dropout);
    void (*convert_pixels)(const struct processor *, struct pixel_conversion);
    void (*copy_channels)(const struct processor *, struct channel_copy);
};
DECLARE_VARIANTS(struct elementwise_kernels, elementwise);
