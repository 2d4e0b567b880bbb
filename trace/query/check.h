// Finds the faults of the allocator that wrote a trace.
#ifndef TRACE_QUERY_CHECK_H
#define TRACE_QUERY_CHECK_H

#include "trace/query/reason.h"
#include "trace/query/summary.h"

enum fault_kind {
    FAULT_LEAK,
    FAULT_DOUBLE_FREE,
    FAULT_UNKNOWN_ID,
    FAULT_OVERLAP,
    FAULT_REUSED_ID,
    FAULT_KINDS
};
extern const char *const fault_names[FAULT_KINDS];

struct fault {
    enum fault_kind kind;
    int64_t line, id;
    int64_t
        other_line; // the first free, or the other tensor's allocation; 0 if there is none to give
    char *message;
};

enum { MOST_ID_RANGES = 16384, REMEMBERED_FREES = 4096 };

// Set `limit` and leave the rest zero.
struct check_query {
    size_t limit; // faults past it are only counted
    struct fault *faults;
    size_t count;
    int64_t counts[FAULT_KINDS];

    bool failed;
    bool has_unpaired; // then a free of an unknown id may belong to an allocation without one
    void *placed;      // a search tree of the live tensors that have an address
    // The ids allocated so far. They mostly count up, so a few ranges hold them all.
    struct id_range {
        int64_t first, last;
    } ranges[MOST_ID_RANGES];
    size_t range_count;
    bool ranges_overflowed;
    struct {
        int64_t id, line;
    } recent_frees[REMEMBERED_FREES];
};

// Both come after the ledger has taken in the event, or the last of them.
bool check_add(struct check_query *query, const struct ledger *ledger, const struct event *event);
bool check_finish(struct check_query *query, const struct summary *summary);
void check_free(struct check_query *query);

#endif
