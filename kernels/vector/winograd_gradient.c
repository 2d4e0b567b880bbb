// The weight gradient by Winograd's method. Inputs and output gradients are both transformed, their
// products are summed over tiles at each point, and only those sums are transformed back.
// With one point across, each row of points is summed for a whole row of taps at once.
#include <math.h>

#include "kernels/vector/transforms.h"

enum { FLUSHED_FLOATS = 512 };

struct winograd_gradient {
    const struct correlation *correlation;
    struct tiling tiling;
    struct scales scales;
    int down, across;        // points
    int64_t columns;         // of sums: the points across, or else the taps
    int64_t inputs, outputs; // of a part
    int64_t halves_step, left_step, right_step, sums_step;
    int64_t strip, halves, offsets, left, right, sums, thread_floats;
    struct reduction reduction;
};

static struct winograd_gradient lay_out(const struct correlation *correlation) {
    static const struct {
        int inputs, outputs, tiles;
    } limits[WORKSPACE_TIERS] = {{128, 128, 64}, {96, 96, 64}, {64, 64, 48}, {32, 32, 32}};
    int tier = correlation->variation.tier, across = correlation->variation.horizontal_points;
    struct winograd_gradient plan = {
        .correlation = correlation,
        .down = correlation->variation.vertical_points,
        .across = across,
        .columns = across == 1 ? correlation->horizontal.taps : across,
        .inputs = size_min(even_piece(correlation->inputs, limits[tier].inputs, LINE_FLOATS),
                           correlation->inputs),
        .outputs = even_piece(correlation->outputs, limits[tier].outputs, LANES)};
    plan.tiling = winograd_tiling(correlation, limits[tier].tiles, plan.inputs);
    int64_t tiles = plan.tiling.capacity;
    plan.halves_step = spread(tiles * plan.tiling.width * plan.outputs);

    plan.strip = reserve(&plan.thread_floats, strip_floats(&plan.tiling));
    plan.halves = reserve(&plan.thread_floats, plan.down * plan.halves_step);
    if (across == 1) {
        plan.sums_step = plan.inputs * plan.outputs; // a row of taps is one matrix
        plan.offsets = reserve_offsets(&plan.thread_floats, tiles * plan.tiling.width);
    } else {
        plan.left_step = spread(tiles * spread(plan.inputs));
        plan.right_step = spread(tiles * spread(plan.outputs));
        plan.sums_step = spread(plan.inputs * plan.outputs);
        plan.left = reserve(&plan.thread_floats, across * plan.left_step);
        plan.right = reserve(&plan.thread_floats, across * plan.right_step);
    }
    plan.sums = reserve(&plan.thread_floats, plan.down * plan.columns * plan.sums_step);
    plan.reduction = (struct reduction){.parts = part_count(correlation, plan.inputs, plan.outputs),
                                        .items = plan.tiling.count,
                                        .capacity = tiles,
                                        .length = plan.thread_floats - plan.sums,
                                        .thread_pitch = plan.thread_floats};
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    if (!winograd_applies(correlation))
        return (struct kernel_cost){INFINITY, 0};
    struct winograd_gradient plan = lay_out(correlation);
    const struct tiling *tiling = &plan.tiling;
    int threads = correlation->processor->threads;
    int64_t tiles = tiling->capacity;
    double row = plan.across == 1 ? multiply_cycles(plan.columns * plan.inputs, plan.outputs,
                                                    tiles * tiling->width)
                                  : plan.across * multiply_cycles(plan.inputs, plan.outputs, tiles);
    double block = plan.down * row + strip_cycles(tiling, plan.inputs) +
                   transform_cycles(correlation, tiling->width, tiles, plan.inputs) +
                   transform_cycles(correlation, tiling->width, tiles, plan.outputs) +
                   moving_cycles((double)(tiles * tiling->height * tiling->width), plan.outputs);
    double part = block * (double)tiling->count / (double)tiles +
                  2 * reduction_flushes(&plan.reduction, threads) * (double)plan.reduction.length;
    return (struct kernel_cost){part * (double)plan.reduction.parts, threads * plan.thread_floats};
}

// Whole tiles are staged, so that what hangs over the edge is zero.
static void transform_gradients(const struct winograd_gradient *plan,
                                const struct strip_block *block, float *halves) {
    const struct tiling *tiling = &plan->tiling;
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++) {
        struct pixel_box region = run->outputs;
        region.rows = tiling->height;
        region.columns = run->tiles * tiling->width;
        float *start = halves + run->first_tile * tiling->width * plan->outputs;
        const struct image_source *gradient = &plan->correlation->output_gradient;
        struct sequence rows = {start, plan->halves_step, plan->outputs}, source = rows;
        if (has_whole_vectors(gradient, region.channels) && region.rows == run->outputs.rows) {
            source =
                rows_from(gradient, region.image, region.top, region.left, region.channels.first);
            for (int row = 0; row < plan->down; row++)
                clear(start + row * rows.step + run->outputs.columns * rows.pitch,
                      (region.columns - run->outputs.columns) * rows.pitch);
            region.columns = run->outputs.columns;
        } else {
            stage(gradient, region, (struct patch){start, rows.step, rows.pitch});
        }
        evaluate(plan->down, tiling->height, NULL,
                 (struct traversal){source, rows, span_length(region.channels), region.columns});
    }
}

