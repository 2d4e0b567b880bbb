// Between dense.c and the copies of vector/dense.c.
#pragma once

#include "kernels/correlation.h"
#include "kernels/dense.h"

struct dense_problem {
    struct dense_call call;
    enum convolution_product product;
    const void *input;
    const float *weights, *bias, *output_gradient;
    struct span inputs; // of a gradient
    float *result;      // bf16 if it is the gradient of a bf16 input
    bool add;
};

struct dense_kernel {
    struct kernel_cost (*estimate)(const struct dense_problem *);
    void (*run)(const struct dense_problem *);
};

DECLARE_VARIANTS(struct dense_kernel, dense);
