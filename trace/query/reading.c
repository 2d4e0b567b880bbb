#include "trace/query/reading.h"

static void note_gaps(const struct trace_query *query, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    const char *path = reading->path;
    if (reading->source.cut_line)
        print_note(query->notes, "%s:%" PRId64 ": the last line is cut short and was left out",
                   path, reading->source.cut_line);
    if (summary->killed)
        print_note(
            query->notes,
            "%s: the trace stops in the middle of a step: its process was killed or is still "
            "running",
            path);
    if (reading->source.damaged_lines)
        print_note(query->notes,
                   "%s: other output broke into %s of its records, which were left out", path,
                   text_of_count(reading->source.damaged_lines).text);
    if (!summary->complete)
        print_note(
            query->notes,
            "%s: the log is incomplete: %s of %s allocations and %s of %s frees could be paired "
            "by id; peaks and lifetimes cover only those",
            path, text_of_count(summary->allocations - summary->unpaired_allocations).text,
            text_of_count(summary->allocations).text,
            text_of_count(summary->frees - summary->unpaired_frees).text,
            text_of_count(summary->frees).text);
}

static bool visit_event(void *context, const struct event *event) {
    struct reading *reading = context;
    return summary_add(&reading->summary, event) &&
           (!reading->visit || reading->visit(reading->context, &reading->summary.ledger, event));
}

tly_status query_read(const struct trace_query *query, struct reading *reading) {
    const struct ledger *ledger = &reading->summary.ledger;
    TRY(trace_read(reading->path, visit_event, reading, &reading->source));
    if (ledger->device && !ledger->memory)
        return FAIL(TLY_INVALID, "%s has no tensor on the device '%s'", reading->path,
                    ledger->device);
    if (!summary_finish(&reading->summary, &reading->source))
        return OUT_OF_MEMORY();
    note_gaps(query, reading);
    return TLY_OK;
}

tly_status query_step(const struct trace_query *query, int64_t *step) {
    const char *text = query->options.step;
    *step = -1;
    if (text && (!text_to_integer(text, step) || *step < 0))
        return FAIL(TLY_INVALID, "--step takes a whole number from 0, not '%s'", text);
    return TLY_OK;
}

tly_status query_return(struct trace_query *query, json_t *result, const struct layout *layout) {
    query->result = result;
    query->layout = layout;
    return result ? TLY_OK : OUT_OF_MEMORY();
}

json_t *json_unless_zero(int64_t value) {
    return value ? json_integer(value) : json_null();
}

json_t *json_moment(const struct moment *moment) {
    if (!moment->line)
        return json_null();
    return json_pack("{ss ss sI sI sI ss}", "op", moment->op, "phase", phase_names[moment->phase],
                     "step", (json_int_t)moment->step, "ns", (json_int_t)moment->ns, "line",
                     (json_int_t)moment->line, "words", moment_words(moment).text);
}

json_t *json_tensor(const struct tensor *tensor) {
    if (!tensor)
        return json_null();
    const struct event_tensor *about = &tensor->about;
    json_t *shape = about->rank < 0 ? json_null() : json_array();
    for (int i = 0; i < about->rank; i++)
        json_push(&shape, json_integer(about->shape[i]));
    return json_pack("{sI ss ss so ss sI ss ss ss? ss* ss* so so}", "id", (json_int_t)about->id,
                     "name", about->name, "layer", tensor->layer, "shape", shape, "dtype",
                     about->dtype, "bytes", (json_int_t)about->bytes, "category",
                     category_names[about->category], "device", about->device, "kept_for",
                     about->kept_for, "operator", tensor->maker, "source", about->source, "made",
                     json_moment(&tensor->made), "freed", json_moment(&tensor->freed));
}

json_t *json_tensors(const struct tensor_list *list, size_t limit) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < list->count && i < limit; i++)
        json_push(&tensors, json_tensor(list->tensors[i]));
    return tensors;
}

json_t *json_categories(const int64_t *bytes) {
    json_t *categories = json_object();
    for (int category = 0; category < CATEGORY_COUNT + (bytes[CATEGORY_UNKNOWN] != 0); category++)
        json_put(&categories, category_names[category], json_integer(bytes[category]));
    return categories;
}

json_t *json_peak(const struct summary *summary) {
    return summary->complete ? json_integer(summary->ledger.marked_bytes) : json_null();
}
