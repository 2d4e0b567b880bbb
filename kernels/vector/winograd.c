// Winograd correlation. A block of tiles is transformed downwards once. Then one row of points at a
// time is transformed across, multiplied and combined across, so that only a row is ever in flight.
// The weights are transformed a slab of filters at a time, and shared.
//
// With few channels, transforming across costs more than it saves. One point across then means that
// a whole row of taps is multiplied directly, as one deeper product.
#include <math.h>

#include "kernels/vector/transforms.h"

enum { SLAB_FLOATS = 11 << 18, MOST_FILTERS = 256, PACKED_FLOATS = 256, FINISHED_FLOATS = 512 };

struct winograd {
    const struct correlation *correlation;
    struct tiling tiling;
    struct scales scales;
    int down, across; // points
    int64_t depth, filters, slabs;
    int64_t weights_step, slab_floats, shared_floats;
    int64_t inputs_step, products_step, halves_step;
    int64_t strip, offsets, inputs, products, halves, thread_floats;
    struct sweep sweep;
};

static struct winograd lay_out(const struct correlation *correlation) {
    struct winograd plan = {.correlation = correlation,
                            .down = correlation->variation.vertical_points,
                            .across = correlation->variation.horizontal_points};
    int64_t points = plan.down * plan.across;
    plan.depth = correlation->inputs * (plan.across == 1 ? correlation->horizontal.taps : 1);
    int64_t most = allowance(correlation, SLAB_FLOATS) / (points * plan.depth);
    bool prepared = correlation->variation.prepared;
    most = prepared ? MOST_FILTERS >> correlation->variation.tier : most;
    plan.filters =
        size_min(even_piece(correlation->outputs, size_min(most, MOST_FILTERS), 2 * LANES),
                 round_up(correlation->outputs, LANES));
    plan.slabs = divide_up(correlation->outputs, plan.filters);
    plan.weights_step = spread(plan.depth * plan.filters);
    plan.slab_floats = round_up(points * plan.weights_step, LINE_FLOATS);
    bool all = holds_all_groups(correlation, plan.slabs * plan.slab_floats);
    plan.shared_floats =
        prepared ? 0 : plan.slab_floats * (all ? correlation->groups * plan.slabs : 1);

    static const int capacities[WORKSPACE_TIERS] = {48, 36, 24, 12};
    plan.tiling =
        winograd_tiling(correlation, capacities[correlation->variation.tier], correlation->inputs);
    int64_t tiles = plan.tiling.capacity, columns = tiles * plan.tiling.width;
    plan.halves_step = spread(columns * plan.filters);
    // Weights pass through the strip on their way to the slab.
    int64_t weights = plan.down * correlation->horizontal.taps * (PACKED_FLOATS + LINE_FLOATS);
    plan.strip = reserve(&plan.thread_floats, size_max(strip_floats(&plan.tiling), weights));
    plan.halves = reserve(&plan.thread_floats, plan.down * plan.halves_step);
    if (plan.across == 1) {
        plan.offsets = reserve_offsets(&plan.thread_floats, columns);
    } else {
        plan.inputs_step = spread(tiles * spread(plan.depth));
        plan.products_step = spread(tiles * plan.filters);
        plan.inputs = reserve(&plan.thread_floats, plan.across * plan.inputs_step);
        plan.products = reserve(&plan.thread_floats, plan.across * plan.products_step);
    }
    plan.sweep =
        (struct sweep){correlation->groups * plan.slabs,
                       plan.tiling.count,
                       BLOCK_ROWS,
                       .capacity = tiles,
                       .ready = prepared || all,
                       .fixed = correlation->output.partials,
                       .by_block = all && plan.tiling.count >= threads_worth(correlation, tiles)};
    return plan;
}

