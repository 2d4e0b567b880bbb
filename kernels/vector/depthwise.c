// One filter for each channel. Nothing is shared between channels, so each lane takes its own.
// There is little arithmetic to hide memory behind, so a thread goes down whole lines in order, and
// asks for the next while it works. Lines that need staging pass through a ring, once each.
#include <math.h>

#include "kernels/vector/depthwise_tile.h"
#include "kernels/vector/staging.h"

enum { MOST_CHANNELS = 2048, MOST_TAPS = 32, BLOCK_LINES = 28, FINISHED_CHANNELS = 128 };

// An item is one line of outputs, or under a pool two, and at most `columns` of it.
struct depthwise {
    const struct correlation *correlation;
    int64_t channels, slabs, side;
    int64_t columns, pieces, lines, items;
    int64_t pitch, slots, slot_floats;
    int64_t ring, by_pixel, by_tap, thread_floats;
    bool streams; // the arrays are too large to be in the cache
};

static int64_t columns_read(const struct correlation *correlation, int64_t outputs) {
    struct tap_axis across = correlation->horizontal;
    return size_min((outputs - 1) * across.stride + (across.taps - 1) * across.dilation + 1,
                    2 * correlation->input.width); // a pooled source is twice as wide as stored
}

static struct depthwise lay_out(const struct correlation *correlation, bool of_weights) {
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    struct depthwise plan = {correlation, .side = correlation->output.pools ? 2 : 1};
    plan.channels =
        even_piece(correlation->groups, MOST_CHANNELS >> 2 * correlation->variation.tier, LANES);
    plan.slabs = divide_up(correlation->groups, plan.channels);
    plan.pitch = spread(plan.channels);
    plan.slots =
        down.dilation > 1 ? plan.side * down.taps : down.taps + (plan.side - 1) * down.stride;
    int64_t available = allowance(correlation, cache_floats() / 4);
    plan.columns =
        even_piece(across.outputs, available / (plan.slots * plan.pitch * across.stride), TILE);
    plan.pieces = divide_up(across.outputs, plan.columns);
    plan.lines = down.outputs / plan.side;
    plan.items = correlation->images * plan.pieces * plan.lines;
    plan.slot_floats = spread(columns_read(correlation, plan.columns) * plan.pitch);
    plan.ring =
        reserve(&plan.thread_floats,
                is_held_as(FORM_FLOAT, &correlation->input) ? 0 : plan.slots * plan.slot_floats);
    plan.by_pixel = reserve(&plan.thread_floats, of_weights ? plan.columns * plan.pitch
                                                            : plan.side * TILE * FINISHED_CHANNELS);
    plan.by_tap =
        reserve(&plan.thread_floats, of_weights ? tap_count(correlation) * plan.channels : 0);
    plan.streams =
        (double)plan.items * (double)(plan.columns * plan.channels) > (double)cache_floats() / 2;
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation, bool of_weights) {
    if (correlation->inputs != 1 || correlation->outputs != 1 || correlation->groups == 1 ||
        correlation->vertical.taps > MOST_TAPS)
        return (struct kernel_cost){INFINITY, 0};
    struct depthwise plan = lay_out(correlation, of_weights);
    double staged = (double)(correlation->vertical.stride * correlation->horizontal.stride);
    double item = 150 + moving_cycles((double)(plan.side * plan.columns), plan.channels) *
                            (1 + staged + 0.25 * (double)tap_count(correlation));
    return (struct kernel_cost){item * (double)plan.items * (double)plan.slabs,
                                correlation->processor->threads * plan.thread_floats};
}

// ---- Lines ----

// What an item reads. A line's pointer is at `columns.first`, and is NULL in the padding.
struct input_patch {
    struct pixel_box outputs;
    struct span columns;
    int64_t pitch;
    const float *lines[2 * MOST_TAPS];
    int64_t held[2 * MOST_TAPS]; // the line in each slot of the ring
};

