// One filter for each channel. Nothing is shared between channels, so each lane takes its own.
// There is little arithmetic to hide memory behind, so a thread goes down whole lines in order, and
// asks for the next while it works. Lines that need staging pass through a ring, once each.
#include <math.h>

#include "kernels/vector/staging.h"
#include "kernels/vector/streaming.h"

enum { MOST_CHANNELS = 2048, MOST_TAPS = 32, BLOCK_LINES = 28, FINISHED_CHANNELS = 128 };
enum { TILE = LANES == 16 ? 8 : 4 }; // neighbouring outputs, which share their loads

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
    struct axis across = correlation->horizontal;
    return smaller((outputs - 1) * across.stride + (across.taps - 1) * across.dilation + 1,
                   2 * correlation->input.width); // a pooled source is twice as wide as stored
}

static struct depthwise lay_out(const struct correlation *correlation, bool of_weights) {
    struct axis down = correlation->vertical, across = correlation->horizontal;
    struct depthwise plan = {correlation, .side = correlation->output.pools ? 2 : 1};
    plan.channels =
        even_piece(correlation->groups, MOST_CHANNELS >> 2 * correlation->variation.thrift, LANES);
    plan.slabs = pieces_of(correlation->groups, plan.channels);
    plan.pitch = spread(plan.channels);
    plan.slots =
        down.dilation > 1 ? plan.side * down.taps : down.taps + (plan.side - 1) * down.stride;
    int64_t room = allowance(correlation, cache_floats() / 4);
    plan.columns =
        even_piece(across.outputs, room / (plan.slots * plan.pitch * across.stride), TILE);
    plan.pieces = pieces_of(across.outputs, plan.columns);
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

static struct estimate estimate(const struct correlation *correlation, bool of_weights) {
    if (correlation->inputs != 1 || correlation->outputs != 1 || correlation->groups == 1 ||
        correlation->vertical.taps > MOST_TAPS)
        return (struct estimate){INFINITY, 0};
    struct depthwise plan = lay_out(correlation, of_weights);
    double staged = (double)(correlation->vertical.stride * correlation->horizontal.stride);
    double item = 150 + moving_cycles((double)(plan.side * plan.columns), plan.channels) *
                            (1 + staged + 0.25 * (double)tap_count(correlation));
    return (struct estimate){item * (double)plan.items * (double)plan.slabs,
                             correlation->processor->threads * plan.thread_floats};
}

// ---- Lines ----

// What an item reads. A line's pointer is at `columns.first`, and is NULL in the padding.
struct window {
    struct region outputs;
    struct span columns;
    int64_t pitch;
    const float *lines[2 * MOST_TAPS];
    int64_t held[2 * MOST_TAPS]; // the line in each slot of the ring
};

static void move_window(const struct depthwise *plan, float *own, int64_t item, bool follows,
                        struct window *window) {
    const struct correlation *correlation = plan->correlation;
    const struct source *source = &correlation->input;
    struct axis down = correlation->vertical, across = correlation->horizontal;
    int64_t shift = source->kind == SOURCE_POOLED, piece = item / plan->lines;
    struct span outputs = piece_at(across.outputs, plan->columns, piece % plan->pieces),
                channels = window->outputs.channels;
    window->outputs = (struct region){piece / plan->pieces, item % plan->lines * plan->side,
                                      outputs.first,        plan->side,
                                      span_length(outputs), channels};
    int64_t first = larger(across.origin + outputs.first * across.stride, 0);
    int64_t last =
        across.origin + (outputs.end - 1) * across.stride + (across.taps - 1) * across.dilation;
    window->columns =
        (struct span){first, larger(smaller(last + 1, source->width << shift), first)};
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
                  (struct region){window->outputs.image, y, first, 1, span_length(window->columns),
                                  channels},
                  (struct patch){line, 0, plan->pitch});
        window->held[slot] = y;
        window->lines[index] = line;
    }
}

// What the next item will touch for the first time, for each tile of this one. Its addresses are
// only ever prefetched.
struct coming {
    uintptr_t start;
    int64_t lines, columns; // for a tile
    int64_t line_bytes, pixel_bytes, value_bytes;
};

static struct coming coming_from(const struct source *source, const struct window *window,
                                 struct axis down, struct axis across) {
    int64_t bytes = held_bytes(source->narrow), y = down.origin +
                                                    window->outputs.top * down.stride +
                                                    (down.taps - 1) * down.dilation + 1;
    int64_t index =
        stored_index(source, window->outputs.image, y, window->outputs.left * across.stride,
                     window->outputs.channels.first);
    return (struct coming){(uintptr_t)source->values + (uintptr_t)(index * bytes),
                           source->kind == SOURCE_FLOATS ? down.stride : 0,
                           TILE * across.stride,
                           source->width * source->channels * bytes,
                           source->channels * bytes,
                           bytes};
}