// The rows of a block's products.
static int64_t product_rows(const struct winograd *plan, int64_t tiles) {
    return plan->across == 1 ? tiles * plan->tiling.width : tiles;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    if (!winograd_applies(correlation))
        return (struct kernel_cost){INFINITY, 0};
    struct winograd plan = lay_out(correlation);
    const struct tiling *tiling = &plan.tiling;
    int threads = correlation->processor->threads;
    int64_t tiles = tiling->capacity;
    double block = plan.down * plan.across *
                       multiply_cycles(product_rows(&plan, tiles), plan.filters, plan.depth) +
                   strip_cycles(tiling, correlation->inputs) +
                   transform_cycles(correlation, tiling->width, tiles, correlation->inputs) +
                   transform_cycles(correlation, tiling->width, tiles, plan.filters) +
                   moving_cycles((double)(tiles * tiling->height * tiling->width), plan.filters);
    double slab = slab_cycles(correlation, plan.slab_floats, sweep_blocks(&plan.sweep, threads),
                              block * sweep_length(&plan.sweep, threads));
    return (struct kernel_cost){slab * (double)plan.sweep.slabs,
                                plan.shared_floats + threads * plan.thread_floats};
}

static float *own_workspace(const struct winograd *plan, int thread) {
    return plan->correlation->workspace + plan->shared_floats + thread * plan->thread_floats;
}

static float *slab_at(const struct winograd *plan, int64_t slab) {
    return weights_home(plan->correlation) + (plan->sweep.ready ? slab * plan->slab_floats : 0);
}

// Some inputs of one panel. `target` is their place in the first point's matrix.
static void transform_weights(const struct winograd *plan, struct weight_part part, float *scratch,
                              float *target) {
    const struct correlation *correlation = plan->correlation;
    int64_t height = correlation->vertical.taps, width = correlation->horizontal.taps;
    int64_t pitch = round_up(span_length(part.outputs), LANES), step = PACKED_FLOATS + LINE_FLOATS;
    int64_t length = span_length(part.inputs) * pitch;
    for (int64_t tap = 0; tap < height * width; tap++)
        stage_weights(correlation, part.group, tap, part.inputs, part.outputs, scratch + tap * step,
                      pitch);
    struct sequence columns = {scratch, width * step, step}, rows = {scratch, step, width * step};
    if (plan->across == 1) {
        struct sequence matrices = {target, plan->weights_step, correlation->inputs * pitch};
        evaluate(plan->down, height, plan->scales.vertical,
                 (struct traversal){columns, matrices, length, width});
        return;
    }
    evaluate(plan->down, height, plan->scales.vertical,
             (struct traversal){columns, columns, length, width});
    struct sequence matrices = {target, plan->weights_step, plan->across * plan->weights_step};
    evaluate(plan->across, width, plan->scales.horizontal,
             (struct traversal){rows, matrices, length, plan->down});
}

static void transform_slab(const void *context, int thread, int64_t slab) {
    const struct winograd *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span filters = piece_at(correlation->outputs, plan->filters, slab % plan->slabs);
    int64_t panels = divide_up(span_length(filters), PANEL), chunk = PACKED_FLOATS / PANEL;
    struct span share = thread_share(divide_up(correlation->inputs, chunk) * panels, thread,
                                     correlation->processor->threads);
    int64_t chunks = divide_up(correlation->inputs, chunk);
    bool by_panel = correlation->weights.transposed; // follows the weights through memory
    for (int64_t item = share.first; item < share.end; item++) {
        struct span panel =
            piece_at(span_length(filters), PANEL, by_panel ? item / chunks : item % panels);
        struct weight_part part = {
            slab / plan->slabs,
            piece_at(correlation->inputs, chunk, by_panel ? item % chunks : item / panels),
            {filters.first + panel.first, filters.first + panel.end}};
        transform_weights(plan, part, own_workspace(plan, thread) + plan->strip,
                          slab_at(plan, slab) + panel.first * plan->depth +
                              part.inputs.first * round_up(span_length(panel), LANES));
    }
}

// A few columns at a time, so that they are finished while they are in the cache.
static void finish_run(const struct winograd *plan, const struct pixel_run *run, float *halves) {
    int64_t piece = size_max(FINISHED_FLOATS / plan->filters / 2, 1) * 2;
    for (int64_t column = 0; column < run->outputs.columns; column += piece) {
        struct pixel_box region = run->outputs;
        region.left += column;
        region.columns = size_min(piece, region.columns - column);
        float *start = halves + (run->first_tile * plan->tiling.width + column) * plan->filters;
        struct sequence rows = {start, plan->halves_step, 0};
        combine(plan->down, plan->tiling.height, NULL,
                (struct traversal){rows, rows, region.columns * plan->filters, 1});
        finish(&plan->correlation->output, region,
               (struct patch){start, plan->halves_step, plan->filters});
    }
}

