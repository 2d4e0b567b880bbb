#include "kernels/multiplication.h"

#include "kernels/vector/streaming.h"

// One line of pixels of a factor.
struct line {
    const void *values;
    int64_t step; // between pixels
    bool repeats; // its one channel
    bool bf16;
};

static inline struct line line_of(struct factor factor, int64_t image, int64_t y) {
    struct picture shape = factor.shape;
    int64_t line = image * shape.height + y % shape.height;
    return (struct line){held_at(factor.values, line * shape.width * shape.channels, factor.bf16),
                         shape.width > 1 ? shape.channels : 0, shape.channels == 1, factor.bf16};
}

SPECIALISED floats factor_at(struct line line, int64_t x, int64_t channel, int64_t left) {
    return line.repeats ? broadcast(held_value(line.values, x * line.step, line.bf16))
                        : stream_held(line.values, x * line.step + channel, left, line.bf16);
}

SPECIALISED floats product_at(const struct line lines[2], int64_t x, int64_t channel, int64_t end) {
    return factor_at(lines[0], x, channel, end - channel) *
           factor_at(lines[1], x, channel, end - channel);
}

static inline void multiply_line(const struct line lines[2], int64_t width, struct span channels,
                                 void *target, struct picture shape, bool bf16, bool add) {
    if (shape.channels < channels.end) {
        for (int64_t x = 0; x < width; x++) {
            floats sum = {0};
            for (int64_t at = 0; at < channels.end; at += LANES)
                sum += product_at(lines, x, at, channels.end);
            put_held(target, x % shape.width, broadcast(sum_of_lanes(sum)), 1, bf16,
                     add || x >= shape.width);
        }
    } else if (shape.width < width) {
        for (int64_t at = channels.first; at < channels.end; at += LANES) {
            floats sum = {0};
            for (int64_t x = 0; x < width; x++)
                sum += product_at(lines, x, at, channels.end);
            put_held(target, at, sum, channels.end - at, bf16, add);
        }
    } else {
        for (int64_t x = 0; x < width; x++)
            for (int64_t at = channels.first; at < channels.end; at += LANES)
                put_held(target, x * shape.channels + at, product_at(lines, x, at, channels.end),
                         channels.end - at, bf16, add);
    }
}

// Threads share the result, so each value is summed in one order.
static void run(void *context, int thread, int threads) {
    const struct multiplication job = *(const struct multiplication *)context;
    struct picture left = job.left.shape, right = job.right.shape, shape = job.result_shape;
    int64_t height = size_max(left.height, right.height), width = size_max(left.width, right.width);
    struct work_piece piece =
        first_piece(job.images * shape.height, shape.channels, thread, threads);
    while (next_piece(&piece)) {
        struct span channels = piece.channels;
        if (shape.channels == 1)
            channels.end = size_max(left.channels, right.channels);
        int64_t image = piece.index / shape.height, first = piece.index % shape.height;
        for (int64_t y = first; y < height; y += shape.height) {
            const struct line lines[] = {line_of(job.left, image, y), line_of(job.right, image, y)};
            multiply_line(
                lines, width, channels,
                held_at(job.result, piece.index * shape.width * shape.channels, job.bf16_result),
                shape, job.bf16_result, job.add || y > first);
        }
    }
}

const struct multiplication_kernels VARIANT(multiplication) = {run};
