#include "trace/query/totals.h"

#include "base/array.h"

struct total *totals_find(const struct totals *totals, const char *name) {
    return map_find(&totals->by_name, text_key(name));
}

struct total *totals_add(struct totals *totals, const char *name, int64_t bytes) {
    if (!array_reserve(&totals->rows, &totals->capacity, totals->count + 1, sizeof(struct total *)))
        return NULL;
    bool added;
    struct total *row = map_insert(&totals->by_name, text_key(name), sizeof *row, &added);
    if (!row)
        return NULL;
    if (added) {
        row->name = map_key_of(row);
        totals->rows[totals->count++] = row;
    }
    row->bytes += bytes;
    row->count++;
    if (row->bytes > row->most_bytes)
        row->most_bytes = row->bytes;
    return row;
}

static int compare_sizes(const void *left, const void *right) {
    const struct total *a = *(struct total *const *)left, *b = *(struct total *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

void totals_sort(struct totals *totals) {
    if (totals->count)
        qsort(totals->rows, totals->count, sizeof *totals->rows, compare_sizes);
}

void totals_free(struct totals *totals) {
    map_free(&totals->by_name);
    free(totals->rows);
    *totals = (struct totals){0};
}
