// What changed between two traces, name by name.
#ifndef TRACE_QUERY_DIFF_H
#define TRACE_QUERY_DIFF_H

#include "trace/query/summary.h"

enum { MOST_SIZED_NAMES = 65536 };

// The largest allocation under each name. Begins as all zeros.
struct sizes {
    struct totals names;
    bool overflowed; // too many names: only what is alive at the peaks can be compared
};

bool sizes_add(struct sizes *sizes, const struct event *event);

struct change {
    const char *name;                   // the summaries' or the sizes' own
    int64_t bytes[2], at_peak_bytes[2]; // 0 where a trace has no such tensor
};

struct changes {
    struct change *rows; // largest first; the caller frees them
    size_t count;
    bool sizes_known, peaks_known; // what is not known is 0 in every row
};

// The summaries are finished ones.
bool diff_compare(const struct summary *const summaries[2], const struct sizes sizes[2],
                  struct changes *changes);

#endif
