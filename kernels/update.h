// The optimizer's step, and the plain loops over memory that surround it.
#pragma once

#include "kernels/processor.h"

enum update_rule { UPDATE_SGD, UPDATE_MOMENTUM, UPDATE_ADAM, UPDATE_ADAMW };

// PyTorch's SGD, Adam and AdamW.
struct update {
    enum update_rule rule;
    double learning_rate, weight_decay, momentum, beta1, beta2, epsilon;
    int64_t step; // counted from 1, for Adam's bias correction
};

// Slots start as zeros. `first` is momentum's slot or Adam's m, and `second` is Adam's v; those
// that the rule lacks are NULL. A value gets the same bits however an array is cut into calls.
void update_weights(const struct processor *, const struct update *, int64_t count, float *weights,
                    const float *gradient, float *first, float *second);

void fill_zero(const struct processor *, void *target, int64_t bytes);
void add_floats(const struct processor *, int64_t count, const float *source, float *target);
void add_doubles(int64_t count, const double *source, double *target);
