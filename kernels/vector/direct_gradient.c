// The direct weight gradient: the forward pass's two tables of offsets, with their roles exchanged.
// Its sums are over pixels, so a pair is one pixel of two images, from each half of the batch.
#include "kernels/vector/strip.h"

enum { SUMS_FLOATS = 1 << 16, MOST_CHANNELS = 256, BLOCK_PIXELS = 64 };

struct direct_gradient {
    const struct correlation *correlation;
    struct tiling tiling;
    int64_t inputs, outputs; // of a part
    int64_t strip, pixel_offsets, tap_offsets, gradients, scratch, sums, thread_floats;
    struct reduction reduction;
};

static struct direct_gradient lay_out(const struct correlation *correlation) {
    struct direct_gradient plan = {.correlation = correlation};
    int tier = correlation->variation.tier;
    enum multiplier multiplier = correlation->variation.multiplier;
    // Larger parts stage each pixel less often. Tiles are too quick to wait for a shared cache.
    int64_t wider = tier == 0 && multiplier != MULTIPLIER_TILES ? 2 : 1;
    int64_t taps = tap_count(correlation),
            available = allowance(correlation, wider * wider * SUMS_FLOATS) / taps;
    int64_t most = wider * MOST_CHANNELS >> (tier + 1) / 2;
    plan.outputs =
        size_min(even_piece(correlation->outputs,
                            size_min(most, available / size_min(correlation->inputs, 48)), PANEL),
                 round_up(correlation->outputs, LANES));
    plan.inputs = size_min(
        even_piece(correlation->inputs, size_min(most, available / plan.outputs), LINE_FLOATS),
        correlation->inputs);

    int64_t side = correlation->output_gradient.kind == SOURCE_POOLED ? 2 : 1;
    int64_t pixels = (multiplier == MULTIPLIER_TILES ? 2 : wider) * BLOCK_PIXELS >> tier / 2;
    struct correlation lower = *correlation;
    lower.images = multiplier ? divide_up(correlation->images, 2) : correlation->images;
    plan.tiling = tiling_of(&lower, side, side, pixels / (side * side), strip_pitch(plan.inputs));
    plan.tiling.multiplier = multiplier;
    plan.tiling.partner = multiplier ? lower.images : 0;
    pixels = plan.tiling.capacity * side * side;
    plan.strip = reserve(&plan.thread_floats, strip_floats(&plan.tiling));
    plan.pixel_offsets = reserve_offsets(&plan.thread_floats, pixels);
    plan.tap_offsets = reserve_offsets(&plan.thread_floats, taps * plan.inputs);
    plan.gradients =
        reserve(&plan.thread_floats, right_depth(multiplier, pixels) * spread(plan.outputs));
    plan.scratch = reserve(&plan.thread_floats, scratch_floats(multiplier, pixels));
    plan.sums = reserve(&plan.thread_floats, taps * plan.inputs * plan.outputs);
    plan.reduction = (struct reduction){.parts = part_count(correlation, plan.inputs, plan.outputs),
                                        .items = plan.tiling.count,
                                        .capacity = plan.tiling.capacity,
                                        .length = plan.thread_floats - plan.sums,
                                        .thread_pitch = plan.thread_floats};
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    struct direct_gradient plan = lay_out(correlation);
    int threads = correlation->processor->threads;
    int64_t pixels = plan.tiling.capacity * plan.tiling.height * plan.tiling.width;
    struct product product = {tap_count(correlation) * plan.inputs, plan.outputs, pixels,
                              .multiplier = plan.tiling.multiplier};
    double staging =
        strip_cycles(&plan.tiling, plan.inputs) + moving_cycles((double)pixels, plan.outputs);
    double block = multiplier_cycles(correlation->processor->set, &product) +
                   staging * (plan.tiling.partner ? 2 : 1);
    double part = block * (double)plan.tiling.count / (double)plan.tiling.capacity +
                  reduction_flushes(&plan.reduction, threads) * (double)plan.reduction.length;
    return (struct kernel_cost){part * (double)plan.reduction.parts, threads * plan.thread_floats};
}

