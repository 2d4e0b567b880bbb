// The story of one name: each time that it is made within a run, who reads it, and how it ends.
#ifndef TRACE_QUERY_WHY_H
#define TRACE_QUERY_WHY_H

#include "trace/query/reason.h"

enum { MOST_LIVES = 16, MOST_NAMES = 20000 };

enum life_kind {
    LIFE_ALLOCATED,
    LIFE_IN_PLACE, // computed in another value's buffer
    LIFE_FUSED,    // never stored
    LIFE_LENT,     // a batch norm's output, which its reader works out
    LIFE_UNPAIRED,
    LIFE_REFUSED,
};

struct life {
    enum life_kind kind;
    struct tensor *buffer; // NULL if fused
    struct moment made, last_read, overwritten;
    char *read_why;
    char *successor; // the value that overwrites it in place, or NULL
    char *layers;    // if a fused step made it: what that covers; else NULL
    int64_t times;   // how often the run repeats this life, as over ranges of rows
    struct life *next;
};

// Set the first two fields and leave the rest zero.
struct why_query {
    const char *name;
    int64_t step; // -1: the first run that has the name

    struct life *lives;  // in the order that they begin
    int64_t occurrences; // in the whole trace
    struct totals names; // the first MOST_NAMES, to suggest from

    struct {
        bool chosen, over;
        int session;
        int64_t step;
    } run;
    size_t life_count;
    int64_t statistics; // the id of those of a batch norm that ends in the name; or 0
};

// Comes after the ledger has taken in the event.
bool why_add(struct why_query *query, const struct ledger *ledger, const struct event *event);
// Call it even if reading failed: it collects the lives that are still open.
void why_finish(struct why_query *query, const struct ledger *ledger);
void why_free(struct why_query *query);

struct sentence life_reason(const struct life *life);

#endif