static void move_window(const struct depthwise *plan, float *own, int64_t item, bool follows,
                        struct input_patch *window) {
    const struct correlation *correlation = plan->correlation;
    const struct image_source *source = &correlation->input;
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    int64_t shift = source->kind == SOURCE_POOLED, piece = item / plan->lines;
    struct span outputs = piece_at(across.outputs, plan->columns, piece % plan->pieces),
                channels = window->outputs.channels;
    window->outputs = (struct pixel_box){piece / plan->pieces, item % plan->lines * plan->side,
                                         outputs.first,        plan->side,
                                         span_length(outputs), channels};
    int64_t first = size_max(across.origin + outputs.first * across.stride, 0);
    int64_t last =
        across.origin + (outputs.end - 1) * across.stride + (across.taps - 1) * across.dilation;
    window->columns =
        (struct span){first, size_max(size_min(last + 1, source->width << shift), first)};
    bool in_place = is_held_as(FORM_FLOAT, source);
    window->pitch = in_place ? source->channels : plan->pitch;
    for (int64_t slot = 0; (!follows || window->outputs.top == 0) && slot < plan->slots; slot++)
        window->held[slot] = -1;
    for (int64_t index = 0; index < plan->side * down.taps; index++) {
        int64_t lower = index >= down.taps;
        int64_t y = down.origin + (window->outputs.top + lower) * down.stride +
                    (index - lower * down.taps) * down.dilation;
        window->lines[index] = NULL;
        if (y < 0 || y >= source->height << shift || span_length(window->columns) == 0)
            continue;
        if (in_place) {
            window->lines[index] =
                (const float *)source->values +
                stored_index(source, window->outputs.image, y, first, channels.first);
            continue;
        }
        int64_t slot = down.dilation > 1 ? index : y % plan->slots;
        float *line = own + plan->ring + slot * plan->slot_floats;
        if (window->held[slot] != y)
            stage(source,
                  (struct pixel_box){window->outputs.image, y, first, 1,
                                     span_length(window->columns), channels},
                  (struct patch){line, 0, plan->pitch});
        window->held[slot] = y;
        window->lines[index] = line;
    }
}

// Lines of an array, in values. Only a window's channels of each pixel are wanted.
struct array_lines {
    const void *values;
    bool bf16;
    int64_t first, count, line_pitch, pixels, pixel_pitch;
};

// What the next item will touch for the first time is asked for in the order of memory, a share
// with each vector of each tile of this one.
static struct lookahead coming(const struct depthwise *plan, const struct input_patch *window,
                               struct array_lines lines) {
    int64_t bytes = held_bytes(lines.bf16), channels = span_length(window->outputs.channels);
    int64_t turns = divide_up(window->outputs.columns, TILE) * size_max(channels / LANES, 1);
    uintptr_t start = (uintptr_t)lines.values + (uintptr_t)(lines.first * bytes);
    int64_t pixels = lines.count * lines.pixels, pitch = lines.pixel_pitch * bytes;
    return (struct lookahead){plan->streams && pixels > 0,
                              divide_up(pixels * channels * bytes / LINE_BYTES, turns),
                              .streams = {lines.pixel_pitch == channels
                                              ? stream_of(start, lines.count, lines.pixels * pitch,
                                                          lines.line_pitch * bytes)
                                              : stream_of(start, pixels, channels * bytes, pitch)}};
}

static struct array_lines next_read(const struct image_source *source, struct pixel_box at,
                                    struct tap_axis down, struct tap_axis across) {
    int64_t y = down.origin + at.top * down.stride + (down.taps - 1) * down.dilation + 1;
    return (struct array_lines){
        source->values,
        source->bf16,
        stored_index(source, at.image, y, at.left * across.stride, at.channels.first),
        is_held_as(FORM_FLOAT, source) ? down.stride : 0, // staging fetches for itself
        source->width * source->channels,
        at.columns * across.stride,
        source->channels};
}

static struct array_lines next_written(const struct sink *sink, struct pixel_box at) {
    return (struct array_lines){sink->values,
                                sink->bf16,
                                sink_index(sink, at) + sink->row_pitch + at.channels.first,
                                !sink->pools,
                                sink->row_pitch,
                                at.columns,
                                sink->pixel_pitch};
}

// ---- Items ----

SPECIALISED struct tile tile_at(const struct correlation *correlation,
                                const struct input_patch *window, int64_t x, int taps, int stride) {
    struct tap_axis across = correlation->horizontal;
    struct tile tile = {window->lines,
                        across.origin + (window->outputs.left + x) * across.stride -
                            window->columns.first,
                        span_length(window->columns),
                        window->pitch,
                        correlation->vertical.taps,
                        across.taps,
                        across.stride,
                        .dilation = across.dilation};
    tile.present = present_inputs(&tile, 0, taps, stride);
    return tile;
}

// Where a tile's results go: straight to the sink, through its epilogue, or else to finish().
struct outlet {
    float *values; // of the first pixel, at `start`
    int64_t start, pitch, count;
    const struct sink *sink; // if they go there
    int64_t first_channel;
    float least, most;
};

