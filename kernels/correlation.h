// What a convolution method sees. The forward pass is one correlation. The input gradient is one
// for each phase of the stride, with the weights flipped and transposed. The weight gradient takes
// the forward correlation, and the gradient of its outputs.
#pragma once

#include "kernels/convolution.h"
#include "kernels/sharing.h"
#include "kernels/variants.h"

// A winner is its place in the window, counted by rows, plus this bit.
enum { WINNER_SLOPED = 4 };

enum source_kind { SOURCE_FLOATS, SOURCE_BYTES, SOURCE_POOLED };

// Images that are read as floats, with zeros all round them. A pooled source is the gradient of a
// fused pool's output, read as the gradient of the convolution's: twice as high and wide as stored.
struct image_source {
    enum source_kind kind;
    const void *values;
    int64_t images, height, width, channels; // as stored
    struct pixel_scale pixels;
    const uint8_t *winners;
    float slope;
    bool bf16, is_view;
    struct input_view view; // if there is one, `values` only says what to prefetch, and may be NULL
};

// Where results go, and what is done to them on the way.
struct sink {
    void *values;
    uint8_t *winners;
    int64_t image_pitch, row_pitch, pixel_pitch;
    const float *bias;
    struct channel_norm norm; // optional, as is
    const void *residual;
    double *partials; // optional: the threads' sums of what they write, as batch norm's
    bool pools, add, bf16, bf16_residual;
    struct activation activation;
};

// Each tap is a matrix [inputs][groups * outputs], or if transposed [outputs][groups * inputs].
struct taps {
    const float *values;
    int64_t row_step, column_step, pitch;
    bool transposed;
};

// Tap t of output i reads the input at origin + i * stride + t * dilation.
struct tap_axis {
    int64_t outputs, taps, stride, origin, dilation;
};

struct correlation {
    const struct processor *processor;
    struct variation variation;
    float *workspace;

    int64_t images, groups;
    int64_t inputs, outputs; // channels in a group
    // Narrow groups are bundled, to fill a vector. A group here is then so many of the layer's,
    // with zeros for the weights between them.
    int64_t bundle;
    struct tap_axis vertical, horizontal;
    struct image_source input;

    struct taps weights;
    float *prepared;
    struct sink output;

    struct image_source output_gradient;
    float *weight_gradient;
};

static inline bool is_dilated(const struct correlation *correlation) {
    return correlation->vertical.dilation > 1 || correlation->horizontal.dilation > 1;
}

// Cycles of one core, over all threads. A method that cannot do the work gives INFINITY.
struct kernel_cost {
    double cycles;
    int64_t workspace_floats;
};

#define CYCLES_PER_SECOND 3e9

// An estimate reads no pointer but the processor.
struct kernel {
    struct kernel_cost (*estimate)(const struct correlation *);
    void (*run)(const struct correlation *);
    // For a method that can have its weights prepared.
    int64_t (*prepared_floats)(const struct correlation *);
    void (*prepare)(const struct correlation *);
};

DECLARE_VARIANTS(struct kernel, im2col_correlation);
DECLARE_VARIANTS(struct kernel, im2col_weight_gradient);
DECLARE_VARIANTS(struct kernel, direct_correlation);
DECLARE_VARIANTS(struct kernel, direct_weight_gradient);
DECLARE_VARIANTS(struct kernel, winograd_correlation);
DECLARE_VARIANTS(struct kernel, winograd_weight_gradient);
DECLARE_VARIANTS(struct kernel, depthwise_correlation);
DECLARE_VARIANTS(struct kernel, depthwise_weight_gradient);
DECLARE_VARIANTS(struct kernel, streamed_correlation);
DECLARE_VARIANTS(struct kernel, bias_gradient); // adds to `weight_gradient`
