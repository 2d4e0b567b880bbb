// A convolution's bias gradient: the sum over pixels, read straight from the pooled gradient.
#include "kernels/vector/staging.h"
#include "kernels/vector/streaming.h"

enum { MOST_CHANNELS = 512, BLOCK_FLOATS = 1 << 13, LEAST_BLOCK_PIXELS = 64 };

static int64_t part_width(const struct correlation *correlation) {
    return even_piece(correlation->output_gradient.channels, MOST_CHANNELS, LINE_FLOATS);
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    const struct image_source *gradient = &correlation->output_gradient;
    double pixels = (double)gradient->images * (double)gradient->height * (double)gradient->width;
    return (struct kernel_cost){moving_cycles(pixels, gradient->channels),
                                part_width(correlation) * correlation->processor->threads};
}

static void sum_block(const void *context, int thread, int64_t part, struct span pixels, bool add) {
    const struct correlation *correlation = context;
    const struct image_source source = correlation->output_gradient;
    int64_t width = part_width(correlation);
    int64_t count = stored_count(&source);
    struct span channels = piece_at(source.channels, width, part);
    float *sums = correlation->workspace + thread * width;
    for (int64_t channel = channels.first; channel < channels.end; channel += LANES) {
        floats sum = {0};
        for (int64_t pixel = pixels.first; pixel < pixels.end; pixel++) {
            int64_t index = pixel * source.channels + channel;
            floats value = load_held(source.values, index, count - index, source.bf16);
            __builtin_prefetch(held_at(source.values, index + BLOCK_FLOATS, source.bf16), 0, 2);
            if (source.kind == SOURCE_POOLED) {
                integers winner = load_bytes_up_to(source.winners + index, count - index);
                value = choose(winner >= WINNER_SLOPED, value * source.slope, value);
            }
            sum += value;
        }
        store_or_add(sums + channel - channels.first, sum, add);
    }
}

static void flush(const void *context, int64_t part, float *sums, int member, int members) {
    (void)members;
    const struct correlation *correlation = context;
    struct span channels =
        piece_at(correlation->output_gradient.channels, part_width(correlation), part);
    if (member == 0)
        copy_matrix(correlation->weight_gradient + channels.first, 0, sums, 0, 1,
                    span_length(channels), true);
}

static void sum_gradient(const struct correlation *correlation) {
    const struct image_source *gradient = &correlation->output_gradient;
    int64_t width = part_width(correlation);
    struct reduction reduction = {.parts = divide_up(gradient->channels, width),
                                  .items = gradient->images * gradient->height * gradient->width,
                                  .capacity = size_max(BLOCK_FLOATS / width, LEAST_BLOCK_PIXELS),
                                  .sums = correlation->workspace,
                                  .length = width,
                                  .thread_pitch = width,
                                  .work = sum_block,
                                  .flush = flush};
    reduction_run(&reduction, correlation->processor, correlation);
}

const struct kernel VARIANT(bias_gradient) = {estimate, .run = sum_gradient};
