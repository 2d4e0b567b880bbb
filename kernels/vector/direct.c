// Direct correlation: the microkernel reads patches where they lie, through tables of offsets. The
// weights are packed a slab of filters at a time, and shared.
#include "kernels/vector/strip.h"

enum { SLAB_FLOATS = 1 << 20, STRIP_FLOATS = 1 << 17, MOST_FILTERS = 512, PACKED_CHANNELS = 32 };

struct direct {
    const struct correlation *correlation;
    struct tiling tiling;
    bool in_place; // the input needs no staging
    int64_t depth, filters, slabs;
    int64_t weights, tap_offsets, shared_floats;
    int64_t strip, pixel_offsets, results, thread_floats;
    struct sweep sweep;
};

static bool reads_only_itself(struct axis axis, int64_t inputs) {
    return axis.taps == 1 && axis.origin == 0 && (axis.outputs - 1) * axis.stride < inputs;
}

static struct direct lay_out(const struct correlation *correlation) {
    const struct source *input = &correlation->input;
    struct direct plan = {.correlation = correlation,
                          .in_place = input->kind == SOURCE_FLOATS &&
                                      reads_only_itself(correlation->vertical, input->height) &&
                                      reads_only_itself(correlation->horizontal, input->width),
                          .depth = tap_count(correlation) * correlation->inputs};
    int64_t most = smaller(allowance(correlation, SLAB_FLOATS) / plan.depth,
                           MOST_FILTERS >> correlation->variation.thrift);
    plan.filters =
        smaller(even_piece(correlation->outputs, most, PANEL), padded(correlation->outputs, LANES));
    plan.slabs = pieces_of(correlation->outputs, plan.filters);

    int64_t side = correlation->output.pools ? 2 : 1, pitch = strip_pitch(correlation->inputs);
    int64_t pixel_floats = correlation->vertical.taps * correlation->horizontal.stride * pitch;
    int64_t pixels =
        smaller(plan.filters <= 32 ? 192 : 96, allowance(correlation, STRIP_FLOATS) / pixel_floats);
    pixels = larger(pixels / 24, 1) * 24;
    plan.tiling = tiling_of(correlation, side, side, pixels / (side * side), pitch);
    pixels = plan.tiling.capacity * side * side;

    plan.weights = reserve(&plan.shared_floats, plan.depth * plan.filters);
    plan.tap_offsets = reserve_offsets(&plan.shared_floats, plan.depth);
    plan.strip = reserve(&plan.thread_floats, plan.in_place ? 0 : strip_floats(&plan.tiling));
    plan.pixel_offsets = reserve_offsets(&plan.thread_floats, pixels);
    plan.results = reserve(&plan.thread_floats, pixels * spread(plan.filters));
    plan.sweep = (struct sweep){.slabs = correlation->groups * plan.slabs,
                                .items = plan.tiling.count,
                                .granule = BLOCK_ROWS / side,
                                .capacity = plan.tiling.capacity};
    return plan;
}

static struct estimate estimate(const struct correlation *correlation) {
    struct direct plan = lay_out(correlation);
    int threads = correlation->processor->threads;
    int64_t pixels = plan.tiling.capacity * plan.tiling.height * plan.tiling.width;
    double block = multiply_cycles(pixels, plan.filters, plan.depth) +
                   moving_cycles((double)pixels, plan.filters) +
                   (plan.in_place ? moving_cycles((double)pixels, correlation->inputs)
                                  : strip_cycles(&plan.tiling, correlation->inputs));
    double slab =
        block * sweep_length(&plan.sweep, threads) +
        slab_cycles(plan.depth * plan.filters, sweep_blocks(&plan.sweep, threads), threads);
    return (struct estimate){slab * (double)plan.sweep.slabs,
                             plan.shared_floats + threads * plan.thread_floats};
}

