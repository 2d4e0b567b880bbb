// The changes to a PyTorch program that would lower its peak most.
#pragma once

#include "base/render.h"
#include "trace/advice/timeline.h"
#include "trace/query/summary.h"

// {peak_bytes, changes, notes}. The changes are {kind, tensor_peak_bytes, description,
// code}, best first, and the notes are sentences. `budget` may be 0. JSON's null if the trace is
// not of a PyTorch program, and NULL if memory ran out.
json_t *json_advice(struct trace_timeline *timeline, const struct summary *finished,
                    int64_t budget);
extern const struct layout advice_layout[];
