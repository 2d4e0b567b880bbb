#include "trace/query/top.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static bool fits(const char *pattern, const char *text) {
    return !pattern || (text && (!strcmp(pattern, text) || !fnmatch(pattern, text, 0)));
}

static bool passes(const struct top_filter *filter, const struct tensor *tensor) {
    return tensor->about.bytes >= filter->least_bytes &&
           (filter->step < 0 || tensor->made.step == filter->step) &&
           (fits(filter->name, tensor->about.name) || fits(filter->name, tensor->maker)) &&
           fits(filter->layer, tensor->layer) &&
           fits(filter->category, category_names[tensor->about.category]) &&
           fits(filter->phase, phase_names[tensor->made.phase]) &&
           fits(filter->device, tensor->about.device);
}

static bool outranks(const struct top_row *a, const struct top_row *b) {
    return a->score != b->score ? a->score > b->score : a->tensor->order < b->tensor->order;
}

static bool is_repeat(const struct event_tensor *a, const struct event_tensor *b) {
    return a->bytes == b->bytes && !strcmp(a->name, b->name) && !strcmp(a->device, b->device);
}

// The row that a newcomer has to beat; `count` if there is room for one more.
static size_t find_rival(const struct top_query *query, const struct tensor *tensor) {
    for (size_t i = 0; !query->each && i < query->count; i++)
        if (is_repeat(&query->rows[i].tensor->about, &tensor->about))
            return i;
    return query->count < query->limit ? query->count : query->count - 1;
}

bool top_begin(struct top_query *query) {
    query->rows = calloc(query->limit, sizeof *query->rows);
    return query->rows;
}

static void offer(struct top_query *query, struct tensor *tensor, int64_t lifetime_ns) {
    double weight = query->by_lifetime ? (double)lifetime_ns : 1;
    struct top_row row = {tensor, lifetime_ns, (double)tensor->about.bytes * weight};
    bool too_small =
        query->count == query->limit && !outranks(&row, &query->rows[query->count - 1]);
    if (too_small || weight < 0 || !passes(&query->filter, tensor))
        return;
    size_t place = find_rival(query, tensor);
    if (place == query->count)
        query->count++;
    else if (outranks(&row, &query->rows[place]))
        tensor_release(query->rows[place].tensor);
    else
        return;
    for (; place && outranks(&row, &query->rows[place - 1]); place--)
        query->rows[place] = query->rows[place - 1];
    query->rows[place] = row;
    tensor_keep(tensor);
}

static int64_t age(const struct tensor *tensor, int64_t ns) {
    return ns > tensor->made.ns ? ns - tensor->made.ns : 0;
}

void top_add(struct top_query *query, const struct ledger *ledger, const struct event *event) {
    struct tensor *tensor = ledger->touched;
    if (tensor && event->kind != EVENT_ALLOC)
        offer(query, tensor, event->kind == EVENT_FREE ? age(tensor, event->ns) : -1);
}

static void offer_survivor(struct tensor *tensor, void *context) {
    struct top_query *query = context;
    offer(query, tensor, age(tensor, query->end_ns));
}

void top_finish(struct top_query *query, const struct ledger *ledger) {
    query->end_ns = ledger->last_ns;
    ledger_visit_live(ledger, offer_survivor, query);
}

void top_free(struct top_query *query) {
    for (size_t i = 0; i < query->count; i++)
        tensor_release(query->rows[i].tensor);
    free(query->rows);
}
