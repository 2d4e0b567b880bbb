// A fully connected layer and its two gradients. Activations are [rows][inputs] and
// [rows][outputs]; weights are [inputs][outputs].
#pragma once

#include "kernels/convolution.h"

struct dense {
    int64_t inputs, outputs;
    bool bf16_input; // and its gradient
};

// These two are pure arithmetic, safe for shapes far too large to run. The workspace is never less
// for more rows, and serves any span of the weight gradient.
int64_t dense_workspace(const struct processor *, struct dense, enum convolution_product,
                        int64_t rows);
double dense_seconds(const struct processor *, struct dense, enum convolution_product,
                     int64_t rows);

struct dense_call {
    const struct processor *processor;
    struct dense shape;
    int64_t rows;
    void *workspace; // aligned to 64 bytes; holds rubbish
};

// `bias` may be NULL. A row's result does not depend on how many rows the call has.
void dense_forward(const struct dense_call *, const void *input, const float *weights,
                   const float *bias, float *output);
// Writes the input's gradient, or adds to it.
void dense_input_gradient(const struct dense_call *, const float *output_gradient,
                          const float *weights, void *input_gradient, bool add);
// Adds to the weights' rows `inputs`, the first of which `weight_gradient` points at. A value gets
// the same bits however the rows are cut into spans.
void dense_weight_gradient(const struct dense_call *, const void *input,
                           const float *output_gradient, struct span inputs,
                           float *weight_gradient);
// Adds to the bias's gradient. It needs no workspace.
void dense_bias_gradient(const struct dense_call *, const float *output_gradient,
                         float *bias_gradient);
