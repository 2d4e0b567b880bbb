// Bytes added up by name.
#ifndef TRACE_QUERY_TOTALS_H
#define TRACE_QUERY_TOTALS_H

#include "base/map.h"

struct total {
    const char *name;
    int64_t bytes, count;
    int64_t most_bytes; // the largest that `bytes` has been
};

// Begins as all zeros.
struct totals {
    struct total **rows; // in order of first use, until sorted
    size_t count, capacity;
    struct map by_name;
};

// `bytes` may be negative. NULL if memory ran out.
struct total *totals_add(struct totals *totals, const char *name, int64_t bytes);
struct total *totals_find(const struct totals *totals, const char *name);
void totals_sort(struct totals *totals); // most `bytes` first
void totals_free(struct totals *totals);

#endif