static struct coming coming_to(const struct sink *sink, const struct window *window) {
    int64_t bytes = held_bytes(sink->narrow);
    struct region at = window->outputs;
    int64_t index = at.image * sink->image_pitch + (at.top + 1) * sink->row_pitch +
                    at.left * sink->pixel_pitch + at.channels.first;
    return (struct coming){(uintptr_t)sink->values + (uintptr_t)(index * bytes),
                           !sink->pools,
                           TILE,
                           0,
                           sink->pixel_pitch * bytes,
                           bytes};
}

SPECIALISED void ask_for(const struct coming *coming, int64_t tile, int64_t channel) {
    int64_t offset = channel * coming->value_bytes;
    if (offset % LINE_BYTES != 0)
        return;
    uintptr_t line =
        coming->start + (uintptr_t)(tile * coming->columns * coming->pixel_bytes + offset);
    for (int64_t lines = coming->lines; lines > 0; lines--, line += (uintptr_t)coming->line_bytes) {
        uintptr_t place = line;
        for (int64_t columns = coming->columns; columns > 0; columns -= TILE) {
            UNROLLED for (int column = 0; column < TILE;
                          column++, place += (uintptr_t)coming->pixel_bytes) {
                prefetch_lines(place, 1);
            }
        }
    }
}

// ---- Tiles ----

// One vector of channels of a tile. `taps` neighbouring taps are done at once, at a stride that the
// compiler knows unless there is only one.
struct tile {
    const float *const *lines;
    int64_t column, columns, pitch; // its first input, of those that the lines have
    int64_t channel, left;
    struct axis down, across;
};

// The forward pass adds to `by_pixel`, and the weight gradient to `by_tap`.
SPECIALISED void slide(struct tile tile, const float *line, int taps, int stride,
                       floats by_pixel[TILE], floats *by_tap, bool of_weights) {
    int64_t step = taps == 1 ? tile.across.stride : 1,
            offset = tile.column * tile.pitch + tile.channel;
    UNROLLED for (int input = 0; input < (TILE - 1) * stride + taps;
                  input++, offset += step * tile.pitch) {
        if ((uint64_t)(tile.column + input * step) >= (uint64_t)tile.columns)
            continue;
        floats value = load_some(line + offset, tile.left);
        UNROLLED for (int tap = input % stride; tap < taps; tap += stride) {
            int output = (input - tap) / stride;
            if (tap > input || output >= TILE)
                continue;
            if (of_weights)
                by_tap[tap] += value * by_pixel[output];
            else
                by_pixel[output] += value * by_tap[tap];
        }
    }
}

enum { MOST_AT_ONCE = 7 };

SPECIALISED void correlate_tile(struct tile tile, const struct taps *weights, int taps, int stride,
                                float *results) {
    floats sums[TILE] = {0}, factors[MOST_AT_ONCE];
    int64_t column = tile.column;
    for (int64_t row = 0; row < tile.down.taps; row++) {
        for (int64_t first = 0; tile.lines[row] && first < (taps > 1 ? taps : tile.across.taps);
             first += taps) {
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                factors[tap] = load_some(weights->values + row * weights->row_step +
                                             (first + tap) * weights->column_step + tile.channel,
                                         tile.left);
            }
            tile.column = column + first * tile.across.dilation;
            slide(tile, tile.lines[row], taps, stride, sums, factors, false);
        }
    }
    UNROLLED for (int output = 0; output < TILE; output++) {
        store(results + output * FINISHED_CHANNELS, sums[output]);
    }
}

struct gradients {
    const float *values;
    int64_t pitch, count;
};

SPECIALISED void sum_tile(struct tile tile, struct gradients gradients, int taps, int stride,
                          float *totals, int64_t pitch) {
    floats by_pixel[TILE], sums[MOST_AT_ONCE];
    UNROLLED for (int output = 0; output < TILE; output++) {
        by_pixel[output] =
            output < gradients.count
                ? load_some(gradients.values + output * gradients.pitch + tile.channel, tile.left)
                : (floats){0};
    }
    int64_t column = tile.column;
    for (int64_t row = 0; row < tile.down.taps; row++) {
        for (int64_t first = 0; tile.lines[row] && first < (taps > 1 ? taps : tile.across.taps);
             first += taps) {
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                sums[tap] = (floats){0};
            }
            tile.column = column + first * tile.across.dilation;
            slide(tile, tile.lines[row], taps, stride, by_pixel, sums, true);
            UNROLLED for (int tap = 0; tap < taps; tap++) {
                store_or_add(totals + (row * tile.across.taps + first + tap) * pitch + tile.channel,
                             sums[tap], true);
            }
        }
    }
}

static struct tile tile_at(const struct correlation *correlation, const struct window *window,
                           int64_t x) {
    struct axis across = correlation->horizontal;
    return (struct tile){window->lines,
                         across.origin + (window->outputs.left + x) * across.stride -
                             window->columns.first,
                         span_length(window->columns),
                         window->pitch,
                         .left = LANES,
                         correlation->vertical,
                         across};
}