static void pack_slab(const void *context, int thread, int64_t slab) {
    const struct direct *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span filters = piece_at(correlation->outputs, plan->filters, slab % plan->slabs);
    int64_t chunks = pieces_of(correlation->inputs, PACKED_CHANNELS);
    struct span share =
        thread_share(tap_count(correlation) * chunks, thread, correlation->processor->threads);
    for (int64_t item = share.first; item < share.end; item++) {
        int64_t tap = item / chunks;
        struct span inputs = piece_at(correlation->inputs, PACKED_CHANNELS, item % chunks);
        for (int64_t column = 0; column < span_length(filters); column += PANEL) {
            int64_t width = panel_width(span_length(filters), column);
            struct span panel = {filters.first + column,
                                 smaller(filters.first + column + PANEL, filters.end)};
            stage_weights(correlation, slab / plan->slabs, tap, inputs, panel,
                          correlation->workspace + plan->weights + column * plan->depth +
                              (tap * correlation->inputs + inputs.first) * width,
                          width);
        }
    }
    if (slab == 0 && thread == 0)
        list_taps(correlation, &plan->tiling, correlation->inputs,
                  (int64_t *)(correlation->workspace + plan->tap_offsets));
}

static void list_pixels_in_place(const struct correlation *correlation, const struct block *block,
                                 int64_t *offsets) {
    const struct source *input = &correlation->input;
    for (const struct run *run = block->runs; run < block->runs + block->count; run++) {
        const struct region at = run->outputs;
        for (int64_t y = at.top; y < at.top + at.rows; y++) {
            int64_t start =
                (at.image * input->height + y * correlation->vertical.stride) * input->width;
            for (int64_t x = at.left; x < at.left + at.columns; x++)
                *offsets++ = (start + x * correlation->horizontal.stride) * input->channels;
        }
    }
}

// Whether the microkernel's results are the output as it stands.
static bool needs_no_finish(const struct correlation *correlation) {
    const struct sink *sink = &correlation->output;
    return !sink->bias && !sink->activation.kind && !sink->pools &&
           correlation->outputs % LANES == 0 &&
           sink->row_pitch == correlation->horizontal.outputs * sink->pixel_pitch &&
           sink->image_pitch == correlation->vertical.outputs * sink->row_pitch;
}

static void correlate_block(const void *context, int thread, int64_t slab, struct span tiles) {
    const struct direct *plan = context;
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + plan->shared_floats + thread * plan->thread_floats;
    int64_t group = slab / plan->slabs, *pixel_offsets = (int64_t *)(own + plan->pixel_offsets);
    struct span inputs = piece_at(correlation->input.channels, correlation->inputs, group);
    struct span filters =
        in_group(piece_at(correlation->outputs, plan->filters, slab % plan->slabs), group,
                 correlation->outputs);
    struct block block;
    find_runs(correlation, &plan->tiling, tiles, filters, &block);
    struct lookahead lookahead = lookahead_from(correlation, &plan->tiling, tiles, inputs, filters);
    pace_lookahead(&lookahead, 1, block.pixels, span_length(filters), plan->depth);
    struct product product = {block.pixels,
                              span_length(filters),
                              plan->depth,
                              .left = {.row_offsets = pixel_offsets, .step_pitch = 1},
                              .right = correlation->workspace + plan->weights,
                              .result = own + plan->results,
                              .result_pitch = spread(plan->filters),
                              .lookahead = &lookahead};
    if (plan->in_place) {
        list_pixels_in_place(correlation, &block, pixel_offsets);
        product.left.values = (const float *)correlation->input.values + inputs.first;
    } else {
        stage_strip(correlation, &plan->tiling, &block, inputs, own + plan->strip, pixel_offsets);
        product.left.values = own + plan->strip;
        product.left.step_offsets = (const int64_t *)(correlation->workspace + plan->tap_offsets);
    }
    if (needs_no_finish(correlation)) {
        const struct sink *sink = &correlation->output;
        product.result = sink->values + tiles.first * sink->pixel_pitch + filters.first;
        product.result_pitch = sink->pixel_pitch;
        product.add = sink->add;
        multiply(&product);
    } else {
        multiply(&product);
        finish_runs(correlation, &block, product.result, product.result_pitch);
    }
}

static void correlate(const struct correlation *correlation) {
    struct direct plan = lay_out(correlation);
    plan.sweep.prepare = pack_slab;
    plan.sweep.work = correlate_block;
    sweep_run(&plan.sweep, correlation->processor, &plan);
}

const struct kernel VARIANT(direct_correlation) = {estimate, correlate};
