// A trace as JSON for Perfetto and chrome://tracing: operations as slices, memory as counters.
#ifndef TRACE_WRITE_CHROME_H
#define TRACE_WRITE_CHROME_H

#include "trace/query/ledger.h"
#include "trace/write/output.h"

enum { MOST_OPEN_SLICES = 64, MOST_LANES = 16 };

// Set `output` and leave the rest zero.
struct chrome {
    struct output *output;
    bool has_unknown; // the counter of the unknown category is in use
    // An operation's end is known only from its session's next event.
    struct slice {
        struct moment start; // line 0: none is open
        int session;
        char *action, *layers;
        int64_t lane_ends[MOST_LANES]; // when each lane's last slice ends
    } open[MOST_OPEN_SLICES];
};

void chrome_begin(struct chrome *chrome);
// Comes after the ledger has taken in the event. False if memory ran out.
bool chrome_add(struct chrome *chrome, const struct ledger *ledger, const struct event *event);
// Also frees what it holds. An incomplete log is labelled as one.
void chrome_end(struct chrome *chrome, const struct ledger *ledger, bool complete);

#endif
