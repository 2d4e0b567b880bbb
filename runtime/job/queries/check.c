#include "trace/query/check.h"

#include <stdlib.h>

#include "job/queries/common.h"

static const char *const fault_words[FAULT_KINDS] = {"leak", "double free", "unknown id", "overlap",
                                                     "reused id"};

static tly_status print_object(const struct job *job, const struct check_query *query,
                               bool complete) {
    json_t *counts = json_object(), *faults = json_array();
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        json_put(&counts, fault_names[kind], json_integer(query->counts[kind]));
    for (size_t i = 0; i < query->count; i++) {
        const struct fault *fault = &query->faults[i];
        json_push(&faults,
                  json_pack("{ss sI sI so ss}", "kind", fault_names[fault->kind], "line",
                            (json_int_t)fault->line, "id", (json_int_t)fault->id, "other_line",
                            fault->other_line ? json_integer(fault->other_line) : json_null(),
                            "message", fault->message));
    }
    return job_print_json(job, json_pack("{sb sb so so}", "ok", !query->count, "complete", complete,
                                         "counts", counts, "faults", faults));
}

static void print_lines(const struct job *job, const struct check_query *query,
                        const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    for (size_t i = 0; i < query->count; i++) {
        const struct fault *fault = &query->faults[i];
        say(job, "%s:%" PRId64 ": %s: %s", reading->path, fault->line, fault_words[fault->kind],
            fault->message);
    }
    if (!query->count)
        say(job, "%s: no faults in %s %sallocations", reading->path,
            text_of_count(summary->allocations - summary->unpaired_allocations).text,
            summary->complete ? "" : "paired ");
}

static tly_status verdict(const struct check_query *query, const char *path) {
    struct sentence tally = {""};
    int64_t total = 0;
    for (int kind = 0; kind < FAULT_KINDS; kind++) {
        int64_t count = query->counts[kind];
        if (count)
            sentence_add(&tally, "%s%s %s%s", total ? ", " : "", text_of_count(count).text,
                         fault_words[kind], count == 1 ? "" : "s");
        total += count;
    }
    if (total > (int64_t)query->count)
        sentence_add(&tally, " (the first %zu are listed)", query->count);
    return total ? FAIL(TLY_FAILED, "%s: %s", path, tally.text) : TLY_OK;
}

static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    return check_add(query, ledger, event);
}

static tly_status answer(const struct job *job, struct reading *reading,
                         struct check_query *query) {
    TRY(reading_run(reading, visit, query));
    if (!check_finish(query, &reading->summary))
        return OUT_OF_MEMORY();
    if (job->json)
        TRY(print_object(job, query, reading->summary.complete));
    else
        print_lines(job, query, reading);
    return verdict(query, reading->path);
}

tly_status run_check(struct job *job) {
    struct check_query *query = calloc(1, sizeof *query);
    if (!query)
        return OUT_OF_MEMORY();
    query->limit = (size_t)job->options.query.limit;
    struct reading reading = {job, .path = job->inputs[0]};
    tly_status status = answer(job, &reading, query);
    check_free(query);
    free(query);
    summary_free(&reading.summary);
    return status;
}
