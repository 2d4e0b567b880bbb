// trace top: the largest tensors, by bytes or by bytes times lifetime.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "trace/query/reading.h"

static const struct layout layout[] = {
    {.text = "No tensor matches.", .when = "!tensors"},
    {.text = "tensor\tsize\tlifetime\tsize x lifetime\tshape\tcategory\tdevice\tstep\tmade in",
     .when = "tensors",
     .align = "lrrrlllrl"},
    {.each = "tensors",
     .text =
         "{name}\t{bytes}\t[[{!freed}over ]{lifetime_ns}|unknown]\t[{byte_seconds:bytes} s]\t" SHAPE
         "\t{category}\t{device}\t{made.step}\t{made.words}"},
    {0}};

struct top_row {
    struct tensor *tensor;
    int64_t lifetime_ns; // to the end of the trace if it is never freed; -1 if it is unpaired
    double score;
};

struct top_query {
    const struct trace_query_options *options;
    int64_t step;
    bool by_lifetime;
    struct top_row *rows; // best first
    size_t count, limit;
};

static bool fits(const char *pattern, const char *text) {
    return !pattern || (text && (!strcmp(pattern, text) || !fnmatch(pattern, text, 0)));
}

static bool passes(const struct top_query *query, const struct tensor *tensor) {
    const struct trace_filter *filter = &query->options->filter;
    return tensor->about.bytes >= filter->least_bytes &&
           (query->step < 0 || tensor->made.step == query->step) &&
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

// The row whose place a tensor takes if it ranks higher; `count` if the list is not full yet.
static size_t row_to_replace(const struct top_query *query, const struct tensor *tensor) {
    for (size_t i = 0; !query->options->each && i < query->count; i++)
        if (is_repeat(&query->rows[i].tensor->about, &tensor->about))
            return i;
    return query->count < query->limit ? query->count : query->count - 1;
}

static void offer(struct top_query *query, struct tensor *tensor, int64_t lifetime_ns) {
    double weight = query->by_lifetime ? (double)lifetime_ns : 1;
    struct top_row row = {tensor, lifetime_ns, (double)tensor->about.bytes * weight};
    bool too_small =
        query->count == query->limit && !outranks(&row, &query->rows[query->count - 1]);
    if (too_small || weight < 0 || !passes(query, tensor))
        return;
    size_t place = row_to_replace(query, tensor);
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

static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    struct tensor *tensor = ledger->touched;
    if (tensor && event->kind != EVENT_ALLOC)
        offer(query, tensor, event->kind == EVENT_FREE ? age(tensor, event->ns) : -1);
    return true;
}

static json_t *json_top(struct top_query *query, const struct summary *summary) {
    for (struct tensor **live = map_first(&summary->ledger.live); live; live = map_next(live))
        offer(query, *live, age(*live, summary->ledger.last_ns));
    json_t *tensors = json_array();
    for (const struct top_row *row = query->rows; row < query->rows + query->count; row++) {
        json_t *tensor = json_tensor(row->tensor);
        bool paired = row->lifetime_ns >= 0;
        double byte_seconds = (double)row->tensor->about.bytes * (double)row->lifetime_ns / 1e9;
        json_put(&tensor, "lifetime_ns", paired ? json_integer(row->lifetime_ns) : json_null());
        json_put(&tensor, "byte_seconds", paired ? json_figure(byte_seconds) : json_null());
        json_push(&tensors, tensor);
    }
    return json_pack("{sb ss so}", "complete", summary->complete, "by", query->options->ranking,
                     "tensors", tensors);
}

tly_status query_top(struct trace_query *query) {
    struct top_query top = {&query->options, .limit = (size_t)query->options.limit,
                            .by_lifetime = strcmp(query->options.ranking, "lifetime") == 0};
    TRY(query_step(query, &top.step));
    if (!(top.rows = calloc(top.limit, sizeof *top.rows)))
        return OUT_OF_MEMORY();
    struct reading reading = {query->inputs[0], visit, .context = &top};
    tly_status status = query_read(query, &reading);
    if (status == TLY_OK)
        status = query_return(query, json_top(&top, &reading.summary), layout);
    for (size_t i = 0; i < top.count; i++)
        tensor_release(top.rows[i].tensor);
    free(top.rows);
    summary_free(&reading.summary);
    return status;
}
