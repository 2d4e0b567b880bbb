// One filter for each channel. Nothing is shared between channels, so each lane takes its own.
#include <math.h>

#include "kernels/vector/strip.h"

enum { MOST_CHANNELS = 256, BLOCK_FLOATS = 1 << 13, TILE_HEIGHT = 4, TILE_WIDTH = 2, SUMS = 9 };

struct depthwise {
    const struct correlation *correlation;
    struct tiling tiling;
    int64_t channels, slabs;
    int64_t strip, pixel_offsets, tap_offsets, by_pixel, by_tap, thread_floats;
};

static struct depthwise lay_out(const struct correlation *correlation) {
    struct depthwise plan = {.correlation = correlation};
    plan.channels =
        even_piece(correlation->groups, MOST_CHANNELS >> correlation->variation.thrift, LANES);
    plan.slabs = pieces_of(correlation->groups, plan.channels);
    int64_t tile = TILE_HEIGHT * TILE_WIDTH;
    plan.tiling = tiling_of(correlation, TILE_HEIGHT, TILE_WIDTH,
                            larger(BLOCK_FLOATS / plan.channels / tile, 8), spread(plan.channels));
    plan.strip = reserve(&plan.thread_floats, strip_floats(&plan.tiling));
    plan.pixel_offsets = reserve_offsets(&plan.thread_floats, plan.tiling.capacity * tile);
    plan.tap_offsets = reserve_offsets(&plan.thread_floats, tap_count(correlation));
    plan.by_pixel =
        reserve(&plan.thread_floats, plan.tiling.capacity * tile * spread(plan.channels));
    plan.by_tap = reserve(&plan.thread_floats, tap_count(correlation) * plan.channels);
    return plan;
}

static struct estimate estimate(const struct correlation *correlation) {
    if (correlation->inputs != 1 || correlation->outputs != 1 || correlation->groups == 1)
        return (struct estimate){INFINITY, 0};
    struct depthwise plan = lay_out(correlation);
    double pixels = (double)(plan.tiling.capacity * TILE_HEIGHT * TILE_WIDTH);
    double block =
        strip_cycles(&plan.tiling, plan.channels) +
        moving_cycles(pixels, plan.channels) * (1 + 0.3 * (double)tap_count(correlation));
    return (struct estimate){block * (double)plan.tiling.count / (double)plan.tiling.capacity *
                                 (double)plan.slabs,
                             correlation->processor->threads * plan.thread_floats};
}

// Like `multiply`, but an element of `left` is as wide as a row of `right`, and multiplies it lane
// by lane. Both of its tables are needed.
static void multiply_lanes(const struct product product) {
    for (int64_t first = 0; first < product.rows; first += SUMS) {
        for (int64_t column = 0; column < product.columns; column += LANES) {
            const float *starts[SUMS];
            floats sums[SUMS];
            UNROLLED for (int row = 0; row < SUMS; row++) {
                starts[row] = product.left.values + column +
                              product.left.row_offsets[smaller(first + row, product.rows - 1)];
                sums[row] = (floats){0};
            }
            for (int64_t step = 0; step < product.depth; step++) {
                floats factor = load(product.right + step * product.right_pitch + column);
                UNROLLED for (int row = 0; row < SUMS; row++) {
                    sums[row] += load(starts[row] + product.left.step_offsets[step]) * factor;
                }
            }
            UNROLLED for (int row = 0; row < SUMS; row++) {
                if (first + row >= product.rows)
                    break;
                float *place = product.result + (first + row) * product.result_pitch + column;
                store_or_add(place, sums[row], product.add);
            }
        }
    }
}

// Returns the thread's workspace, with the strip and both tables filled.
static float *stage_block(const struct depthwise *plan, int thread, struct span channels,
                          struct span tiles, struct block *block) {
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    find_runs(correlation, &plan->tiling, tiles, channels, block);
    stage_strip(correlation, &plan->tiling, block, channels, own + plan->strip,
                (int64_t *)(own + plan->pixel_offsets));
    list_taps(correlation, &plan->tiling, 1, (int64_t *)(own + plan->tap_offsets));
    return own;
}

static void correlate_block(const void *context, int thread, int64_t slab, struct span tiles) {
    const struct depthwise *plan = context;
    const struct correlation *correlation = plan->correlation;
    const struct taps *weights = &correlation->weights;
    struct span channels = piece_at(correlation->groups, plan->channels, slab);
    struct block block;
    float *own = stage_block(plan, thread, channels, tiles, &block);
    int64_t width = correlation->horizontal.taps;
    for (int64_t row = 0; row < correlation->vertical.taps; row++)
        copy_matrix(own + plan->by_tap + row * width * plan->channels, plan->channels,
                    weights->values + row * weights->row_step + channels.first,
                    weights->column_step, width, span_length(channels), false);
    multiply_lanes((struct product){block.pixels, span_length(channels), tap_count(correlation),
                                    .left = {own + plan->strip,
                                             .row_offsets = (int64_t *)(own + plan->pixel_offsets),
                                             .step_offsets = (int64_t *)(own + plan->tap_offsets)},
                                    own + plan->by_tap, plan->channels, own + plan->by_pixel,
                                    spread(plan->channels), .add = false});
    finish_runs(correlation, &block, own + plan->by_pixel, spread(plan->channels));
}

static void correlate(const struct correlation *correlation) {
    struct depthwise plan = lay_out(correlation);
    struct sweep sweep = {plan.slabs, plan.tiling.count, 1, plan.tiling.capacity,
                          .work = correlate_block};
    sweep_run(&sweep, correlation->processor, &plan);
}

static void sum_block(const void *context, int thread, int64_t part, struct span tiles, bool add) {
    const struct depthwise *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span channels = piece_at(correlation->groups, plan->channels, part);
    struct block block;
    float *own = stage_block(plan, thread, channels, tiles, &block);
    stage_gradients(correlation, &plan->tiling, &block, own + plan->by_pixel,
                    spread(plan->channels));
    multiply_lanes((struct product){
        tap_count(correlation), span_length(channels), block.pixels,
        .left = {own + plan->strip, .row_offsets = (int64_t *)(own + plan->tap_offsets),
                 .step_offsets = (int64_t *)(own + plan->pixel_offsets)},
        own + plan->by_pixel, spread(plan->channels), own + plan->by_tap, plan->channels,
        .add = add});
}

static void flush(const void *context, int64_t part, float *sums, int member, int members) {
    const struct depthwise *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span channels = piece_at(correlation->groups, plan->channels, part);
    struct span taps = thread_share(tap_count(correlation), member, members);
    copy_matrix(correlation->weight_gradient + taps.first * correlation->groups + channels.first,
                correlation->groups, sums + taps.first * plan->channels, plan->channels,
                span_length(taps), span_length(channels), true);
}

static void sum_gradient(const struct correlation *correlation) {
    struct depthwise plan = lay_out(correlation);
    struct reduction reduction = {.parts = plan.slabs,
                                  .items = plan.tiling.count,
                                  .capacity = plan.tiling.capacity,
                                  .sums = correlation->workspace + plan.by_tap,
                                  .length = plan.thread_floats - plan.by_tap,
                                  .thread_pitch = plan.thread_floats,
                                  .work = sum_block,
                                  .flush = flush};
    reduction_run(&reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(depthwise_correlation) = {estimate, .run = correlate};
const struct kernel VARIANT(depthwise_weight_gradient) = {estimate, .run = sum_gradient};
