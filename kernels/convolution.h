// Convolution and its two gradients. Activations are [images][height][width][channels]; weights
// are [kernel_height][kernel_width][channels / groups][filters].
#pragma once

#include "kernels/bf16.h"
#include "kernels/processor.h"
#include "kernels/view.h"

// Turns a stored byte into the value that a layer sees: byte * scale[channel] + shift[channel].
struct pixel_scale {
    const float *scale, *shift;
};

struct convolution { // NOLINT(clang-analyzer-optin.performance.Padding): ordered by meaning
    int64_t height, width, channels;
    int64_t output_height, output_width, filters; // before any pooling
    int64_t kernel_height, kernel_width, stride_height, stride_width;
    int64_t pad_top, pad_left; // the output's size implies the other two sides
    int64_t groups;
    int64_t dilation_height, dilation_width; // from one tap to the next

    // The layer is this convolution's transpose: its input is what is called the output above, and
    // its output and bias have `channels`. Nothing is then fused into its output.
    bool transposed;

    // The input is bytes if `pixels.scale` is set. Padding is zero after scaling.
    struct pixel_scale pixels;

    struct activation activation; // fused into the forward pass; with a pool, only a rectifier
    // Fused into all three products: a 2x2 max-pool of stride 2, which drops an odd last row or
    // column. The output, its gradient and `winners` then have the pooled shape. A winner is a
    // byte: the position in its window, and whether the slope applied. Without pooling there are no
    // winners, and the caller takes the gradient through the activation first.
    bool pools;

    // If not 0, the weights have so many channels, and the input gradient is of only some.
    int64_t weight_channels;

    bool reads_view; // the layer's input is the call's `view`, with the padding around that

    bool bf16_input, bf16_output, bf16_residual; // the layer's, and their gradients
    bool rounds; // what is multiplied may first be rounded to bfloat16, weights too
};

// The three results that a layer with weights computes.
enum convolution_product {
    PRODUCT_FORWARD,
    PRODUCT_INPUT_GRADIENT,
    PRODUCT_WEIGHT_GRADIENT,
    PRODUCT_COUNT
};

// A method's free choices. Each tier asks for about a third of the workspace of the one before.
struct variation {
    int tier;
    int vertical_points, horizontal_points; // Winograd's
    enum multiplier multiplier;
    bool prepared; // the forward pass takes its weights as convolution_prepare() left them
};

// What convolution_choose decided. One method gives an image exactly the same result on every run.
struct convolution_method {
    int algorithm;
    struct variation variation;
};

struct convolution_limits {
    bool general_only;       // im2col + sgemm, whatever the cost
    int64_t workspace_bytes; // prefer methods that need no more; the smallest if none does
    bool may_prepare;
};

// These six are pure arithmetic, safe for shapes far too large to run.
struct convolution_method convolution_choose(const struct processor *, const struct convolution *,
                                             enum convolution_product, int64_t images,
                                             struct convolution_limits);
bool convolution_method_calls_blas(struct convolution_method); // see kernels/blas.h
// Never less for more images.
int64_t convolution_workspace(const struct processor *, const struct convolution *,
                              enum convolution_product, struct convolution_method, int64_t images);
// The bytes of a method's prepared weights, whatever the images and their height.
int64_t convolution_prepared(const struct processor *, const struct convolution *,
                             struct convolution_method);
// The cost model's estimate for one core, with what a call costs whatever its images.
double convolution_seconds(const struct processor *, const struct convolution *,
                           enum convolution_product, struct convolution_method, int64_t images);

struct convolution_call {
    const struct processor *processor;
    const struct convolution *shape;
    struct convolution_method method;
    int64_t images;
    void *workspace; // aligned to 64 bytes; holds rubbish
    float *prepared;
    struct input_view view;
    struct channel_norm norm; // optional, and never with a pool; applied to the output first
    const void *residual;     // optional; added to the output before the activation
    // Optional, and never with a pool: the forward pass adds up its output as batch norm's sum()
    // would, with as many partials.
    double *sums, *partials;
};

// Packs or transforms the weights once, for any number of forward passes.
void convolution_prepare(const struct convolution_call *, const float *weights);

// `bias`, `winners` and `bias_gradient` may be NULL where there are none or none are wanted.
void convolution_forward(const struct convolution_call *, const void *input, const float *weights,
                         const float *bias, void *output, uint8_t *winners);
// Writes the input's gradient, or adds to it.
void convolution_input_gradient(const struct convolution_call *, const void *output_gradient,
                                const uint8_t *winners, const float *weights, void *input_gradient,
                                bool add);
// Adds to both gradients.
void convolution_weight_gradient(const struct convolution_call *, const void *input,
                                 const void *output_gradient, const uint8_t *winners,
                                 float *weight_gradient, float *bias_gradient);
