#include "job/queries/common.h"

#include <stdarg.h>

struct visitors {
    struct summary *summary;
    ledger_visitor *visit;
    void *context;
};

static bool visit_both(void *context, const struct event *event) {
    const struct visitors *visitors = context;
    return summary_add(visitors->summary, event) &&
           (!visitors->visit ||
            visitors->visit(visitors->context, &visitors->summary->ledger, event));
}

static void note_gaps(const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    const char *path = reading->path;
    if (reading->source.cut_line)
        job_note(reading->job, "%s:%" PRId64 ": the last line is cut short and was left out", path,
                 reading->source.cut_line);
    if (summary->open_runs)
        job_note(reading->job,
                 "%s: the trace stops in the middle of a step: its process was killed or is still "
                 "running",
                 path);
    if (reading->source.damaged_lines)
        job_note(reading->job, "%s: other output broke into %s of its records, which were left out",
                 path, text_of_count(reading->source.damaged_lines).text);
    if (!summary->complete)
        job_note(
            reading->job,
            "%s: the log is incomplete: %s of %s allocations and %s of %s frees could be paired "
            "by id; peaks and lifetimes cover only those",
            path, text_of_count(summary->allocations - summary->unpaired_allocations).text,
            text_of_count(summary->allocations).text,
            text_of_count(summary->frees - summary->unpaired_frees).text,
            text_of_count(summary->frees).text);
}

tly_status reading_run(struct reading *reading, ledger_visitor *visit, void *context) {
    struct visitors visitors = {&reading->summary, visit, context};
    enum trace_status status = trace_read(reading->path, visit_both, &visitors, &reading->source);
    if (status != TRACE_OK)
        return FAIL(status, "%s", reading->source.error);
    if (!summary_finish(&reading->summary, &reading->source))
        return OUT_OF_MEMORY();
    note_gaps(reading);
    return TLY_OK;
}

tly_status parse_step(const char *text, int64_t *step) {
    *step = -1;
    if (text && (!text_to_integer(text, step) || *step < 0))
        return FAIL(TLY_INVALID, "--step takes a whole number from 0, not '%s'", text);
    return TLY_OK;
}

json_t *json_moment(const struct moment *moment) {
    if (!moment->line)
        return json_null();
    return json_pack("{ss ss sI sI sI}", "op", moment->op, "phase", phase_names[moment->phase],
                     "step", (json_int_t)moment->step, "ns", (json_int_t)moment->ns, "line",
                     (json_int_t)moment->line);
}

json_t *json_tensor(const struct tensor *tensor) {
    const struct event_tensor *about = &tensor->about;
    json_t *shape = about->rank < 0 ? json_null() : json_array();
    for (int i = 0; i < about->rank; i++)
        json_push(&shape, json_integer(about->shape[i]));
    return json_pack("{sI ss ss so ss sI ss ss ss? ss* so so}", "id", (json_int_t)about->id, "name",
                     about->name, "layer", tensor->layer, "shape", shape, "dtype", about->dtype,
                     "bytes", (json_int_t)about->bytes, "category", category_names[about->category],
                     "device", about->device, "kept_for", about->kept_for, "operator",
                     tensor->maker, "made", json_moment(&tensor->made), "freed",
                     json_moment(&tensor->freed));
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

struct sentence describe_moment(const struct moment *moment) {
    struct sentence words = moment_words(moment);
    sentence_add(&words, " (step %" PRId64 ", at %s, line %" PRId64 ")", moment->step,
                 text_of_duration((double)moment->ns / 1e9).text, moment->line);
    return words;
}

tly_status print_tensors(const struct job *job, const struct tensor_list *list, size_t limit) {
    struct table table = {.alignment = "lrl", .indent = "  "};
    table_row(&table, "tensor\tsize\tshape\tcategory\tdevice\tmade in\tfreed after");
    int64_t other_bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = list->tensors[i];
        const struct event_tensor *about = &tensor->about;
        if (i >= limit)
            other_bytes += about->bytes;
        else
            table_row(&table, "%s\t%s\t%s\t%s\t%s\t%s\t%s", about->name,
                      text_of_bytes(about->bytes).text, shape_words(about).text,
                      category_names[about->category], about->device,
                      moment_words(&tensor->made).text,
                      tensor->freed.line ? moment_words(&tensor->freed).text : "not freed");
    }
    if (list->count > limit)
        table_row(&table, "%zu more\t%s", list->count - limit, text_of_bytes(other_bytes).text);
    return table_print(&table, job->results);
}

void say(const struct job *job, const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    print_name(job->results, line);
    fputc('\n', job->results);
}
