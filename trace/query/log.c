// trace log: allocations and frees in order. A trace can be long, so it prints as it reads.
#include "trace/query/reading.h"
#include "trace/schema.h"

enum { PAGE_ROWS = 10000 }; // that are aligned as one table

static const struct layout layout[] = {
    {.text = "step\tevent\ttensor\tsize\tlive after\tshape\tcategory\twhen", .align = "rllrrl"},
    {.each = "events",
     .text = "{at.step}\t{event}\t{name}\t{bytes}\t{live_bytes}\t" SHAPE "\t{category}\t"
             "[{?freed}after ]{at.words}[, at {source}]"},
    {0}};

struct log_query {
    struct trace_query *query;
    int64_t step, count;
    json_t *page; // the rows that are not printed yet
};

static bool print_page(struct log_query *log) {
    json_t *page = log->page;
    log->page = json_array();
    return render(log->query->results, json_pack("{so}", "events", page), layout) == TLY_OK;
}

static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct log_query *log = context;
    const struct tensor *tensor = ledger->touched;
    if (!tensor || (log->step >= 0 && event->step != log->step))
        return true;
    if (ferror(log->query->results))
        return false;
    json_t *row = json_tensor(tensor);
    json_put(&row, "event", json_string(event_schemas[event->kind].name));
    json_put(&row, "at", json_moment(tensor->freed.line ? &tensor->freed : &tensor->made));
    json_put(&row, "live_bytes",
             json_integer(tensor->memory ? tensor->memory->bytes : ledger->live_bytes));
    log->count++;
    if (log->query->json) {
        fputs(log->count > 1 ? "," : "{\"events\":[", log->query->results);
        return print_json(log->query->results, row) == TLY_OK;
    }
    json_push(&log->page, row);
    return log->count % PAGE_ROWS || print_page(log);
}

tly_status query_log(struct trace_query *query) {
    struct log_query log = {.query = query};
    TRY(query_step(query, &log.step));
    log.page = json_array();
    struct reading reading = {query->inputs[0], visit, .context = &log};
    tly_status status = query_read(query, &reading);
    if (query->json && log.count)
        fputs("]}\n", query->results);
    else if (log.count % PAGE_ROWS && !print_page(&log))
        status = OUT_OF_MEMORY();
    if (status == TLY_OK && !log.count)
        status = FAIL(TLY_INVALID, "%s has no allocation or free%s", reading.path,
                      log.step < 0 ? "" : " in that step");
    json_decref(log.page);
    summary_free(&reading.summary);
    return status;
}
