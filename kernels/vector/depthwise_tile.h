// The arithmetic of a depthwise convolution: a few neighbouring outputs of one vector of channels,
// in registers. depthwise.c brings the lines, and takes the results away.
#pragma once

#include "kernels/correlation.h"
#include "kernels/vector/matrix.h"
#include "kernels/vector/streaming.h"

enum { TILE = LANES >= 8 ? 8 : 4 }; // neighbouring outputs, which share their loads

// A tile of a window. `taps` neighbouring taps are done at once, at a stride that the compiler
// knows unless there is only one.
struct tile {
    const float *const *lines;
    int64_t column, columns, pitch;          // its first input, of those that the lines have
    int64_t height, width, stride, dilation; // of the kernel; the last two across
    uint32_t present;                        // for the first taps
};

// A bit for each input that `taps` taps from the `first` read, if it is not padding.
SPECIALISED uint32_t present_inputs(const struct tile *tile, int64_t first, int taps, int stride) {
    int64_t column = tile->column + first * tile->dilation;
    uint32_t present = 0;
    for (int input = 0; input < (TILE - 1) * stride + taps; input++) {
        present |= (uint32_t)((uint64_t)column < (uint64_t)tile->columns) << input;
        column += taps == 1 ? tile->stride : 1;
    }
    return present;
}

// One vector of channels, of which `left` exist.
struct lanes {
    int64_t channel, left;
};

// The forward pass adds to `by_pixel`, and the weight gradient to `by_tap`.
SPECIALISED void slide(const struct tile *tile, struct lanes lanes, int64_t row, int64_t first,
                       int taps, int stride, floats by_pixel[TILE], floats *by_tap,
                       bool of_weights) {
    uint32_t present = first == 0 ? tile->present : present_inputs(tile, first, taps, stride);
    const float *line = tile->lines[row] + lanes.channel;
    int64_t step = (taps == 1 ? tile->stride : 1) * tile->pitch,
            offset = (tile->column + first * tile->dilation) * tile->pitch;
    UNROLLED for (int input = 0; input < (TILE - 1) * stride + taps; input++, offset += step) {
        // Or the compiler keeps an offset and a flag for each input, and spills them.
        __asm__ volatile("" : "+r"(offset), "+r"(present));
        if (__builtin_expect(!(present >> input & 1), 0))
            continue;
        floats value = load_some(line + offset, lanes.left);
        UNROLLED for (int tap = input % stride; tap < taps; tap += stride) {
            int output = (input - tap) / stride;
            if (tap > input || output >= TILE)
                continue;
            if (of_weights)
                by_tap[tap] = multiply_add(by_tap[tap], value, by_pixel[output]);
            else
                by_pixel[output] = multiply_add(by_pixel[output], value, by_tap[tap]);
        }
    }
}

enum { MOST_AT_ONCE = 7 };

SPECIALISED void correlate_tile(const struct tile *tile, struct lanes lanes,
                                const struct taps *weights, int taps, int stride,
                                floats sums[TILE]) {
    floats factors[MOST_AT_ONCE];
    UNROLLED for (int output = 0; output < TILE; output++) {
        sums[output] = (floats){0};
    }
    for (int64_t row = 0; row < tile->height; row++) {
        for (int64_t first = 0; tile->lines[row] && first < (taps > 1 ? taps : tile->width);
             first += taps) {
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                factors[tap] = load_some(weights->values + row * weights->row_step +
                                             (first + tap) * weights->column_step + lanes.channel,
                                         lanes.left);
            }
            slide(tile, lanes, row, first, taps, stride, sums, factors, false);
        }
    }
}

struct gradients {
    const float *values;
    int64_t pitch, count;
};

SPECIALISED void sum_tile(const struct tile *tile, struct lanes lanes, struct gradients gradients,
                          int taps, int stride, float *totals, int64_t pitch) {
    floats by_pixel[TILE], sums[MOST_AT_ONCE];
    UNROLLED for (int output = 0; output < TILE; output++) {
        by_pixel[output] =
            output < gradients.count
                ? load_some(gradients.values + output * gradients.pitch + lanes.channel, lanes.left)
                : (floats){0};
    }
    for (int64_t row = 0; row < tile->height; row++) {
        for (int64_t first = 0; tile->lines[row] && first < (taps > 1 ? taps : tile->width);
             first += taps) {
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                sums[tap] = (floats){0};
            }
            slide(tile, lanes, row, first, taps, stride, by_pixel, sums, true);
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                store_or_add(totals + (row * tile->width + first + tap) * pitch + lanes.channel,
                             sums[tap], true);
            }
        }
    }
}
