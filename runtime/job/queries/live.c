#include "trace/query/live.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "job/queries/common.h"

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

static tly_status print_answer(const struct job *job, const struct ledger *ledger,
                               const struct tensor_list *list, bool complete) {
    size_t limit = job->options.query.limit ? (size_t)job->options.query.limit : SIZE_MAX;
    int64_t categories[CATEGORY_COUNT + 1] = {0};
    for (size_t i = 0; i < list->count; i++)
        categories[list->tensors[i]->about.category] += list->tensors[i]->about.bytes;
    if (job->json)
        return job_print_json(job, json_pack("{sb so sI sI so so}", "complete", complete, "at",
                                             json_moment(&ledger->mark), "live_bytes",
                                             (json_int_t)ledger->marked_bytes, "count",
                                             (json_int_t)list->count, "by_category",
                                             json_categories(categories), "tensors",
                                             json_tensors(list, limit)));
    if (!list->count) {
        say(job, "No %stensor is alive then.", complete ? "" : "paired ");
        return TLY_OK;
    }
    say(job, "%s (%s bytes) in %zu %stensor%s, %s %s", text_of_bytes(ledger->marked_bytes).text,
        text_of_count(ledger->marked_bytes).text, list->count, complete ? "" : "paired ",
        list->count == 1 ? "" : "s", job->options.query.time ? "as of" : "in",
        describe_moment(&ledger->mark).text);
    return print_tensors(job, list, limit);
}

// The summary's ledger is marked at the peak, so the query keeps one of its own.
static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    (void)ledger;
    return live_add(query, event);
}

static tly_status answer(const struct job *job, struct reading *reading, struct live_query *query) {
    TRY(reading_run(reading, visit, query));
    if (!query->ledger.mark.line &&
        (job->options.query.step || job->options.query.op || job->options.query.phase))
        return FAIL(TLY_INVALID, "%s has no event%s%s%s%s%s%s", reading->path,
                    job->options.query.op ? " of the operation " : "",
                    job->options.query.op ? job->options.query.op : "",
                    job->options.query.phase ? " in the phase " : "",
                    job->options.query.phase ? job->options.query.phase : "",
                    job->options.query.step ? " in step " : "",
                    job->options.query.step ? job->options.query.step : "");
    struct tensor_list list;
    if (!ledger_list_marked(&query->ledger, &list))
        return OUT_OF_MEMORY();
    tly_status status = print_answer(job, &query->ledger, &list, reading->summary.complete);
    free(list.tensors);
    return status;
}

tly_status run_live(struct job *job) {
    struct live_query query = {.op = job->options.query.op, .phase = job->options.query.phase};
    if (job->options.query.time &&
        (job->options.query.step || job->options.query.op || job->options.query.phase))
        return FAIL(TLY_INVALID,
                    "--time names one moment, so it goes without --step, --op and --phase");
    TRY(parse_step(job->options.query.step, &query.step));
    TRY(parse_time(job->options.query.time, &query.ns));
    struct reading reading = {job, .path = job->inputs[0]};
    tly_status status = answer(job, &reading, &query);
    ledger_free(&query.ledger);
    summary_free(&reading.summary);
    return status;
}
