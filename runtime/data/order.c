#include "data/order.h"

#include <math.h>

#include "base/random.h"

// A Feistel network permutes the numbers below a power of four. Applying it again to a result
// that is too large keeps it a permutation of those below `count`.
static int64_t permute(uint64_t key, int64_t count, int64_t position) {
    enum { ROUNDS = 8 };
    int half = 2;
    while ((uint64_t)(count - 1) >> half >> half)
        half++;
    uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t value = (uint64_t)position;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t low = value & mask;
            value =
                low << half | (((value >> half) + random_mix(key, low * ROUNDS + round)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

// A split cuts the examples into this many even stretches and holds one of each back. A folder is
// in order of class, so each class gives its share.
static int64_t held_count(const struct order *order) {
    if (order->held_share <= 0)
        return 0;
    int64_t examples = order->dataset->examples;
    return size_min(size_max(llround(order->held_share * (double)examples), 1), examples);
}

static int64_t stretch_start(const struct order *order, int64_t stretch) {
    return (int64_t)((__int128)stretch * order->dataset->examples / size_max(held_count(order), 1));
}

static int64_t held_example(const struct order *order, int64_t stretch) {
    int64_t start = stretch_start(order, stretch);
    uint64_t length = (uint64_t)size_max(stretch_start(order, stretch + 1) - start, 1);
    uint64_t draw = random_mix(random_mix_text(order->seed, "split"), (uint64_t)stretch);
    return start + (int64_t)(draw % length);
}

static int64_t kept_example(const struct order *order, int64_t position) {
    int64_t before = 0; // how many held examples come before it
    for (int64_t most = held_count(order); before < most;) {
        int64_t middle = before + (most - before) / 2;
        if (held_example(order, middle) - middle <= position)
            before = middle + 1;
        else
            most = middle;
    }
    return position + before;
}

// ---- Steps ----

bool order_covers(const struct order *order) {
    return order->dataset->request.resize == INPUT_WINDOW && !order->training;
}

static int64_t full_step(const struct order *order) {
    return order_covers(order) ? size_max(order->ranks, 1) : order->batch;
}

// 1 if a split left nothing, when there are no steps to ask about.
static int64_t period(const struct order *order) {
    return size_max(order_steps(order), 1);
}

int64_t order_examples(const struct order *order) {
    if (order->table.examples)
        return order->table.count;
    return order->held ? held_count(order) : order->dataset->examples - held_count(order);
}

int64_t order_steps(const struct order *order) {
    return divide_up(order_examples(order), full_step(order));
}

int64_t order_most_examples(const struct order *order) {
    return divide_up(size_min(full_step(order), order_examples(order)), size_max(order->ranks, 1));
}

int64_t order_largest_step(const struct order *order) {
    if (order->dataset->request.bags)
        return order->dataset->largest_example;
    return order_covers(order) ? order->batch : order_most_examples(order);
}

struct span order_share(const struct order *order, int64_t step) {
    int64_t first = step % period(order) * full_step(order), ranks = size_max(order->ranks, 1);
    int64_t count = size_min(order_examples(order) - first, full_step(order));
    return (struct span){divide_up(count * order->rank, ranks),
                         divide_up(count * (order->rank + 1), ranks)};
}

int64_t order_first_position(const struct order *order, int64_t step) {
    return step % period(order) * full_step(order) + order_share(order, step).first;
}

int64_t order_step_examples(const struct order *order, int64_t step) {
    return span_length(order_share(order, step));
}

// Draws take the classes in turn, and go through each in a fresh order before they repeat one.
static int64_t balanced_example(const struct order *order, int64_t draw) {
    int64_t class_index = draw % order->table.classes, turn = draw / order->table.classes;
    int64_t first = order->table.class_starts[class_index],
            count = order->table.class_starts[class_index + 1] - first;
    uint64_t key =
        random_mix(random_mix(random_mix_text(order->seed, "balance"), (uint64_t)class_index),
                   (uint64_t)(turn / count));
    return order->table.examples[first + permute(key, count, turn % count)];
}

int64_t order_example(const struct order *order, int64_t step, int64_t position) {
    int64_t steps = period(order);
    position += order_first_position(order, step);
    if (order->shuffle) {
        uint64_t key =
            random_mix(random_mix_text(order->seed, "shuffle"), (uint64_t)(step / steps));
        position = permute(key, order_examples(order), position);
    }
    if (order->balanced)
        return balanced_example(order, step / steps * order_examples(order) + position);
    if (order->table.examples)
        return order->table.examples[position];
    return order->held ? held_example(order, position) : kept_example(order, position);
}

// ---- Rows ----

static struct pair covered_size(const struct order *order, int64_t picture) {
    struct pair size = dataset_size(order->dataset, picture);
    int64_t grain = size_max(order->cover.grain, 1);
    return (struct pair){round_up(size.height, grain), round_up(size.width, grain)};
}

static struct pair windows_of(const struct order *order, struct pair size) {
    return (struct pair){
        pieces_along(size.height, order->cover.size.height, order->cover.stride.height),
        pieces_along(size.width, order->cover.size.width, order->cover.stride.width)};
}

static int64_t example_rows(const struct order *order, int64_t example) {
    if (!order_covers(order))
        return dataset_first_row(order->dataset, example + 1) -
               dataset_first_row(order->dataset, example);
    struct pair windows = windows_of(order, covered_size(order, example));
    return windows.height * windows.width;
}

int64_t order_step_rows(const struct order *order, int64_t step) {
    int64_t examples = order_step_examples(order, step), rows = 0;
    if (!order->dataset->request.bags && !order_covers(order))
        return examples;
    for (int64_t position = 0; position < examples; position++)
        rows += example_rows(order, order_example(order, step, position));
    return rows;
}

int64_t order_row(const struct order *order, int64_t step, int64_t position) {
    if (!order->dataset->request.bags)
        return order_example(order, step, order_covers(order) ? 0 : position);
    for (int64_t index = 0;; index++) {
        int64_t bag = order_example(order, step, index), rows = example_rows(order, bag);
        if (position < rows)
            return dataset_first_row(order->dataset, bag) + position;
        position -= rows;
    }
}

struct piece order_piece(const struct order *order, int64_t step, int64_t position) {
    struct piece piece = dataset_piece(order->dataset, order_row(order, step, position));
    if (order->dataset->request.resize != INPUT_WINDOW)
        return piece;
    struct pair size = dataset_size(order->dataset, piece.picture);
    struct shape window = order->dataset->request.shape;
    const struct cover *cover = &order->cover;
    if (order->training) {
        uint64_t key =
            random_mix(random_mix(random_mix_text(order->seed, "window"), (uint64_t)step),
                       (uint64_t)(order_share(order, step).first + position));
        piece.top =
            (int64_t)(random_mix(key, 0) % (uint64_t)size_max(size.height - window.height + 1, 1));
        piece.left =
            (int64_t)(random_mix(key, 1) % (uint64_t)size_max(size.width - window.width + 1, 1));
        return piece;
    }
    size = covered_size(order, piece.picture);
    int64_t across = windows_of(order, size).width;
    piece.top =
        piece_start(size.height, cover->size.height, cover->stride.height, position / across) -
        cover->offset.height;
    piece.left =
        piece_start(size.width, cover->size.width, cover->stride.width, position % across) -
        cover->offset.width;
    return piece;
}

// Where window `index` takes over from the one before: in the middle of their overlap.
static int64_t border(int64_t length, int64_t size, int64_t stride, int64_t index) {
    if (index == 0 || index == pieces_along(length, size, stride))
        return index ? length : 0;
    return (piece_start(length, size, stride, index - 1) + size +
            piece_start(length, size, stride, index)) /
           2;
}

struct rectangle order_own_part(const struct order *order, int64_t step, int64_t position) {
    int64_t picture = order_example(order, step, 0);
    struct pair size = covered_size(order, picture), own = dataset_size(order->dataset, picture);
    struct pair window = order->cover.size, stride = order->cover.stride;
    int64_t columns = windows_of(order, size).width, down = position / columns,
            across = position % columns;
    int64_t top = size_min(border(size.height, window.height, stride.height, down), own.height);
    int64_t left = size_min(border(size.width, window.width, stride.width, across), own.width);
    return (struct rectangle){
        top, left,
        size_min(border(size.height, window.height, stride.height, down + 1), own.height) - top,
        size_min(border(size.width, window.width, stride.width, across + 1), own.width) - left};
}