SPECIALISED void correlate_item(const struct depthwise *plan, const struct window *window,
                                float *own, int taps, int stride) {
    const struct correlation *correlation = plan->correlation;
    struct region all = window->outputs;
    struct taps weights = correlation->weights;
    weights.values += all.channels.first;
    const struct coming coming[] = {
        coming_from(&correlation->input, window, correlation->vertical, correlation->horizontal),
        coming_to(&correlation->output, window)};
    struct patch results = {own + plan->by_pixel, TILE * FINISHED_CHANNELS, FINISHED_CHANNELS};
    for (int64_t x = 0; x < all.columns; x += TILE) {
        struct tile tile = tile_at(correlation, window, x);
        for (int64_t first = 0, end; first < span_length(all.channels); first = end) {
            end = smaller(first + FINISHED_CHANNELS, span_length(all.channels));
            for (int64_t row = 0; row < all.rows; row++) {
                tile.lines = window->lines + row * tile.down.taps;
                for (tile.channel = first; tile.channel < end; tile.channel += LANES) {
                    float *target = results.values + row * results.row_pitch + tile.channel - first;
                    for (int array = 0; plan->streams && array < 2; array++)
                        ask_for(&coming[array], x / TILE, tile.channel);
                    struct tile tail = tile;
                    tail.left = end - tile.channel;
                    if (tail.left >= LANES)
                        correlate_tile(tile, &weights, taps, stride, target);
                    else
                        correlate_tile(tail, &weights, 1, 1, target);
                }
            }
            finish(&correlation->output,
                   (struct region){all.image,
                                   all.top,
                                   all.left + x,
                                   all.rows,
                                   smaller(TILE, all.columns - x),
                                   {all.channels.first + first, all.channels.first + end}},
                   results);
        }
    }
}

SPECIALISED void sum_item(const struct depthwise *plan, const struct window *window, float *own,
                          int taps, int stride) {
    const struct correlation *correlation = plan->correlation;
    const struct source *source = &correlation->output_gradient;
    struct region all = window->outputs;
    struct gradients line = {own + plan->by_pixel, .pitch = plan->pitch};
    if (is_held_as(FORM_FLOAT, source))
        line = (struct gradients){(const float *)source->values + stored_index(source, all.image,
                                                                               all.top, all.left,
                                                                               all.channels.first),
                                  .pitch = source->channels};
    else
        stage(source, all, (struct patch){own + plan->by_pixel, 0, plan->pitch});
    const struct axis itself = {.taps = 1, .stride = 1};
    const struct coming coming[] = {
        coming_from(&correlation->input, window, correlation->vertical, correlation->horizontal),
        coming_from(source, window, itself, itself)};
    for (int64_t x = 0; x < all.columns; x += TILE) {
        struct tile tile = tile_at(correlation, window, x);
        struct gradients gradients = {line.values + x * line.pitch, line.pitch, all.columns - x};
        for (; tile.channel < span_length(all.channels); tile.channel += LANES) {
            for (int array = 0; plan->streams && array < 2; array++)
                ask_for(&coming[array], x / TILE, tile.channel);
            struct tile tail = tile;
            tail.left = span_length(all.channels) - tile.channel;
            if (tail.left >= LANES)
                sum_tile(tile, gradients, taps, stride, own + plan->by_tap, plan->channels);
            else
                sum_tile(tail, gradients, 1, 1, own + plan->by_tap, plan->channels);
        }
    }
}

typedef void item_work(const struct depthwise *, const struct window *, float *own);

// A function each, so that the compiler gives every loop all the registers. Two taps are a phase
// of an input gradient.
#define EACH_CASE(X) X(2, 1) X(3, 1) X(5, 1) X(7, 1) X(3, 2) X(5, 2) X(1, 1)
#define DEFINE_CASE(taps, stride)                                                                \
    static void correlate_##taps##_##stride(const struct depthwise *plan,                        \
                                            const struct window *window, float *own) {           \
        correlate_item(plan, window, own, taps, stride);                                         \
    }                                                                                            \
    static void sum_##taps##_##stride(const struct depthwise *plan, const struct window *window, \
                                      float *own) {                                              \
        sum_item(plan, window, own, taps, stride);                                               \
    }
#define LIST_CASE(taps, stride) \
    {taps, stride, {correlate_##taps##_##stride, sum_##taps##_##stride}},
EACH_CASE(DEFINE_CASE)

static item_work *work_for(struct axis across, bool of_weights) {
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
    struct window window;
    window.outputs.channels = piece_at(correlation->groups, plan->channels, slab);
    for (int64_t item = items.first; item < items.end; item++) {
        move_window(plan, own, item, item > items.first, &window);
        work(plan, &window, own);
    }
}

// ---- The forward pass ----

static struct estimate estimate_correlation(const struct correlation *correlation) {
    return estimate(correlation, false);
}

static void correlate_block(const void *plan, int thread, int64_t slab, struct span items) {
    do_items(plan, thread, slab, items, false);
}

static void correlate(const struct correlation *correlation) {
    struct depthwise plan = lay_out(correlation, false);
    sweep_run(&(struct sweep){plan.slabs, plan.items, 1, BLOCK_LINES, .work = correlate_block},
              correlation->processor, &plan);
}

// ---- The weight gradient ----

static struct estimate estimate_gradient(const struct correlation *correlation) {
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
