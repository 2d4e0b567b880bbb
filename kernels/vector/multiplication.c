#include "kernels/multiplication.h"

#include "kernels/vector/streaming.h"

// One line of pixels of a factor.
struct line {
    const void *values;
    int64_t step; // between pixels
    bool repeats; // its one channel
    bool bf16;
};

SPECIALISED struct line line_of(struct factor factor, int64_t image, int64_t y, bool may_be_bf16) {
    struct picture shape = factor.shape;
    int64_t line = image * shape.height + (shape.height > 1 ? y : 0);
    return (struct line){held_at(factor.values, line * shape.width * shape.channels, factor.bf16),
                         shape.width > 1 ? shape.channels : 0, shape.channels == 1,
                         may_be_bf16 && factor.bf16};
}

// `ahead` is the value to fetch meanwhile, if the line has more than one pixel.
SPECIALISED floats factor_at(struct line line, int64_t x, struct span channels, int64_t ahead) {
    if (line.repeats)
        return broadcast(held_value(line.values, x * line.step, line.bf16));
    if (line.step > 0)
        prefetch_at(line.values, ahead, line.bf16);
    return load_held(line.values, x * line.step + channels.first, span_length(channels), line.bf16);
}

SPECIALISED floats product_at(const struct line lines[2], int64_t x, struct span channels,
                              int64_t ahead) {
    return factor_at(lines[0], x, channels, ahead) * factor_at(lines[1], x, channels, ahead);
}

SPECIALISED void multiply_line(const struct line lines[2], int64_t width, struct span channels,
                               void *target, struct picture shape, bool bf16, bool add) {
    int64_t end = channels.end;
    if (shape.channels < end) {
        for (int64_t x = 0; x < width; x++) {
            floats sum = {0};
            for (int64_t at = 0; at < end; at += LANES)
                sum += product_at(lines, x, (struct span){at, end}, x * end + at + PREFETCH_VALUES);
            put_held(target, x % shape.width, broadcast(sum_of_lanes(sum)), 1, bf16,
                     add || x >= shape.width);
        }
    } else if (shape.width < width) {
        // This goes across the line, but fetches the next one in the order of memory.
        int64_t ahead = width * (shape.channels + channels.first);
        for (int64_t at = channels.first; at < end; at += LANES) {
            floats sum = {0};
            for (int64_t x = 0; x < width; x++, ahead += LANES)
                sum += product_at(lines, x, (struct span){at, end}, ahead);
            put_held(target, at, sum, end - at, bf16, add);
        }
    } else {
        for (int64_t x = 0; x < width; x++) {
            for (int64_t at = channels.first; at < end; at += LANES) {
                int64_t index = x * shape.channels + at;
                floats product =
                    product_at(lines, x, (struct span){at, end}, index + PREFETCH_VALUES);
                prefetch_held(target, index, bf16);
                put_held(target, index, product, end - at, bf16, add);
            }
        }
    }
}

// Threads share the result, so each value is summed in one order.
SPECIALISED void run_share(struct multiplication job, int thread, int threads, bool may_be_bf16) {
    struct picture left = job.left.shape, right = job.right.shape, shape = job.result_shape;
    int64_t height = size_max(size_max(left.height, right.height), shape.height);
    int64_t width = size_max(size_max(left.width, right.width), shape.width);
    struct work_piece piece =
        first_piece(job.images * shape.height, shape.channels, thread, threads);
    while (next_piece(&piece)) {
        struct span channels = piece.channels;
        if (shape.channels == 1)
            channels.end = size_max(left.channels, right.channels);
        int64_t image = piece.index / shape.height, first = piece.index % shape.height;
        for (int64_t y = first; y < height; y += shape.height) {
            const struct line lines[] = {line_of(job.left, image, y, may_be_bf16),
                                         line_of(job.right, image, y, may_be_bf16)};
            multiply_line(
                lines, width, channels,
                held_at(job.result, piece.index * shape.width * shape.channels, job.bf16_result),
                shape, may_be_bf16 && job.bf16_result, job.add || y > first);
        }
    }
}

static void run(void *context, int thread, int threads) {
    const struct multiplication *job = context;
    if (job->left.bf16 || job->right.bf16 || job->bf16_result)
        run_share(*job, thread, threads, true);
    else
        run_share(*job, thread, threads, false);
}

const struct multiplication_kernels VARIANT(multiplication) = {run};
