// An order's table: a split that keeps groups together and gives each class its share, and the
// examples of each class, for drawing them equally often.
#include <stdlib.h>

#include "base/error.h"
#include "base/random.h"
#include "data/order.h"

struct entry {
    uint64_t key;
    int32_t example, class_index;
};

static bool splits_by_table(const struct order *order) {
    return order->held_share > 0 && order->dataset->unordered;
}

int64_t order_bytes(const struct order *order) {
    // The table, and to make it the entries and qsort's copy of them.
    int64_t each = sizeof(int32_t) + sizeof(int64_t) + 2 * sizeof(struct entry);
    return splits_by_table(order) || order->balanced ? size_multiply(order->dataset->examples, each)
                                                     : 0;
}

// For several yes/no labels, the combination of the first few.
static int32_t class_of(const struct dataset *dataset, int64_t example) {
    enum { MOST_COMBINED = 16 };
    int32_t class_index = dataset_label(dataset, example);
    for (int64_t index = 0; dataset->values && dataset->request.labels.binary &&
                            index < size_min(dataset->classes, MOST_COMBINED);
         index++)
        class_index |= (dataset->values[example * dataset->classes + index] >= 0.5F) << index;
    return class_index;
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *one = left, *other = right;
    if (one->class_index != other->class_index)
        return one->class_index < other->class_index ? -1 : 1;
    if (one->key != other->key)
        return one->key < other->key ? -1 : 1;
    return (one->example > other->example) - (one->example < other->example);
}

static int64_t end_of_group(const struct entry *entries, int64_t count, int64_t first) {
    int64_t end = first + 1;
    while (end < count && entries[end].key == entries[first].key)
        end++;
    return end;
}

// Groups are lined up by class and then by lot, and one is held back whenever that brings the held
// share nearer to what was asked. Leaves this order's side in the entries, and returns how many.
static int64_t split(const struct order *order, struct entry *entries) {
    const struct dataset *dataset = order->dataset;
    int64_t count = dataset->examples, held = 0, taken = 0;
    for (int32_t example = 0; example < count; example++)
        entries[example] = (struct entry){
            random_mix(random_mix_text(order->seed, "split"),
                       (uint64_t)(dataset->groups ? dataset->groups[example] : example)),
            example, 0};
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        int32_t class_index = 0; // a patient with one positive picture is a positive patient
        end = end_of_group(entries, count, first);
        for (int64_t at = first; at < end; at++)
            class_index = (int32_t)size_max(class_index, class_of(dataset, entries[at].example));
        for (int64_t at = first; at < end; at++)
            entries[at].class_index = class_index;
    }
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        end = end_of_group(entries, count, first);
        bool holds = order->held_share * (double)end - (double)held >= (double)(end - first) / 2 ||
                     (end == count && held == 0);
        held += holds ? end - first : 0;
        for (int64_t at = first; holds == order->held && at < end; at++)
            entries[taken++] = entries[at];
    }
    return taken;
}

static void fill_table(struct order *order, struct entry *entries, struct order_table table) {
    table.count = splits_by_table(order) ? split(order, entries) : order_examples(order);
    struct order plain = order_whole(order);
    plain.shuffle = plain.balanced = false, plain.training = true, plain.batch = 1;
    for (int64_t at = 0; at < table.count; at++) {
        int32_t example =
            splits_by_table(order) ? entries[at].example : (int32_t)order_example(&plain, at, 0);
        entries[at] =
            (struct entry){0, example, order->balanced ? class_of(order->dataset, example) : 0};
    }
    qsort(entries, (size_t)table.count, sizeof *entries, compare_entries);
    for (int64_t at = 0; at < table.count; at++) {
        table.examples[at] = entries[at].example;
        table.classes += at == 0 || entries[at].class_index != entries[at - 1].class_index;
        table.class_starts[table.classes] = at + 1;
    }
    order->table = table;
}

tly_status order_arrange(struct order *order) {
    order_release(order);
    if (order_bytes(order) == 0)
        return TLY_OK;
    size_t count = (size_t)order->dataset->examples;
    struct entry *entries = calloc(count, sizeof *entries);
    struct order_table table = {.class_starts = calloc(count + 1, sizeof(int64_t)),
                                .examples = calloc(count, sizeof(int32_t))};
    bool made = entries && table.class_starts && table.examples;
    if (made)
        fill_table(order, entries, table);
    else
        free(table.class_starts), free(table.examples);
    free(entries);
    return made ? TLY_OK : OUT_OF_MEMORY();
}

void order_release(struct order *order) {
    free(order->table.class_starts);
    free(order->table.examples);
    order->table = (struct order_table){0};
}
