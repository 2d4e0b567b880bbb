// The peak, summed in several ways.
#ifndef TRACE_QUERY_PEAK_H
#define TRACE_QUERY_PEAK_H

#include <jansson.h>

#include "trace/query/summary.h"

// Adds peak_by_category, _phase, _device, _line and _layer, which give bytes by name, largest
// first. A layer's path is cut to `depth` parts, unless that is 0. peak_by_block is the same as a
// list of {name, bytes}, in which repeated blocks are one: {"blocks.*.mlp", bytes, times: 12}.
// `*object` becomes NULL if memory runs out.
void put_peak_groups(json_t **object, const struct summary *finished, int64_t depth);

#endif
