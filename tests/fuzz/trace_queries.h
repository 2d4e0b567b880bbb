// Runs every query and export over a file, for the targets that read traces and logs.
#ifndef TESTS_FUZZ_TRACE_QUERIES_H
#define TESTS_FUZZ_TRACE_QUERIES_H

#include "tests/fuzz/fuzz.h"
#include "trace/query/check.h"
#include "trace/query/live.h"
#include "trace/query/summary.h"
#include "trace/query/top.h"
#include "trace/query/why.h"
#include "trace/write/chrome.h"
#include "trace/write/csv.h"
#include "trace/write/syntaxes.h"

struct queries {
    struct summary summary;
    struct live_query live;
    struct top_query top;
    struct check_query check;
    struct ledger why_ledger; // `check` and `why` each use the tensors' one `user` field
    struct why_query why;
    struct chrome chrome;
    struct output discarded;
};

static bool ask_all(void *context, const struct event *event) {
    struct queries *all = context;
    const struct ledger *ledger = &all->summary.ledger;
    if (!summary_add(&all->summary, event) || !ledger_apply(&all->why_ledger, event))
        return false;
    top_add(&all->top, ledger, event);
    csv_add(&all->discarded, ledger, event);
    put_native_event(&all->discarded, event);
    return live_add(&all->live, event) && check_add(&all->check, ledger, event) &&
           why_add(&all->why, &all->why_ledger, event) && chrome_add(&all->chrome, ledger, event);
}

static void fuzz_queries(const char *path, const char *name) {
    static struct queries all;
    all = (struct queries){.live = {.ns = -1, .step = -1},
                           .top = {.filter = {.step = -1}, .by_lifetime = true, .limit = 3},
                           .check = {.limit = 3},
                           .why = {.name = name, .step = -1},
                           .chrome = {.output = &all.discarded},
                           .discarded = {.descriptor = -1}};
    struct trace_source source;
    if (!top_begin(&all.top))
        return;
    trace_read(path, ask_all, &all, &source);
    const struct ledger *ledger = &all.summary.ledger;
    summary_finish(&all.summary, &source);
    top_finish(&all.top, ledger);
    check_finish(&all.check, &all.summary);
    why_finish(&all.why, &all.why_ledger);
    for (const struct life *life = all.why.lives; life; life = life->next)
        put_json_string(&all.discarded, life_reason(life).text);
    chrome_end(&all.chrome, ledger, all.summary.complete);
    csv_end(&all.discarded, ledger);

    int64_t listed = 0;
    for (size_t i = 0; i < all.summary.at_peak.count; i++)
        listed += all.summary.at_peak.tensors[i]->about.bytes;
    if (listed != ledger->marked_bytes || listed != all.live.ledger.marked_bytes)
        abort();

    why_free(&all.why);
    check_free(&all.check);
    top_free(&all.top);
    ledger_free(&all.why_ledger);
    ledger_free(&all.live.ledger);
    summary_free(&all.summary);
}

#endif
