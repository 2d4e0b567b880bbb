#include "trace/query/check.h"

#include <stdlib.h>

#include "cli/trace/common.h"

struct settings {
    bool json;
    int64_t limit;
};

static const struct option_row options[] = {
    {"limit", OPTION_INTEGER, offsetof(struct settings, limit), "N",
     .help = "how many faults to list; all are counted", .fallback = "100", .least = 1,
     .most = 1000000, .letter = 'n'},
    {0},
};

static const char *const fault_words[FAULT_KINDS] = {"leak", "double free", "unknown id", "overlap",
                                                     "reused id"};

static tly_status print_object(const struct check_query *query, bool complete) {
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
    return print_json(json_pack("{sb sb so so}", "ok", !query->count, "complete", complete,
                                "counts", counts, "faults", faults));
}

static void print_lines(const struct check_query *query, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    for (size_t i = 0; i < query->count; i++) {
        const struct fault *fault = &query->faults[i];
        say("%s:%" PRId64 ": %s: %s", reading->path, fault->line, fault_words[fault->kind],
            fault->message);
    }
    if (!query->count)
        say("%s: no faults in %s %sallocations", reading->path,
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

static tly_status answer(struct reading *reading, struct check_query *query, bool json) {
    TRY(reading_run(reading, visit, query));
    if (!check_finish(query, &reading->summary.ledger))
        return OUT_OF_MEMORY();
    if (json)
        TRY(print_object(query, reading->summary.complete));
    else
        print_lines(query, reading);
    return verdict(query, reading->path);
}

static tly_status run(const void *untyped, struct arguments arguments) {
    const struct settings *settings = untyped;
    struct check_query *query = calloc(1, sizeof *query);
    if (!query)
        return OUT_OF_MEMORY();
    query->limit = (size_t)settings->limit;
    struct reading reading = {.path = arguments.items[0]};
    tly_status status = answer(&reading, query, settings->json);
    check_free(query);
    free(query);
    summary_free(&reading.summary);
    return status;
}

const struct command trace_check_command = {
    .name = "check",
    .usage = "FILE",
    .summary = "Find leaks, double frees, frees of unknown ids and overlapping addresses.",
    .details = "Each fault is listed with its line. Exit status 1 means that there are some.",
    .example = "tensortally trace check run.jsonl",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{"Listing", options}, {"Output", trace_json_option}},
    .settings_size = sizeof(struct settings),
    .run = run,
};
