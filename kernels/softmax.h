// Arithmetic on one row of scores. The row is stored channels-last, but its scores are numbered in
// channel, row, column order, as they would be after PyTorch's flatten.
#pragma once

#include "kernels/processor.h"

struct score_row {
    int64_t pixels, channels;
    struct span span; // the scores to work on
    double temperature;
};

// The number of the first largest score, or of the first NaN.
int64_t scores_argmax(const struct score_row *, const float *input);

// Results may be written over either operand.
void softmax_forward(const struct score_row *, const float *input, float *output);
void softmax_gradient(const struct score_row *, const float *output, const float *output_gradient,
                      float *input_gradient, bool add);

// A label, with `smoothing` of it spread over all the classes; each class's part is then weighted.
struct wanted {
    int64_t label;
    double smoothing;
    const double *weights; // or NULL
};
double cross_entropy(const struct score_row *, const float *input, struct wanted);
void cross_entropy_gradient(const struct score_row *, const float *input, struct wanted,
                            double scale, float *input_gradient, bool add);
