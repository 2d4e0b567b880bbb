#include "trace/query/totals.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct total *)left)->name, ((const struct total *)right)->name);
}

struct total *totals_find(const struct totals *totals, const char *name) {
    struct total **node = tfind(&(struct total){.name = name}, &totals->index, compare_names);
    return node ? *node : NULL;
}

static struct total *add_row(struct totals *totals, const char *name) {
    if (totals->count == totals->capacity) {
        size_t capacity = 2 * totals->capacity + 16;
        struct total **rows = realloc(totals->rows, capacity * sizeof *rows);
        if (!rows)
            return NULL;
        totals->rows = rows;
        totals->capacity = capacity;
    }
    size_t size = strlen(name) + 1;
    struct total *row = malloc(sizeof *row + size);
    if (!row)
        return NULL;
    *row = (struct total){.name = memcpy(row + 1, name, size)};
    if (!tsearch(row, &totals->index, compare_names)) {
        free(row);
        return NULL;
    }
    return totals->rows[totals->count++] = row;
}

struct total *totals_add(struct totals *totals, const char *name, int64_t bytes) {
    struct total *row = totals_find(totals, name);
    if (!row && !(row = add_row(totals, name)))
        return NULL;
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
    return compare_names(a, b);
}

void totals_sort(struct totals *totals) {
    if (totals->count)
        qsort(totals->rows, totals->count, sizeof *totals->rows, compare_sizes);
}

void totals_free(struct totals *totals) {
    tdestroy(totals->index, free);
    free(totals->rows);
    *totals = (struct totals){0};
}
