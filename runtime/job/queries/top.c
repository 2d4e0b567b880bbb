#include "trace/query/top.h"

#include <string.h>

#include "job/queries/common.h"

static double byte_seconds(const struct top_row *row) {
    return (double)row->tensor->about.bytes * (double)row->lifetime_ns / 1e9;
}

static tly_status print_object(const struct job *job, const struct top_query *query,
                               bool complete) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < query->count; i++) {
        const struct top_row *row = &query->rows[i];
        json_t *tensor = json_tensor(row->tensor);
        bool paired = row->lifetime_ns >= 0;
        json_put(&tensor, "lifetime_ns", paired ? json_integer(row->lifetime_ns) : json_null());
        json_put(&tensor, "byte_seconds", paired ? json_figure(byte_seconds(row)) : json_null());
        json_push(&tensors, tensor);
    }
    return job_print_json(job, json_pack("{sb ss so}", "complete", complete, "by",
                                         job->options.query.ranking, "tensors", tensors));
}

static tly_status print_table(const struct job *job, const struct top_query *query) {
    struct table table = {.alignment = "lrrrlllrl"};
    table_row(&table, "tensor\tsize\tlifetime\tMiB x s\tshape\tcategory\tdevice\tstep\tmade in");
    for (size_t i = 0; i < query->count; i++) {
        const struct top_row *row = &query->rows[i];
        const struct event_tensor *about = &row->tensor->about;
        struct sentence lifetime = {""}, product = {""};
        if (row->lifetime_ns >= 0) {
            sentence_add(&lifetime, "%s%s", row->tensor->freed.line ? "" : "over ",
                         text_of_duration((double)row->lifetime_ns / 1e9).text);
            sentence_add(&product, "%.4f", byte_seconds(row) / 0x1p20);
        }
        table_row(&table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%" PRId64 "\t%s", about->name,
                  text_of_bytes(about->bytes).text, *lifetime.text ? lifetime.text : "unknown",
                  product.text, shape_words(about).text, category_names[about->category],
                  about->device, row->tensor->made.step, moment_words(&row->tensor->made).text);
    }
    return table_print(&table, job->results);
}

static bool visit(void *query, const struct ledger *ledger, const struct event *event) {
    top_add(query, ledger, event);
    return true;
}

static tly_status answer(const struct job *job, struct reading *reading, struct top_query *query) {
    if (!top_begin(query))
        return OUT_OF_MEMORY();
    TRY(reading_run(reading, visit, query));
    top_finish(query, &reading->summary.ledger);
    if (job->json)
        return print_object(job, query, reading->summary.complete);
    if (query->count)
        return print_table(job, query);
    say(job, "No tensor matches.");
    return TLY_OK;
}

tly_status run_top(struct job *job) {
    struct top_query query = {.filter = job->options.query.filter,
                              .by_lifetime = strcmp(job->options.query.ranking, "lifetime") == 0,
                              .each = job->options.query.each,
                              .limit = (size_t)job->options.query.limit};
    TRY(parse_step(job->options.query.step, &query.filter.step));
    struct reading reading = {job, .path = job->inputs[0]};
    tly_status status = answer(job, &reading, &query);
    top_free(&query);
    summary_free(&reading.summary);
    return status;
}
