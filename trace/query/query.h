// The `trace` commands. Each reads its files once, and builds one result and the layout for it.
#pragma once

#include "base/render.h"

// Zero or NULL means "not given".
struct trace_query_options {
    const char *step, *op, *phase, *time, *ranking, *format;
    int64_t limit, depth, budget;
    bool each;
    struct trace_filter { // the texts are shell patterns
        const char *name, *layer, *category, *phase, *device;
        int64_t least_bytes;
    } filter;
};

struct trace_query {
    struct trace_query_options options;
    const char *const *inputs;
    const char *output; // of `export` and `import`; "-" is standard output
    FILE *notes;        // for what a file lacks
    FILE *results;      // for `log`, which prints as it reads
    bool json;

    // For the caller to render, unless it is NULL. `check` has one even when it fails.
    json_t *result;
    const struct layout *layout;
};

typedef tly_status trace_query_function(struct trace_query *query);
trace_query_function query_summary, query_live, query_top, query_why, query_diff, query_check,
    query_advise, query_log, query_export, query_import;