// Both of these add a block to each row of sums. `product` has the part's sizes.
static void sum_points(const struct winograd_gradient *plan, const struct strip_block *block,
                       float *own, struct product product) {
    const struct tiling *tiling = &plan->tiling;
    struct sequence left = {own + plan->left, plan->left_step, spread(plan->inputs)};
    struct sequence right = {own + plan->right, plan->right_step, spread(plan->outputs)};
    product.left.step_pitch = left.pitch;
    product.right_pitch = right.pitch;
    for (int row = 0; row < plan->down; row++) {
        transform_strip_row(plan->correlation, tiling, block, product.rows,
                            own + plan->strip + row * tiling->row_pitch, left);
        struct sequence half = {own + plan->halves + row * plan->halves_step, plan->outputs,
                                tiling->width * plan->outputs};
        evaluate(plan->across, tiling->width, NULL,
                 (struct traversal){half, right, product.columns, block->tiles});
        for (int point = 0; point < plan->across; point++) {
            product.left.values = left.values + point * left.step;
            product.right = right.values + point * right.step;
            multiply(&product);
            product.result += plan->sums_step;
        }
    }
}

static void sum_rows(const struct winograd_gradient *plan, const struct strip_block *block,
                     float *own, struct product product) {
    int64_t *offsets = (int64_t *)(own + plan->offsets);
    list_columns(plan->correlation, &plan->tiling, block, offsets);
    product.left.step_offsets = offsets;
    product.right_pitch = plan->outputs;
    for (int row = 0; row < plan->down; row++) {
        product.left.values = own + plan->strip + row * plan->tiling.row_pitch;
        product.right = own + plan->halves + row * plan->halves_step;
        multiply(&product);
        product.result += plan->columns * plan->sums_step;
    }
}

static void sum_block(const void *context, int thread, int64_t index, struct span tiles, bool add) {
    const struct winograd_gradient *plan = context;
    const struct correlation *correlation = plan->correlation;
    const struct tiling *tiling = &plan->tiling;
    float *own = correlation->workspace + thread * plan->thread_floats;
    struct weight_part part = part_at(correlation, plan->inputs, plan->outputs, index);
    int64_t inputs = span_length(part.inputs), outputs = span_length(part.outputs);
    struct span channels = in_group(part.inputs, part.group, correlation->inputs);
    struct span filters = in_group(part.outputs, part.group, correlation->outputs);
    struct strip_block block;
    find_runs(correlation, tiling, tiles, filters, &block);
    transform_strip(correlation, tiling, &block, channels, own + plan->strip);
    transform_gradients(plan, &block, own + plan->halves);
    struct lookahead lookahead =
        lookahead_from(correlation, tiling, tiles, channels, filters, false);
    struct product product = {inputs,
                              outputs,
                              block.tiles,
                              .left.row_pitch = 1,
                              .result = own + plan->sums,
                              .result_pitch = plan->outputs,
                              .add = add,
                              .lookahead = &lookahead};
    if (plan->across == 1) {
        product.rows += (plan->columns - 1) * plan->inputs;
        product.depth *= tiling->width;
    }
    advance_lookahead(&product, plan->down * plan->across);
    if (plan->across == 1)
        sum_rows(plan, &block, own, product);
    else
        sum_points(plan, &block, own, product);
}

static void flush(const void *context, int64_t index, float *sums, int member, int members) {
    const struct winograd_gradient *plan = context;
    const struct correlation *correlation = plan->correlation;
    int64_t height = correlation->vertical.taps, width = correlation->horizontal.taps;
    int64_t step = plan->sums_step, piece = size_max(FLUSHED_FLOATS / plan->outputs, 1);
    const struct weight_part whole = part_at(correlation, plan->inputs, plan->outputs, index);
    struct span share = thread_share(span_length(whole.inputs), member, members);
    for (int64_t input = share.first; input < share.end; input += piece) {
        struct weight_part part = whole;
        part.inputs.first += input;
        part.inputs.end = whole.inputs.first + size_min(input + piece, share.end);
        float *start = sums + input * plan->outputs;
        int64_t length = span_length(part.inputs) * plan->outputs;
        struct sequence rows = {start, step, plan->columns * step};
        struct sequence columns = {start, plan->columns * step, step};
        if (plan->across > 1)
            combine(plan->across, width, plan->scales.horizontal,
                    (struct traversal){rows, rows, length, plan->down});
        combine(plan->down, height, plan->scales.vertical,
                (struct traversal){columns, columns, length, width});
        for (int64_t tap = 0; tap < height * width; tap++)
            add_to_tap(correlation, tap, part,
                       start + (tap / width * plan->columns + tap % width) * step, plan->outputs);
    }
}

static void sum_gradient(const struct correlation *correlation) {
    struct winograd_gradient plan = lay_out(correlation);
    plan.scales = scales_of(correlation);
    plan.reduction.sums = correlation->workspace + plan.sums;
    plan.reduction.work = sum_block;
    plan.reduction.flush = flush;
    reduction_run(&plan.reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(winograd_weight_gradient) = {estimate, .run = sum_gradient};
