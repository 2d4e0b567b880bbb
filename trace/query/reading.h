// What the queries share: reading a file together with its summary, and showing tensors.
#pragma once

#include <inttypes.h>

#include "base/display.h"
#include "base/error.h"
#include "trace/query/query.h"
#include "trace/query/summary.h"

// Sees each event after the summary's ledger has taken it in. False if memory ran out.
typedef bool ledger_visitor(void *context, const struct ledger *ledger, const struct event *event);

// Set the first fields and leave the rest zero.
struct reading {
    const char *path;
    ledger_visitor *visit; // optional
    void *context;

    struct trace_source source;
    struct summary summary; // the caller frees it, also after a failure
};

// Notes what the file lacks: a whole last line, its end, or ids.
tly_status query_read(const struct trace_query *query, struct reading *reading);
tly_status query_step(const struct trace_query *query, int64_t *step); // -1 if none is given
// A NULL result means that memory ran out.
tly_status query_return(struct trace_query *query, json_t *result, const struct layout *layout);

json_t *json_unless_zero(int64_t value);          // else null
json_t *json_moment(const struct moment *moment); // null if it has not happened
json_t *json_tensor(const struct tensor *tensor); // null for NULL
json_t *json_tensors(const struct tensor_list *list, size_t limit);
json_t *json_categories(const int64_t *bytes);
json_t *json_peak(const struct summary *summary); // null for an incomplete log

// Adds peak_by_category, _phase, _device, _line and _layer, which give bytes by name, largest
// first. A layer's path is cut to `depth` parts, unless that is 0. peak_by_block is the same as a
// list of {name, bytes}, in which repeated blocks are one: {"blocks.*.mlp", bytes, times: 12}.
void put_peak_groups(json_t **object, const struct summary *finished, int64_t depth);
// The result of `trace summary` but for its advice, and the lines that it prints before the peak.
json_t *json_summary(const struct reading *reading, int64_t depth);
extern const struct layout summary_headlines[];

// Pieces of layouts. A moment reads "conv2's backward step (step 3, at 12.5 ms, line 80)".
#define MOMENT(key) \
    "{" key ".words} (step {" key ".step:integer}, at {" key ".ns}, line {" key ".line:integer})"
#define EXACT_SIZE(key) "{" key "} ({" key ":count} bytes)"
#define SHAPE "[{?shape}{shape}|{shape}scalar]"
#define TENSOR_HEADING "  tensor\tsize\tshape\tcategory\tdevice\tmade in\tfreed after"
#define TENSOR_ROW \
    "  {name}\t{bytes}\t" SHAPE "\t{category}\t{device}\t{made.words}\t[{freed.words}|not freed]"
