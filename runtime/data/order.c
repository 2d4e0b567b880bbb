#include "data/order.h"

#include <stdlib.h>

#include "base/error.h"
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

// ---- The table ----

int64_t order_bytes(const struct order *order) {
    // The table; and to balance it, qsort's copy and the classes' starts.
    int64_t tables = order->balanced ? 3 : split_is_wanted(&order->split) || !order->training;
    return size_multiply(order->dataset->examples, tables * (int64_t)sizeof(int32_t));
}

static int compare_strata(const void *left, const void *right, void *dataset) {
    int32_t one = *(const int32_t *)left, other = *(const int32_t *)right;
    int32_t stratum = split_stratum(dataset, one), other_stratum = split_stratum(dataset, other);
    if (stratum != other_stratum)
        return stratum < other_stratum ? -1 : 1;
    return (one > other) - (one < other);
}

static tly_status sort_by_class(const struct dataset *dataset, struct order_table *table) {
    qsort_r(table->examples, (size_t)table->count, sizeof *table->examples, compare_strata,
            (void *)dataset);
    table->class_starts = calloc((size_t)table->count + 1, sizeof *table->class_starts);
    if (!table->class_starts)
        return OUT_OF_MEMORY();
    for (int32_t at = 0; at < table->count; at++) {
        table->classes += at == 0 || split_stratum(dataset, table->examples[at]) !=
                                         split_stratum(dataset, table->examples[at - 1]);
        table->class_starts[table->classes] = at + 1;
    }
    return TLY_OK;
}

static tly_status fill_table(struct order *order) {
    const struct dataset *dataset = order->dataset;
    struct order_table *table = &order->table;
    table->examples = calloc((size_t)dataset->examples, sizeof *table->examples);
    bool *held = calloc((size_t)dataset->examples, sizeof *held);
    tly_status status = table->examples && held ? TLY_OK : OUT_OF_MEMORY();
    if (status == TLY_OK && split_is_wanted(&order->split))
        status = split_make(dataset, &order->split, order->seed, held, &order->split_summary);
    for (int32_t example = 0; status == TLY_OK && example < dataset->examples; example++)
        if (held[example] == order->held)
            table->examples[table->count++] = example;
    free(held);
    return status;
}

tly_status order_arrange(struct order *order) {
    order_release(order);
    if (split_is_wanted(&order->split) || order->balanced)
        TRY(fill_table(order));
    return order->balanced ? sort_by_class(order->dataset, &order->table) : TLY_OK;
}

tly_status order_leave_out(struct order *order, struct hash_set *set, struct hash_set *other,
                           int64_t *count) {
    struct order_table *table = &order->table;
    *count = 0;
    if (!order->dataset->hashes)
        return TLY_OK;
    if (!table->examples)
        TRY(fill_table(order));
    int64_t kept = 0;
    for (int64_t at = 0; at < table->count; at++)
        if (!dataset_example_in(order->dataset, table->examples[at], set) &&
            !(other && dataset_example_in(order->dataset, table->examples[at], other)))
            table->examples[kept++] = table->examples[at];
    *count = table->count - kept;
    table->count = kept > 0 ? kept : table->count;
    return TLY_OK;
}

void order_release(struct order *order) {
    free(order->table.class_starts);
    free(order->table.examples);
    order->table = (struct order_table){0};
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
    int64_t examples = order->dataset->examples;
    double share = order->split.folds ? 1.0 / order->split.folds : order->split.share;
    int64_t held = share > 0 ? size_max(size_of_double(share * (double)examples), 1) : 0;
    return order->held ? held : examples - held;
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
    if (order->table.class_starts)
        return balanced_example(order, step / steps * order_examples(order) + position);
    return order_listed(order, position);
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
