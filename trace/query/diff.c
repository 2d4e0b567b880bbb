// trace diff: what changed between two traces, name by name.
#include <stdlib.h>
#include <string.h>

#include "trace/query/reading.h"

enum { MOST_SIZED_NAMES = 65536 };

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

struct change {
    const char *name;
    int64_t bytes[2], at_peak_bytes[2]; // 0 where a trace has no such tensor, or cannot tell
};

// Keeps the largest allocation under each name, until there are too many names.
static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct totals *sizes = context;
    if (!ledger->touched || event->kind == EVENT_FREE || sizes->count > MOST_SIZED_NAMES)
        return true;
    struct total *size = totals_add(sizes, event->tensor.name, 0);
    if (size && event->tensor.bytes > size->bytes)
        size->bytes = event->tensor.bytes;
    return size;
}

static int64_t bytes_of(const struct totals *totals, const char *name) {
    const struct total *total = totals_find(totals, name);
    return total ? total->bytes : 0;
}

static int64_t magnitude(const struct change *change) {
    int64_t size = llabs(change->bytes[1] - change->bytes[0]);
    int64_t at_peak = llabs(change->at_peak_bytes[1] - change->at_peak_bytes[0]);
    return size > at_peak ? size : at_peak;
}

static int compare_changes(const void *left, const void *right) {
    const struct change *a = left, *b = right;
    if (magnitude(a) != magnitude(b))
        return magnitude(a) > magnitude(b) ? -1 : 1;
    return strcmp(a->name, b->name);
}

static json_t *json_pair(int64_t a, int64_t b) {
    return json_pack("{sI sI sI}", "a", (json_int_t)a, "b", (json_int_t)b, "change",
                     (json_int_t)(b - a));
}

// `sizes` is NULL if they are not known.
static json_t *json_changes(const struct reading readings[2], const struct totals *sizes,
                            bool complete) {
    const struct totals *at_peak[2] = {&readings[0].summary.peak_by_name,
                                       &readings[1].summary.peak_by_name};
    const struct totals *names[2] = {sizes ? &sizes[0] : at_peak[0],
                                     sizes ? &sizes[1] : at_peak[1]};
    struct change *changes = calloc(names[0]->count + names[1]->count + 1, sizeof *changes);
    if (!changes)
        return NULL;
    size_t count = 0;
    for (int side = 0; side < 2; side++)
        for (size_t row = 0; row < names[side]->count; row++) {
            struct change change = {.name = names[side]->rows[row]->name};
            for (int i = 0; i < 2; i++) {
                change.bytes[i] = sizes ? bytes_of(names[i], change.name) : 0;
                change.at_peak_bytes[i] = complete ? bytes_of(at_peak[i], change.name) : 0;
            }
            if (magnitude(&change) && (side == 0 || !totals_find(names[0], change.name)))
                changes[count++] = change;
        }
    qsort(changes, count, sizeof *changes, compare_changes);
    json_t *rows = json_array();
    for (const struct change *row = changes; row < changes + count; row++)
        json_push(&rows,
                  json_pack("{ss so so}", "name", row->name, "bytes",
                            sizes ? json_pair(row->bytes[0], row->bytes[1]) : json_null(),
                            "at_peak_bytes",
                            complete ? json_pair(row->at_peak_bytes[0], row->at_peak_bytes[1])
                                     : json_null()));
    free(changes);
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

static tly_status compare(struct trace_query *query, struct reading readings[2],
                          const struct totals sizes[2]) {
    for (int side = 0; side < 2; side++)
        TRY(query_read(query, &readings[side]));
    const struct summary *a = &readings[0].summary, *b = &readings[1].summary;
    bool complete = a->complete && b->complete;
    bool sized = sizes[0].count <= MOST_SIZED_NAMES && sizes[1].count <= MOST_SIZED_NAMES;
    if (!sized)
        query_note(query, "with more than %d names, only the tensors at the peaks are compared",
                   MOST_SIZED_NAMES);
    json_t *result = json_pack("{sb so sI}", "complete", complete, "allocations",
                               json_pair(a->allocations, b->allocations), "limit",
                               (json_int_t)query->options.limit);
    if (complete)
        put_peaks(&result, a, b);
    else
        json_put(&result, "tensor_peak_bytes",
                 json_pack("{so so sn}", "a", json_peak(a), "b", json_peak(b), "change"));
    json_put(&result, "tensors", json_changes(readings, sized ? sizes : NULL, complete));
    return query_return(query, result, layout);
}

tly_status query_diff(struct trace_query *query) {
    struct totals sizes[2] = {0};
    struct reading readings[2] = {{query->inputs[0], visit, .context = &sizes[0]},
                                  {query->inputs[1], visit, .context = &sizes[1]}};
    tly_status status = compare(query, readings, sizes);
    for (int side = 0; side < 2; side++) {
        totals_free(&sizes[side]);
        summary_free(&readings[side].summary);
    }
    return status;
}
