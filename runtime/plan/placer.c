#include "plan/placer.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"

static int larger_first(const void *left, const void *right) {
    const struct placement *a = *(struct placement *const *)left;
    const struct placement *b = *(struct placement *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a < b ? -1 : a > b;
}

tly_status place(struct placement *buffers, int count, int64_t effort, int64_t *arena_bytes) {
    (void)effort;
    struct placement **order = malloc(((size_t)count + 1) * sizeof *order);
    if (!order)
        return OUT_OF_MEMORY();
    for (int i = 0; i < count; i++)
        order[i] = &buffers[i];
    qsort(order, (size_t)count, sizeof *order, larger_first);
    *arena_bytes = 0;
    for (int i = 0; i < count; i++) { // those before i are in order of offset
        struct placement *buffer = order[i];
        int64_t offset = 0;
        for (int j = 0; j < i && order[j]->offset < size_add(offset, buffer->bytes); j++)
            if (order[j]->first <= buffer->last && buffer->first <= order[j]->last)
                offset = size_max(offset, size_add(order[j]->offset, order[j]->bytes));
        buffer->offset = offset;
        *arena_bytes = size_max(*arena_bytes, size_add(offset, buffer->bytes));
        int j = i;
        for (; j > 0 && order[j - 1]->offset > offset; j--)
            order[j] = order[j - 1];
        order[j] = buffer;
    }
    return TLY_OK;
}