SPECIALISED void let_out(struct outlet outlet, struct lanes lanes, floats sums[TILE]) {
    if (outlet.sink) {
        struct affine affine =
            affine_of(outlet.sink, outlet.first_channel + lanes.channel, lanes.left);
        UNROLLED for (int output = 0; output < TILE; output++) {
            sums[output] =
                clipped(sums[output] * affine.scale + affine.shift, outlet.least, outlet.most);
        }
    }
    float *target = outlet.values + (lanes.channel - outlet.start);
    UNROLLED for (int output = 0; output < TILE; output++, target += outlet.pitch) {
        __asm__("" : "+r"(target));
        if (output < outlet.count)
            store_some(target, sums[output], outlet.sink ? lanes.left : LANES);
    }
}

SPECIALISED void correlate_item(const struct depthwise *plan, const struct input_patch *window,
                                float *own, int taps, int stride) {
    const struct correlation *correlation = plan->correlation;
    const struct sink *sink = &correlation->output;
    struct pixel_box all = window->outputs;
    struct taps weights = correlation->weights;
    weights.values += all.channels.first;
    struct lookahead inputs =
        coming(plan, window,
               next_read(&correlation->input, all, correlation->vertical, correlation->horizontal));
    struct lookahead outputs = coming(plan, window, next_written(sink, all));
    struct patch results = {own + plan->by_pixel, TILE * FINISHED_CHANNELS, FINISHED_CHANNELS};
    bool direct = fits_epilogue(sink) && !sink->add && !sink->residual;
    struct activation clip = as_clip_if_possible(sink->activation);
    int64_t channels = span_length(all.channels), piece = direct ? channels : FINISHED_CHANNELS;
    for (int64_t x = 0; x < all.columns; x += TILE) {
        struct tile tile = tile_at(correlation, window, x, taps, stride);
        struct pixel_box done = {all.image, all.top, all.left + x, all.rows,
                                 .columns = size_min(TILE, all.columns - x)};
        for (int64_t first = 0; first < channels; first += piece) {
            int64_t end = size_min(first + piece, channels), whole = end - (end - first) % LANES;
            done.channels = (struct span){all.channels.first + first, all.channels.first + end};
            for (int64_t row = 0; row < all.rows; row++) {
                struct outlet outlet = {results.values + row * results.row_pitch, first,
                                        FINISHED_CHANNELS, .count = TILE};
                if (direct)
                    outlet = (struct outlet){(float *)sink->values + sink_index(sink, done) +
                                                 all.channels.first,
                                             0,
                                             sink->pixel_pitch,
                                             done.columns,
                                             sink,
                                             all.channels.first,
                                             clip.least,
                                             clip.most};
                floats sums[TILE];
                tile.lines = window->lines + row * tile.height;
                for (struct lanes lanes = {first, LANES}; lanes.channel < whole;
                     lanes.channel += LANES) {
                    look_ahead(&inputs);
                    look_ahead(&outputs);
                    correlate_tile(&tile, lanes, &weights, taps, stride, sums);
                    let_out(outlet, lanes, sums);
                }
                if (whole < end) {
                    struct tile tail = tile_at(correlation, window, x, 1, 1);
                    tail.lines = tile.lines;
                    correlate_tile(&tail, (struct lanes){whole, end - whole}, &weights, 1, 1, sums);
                    let_out(outlet, (struct lanes){whole, end - whole}, sums);
                }
            }
            if (!direct)
                finish(sink, done, results);
        }
    }
}

SPECIALISED void sum_item(const struct depthwise *plan, const struct input_patch *window,
                          float *own, int taps, int stride) {
    const struct correlation *correlation = plan->correlation;
    const struct image_source *source = &correlation->output_gradient;
    struct pixel_box all = window->outputs;
    struct gradients line = {own + plan->by_pixel, .pitch = plan->pitch};
    if (is_held_as(FORM_FLOAT, source))
        line = (struct gradients){(const float *)source->values + stored_index(source, all.image,
                                                                               all.top, all.left,
                                                                               all.channels.first),
                                  .pitch = source->channels};
    else
        stage(source, all, (struct patch){own + plan->by_pixel, 0, plan->pitch});
    const struct tap_axis itself = {.taps = 1, .stride = 1};
    struct lookahead inputs =
        coming(plan, window,
               next_read(&correlation->input, all, correlation->vertical, correlation->horizontal));
    struct lookahead outputs = coming(plan, window, next_read(source, all, itself, itself));
    int64_t end = span_length(all.channels), whole = end - end % LANES, pitch = plan->channels;
    float *totals = own + plan->by_tap;
    for (int64_t x = 0; x < all.columns; x += TILE) {
        struct tile tile = tile_at(correlation, window, x, taps, stride);
        struct gradients gradients = {line.values + x * line.pitch, line.pitch, all.columns - x};
        for (struct lanes lanes = {0, LANES}; lanes.channel < whole; lanes.channel += LANES) {
            look_ahead(&inputs);
            look_ahead(&outputs);
            sum_tile(&tile, lanes, gradients, taps, stride, totals, pitch);
        }
        if (whole < end) {
            tile = tile_at(correlation, window, x, 1, 1);
            sum_tile(&tile, (struct lanes){whole, end - whole}, gradients, 1, 1, totals, pitch);
        }
    }
}

