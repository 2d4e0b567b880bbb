// The largest tensors of a trace.
#ifndef TRACE_QUERY_TOP_H
#define TRACE_QUERY_TOP_H

#include "trace/query/ledger.h"

// NULL, or -1 for the step, lets everything through. Names and layers are shell patterns.
struct top_filter {
    const char *name, *layer, *category, *phase, *device;
    int64_t step, least_bytes;
};

struct top_row {
    struct tensor *tensor;
    int64_t lifetime_ns; // to the end of the trace if it is never freed; -1 if it is unpaired
    double score;
};

struct top_query {
    struct top_filter filter;
    bool by_lifetime; // rank by bytes times lifetime
    bool each;        // else tensors of one name, size and device share the row of their best
    size_t limit;     // at least 1

    struct top_row *rows; // best first
    size_t count;
    int64_t end_ns;
};

bool top_begin(struct top_query *query); // false if memory ran out
// Both come after the ledger has taken in the event, or the last of them.
void top_add(struct top_query *query, const struct ledger *ledger, const struct event *event);
void top_finish(struct top_query *query, const struct ledger *ledger);
void top_free(struct top_query *query);

#endif
