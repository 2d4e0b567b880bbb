// What the `trace` commands share: reading a file with its summary, and showing tensors.
#ifndef JOB_QUERIES_COMMON_H
#define JOB_QUERIES_COMMON_H

#include <inttypes.h>

#include "base/error.h"
#include "base/json_build.h"
#include "job/commands/commands.h"
#include "trace/query/reason.h"
#include "trace/query/summary.h"

// Set the job and the path, and leave the rest zero.
struct reading {
    const struct job *job;
    const char *path;
    struct trace_source source;
    struct summary summary; // the caller frees it, also after a failure
};

// Sees each event after the summary's ledger has taken it in. False if memory ran out.
typedef bool ledger_visitor(void *context, const struct ledger *ledger, const struct event *event);

// `visit` may be NULL. Notes what the file lacks: a whole last line, its end, or
// ids.
tly_status reading_run(struct reading *reading, ledger_visitor *visit, void *context);

// -1 if `text` is NULL.
tly_status parse_step(const char *text, int64_t *step);

json_t *json_moment(const struct moment *moment); // null if it has not happened
json_t *json_tensor(const struct tensor *tensor);
json_t *json_tensors(const struct tensor_list *list, size_t limit);
json_t *json_categories(const int64_t *bytes);
json_t *json_peak(const struct summary *summary); // null for an incomplete log

// "conv2's backward step (step 3, 12.5 ms, line 80)"
struct sentence describe_moment(const struct moment *moment);
tly_status print_tensors(const struct job *job, const struct tensor_list *list, size_t limit);

// A line of results, in which names are made safe for a terminal.
void say(const struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
