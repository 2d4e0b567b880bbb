// The weight gradient of a first layer with a fused pool. In each window a filter has a gradient at
// its winner only, so it adds one patch and not four. Lanes run along the patch.
#include <math.h>

#include "kernels/vector/streaming.h"
#include "kernels/vector/strip.h"

enum { MOST_DEPTH = 320, PATCH_FLOATS = 5 << 10, MOST_FILTERS = 128 };
enum { FILTERS_AT_ONCE = 2, MOST_VECTORS = 6 };

// A segment is one row of a patch. Each output column's segments are stacked, so that the patches
// of a window's upper and lower pixel are both contiguous, and overlap.
struct sparse {
    const struct correlation *correlation;
    struct tiling tiling;
    int64_t segment, segment_pitch, stack, vectors, filters;
    int64_t strip, stacks, gradients, choices, sums, thread_floats;
};

static struct sparse lay_out(const struct correlation *correlation) {
    struct axis down = correlation->vertical;
    struct sparse plan = {.correlation = correlation,
                          .segment = correlation->horizontal.taps * correlation->inputs,
                          .filters = even_piece(correlation->outputs, MOST_FILTERS, LANES)};
    // Aligned loads are worth a few more of them.
    bool aligns = 3 * down.taps * round_up(plan.segment, LANES) <=
                  4 * round_up(down.taps * plan.segment, LANES);
    plan.segment_pitch = aligns ? round_up(plan.segment, LANES) : plan.segment;
    plan.vectors = divide_up(down.taps * plan.segment_pitch, LANES);
    plan.stack = round_up((down.taps + down.stride) * plan.segment_pitch, LANES);
    int64_t windows = size_max(PATCH_FLOATS / (2 * plan.stack + plan.filters), 16);
    plan.tiling = tiling_of(correlation, 2, 2, windows, correlation->inputs);
    windows = plan.tiling.capacity;
    plan.strip = reserve(&plan.thread_floats, strip_floats(&plan.tiling));
    plan.stacks = reserve(&plan.thread_floats, 2 * windows * plan.stack + LANES);
    plan.gradients = reserve(&plan.thread_floats, windows * plan.filters);
    plan.choices = reserve(&plan.thread_floats, windows * plan.filters);
    plan.sums = reserve(&plan.thread_floats, plan.filters * plan.vectors * LANES);
    return plan;
}

static struct estimate estimate(const struct correlation *correlation) {
    if (correlation->output_gradient.kind != SOURCE_POOLED || correlation->groups != 1 ||
        tap_count(correlation) * correlation->inputs > MOST_DEPTH || is_dilated(correlation))
        return (struct estimate){INFINITY, 0};
    struct sparse plan = lay_out(correlation);
    double filter = fmax(2, 1 + 0.65 * (double)plan.vectors) + 4.0 / LANES;
    double window = filter * (double)plan.filters + 4.0 * (double)plan.stack / LANES +
                    strip_cycles(&plan.tiling, correlation->inputs) / (double)plan.tiling.capacity;
    return (struct estimate){window * (double)plan.tiling.count *
                                 (double)divide_up(correlation->outputs, plan.filters),
                             correlation->processor->threads * plan.thread_floats};
}

static void stack_segments(const struct sparse *plan, const struct pixel_run *run, float *own) {
    const struct tiling tiling = plan->tiling;
    int64_t step = plan->correlation->horizontal.stride * tiling.pixel_pitch;
    int64_t segment = plan->segment, pitch = plan->segment_pitch, stack = plan->stack;
    const float *source = own + plan->strip + run->offset;
    float *target = own + plan->stacks + 2 * run->first_tile * stack;
    for (int64_t columns = run->outputs.columns; columns > 0; columns--) {
        for (int64_t row = 0; row < tiling.strip_rows; row++) {
            for (int64_t index = 0; index < segment; index += LANES) {
                store(target + row * pitch + index, load(source + row * tiling.row_pitch + index));
                __asm__(""); // or the loop becomes a call of memcpy
            }
        }
        source += step;
        target += stack;
    }
}

