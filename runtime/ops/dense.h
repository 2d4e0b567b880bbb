// What attention's hidden layer shares with `dense`.
#pragma once

#include "kernels/dense.h"
#include "ops/operation.h"

// Weights that are [inputs][units] in memory and PyTorch's [units][channel, row, column] in files.
struct parameter dense_weight(const char *suffix, struct shape input, int64_t units);
struct parameter dense_bias(const char *suffix, struct shape input, int64_t units);
struct cost dense_cost(const struct processor *, struct dense, enum convolution_product,
                       int64_t rows);
