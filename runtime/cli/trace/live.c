#include "trace/query/live.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/trace/common.h"

struct settings {
    bool json;
    const char *step, *op, *phase, *time;
    int64_t limit;
};

static const struct option_row options[] = {
    {"step", OPTION_TEXT, offsetof(struct settings, step), "N",
     .help = "the fullest moment of this step"},
    {"op", OPTION_TEXT, offsetof(struct settings, op), "NAME",
     .help = "the fullest moment of this operation"},
    {"phase", OPTION_WORD, offsetof(struct settings, phase), "PHASE",
     .help = "the fullest moment of this phase", .words = phase_names},
    {"time", OPTION_TEXT, offsetof(struct settings, time), "TIME",
     .help = "this time, in ns as in the trace or with us, ms or s"},
    {"limit", OPTION_INTEGER, offsetof(struct settings, limit), "N",
     .help = "list only the N largest tensors", .least = 1},
    {0},
};

static tly_status parse_time(const char *text, int64_t *ns) {
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    *ns = -1;
    if (!text)
        return TLY_OK;
    char number[64];
    size_t length = strspn(text, "0123456789.e+");
    snprintf(number, sizeof number, "%.*s", (int)length, text);
    const char *unit = text + length + strspn(text + length, " ");
    int power = *unit ? text_find_word(unit, units) : 0;
    double value;
    if (power < 0 || length >= sizeof number || !text_to_number(number, &value))
        return FAIL(TLY_INVALID, "--time takes a time such as 81250, 12.5ms or 2s, not '%s'", text);
    *ns = llround(fmin(value * pow(1000, power), 0x1p62));
    return TLY_OK;
}

static tly_status print_answer(const struct settings *settings, const struct ledger *ledger,
                               const struct tensor_list *list, bool complete) {
    size_t limit = settings->limit ? (size_t)settings->limit : SIZE_MAX;
    int64_t categories[CATEGORY_COUNT + 1] = {0};
    for (size_t i = 0; i < list->count; i++)
        categories[list->tensors[i]->about.category] += list->tensors[i]->about.bytes;
    if (settings->json)
        return print_json(json_pack(
            "{sb so sI sI so so}", "complete", complete, "at", json_moment(&ledger->mark),
            "live_bytes", (json_int_t)ledger->marked_bytes, "count", (json_int_t)list->count,
            "by_category", json_categories(categories), "tensors", json_tensors(list, limit)));
    if (!list->count) {
        say("No %stensor is alive then.", complete ? "" : "paired ");
        return TLY_OK;
    }
    say("%s (%s bytes) in %zu %stensor%s, %s %s", text_of_bytes(ledger->marked_bytes).text,
        text_of_count(ledger->marked_bytes).text, list->count, complete ? "" : "paired ",
        list->count == 1 ? "" : "s", settings->time ? "as of" : "in",
        describe_moment(&ledger->mark).text);
    return print_tensors(list, limit);
}

// The summary's ledger is marked at the peak, so the query keeps one of its own.
static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    (void)ledger;
    return live_add(query, event);
}

static tly_status answer(const struct settings *settings, struct reading *reading,
                         struct live_query *query) {
    TRY(reading_run(reading, visit, query));
    if (!query->ledger.mark.line && (settings->step || settings->op || settings->phase))
        return FAIL(TLY_INVALID, "%s has no event%s%s%s%s%s%s", reading->path,
                    settings->op ? " of the operation " : "", settings->op ? settings->op : "",
                    settings->phase ? " in the phase " : "", settings->phase ? settings->phase : "",
                    settings->step ? " in step " : "", settings->step ? settings->step : "");
    struct tensor_list list;
    if (!ledger_list_marked(&query->ledger, &list))
        return OUT_OF_MEMORY();
    tly_status status = print_answer(settings, &query->ledger, &list, reading->summary.complete);
    free(list.tensors);
    return status;
}

static tly_status run(const void *untyped, struct arguments arguments) {
    const struct settings *settings = untyped;
    struct live_query query = {.op = settings->op, .phase = settings->phase};
    if (settings->time && (settings->step || settings->op || settings->phase))
        return FAIL(TLY_INVALID,
                    "--time names one moment, so it goes without --step, --op and --phase");
    TRY(parse_step(settings->step, &query.step));
    TRY(parse_time(settings->time, &query.ns));
    struct reading reading = {.path = arguments.items[0]};
    tly_status status = answer(settings, &reading, &query);
    ledger_free(&query.ledger);
    summary_free(&reading.summary);
    return status;
}

const struct command trace_live_command = {
    .name = "live",
    .usage = "FILE [--step N] [--op NAME] [--phase PHASE] [--time TIME]",
    .summary = "What is alive at the peak, or at a given step, operation or time.",
    .example = "tensortally trace live run.jsonl\n"
               "tensortally trace live run.jsonl --step 2 --op conv2 --phase backward",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{"When", options}, {"Output", trace_json_option}},
    .settings_size = sizeof(struct settings),
    .run = run,
};
