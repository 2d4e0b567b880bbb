// trace diff: what changed between two traces, name by name.
#include <stdlib.h>

#include "base/arithmetic.h"
#include "trace/query/reading.h"

enum { MOST_SIZED_NAMES = 131072 };

#define PAIR(key) \
    "[{" key ".a:bytes}|unknown]\t[{" key ".b:bytes}|unknown]\t[{" key ".change:change}]"
static const struct layout layout[] = {
    {.text = "\tA\tB\tchange\npeak\t" PAIR("tensor_peak_bytes"), .align = "lr"},
    {.each = "peak_by_category", .text = "  {@}\t{a:bytes}\t{b:bytes}\t{change:change}"},
    {.text = "live at the end\t" PAIR("live_at_end_bytes"), .when = "complete"},
    {.text = "allocations\t{allocations.a}\t{allocations.b}"},
    {.text = "\n[{!tensors}No tensor changed.|tensor\tsize in A\tin B\tchange\tat A's peak\tat "
             "B's\tchange]",
     .align = "lr"},
    {.each = "tensors",
     .text = "{name}\t" PAIR("bytes") "\t" PAIR("at_peak_bytes"),
     .limit_key = "limit",
     .rest = "{count} more\t"},
    {0}};

struct size_change {
    int64_t bytes[2], at_peak_bytes[2]; // 0 where a trace has no such tensor, or cannot tell
};

struct diff_query {
    struct reading readings[2];
    int side;           // the one being read
    struct map changes; // by name
};

static struct size_change *change_of(struct diff_query *diff, const struct tensor *tensor) {
    return map_insert(&diff->changes, text_key(tensor->about.name), sizeof(struct size_change),
                      NULL);
}

// Keeps the largest allocation under each name, until there are too many names.
static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct diff_query *diff = context;
    if (!ledger->touched || event->kind == EVENT_FREE || diff->changes.count > MOST_SIZED_NAMES)
        return true;
    struct size_change *change = change_of(diff, ledger->touched);
    if (change)
        change->bytes[diff->side] = size_max(change->bytes[diff->side], event->tensor.bytes);
    return change;
}

static int64_t magnitude(const struct size_change *change) {
    return size_max(llabs(change->bytes[1] - change->bytes[0]),
                    llabs(change->at_peak_bytes[1] - change->at_peak_bytes[0]));
}

static int compare_changes(const void *left, const void *right) {
    const void *a = *(const void *const *)left, *b = *(const void *const *)right;
    if (magnitude(a) != magnitude(b))
        return magnitude(a) > magnitude(b) ? -1 : 1;
    return strcmp(map_key_of(a), map_key_of(b));
}

static json_t *json_pair(int64_t a, int64_t b) {
    return json_pack("{sI sI sI}", "a", (json_int_t)a, "b", (json_int_t)b, "change",
                     (json_int_t)(b - a));
}

static json_t *json_changes(const struct map *changes, bool sized, bool complete) {
    struct size_change **sorted = calloc(changes->count + 1, sizeof(struct size_change *));
    if (!sorted)
        return NULL;
    size_t count = 0;
    for (struct size_change *change = map_first(changes); change; change = map_next(change)) {
        if (!sized)
            change->bytes[0] = change->bytes[1] = 0;
        if (magnitude(change))
            sorted[count++] = change;
    }
    qsort(sorted, count, sizeof(struct size_change *), compare_changes);
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        const int64_t *bytes = sorted[i]->bytes, *at_peak = sorted[i]->at_peak_bytes;
        json_push(&rows,
                  json_pack("{ss so so}", "name", map_key_of(sorted[i]), "bytes",
                            sized ? json_pair(bytes[0], bytes[1]) : json_null(), "at_peak_bytes",
                            complete ? json_pair(at_peak[0], at_peak[1]) : json_null()));
    }
    free(sorted);
    return rows;
}

static void put_peaks(json_t **object, const struct summary *a, const struct summary *b) {
    json_t *categories = json_object();
    for (int category = 0; category <= CATEGORY_UNKNOWN; category++)
        if (a->peak_by_category[category] || b->peak_by_category[category])
            json_put(&categories, category_names[category],
                     json_pair(a->peak_by_category[category], b->peak_by_category[category]));
    json_put(object, "tensor_peak_bytes",
             json_pair(a->ledger.marked_bytes, b->ledger.marked_bytes));
    json_put(object, "peak_by_category", categories);
    json_put(object, "live_at_end_bytes", json_pair(a->ledger.live_bytes, b->ledger.live_bytes));
}

static tly_status compare(struct trace_query *query, struct diff_query *diff) {
    for (; diff->side < 2; diff->side++)
        TRY(query_read(query, &diff->readings[diff->side]));
    const struct summary *a = &diff->readings[0].summary, *b = &diff->readings[1].summary;
    bool complete = a->complete && b->complete, sized = diff->changes.count <= MOST_SIZED_NAMES;
    for (int side = 0; complete && side < 2; side++) {
        const struct tensor_list *at_peak = &diff->readings[side].summary.at_peak;
        for (size_t i = 0; i < at_peak->count; i++) {
            struct size_change *change = change_of(diff, at_peak->tensors[i]);
            if (!change)
                return OUT_OF_MEMORY();
            change->at_peak_bytes[side] += at_peak->tensors[i]->about.bytes;
        }
    }
    if (!sized)
        print_note(query->notes,
                   "with more than %d names, only the tensors at the peaks are compared",
                   MOST_SIZED_NAMES);
    json_t *result = json_pack("{sb so sI}", "complete", complete, "allocations",
                               json_pair(a->allocations, b->allocations), "limit",
                               (json_int_t)query->options.limit);
    if (complete)
        put_peaks(&result, a, b);
    else
        json_put(&result, "tensor_peak_bytes",
                 json_pack("{so so sn}", "a", json_peak(a), "b", json_peak(b), "change"));
    json_put(&result, "tensors", json_changes(&diff->changes, sized, complete));
    return query_return(query, result, layout);
}

tly_status query_diff(struct trace_query *query) {
    struct diff_query diff = {.readings = {{query->inputs[0], visit, .context = &diff},
                                           {query->inputs[1], visit, .context = &diff}}};
    tly_status status = compare(query, &diff);
    summary_free(&diff.readings[0].summary);
    summary_free(&diff.readings[1].summary);
    map_free(&diff.changes);
    return status;
}
