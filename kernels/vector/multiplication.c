#include "kernels/multiplication.h"

#include "kernels/scalar.h"
#include "kernels/vector/streaming.h"

// One line of pixels of a factor.
struct line {
    const float *values;
    int64_t step; // between pixels
    bool repeats; // its one channel
};

static inline struct line line_of(struct factor factor, int64_t image, int64_t y) {
    struct picture shape = factor.shape;
    int64_t line = image * shape.height + y % shape.height;
    return (struct line){factor.values + line * shape.width * shape.channels,
                         shape.width > 1 ? shape.channels : 0, shape.channels == 1};
}

SPECIALISED floats factor_at(struct line line, int64_t x, int64_t channel, int64_t left) {
    const float *pixel = line.values + x * line.step;
    return line.repeats ? broadcast(*pixel) : load_streaming(pixel + channel, left);
}

SPECIALISED floats product_at(const struct line lines[2], int64_t x, int64_t channel, int64_t end) {
    return factor_at(lines[0], x, channel, end - channel) * factor_at(lines[1], x, channel, end - channel);
}

static inline void multiply_line(const struct line lines[2], int64_t width, struct span channels,
                          float *target, struct picture shape, bool add) {
    if (shape.channels < channels.end) {
        for (int64_t x = 0; x < width; x++) {
            floats sum = {0};
            for (int64_t at = 0; at < channels.end; at += LANES)
                sum += product_at(lines, x, at, channels.end);
            put_value(target + x % shape.width, sum_of_lanes(sum), add || x >= shape.width);
        }
    } else if (shape.width < width) {
        for (int64_t at = channels.first; at < channels.end; at += LANES) {
            floats sum = {0};
            for (int64_t x = 0; x < width; x++)
                sum += product_at(lines, x, at, channels.end);
            put_some(target + at, sum, channels.end - at, add);
        }
    } else {
        for (int64_t x = 0; x < width; x++, target += shape.channels)
            for (int64_t at = channels.first; at < channels.end; at += LANES)
                put_some(target + at, product_at(lines, x, at, channels.end), channels.end - at, add);
    }
}

// Threads share the result, so each value is summed in one order.
static void run(void *context, int thread, int threads) {
    const struct multiplication job = *(const struct multiplication *)context;
    struct picture left = job.left.shape, right = job.right.shape, shape = job.result_shape;
    int64_t height = larger(left.height, right.height), width = larger(left.width, right.width);
    struct piece piece = first_piece(job.images * shape.height, shape.channels, thread, threads);
    while (next_piece(&piece)) {
        struct span channels = piece.channels;
        if (shape.channels == 1)
            channels.end = larger(left.channels, right.channels);
        int64_t image = piece.index / shape.height, first = piece.index % shape.height;
        for (int64_t y = first; y < height; y += shape.height) {
            const struct line lines[] = {line_of(job.left, image, y), line_of(job.right, image, y)};
            multiply_line(lines, width, channels, job.result + piece.index * shape.width * shape.channels, shape, job.add || y > first);
        }
    }
}

const struct multiplication_kernels VARIANT(multiplication) = {run};
