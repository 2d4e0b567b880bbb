// A growable array. It starts as all zeros, and free(array.items) ends it.
//
//     ARRAY(struct row) rows = {0};
//     if (!ARRAY_PUSH(&rows, (struct row){.bytes = 4}))
//         return OUT_OF_MEMORY();
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY(type)             \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

// Both may move the items. If memory runs out they are false, and the array is as it was.
// They evaluate `array` more than once.
#define ARRAY_RESERVE(array, total) \
    array_reserve(&(array)->items, &(array)->capacity, total, sizeof(__typeof__(*(array)->items)))
#define ARRAY_PUSH(array, ...)                   \
    (ARRAY_RESERVE(array, (array)->count + 1) && \
     ((array)->items[(array)->count] = (__VA_ARGS__), ++(array)->count))

// Makes the pointer at `items_address` hold at least `total` items. New items are not cleared.
static inline bool array_reserve(void *items_address, size_t *capacity, size_t total,
                                 size_t item_size) {
    void *items;
    memcpy(&items, items_address, sizeof items);
    if (items && total <= *capacity)
        return true;
    size_t doubled = 2 * *capacity + 8, grown = total > doubled ? total : doubled;
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