typedef void item_work(const struct depthwise *, const struct input_patch *, float *own);

// A function each, so that the compiler gives every loop all the registers. Two taps are a phase
// of an input gradient.
#define EACH_CASE(X) X(2, 1) X(3, 1) X(5, 1) X(7, 1) X(3, 2) X(5, 2) X(1, 1)
#define DEFINE_CASE(taps, stride)                                                           \
    static void correlate_##taps##_##stride(const struct depthwise *plan,                   \
                                            const struct input_patch *window, float *own) { \
        correlate_item(plan, window, own, taps, stride);                                    \
    }                                                                                       \
    static void sum_##taps##_##stride(const struct depthwise *plan,                         \
                                      const struct input_patch *window, float *own) {       \
        sum_item(plan, window, own, taps, stride);                                          \
    }
#define LIST_CASE(taps, stride) \
    {taps, stride, {correlate_##taps##_##stride, sum_##taps##_##stride}},
EACH_CASE(DEFINE_CASE)

static item_work *work_for(struct tap_axis across, bool of_weights) {
    static const struct sliding {
        int taps, stride;
        item_work *work[2];
    } cases[] = {EACH_CASE(LIST_CASE)};
    const struct sliding *found = cases;
    while (found->taps > 1 &&
           (found->taps != across.taps || found->stride != across.stride || across.dilation > 1))
        found++;
    return found->work[of_weights];
}

static void do_items(const struct depthwise *plan, int thread, int64_t slab, struct span items,
                     bool of_weights) {
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    item_work *work = work_for(correlation->horizontal, of_weights);
    struct input_patch window;
    window.outputs.channels = piece_at(correlation->groups, plan->channels, slab);
    for (int64_t item = items.first; item < items.end; item++) {
        move_window(plan, own, item, item > items.first, &window);
        work(plan, &window, own);
        sum_written(&correlation->output, thread, window.outputs);
    }
}

// ---- The forward pass ----

static struct kernel_cost estimate_correlation(const struct correlation *correlation) {
    return estimate(correlation, false);
}

static void correlate_block(const void *plan, int thread, int64_t slab, struct span items) {
    do_items(plan, thread, slab, items, false);
}

static void correlate(const struct correlation *correlation) {
    struct depthwise plan = lay_out(correlation, false);
    sweep_run(&(struct sweep){plan.slabs, plan.items, 1, BLOCK_LINES, .work = correlate_block,
                              .fixed = correlation->output.partials},
              correlation->processor, &plan);
}

// ---- The weight gradient ----

static struct kernel_cost estimate_gradient(const struct correlation *correlation) {
    return estimate(correlation, true);
}

static void sum_block(const void *context, int thread, int64_t part, struct span items, bool add) {
    const struct depthwise *plan = context;
    if (!add)
        clear(plan->correlation->workspace + thread * plan->thread_floats + plan->by_tap,
              plan->thread_floats - plan->by_tap);
    do_items(plan, thread, part, items, true);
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
    struct depthwise plan = lay_out(correlation, true);
    struct reduction reduction = {.parts = plan.slabs,
                                  .items = plan.items,
                                  .capacity = BLOCK_LINES,
                                  .sums = correlation->workspace + plan.by_tap,
                                  .length = plan.thread_floats - plan.by_tap,
                                  .thread_pitch = plan.thread_floats,
                                  .work = sum_block,
                                  .flush = flush};
    reduction_run(&reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(depthwise_correlation) = {estimate_correlation, .run = correlate};
const struct kernel VARIANT(depthwise_weight_gradient) = {estimate_gradient, .run = sum_gradient};
