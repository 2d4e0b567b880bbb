// Direct correlation: the microkernel reads patches where they lie, through tables of offsets. The
// weights are packed a slab of filters at a time, and shared.
#include <math.h>

#include "kernels/vector/streaming.h"
#include "kernels/vector/strip.h"

enum { SLAB_FLOATS = 1 << 20, STRIP_FLOATS = 1 << 17, MOST_FILTERS = 512, PACKED_CHANNELS = 32 };

struct direct {
    const struct correlation *correlation;
    struct tiling tiling;
    bool in_place; // the input needs no staging
    int64_t steps; // of one tap: its channels, or pairs of them
    int64_t depth, packed_depth, filters, slabs;
    int64_t tap_offsets, shared_floats; // after the weights, unless they are prepared
    int64_t strip, pixel_offsets, results, scratch, thread_floats;
    struct sweep sweep;
};

static bool reads_only_itself(struct tap_axis axis, int64_t inputs) {
    return axis.taps == 1 && axis.origin == 0 && (axis.outputs - 1) * axis.stride < inputs;
}

static int64_t slab_filters(const struct correlation *correlation, int64_t depth) {
    // Tiles get through a slab so fast that it has to stay in the core's own cache.
    int64_t available =
        correlation->variation.multiplier == MULTIPLIER_TILES ? cache_floats() / 2 : SLAB_FLOATS;
    int64_t most = size_min(allowance(correlation, available) / depth,
                            MOST_FILTERS >> correlation->variation.tier);
    return size_min(even_piece(correlation->outputs, most, PANEL),
                    round_up(correlation->outputs, LANES));
}

static struct direct lay_out(const struct correlation *correlation) {
    const struct image_source *input = &correlation->input;
    enum multiplier multiplier = correlation->variation.multiplier;
    struct direct plan = {.correlation = correlation,
                          .in_place = is_held_as(multiplier ? FORM_PAIR : FORM_FLOAT, input) &&
                                      reads_only_itself(correlation->vertical, input->height) &&
                                      reads_only_itself(correlation->horizontal, input->width),
                          .steps = correlation->inputs / (multiplier ? 2 : 1)};
    plan.depth = tap_count(correlation) * plan.steps;
    plan.packed_depth = right_depth(multiplier, plan.depth);
    plan.filters = slab_filters(correlation, plan.depth);
    plan.slabs = divide_up(correlation->outputs, plan.filters);

    int64_t side = correlation->output.pools ? 2 : 1, pitch = strip_pitch(plan.steps);
    int64_t pixel_floats = correlation->vertical.taps * correlation->horizontal.stride * pitch;
    int64_t pixels = size_min(plan.filters <= 32 ? 192 : 96,
                              allowance(correlation, STRIP_FLOATS) / pixel_floats);
    int64_t granule = multiplier == MULTIPLIER_TILES ? 16 : BLOCK_ROWS * side,
            unit = granule == 16 ? TILE_ROWS : 24;
    pixels = size_max(pixels / unit, 1) * unit;
    plan.tiling = tiling_of(correlation, side, side, pixels / (side * side), pitch);
    plan.tiling.multiplier = multiplier;
    pixels = plan.tiling.capacity * side * side;

    int64_t slab_floats = plan.packed_depth * plan.filters,
            slabs = correlation->groups * plan.slabs;
    bool prepared = correlation->variation.prepared,
         all = holds_all_groups(correlation, plan.slabs * slab_floats);
    reserve(&plan.shared_floats, prepared ? 0 : all ? slabs * slab_floats : slab_floats);
    plan.tap_offsets = reserve_offsets(&plan.shared_floats, plan.depth);
    plan.strip = reserve(&plan.thread_floats, plan.in_place ? 0 : strip_floats(&plan.tiling));
    plan.pixel_offsets = reserve_offsets(&plan.thread_floats, pixels);
    plan.results = reserve(&plan.thread_floats, pixels * spread(plan.filters));
    plan.scratch = reserve(&plan.thread_floats, scratch_floats(multiplier, plan.depth));
    bool few = plan.tiling.count <= threads_worth(correlation, plan.tiling.capacity);
    plan.sweep = (struct sweep){
        .slabs = slabs,
        .items = plan.tiling.count,
        .granule = few && multiplier != MULTIPLIER_TILES ? 1 : granule / (side * side),
        .capacity = plan.tiling.capacity,
        .ready = prepared || all,
        .fixed = correlation->output.partials,
        .by_block = all && !few};
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    if (correlation->variation.multiplier && correlation->inputs % 2)
        return (struct kernel_cost){INFINITY, 0};
    struct direct plan = lay_out(correlation);
    int threads = correlation->processor->threads;
    int64_t pixels = plan.tiling.capacity * plan.tiling.height * plan.tiling.width;
    struct product product = {pixels, plan.filters, plan.depth, .left.adjacent = plan.steps,
                              .multiplier = plan.tiling.multiplier};
    double block = multiplier_cycles(correlation->processor->set, &product) +
                   moving_cycles((double)pixels, plan.filters) +
                   (plan.in_place ? moving_cycles((double)pixels, plan.steps)
                                  : strip_cycles(&plan.tiling, correlation->inputs));
    int64_t floats_read = tap_count(correlation) *
                          (correlation->variation.prepared ? plan.steps : correlation->inputs) *
                          plan.filters;
    double slab = slab_cycles(correlation, floats_read, sweep_blocks(&plan.sweep, threads),
                              block * sweep_length(&plan.sweep, threads));
    return (struct kernel_cost){slab * (double)plan.sweep.slabs,
                                plan.shared_floats + threads * plan.thread_floats};
}

