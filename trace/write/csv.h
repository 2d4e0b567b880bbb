// A trace as a table with a row for each tensor, written when it is freed.
#ifndef TRACE_WRITE_CSV_H
#define TRACE_WRITE_CSV_H

#include "trace/query/ledger.h"
#include "trace/write/output.h"

void csv_begin(struct output *output);
// Comes after the ledger has taken in the event.
void csv_add(struct output *output, const struct ledger *ledger, const struct event *event);
void csv_end(struct output *output, const struct ledger *ledger); // the tensors still alive

#endif
