// The product of two batches of pictures, value by value. Along any axis a factor may have one
// value, which is repeated; and so may the result, which is then the sum along that axis.
#pragma once

#include "kernels/picture.h"
#include "kernels/variants.h"

struct factor {
    const void *values;
    struct picture shape; // with a height of 0, all images share its one line
    bool bf16;
};

struct multiplication {
    int64_t images;
    struct factor left, right;
    void *result; // may be the array of a factor, if it sums along no axis
    struct picture result_shape;
    bool add, bf16_result;
};

struct multiplication_kernels {
    thread_job *run; // on a struct multiplication
};
DECLARE_VARIANTS(struct multiplication_kernels, multiplication);