static float *slab_at(const struct direct *plan, int64_t slab) {
    return weights_home(plan->correlation) +
           (plan->sweep.ready ? slab * plan->packed_depth * plan->filters : 0);
}

// `target` is the place of the part's first input, in a panel of that width.
static void pack_weights(const struct direct *plan, int64_t tap, struct weight_part part,
                         float *target, int64_t width) {
    if (!plan->tiling.multiplier) {
        stage_weights(plan->correlation, part.group, tap, part.inputs, part.outputs, target, width);
        return;
    }
    _Alignas(LINE_BYTES) float wide[PACKED_CHANNELS * PANEL];
    stage_weights(plan->correlation, part.group, tap, part.inputs, part.outputs, wide, width);
    for (int64_t pair = 0; pair < span_length(part.inputs) / 2; pair++) {
        for (int64_t column = 0; column < width; column += LANES) {
            const float *lower = wide + 2 * pair * width + column;
            store(
                target + pair * width + column,
                (floats)(rounded(load(lower)) >> 16 | (rounded(load(lower + width)) & 0xFFFF0000)));
        }
    }
}

static void pack_slab(const void *context, int thread, int64_t slab) {
    const struct direct *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span filters = piece_at(correlation->outputs, plan->filters, slab % plan->slabs);
    int64_t chunks = divide_up(correlation->inputs, PACKED_CHANNELS);
    int64_t panels = divide_up(span_length(filters), PANEL), rows = tap_count(correlation) * chunks;
    struct span share = thread_share(rows * panels, thread, correlation->processor->threads);
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t row = item / panels, tap = row / chunks, column = item % panels * PANEL;
        struct span inputs = piece_at(correlation->inputs, PACKED_CHANNELS, row % chunks);
        struct span outputs = {filters.first + column,
                               size_min(filters.first + column + PANEL, filters.end)};
        int64_t step = tap * plan->steps + inputs.first / (plan->tiling.multiplier ? 2 : 1);
        int64_t width = panel_width(span_length(filters), column);
        float *panel = slab_at(plan, slab) + column * plan->packed_depth;
        pack_weights(plan, tap, (struct weight_part){slab / plan->slabs, inputs, outputs},
                     panel + step * width, width);
        if (row == rows - 1)
            clear(panel + plan->depth * width, (plan->packed_depth - plan->depth) * width);
    }
}

static void list_pixels_in_place(const struct direct *plan, const struct strip_block *block,
                                 int64_t *offsets) {
    const struct correlation *correlation = plan->correlation;
    const struct image_source *input = &correlation->input;
    int64_t pitch = plan->steps * correlation->groups,
            step = correlation->horizontal.stride * pitch;
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++) {
        const struct pixel_box at = run->outputs;
        for (int64_t y = at.top; y < at.top + at.rows; y++) {
            int64_t start = (at.image * input->height + y * correlation->vertical.stride) *
                            input->width * pitch;
            for (int64_t x = at.left; x < at.left + at.columns; x++)
                *offsets++ = start + x * step;
        }
    }
}

static bool is_plain(const struct sink *sink) {
    return !sink->bias && !sink->norm.scale && !sink->residual && !sink->activation.kind;
}

// Whether a block's results lie one after another in the output.
static bool runs_on(const struct correlation *correlation) {
    const struct sink *sink = &correlation->output;
    return !sink->pools && sink->row_pitch == correlation->horizontal.outputs * sink->pixel_pitch &&
           sink->image_pitch == correlation->vertical.outputs * sink->row_pitch;
}

// And whether the microkernel can leave them there itself.
static bool writes_output(const struct correlation *correlation) {
    const struct sink *sink = &correlation->output;
    return fits_epilogue(sink) && correlation->outputs % LANES == 0 &&
           (correlation->variation.multiplier != MULTIPLIER_TILES || is_plain(sink));
}

static struct epilogue epilogue_of(const struct sink *sink, int64_t index, struct span filters,
                                   float scale[MOST_FILTERS], float shift[MOST_FILTERS]) {
    for (int64_t column = 0; column < span_length(filters); column += LANES) {
        struct affine affine = affine_of(sink, filters.first + column, LANES);
        store(scale + column, affine.scale);
        store(shift + column, affine.shift);
    }
    struct activation clip = as_clip_if_possible(sink->activation);
    return (struct epilogue){scale, shift,
                             sink->residual ? (const float *)sink->residual + index : NULL,
                             clip.least, clip.most};
}

