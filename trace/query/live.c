#include "trace/query/live.h"

#include <string.h>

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
    bool fuller = !ledger->mark.line || ledger->live_bytes > ledger->marked_bytes;
    return !matches || !fuller || ledger_mark(ledger, event);
}

bool live_add(void *context, const struct event *event) {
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
