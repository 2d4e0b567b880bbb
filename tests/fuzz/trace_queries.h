// Runs every query and export over a file, for the targets that read traces and logs.
#pragma once

#include "tests/fuzz/fuzz.h"
#include "trace/query/query.h"

// Returns the result's value of `key`, or -1 if it has none.
static json_int_t fuzz_query(trace_query_function *run, struct trace_query query, const char *key) {
    run(&query);
    json_t *value = json_object_get(query.result, key);
    json_int_t figure = json_is_integer(value) ? json_integer_value(value) : -1;
    if (query.result)
        render(query.notes, query.result, query.layout);
    return figure;
}

static void fuzz_queries(const char *path, const char *name) {
    static FILE *discarded;
    if (!discarded)
        discarded = fopen("/dev/null", "w");
    struct trace_query query = {.options = {.ranking = "lifetime", .limit = 3, .budget = 1000},
                                .inputs = (const char *[]){path, name},
                                .output = "/dev/null",
                                .notes = discarded,
                                .results = discarded};
    json_int_t peak = fuzz_query(query_summary, query, "tensor_peak_bytes");
    if (fuzz_query(query_live, query, "live_bytes") != peak && peak >= 0)
        abort();
    trace_query_function *const others[] = {query_top,    query_check,  query_why,   query_log,
                                            query_advise, query_import, query_export};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        fuzz_query(others[i], query, "");
    query.options.format = "csv";
    fuzz_query(query_export, query, "");
}