// For each window and filter: its gradient, and where its winner's patch starts.
static void choose_patches(const struct sparse *plan, struct span windows, struct span filters,
                           float *own) {
    const struct source source = plan->correlation->output_gradient;
    int64_t count = stored_count(&source);
    int32_t right = (int32_t)plan->stack;
    int32_t lower = (int32_t)(plan->correlation->vertical.stride * plan->segment_pitch);
    float *gradients = own + plan->gradients, *choices = own + plan->choices;
    for (int64_t window = 0, pitch = plan->filters; window < span_length(windows); window++) {
        for (int64_t filter = 0; filter < span_length(filters); filter += LANES) {
            int64_t index = (windows.first + window) * source.channels + filters.first + filter;
            integers winner = load_bytes_up_to(source.winners + index, count - index);
            floats value = load_held(source.values, index, count - index, source.bf16);
            __builtin_prefetch(held_at(source.values, index + 1024, source.bf16), 0, 2);
            store(gradients + window * pitch + filter,
                  choose(winner >= WINNER_SLOPED, value * source.slope, value));
            integers start = (int32_t)window * 2 * right + (((winner & 1) != 0) & right) +
                             (((winner & 2) != 0) & lower);
            store(choices + window * pitch + filter, (floats)start);
        }
    }
}

typedef int32_t choice __attribute__((may_alias));

SPECIALISED void add_patches(const struct sparse *plan, float *own, int64_t windows,
                             int64_t filters, int64_t first_vector, int vectors, bool add) {
    const float *stacks = own + plan->stacks + first_vector * LANES;
    int64_t pitch = plan->filters, sums_pitch = plan->vectors * LANES;
    for (int64_t filter = 0; filter < filters; filter += FILTERS_AT_ONCE) {
        const float *gradients = own + plan->gradients + filter;
        const choice *choices = (const choice *)(own + plan->choices) + filter;
        floats sums[FILTERS_AT_ONCE][MOST_VECTORS] = {0};
        for (int64_t index = 0; index < windows * pitch; index += pitch) {
            UNROLLED for (int which = 0; which < FILTERS_AT_ONCE; which++) {
                const float *patch = stacks + choices[index + which];
                floats gradient = broadcast(gradients[index + which]);
                UNROLLED for (int vector = 0; vector < vectors; vector++) {
                    sums[which][vector] += gradient * load(patch + vector * LANES);
                }
            }
        }
        float *target = own + plan->sums + filter * sums_pitch + first_vector * LANES;
        UNROLLED for (int which = 0; which < FILTERS_AT_ONCE; which++) {
            UNROLLED for (int vector = 0; vector < vectors; vector++) {
                float *place = target + which * sums_pitch + vector * LANES;
                store_or_add(place, sums[which][vector], add);
            }
        }
    }
}

static void sum_block(const void *context, int thread, int64_t part, struct span tiles, bool add) {
    const struct sparse *plan = context;
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    struct span filters = piece_at(correlation->outputs, plan->filters, part);
    struct strip_block block;
    find_runs(correlation, &plan->tiling, tiles, filters, &block);
    for (const struct pixel_run *run = block.runs; run < block.runs + block.count; run++)
        stage_run(correlation, &plan->tiling, run, (struct span){0, correlation->inputs},
                  own + plan->strip);
    choose_patches(plan, tiles, filters, own);
    for (const struct pixel_run *run = block.runs; run < block.runs + block.count; run++)
        stack_segments(plan, run, own);

    int64_t piece = even_piece(plan->vectors, MOST_VECTORS, 1);
    for (int64_t first = 0; first < plan->vectors; first += piece) {
        UNROLLED for (int vectors = 1; vectors <= MOST_VECTORS; vectors++) {
            if (vectors == size_min(piece, plan->vectors - first))
                add_patches(plan, own, block.tiles, span_length(filters), first, vectors, add);
        }
    }
}

static void flush(const void *context, int64_t part, float *sums, int member, int members) {
    const struct sparse *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct span filters = piece_at(correlation->outputs, plan->filters, part);
    struct span share = thread_share(correlation->vertical.taps * plan->segment, member, members);
    for (int64_t step = share.first; step < share.end; step++) {
        const float *source =
            sums + step / plan->segment * plan->segment_pitch + step % plan->segment;
        float *target = correlation->weight_gradient + step * correlation->outputs;
        for (int64_t filter = filters.first; filter < filters.end; filter++)
            target[filter] += source[(filter - filters.first) * plan->vectors * LANES];
    }
}

static void sum_gradient(const struct correlation *correlation) {
    struct sparse plan = lay_out(correlation);
    struct reduction reduction = {.parts = divide_up(correlation->outputs, plan.filters),
                                  .items = plan.tiling.count,
                                  .capacity = plan.tiling.capacity,
                                  .sums = correlation->workspace + plan.sums,
                                  .length = plan.thread_floats - plan.sums,
                                  .thread_pitch = plan.thread_floats,
                                  .work = sum_block,
                                  .flush = flush};
    reduction_run(&reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(sparse_weight_gradient) = {estimate, .run = sum_gradient};
