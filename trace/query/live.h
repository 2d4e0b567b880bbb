// What is alive at a chosen point of a trace.
#ifndef TRACE_QUERY_LIVE_H
#define TRACE_QUERY_LIVE_H

#include "trace/query/ledger.h"

// With a time, the point is that time. Otherwise it is the fullest among the events that match.
struct live_query {
    int64_t ns, step;  // -1 for any
    const char *op;    // NULL for any; a fused step answers to each of its layers
    const char *phase; // NULL for any
    struct ledger
        ledger; // begins as all zeros; its mark is the answer, with line 0 if none matched
};

bool live_add(void *query, const struct event *event); // an event_visitor

#endif
