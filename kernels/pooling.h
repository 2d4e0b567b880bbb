// Max and average pooling on [images][height][width][channels]. Padding never wins, and every
// window holds at least one real value.
#pragma once

#include "kernels/variants.h"
#include "kernels/view.h"

// A winner is a byte: the position in its window, in row order.
enum { MOST_WINNER_CELLS = 256 };

struct pooling_axis {
    int64_t input, output, size, stride, pad, end_pad;
};

struct pooling {
    int64_t images, channels;
    struct pooling_axis down, across;
    bool counts_padding; // an average is over the padding too
    // For a maximum over the picture, of which this may be one band: the output then holds the
    // result for the cells before, if there are any.
    int64_t cells_before;

    struct view_part input; // a maximum applies its norm and a clip; nothing else is applied
    void *output;
    uint8_t *winners;   // optional; without them, max_gradient finds them again in `input`
    int32_t *positions; // instead, for such a window of more cells
    const void *output_gradient;
    void *input_gradient;
    bool add;
    bool bf16_input_gradient, bf16_output; // the last with its gradient
};

// Each is run on a struct pooling. The first maximum wins, and NaN beats any number.
struct pooling_kernels {
    thread_job *max, *max_gradient, *average, *average_gradient;
};
DECLARE_VARIANTS(struct pooling_kernels, pooling);
