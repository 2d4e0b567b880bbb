// trace live: what is alive at a time, or at the fullest of the events that match the options.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "trace/query/reading.h"

static const struct layout layout[] = {
    {.text = "No [{!complete}paired ]tensor is alive then.", .when = "!count"},
    {.text = EXACT_SIZE("live_bytes") " in {count} [{!complete}paired ]tensor{count:s}, in " MOMENT(
         "at") "\n" TENSOR_HEADING,
     .when = "count",
     .align = "lrl"},
    {.each = "tensors", .text = TENSOR_ROW},
    {.text = "  {unlisted} more\t", .when = "unlisted"},
    {0}};

struct live_query {
    int64_t ns, step;       // -1 for any
    const char *op, *phase; // NULL for any
    struct ledger ledger;   // marked at the chosen moment; the summary's is marked at the peak
};

static bool names_op(const struct event *event, const char *op) {
    for (size_t i = 0; event->kind == EVENT_OP && i < event->operation.layer_count; i++)
        if (!strcmp(event->operation.layers[i], op))
            return true;
    return !strcmp(event->op, op) || (event->operator_name && !strcmp(event->operator_name, op));
}

static bool mark_if_fullest(struct live_query *query, const struct event *event) {
    struct ledger *ledger = &query->ledger;
    bool matches = (query->step < 0 || event->step == query->step) &&
                   (!query->op || names_op(event, query->op)) &&
                   (!query->phase || !strcmp(phase_names[event->phase], query->phase));
    bool fuller = !ledger->mark.line || ledger_is_above_mark(ledger);
    return !matches || !fuller || ledger_mark(ledger, event);
}

static bool visit(void *context, const struct ledger *unused, const struct event *event) {
    (void)unused;
    struct live_query *query = context;
    struct ledger *ledger = &query->ledger;
    bool frees = event->kind == EVENT_FREE;
    if (!frees && event->kind != EVENT_ALLOC && event->kind != EVENT_OP)
        return ledger_apply(ledger, event);
    if (query->ns >= 0)
        return ledger_apply(ledger, event) && (event->ns > query->ns || ledger_mark(ledger, event));
    // An operation still holds the tensors that are freed after it.
    if (frees)
        return mark_if_fullest(query, event) && ledger_apply(ledger, event);
    return ledger_apply(ledger, event) && mark_if_fullest(query, event);
}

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

static json_t *json_marked(const struct ledger *ledger, size_t limit, bool complete) {
    struct tensor_list list;
    if (!ledger_list_marked(ledger, &list))
        return NULL;
    int64_t categories[CATEGORY_COUNT + 1] = {0};
    for (size_t i = 0; i < list.count; i++)
        categories[list.tensors[i]->about.category] += list.tensors[i]->about.bytes;
    json_t *result =
        json_pack("{sb so sI sI so so sI}", "complete", complete, "at", json_moment(&ledger->mark),
                  "live_bytes", (json_int_t)ledger->marked_bytes, "count", (json_int_t)list.count,
                  "by_category", json_categories(categories), "tensors", json_tensors(&list, limit),
                  "unlisted", (json_int_t)(list.count > limit ? list.count - limit : 0));
    free(list.tensors);
    return result;
}

static tly_status fail_without_match(const struct trace_query *query) {
    const struct trace_query_options *options = &query->options;
    struct sentence wanted = {""};
    if (options->op)
        sentence_add(&wanted, " of the operation %s", options->op);
    if (options->phase)
        sentence_add(&wanted, " in the phase %s", options->phase);
    if (options->step)
        sentence_add(&wanted, " in step %s", options->step);
    return FAIL(TLY_INVALID, "%s has no event%s", query->inputs[0], wanted.text);
}

tly_status query_live(struct trace_query *query) {
    const struct trace_query_options *options = &query->options;
    bool filtered = options->step || options->op || options->phase;
    if (options->time && filtered)
        return FAIL(TLY_INVALID,
                    "--time names one moment, so it goes without --step, --op and --phase");
    struct live_query live = {
        .op = options->op, .phase = options->phase, .ledger.device = options->filter.device};
    TRY(query_step(query, &live.step));
    TRY(parse_time(options->time, &live.ns));
    struct reading reading = {query->inputs[0], visit, .context = &live,
                              .summary.ledger.device = live.ledger.device};
    size_t limit = options->limit ? (size_t)options->limit : SIZE_MAX;
    tly_status status = query_read(query, &reading);
    if (status == TLY_OK && filtered && !live.ledger.mark.line)
        status = fail_without_match(query);
    if (status == TLY_OK)
        status =
            query_return(query, json_marked(&live.ledger, limit, reading.summary.complete), layout);
    ledger_free(&live.ledger);
    summary_free(&reading.summary);
    return status;
}