// Both of these turn each row of the strip into a row of `halves`. `product` is the first point's,
// less its left side and its result.
static void multiply_points(const struct winograd *plan, const struct strip_block *block,
                            float *own, struct product product) {
    const struct tiling *tiling = &plan->tiling;
    struct sequence inputs = {own + plan->inputs, plan->inputs_step, spread(plan->depth)};
    struct sequence products = {own + plan->products, plan->products_step, plan->filters};
    product.left.row_pitch = inputs.pitch;
    for (int row = 0; row < plan->down; row++) {
        transform_strip_row(plan->correlation, tiling, block, plan->depth,
                            own + plan->strip + row * tiling->row_pitch, inputs);
        for (int point = 0; point < plan->across; point++) {
            product.left.values = inputs.values + point * inputs.step;
            product.result = products.values + point * products.step;
            multiply(&product);
            product.right += plan->weights_step;
        }
        struct sequence half = {own + plan->halves + row * plan->halves_step, plan->filters,
                                tiling->width * plan->filters};
        combine(plan->across, tiling->width, NULL,
                (struct traversal){products, half, product.columns, block->tiles});
    }
}

static void multiply_rows(const struct winograd *plan, const struct strip_block *block, float *own,
                          struct product product) {
    const struct tiling tiling = plan->tiling;
    int64_t *offsets = (int64_t *)(own + plan->offsets);
    list_columns(plan->correlation, &tiling, block, offsets);
    product.left.row_offsets = offsets;
    for (int row = 0; row < plan->down; row++) {
        product.left.values = own + plan->strip + row * tiling.row_pitch;
        product.result = own + plan->halves + row * plan->halves_step;
        multiply(&product);
        product.right += plan->weights_step;
    }
}

static void correlate_block(const void *context, int thread, int64_t slab, struct span tiles) {
    const struct winograd *plan = context;
    const struct correlation *correlation = plan->correlation;
    const struct tiling *tiling = &plan->tiling;
    float *own = own_workspace(plan, thread);
    int64_t group = slab / plan->slabs;
    struct span channels = piece_at(correlation->input.channels, correlation->inputs, group);
    struct span filters =
        in_group(piece_at(correlation->outputs, plan->filters, slab % plan->slabs), group,
                 correlation->outputs);
    struct strip_block block;
    find_runs(correlation, tiling, tiles, filters, &block);
    transform_strip(correlation, tiling, &block, channels, own + plan->strip);

    struct lookahead lookahead =
        lookahead_from(correlation, tiling, tiles, channels, filters, plan->sweep.by_block);
    struct product product = {product_rows(plan, block.tiles),
                              span_length(filters),
                              plan->depth,
                              .left.step_pitch = 1,
                              .right = slab_at(plan, slab),
                              .result_pitch = plan->filters,
                              .lookahead = &lookahead};
    advance_lookahead(&product, plan->down * plan->across);
    if (plan->across == 1)
        multiply_rows(plan, &block, own, product);
    else
        multiply_points(plan, &block, own, product);
    for (const struct pixel_run *run = block.runs; run < block.runs + block.count; run++) {
        finish_run(plan, run, own + plan->halves);
        sum_written(&correlation->output, thread, run->outputs);
    }
}

static void prepare(const struct correlation *correlation) {
    struct winograd plan = lay_out(correlation);
    plan.scales = scales_of(correlation);
    plan.sweep.prepare = transform_slab;
    sweep_prepare(&plan.sweep, correlation->processor, &plan);
}

static void correlate(const struct correlation *correlation) {
    struct winograd plan = lay_out(correlation);
    if (!plan.sweep.ready)
        plan.scales = scales_of(correlation);
    else if (!correlation->variation.prepared)
        prepare(correlation);
    plan.sweep.prepare = transform_slab;
    plan.sweep.work = correlate_block;
    sweep_run(&plan.sweep, correlation->processor, &plan);
}

static int64_t prepared_floats(const struct correlation *correlation) {
    struct winograd plan = lay_out(correlation);
    return plan.sweep.slabs * plan.slab_floats;
}

const struct kernel VARIANT(winograd_correlation) = {estimate, correlate, prepared_floats, prepare};
