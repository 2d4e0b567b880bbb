// Rows, for operations that work an image at a time.
#pragma once

#include <string.h>

#include "ops/stages.h"

// Row `row` of the gradient that the call writes, ready to be added to.
static inline float *input_gradient_row(const struct call *call, int64_t row) {
    int64_t size = shape_size(call->node->input_shapes[call->input_index]);
    float *gradient = call->input_gradient + row * size;
    if (!call->add)
        memset(gradient, 0, (size_t)size * sizeof *gradient);
    return gradient;
}

// Where the value at `index` in channel, row, column order lies in one of our rows.
static inline int64_t channels_last(struct shape shape, int64_t index) {
    int64_t area = shape.height * shape.width;
    return index % area * shape.channels + index / area;
}