// Whether the microkernel can go down its pixels where they lie. Some pitches use few cache sets.
static bool reads_in_place(const struct direct_gradient *plan, const struct image_source *source) {
    return !plan->tiling.multiplier && plan->tiling.height == 1 && is_held_as(FORM_FLOAT, source) &&
           source->channels % size_max(2 * PANEL, 4 * LINE_FLOATS) != 0;
}

static bool keeps_its_place(struct tap_axis axis, int64_t inputs) {
    return axis.taps == 1 && axis.origin == 0 && axis.stride == 1 && axis.outputs == inputs;
}

static const float *pixel_at(const struct image_source *source, int64_t pixel, int64_t channel) {
    return (const float *)source->values + pixel * source->channels + channel;
}

static void sum_block(const void *context, int thread, int64_t index, struct span tiles, bool add) {
    const struct direct_gradient *plan = context;
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    int64_t *pixel_offsets = (int64_t *)(own + plan->pixel_offsets);
    int64_t *tap_offsets = (int64_t *)(own + plan->tap_offsets);
    struct weight_part part = part_at(correlation, plan->inputs, plan->outputs, index);
    if (!add)
        list_taps(correlation, &plan->tiling, span_length(part.inputs), tap_offsets);
    struct span inputs = in_group(part.inputs, part.group, correlation->inputs);
    struct span outputs = in_group(part.outputs, part.group, correlation->outputs);
    struct strip_block block;
    find_runs(correlation, &plan->tiling, tiles, outputs, &block);
    struct lookahead lookahead =
        lookahead_from(correlation, &plan->tiling, tiles, inputs, outputs, false);
    struct product product = {
        tap_count(correlation) * span_length(inputs),
        span_length(outputs),
        block.pixels,
        .left = {own + plan->strip, .row_offsets = tap_offsets, .step_offsets = pixel_offsets},
        own + plan->gradients,
        spread(plan->outputs),
        own + plan->sums,
        plan->outputs,
        add,
        &lookahead,
        .multiplier = plan->tiling.multiplier,
        own + plan->scratch};
    const struct image_source *input = &correlation->input,
                              *gradient = &correlation->output_gradient;
    if (reads_in_place(plan, input) && keeps_its_place(correlation->vertical, input->height) &&
        keeps_its_place(correlation->horizontal, input->width))
        product.left = (struct gathered){pixel_at(input, tiles.first, inputs.first), 1,
                                         .step_pitch = input->channels};
    else
        stage_strip(correlation, &plan->tiling, &block, inputs, own + plan->strip, pixel_offsets);
    if (reads_in_place(plan, gradient) && correlation->outputs % LANES == 0) {
        product.right = pixel_at(gradient, tiles.first, outputs.first);
        product.right_pitch = gradient->channels;
    } else {
        stage_gradients(correlation, &plan->tiling, &block, own + plan->gradients,
                        product.right_pitch);
        clear(own + plan->gradients + block.pixels * product.right_pitch,
              (right_depth(plan->tiling.multiplier, block.pixels) - block.pixels) *
                  product.right_pitch);
    }
    advance_lookahead(&product, 1);
    multiply(&product);
}

static void flush(const void *context, int64_t index, float *sums, int member, int members) {
    const struct direct_gradient *plan = context;
    struct weight_part part = part_at(plan->correlation, plan->inputs, plan->outputs, index);
    int64_t inputs = span_length(part.inputs);
    struct span share = thread_share(inputs, member, members);
    part.inputs = (struct span){part.inputs.first + share.first, part.inputs.first + share.end};
    for (int64_t tap = 0; tap < tap_count(plan->correlation); tap++)
        add_to_tap(plan->correlation, tap, part,
                   sums + (tap * inputs + share.first) * plan->outputs, plan->outputs);
}

static void sum_gradient(const struct correlation *correlation) {
    struct direct_gradient plan = lay_out(correlation);
    plan.reduction.sums = correlation->workspace + plan.sums;
    plan.reduction.work = sum_block;
    plan.reduction.flush = flush;
    reduction_run(&plan.reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(direct_weight_gradient) = {estimate, .run = sum_gradient};