struct corner {
    const struct sink *sink;
    int64_t pixel, filter;
};

static void finish_block(const void *context, struct span rows, struct span columns,
                         const float *sums, int64_t pitch) {
    const struct corner *corner = context;
    finish_pixels(
        corner->sink, (corner->pixel + rows.first) * corner->sink->pixel_pitch, span_length(rows),
        (struct span){corner->filter + columns.first, corner->filter + columns.end}, sums, pitch);
}

static struct gathered patches_of(const struct direct *plan, const struct strip_block *block,
                                  int64_t group, float *own) {
    const struct correlation *correlation = plan->correlation;
    int64_t *offsets = (int64_t *)(own + plan->pixel_offsets);
    struct gathered left = {own + plan->strip, .row_offsets = offsets, .step_pitch = 1,
                            .adjacent = plan->steps};
    if (plan->in_place) {
        list_pixels_in_place(plan, block, offsets);
        left.values = (const float *)correlation->input.values + group * plan->steps;
        return left;
    }
    stage_strip(correlation, &plan->tiling, block,
                piece_at(correlation->input.channels, correlation->inputs, group),
                own + plan->strip, offsets);
    if (tap_count(correlation) > 1)
        left.step_offsets = (const int64_t *)(correlation->workspace + plan->tap_offsets);
    if (plan->tiling.pixel_pitch == plan->steps && correlation->horizontal.dilation == 1)
        left.adjacent *= correlation->horizontal.taps;
    return left;
}

static void correlate_block(const void *context, int thread, int64_t slab, struct span tiles) {
    const struct direct *plan = context;
    const struct correlation *correlation = plan->correlation;
    const struct sink *sink = &correlation->output;
    float *own = correlation->workspace + plan->shared_floats + thread * plan->thread_floats;
    int64_t group = slab / plan->slabs;
    struct span inputs = piece_at(correlation->input.channels, correlation->inputs, group);
    struct span filters =
        in_group(piece_at(correlation->outputs, plan->filters, slab % plan->slabs), group,
                 correlation->outputs);
    struct strip_block block;
    find_runs(correlation, &plan->tiling, tiles, filters, &block);
    struct lookahead lookahead =
        lookahead_from(correlation, &plan->tiling, tiles, inputs, filters, plan->sweep.by_block);
    struct corner corner = {sink, tiles.first, filters.first};
    struct product product = {block.pixels,
                              span_length(filters),
                              plan->depth,
                              patches_of(plan, &block, group, own),
                              .right = slab_at(plan, slab),
                              .result = own + plan->results,
                              .result_pitch = spread(plan->filters),
                              .lookahead = &lookahead,
                              .multiplier = plan->tiling.multiplier,
                              .scratch = own + plan->scratch};
    advance_lookahead(&product, 1);
    float scale[MOST_FILTERS], shift[MOST_FILTERS];
    struct epilogue epilogue;
    if (runs_on(correlation) && writes_output(correlation)) {
        int64_t index = tiles.first * sink->pixel_pitch + filters.first;
        product.result = (float *)sink->values + index;
        product.result_pitch = sink->pixel_pitch;
        product.add = sink->add;
        if (!is_plain(sink)) {
            epilogue = epilogue_of(sink, index, filters, scale, shift);
            product.epilogue = &epilogue;
        }
    } else if (runs_on(correlation)) {
        product.result_pitch = size_min(plan->filters, PANEL);
        product.end = finish_block;
        product.context = &corner;
    }
    multiply(&product);
    if (!runs_on(correlation))
        finish_runs(correlation, &block, product.result, product.result_pitch);
    for (const struct pixel_run *run = block.runs; run < block.runs + block.count; run++)
        sum_written(sink, thread, run->outputs);
}

static void prepare(const struct correlation *correlation) {
    struct direct plan = lay_out(correlation);
    plan.sweep.prepare = pack_slab;
    sweep_prepare(&plan.sweep, correlation->processor, &plan);
}

static void correlate(const struct correlation *correlation) {
    struct direct plan = lay_out(correlation);
    if (plan.sweep.ready && !correlation->variation.prepared)
        prepare(correlation);
    if (tap_count(correlation) > 1)
        list_taps(correlation, &plan.tiling, plan.steps,
                  (int64_t *)(correlation->workspace + plan.tap_offsets));
    plan.sweep.prepare = pack_slab;
    plan.sweep.work = correlate_block;
    sweep_run(&plan.sweep, correlation->processor, &plan);
}

static int64_t prepared_floats(const struct correlation *correlation) {
    struct direct plan = lay_out(correlation);
    return plan.sweep.slabs * plan.packed_depth * plan.filters;
}

const struct kernel VARIANT(direct_correlation) = {estimate, correlate, prepared_floats, prepare};
