// Between kernels/update.c and its vector half.
#pragma once

#include "kernels/update.h"
#include "kernels/variants.h"

struct update_step {
    const struct update *update;
    int64_t count;
    float *weights;
    const float *gradient;
    float *first, *second;
};

struct update_kernels {
    thread_job *step;
};
DECLARE_VARIANTS(struct update_kernels, update);
