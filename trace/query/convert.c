// trace export and trace import: the same events in another format.
#include <string.h>

#include "base/atomic_file.h"
#include "trace/query/reading.h"
#include "trace/write/chrome.h"
#include "trace/write/csv.h"
#include "trace/write/syntaxes.h"

static const struct layout layout[] = {
    {.text = "read\t{events} events, in the {format} format\n"
             "peak\t[{tensor_peak_bytes}|unknown: the log is incomplete]\nwrote\t{output}"},
    {0}};

struct conversion {
    const struct trace_query *query;
    enum conversion_target { TO_TRACE, TO_CHROME, TO_CSV } target;
    struct reading reading;
    struct output output;
    struct chrome chrome;
};

static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct conversion *conversion = context;
    if (conversion->target == TO_CHROME)
        return chrome_add(&conversion->chrome, ledger, event);
    if (conversion->target == TO_CSV)
        csv_add(&conversion->output, ledger, event);
    else
        put_native_event(&conversion->output, event);
    return true;
}

static tly_status write_events(void *context, FILE *stream, const char *path) {
    struct conversion *conversion = context;
    const struct summary *summary = &conversion->reading.summary;
    struct output *output = conversion->chrome.output = &conversion->output;
    output->descriptor = fileno(stream);
    if (conversion->target == TO_CHROME)
        chrome_begin(&conversion->chrome);
    else if (conversion->target == TO_CSV)
        csv_begin(output);
    else
        put_native_header(output);
    tly_status status = query_read(conversion->query, &conversion->reading);
    if (conversion->target == TO_CHROME)
        chrome_end(&conversion->chrome, &summary->ledger, summary->complete);
    else if (conversion->target == TO_CSV)
        csv_end(output, &summary->ledger);
    int error = status == TLY_OK ? flush_output(output) : 0;
    return error ? FAIL(TLY_FAILED, "cannot write %s: %s", path, strerror(error)) : status;
}

static json_t *json_outcome(const char *output, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    return json_pack("{so ss sb sI sI sI sI sI so}", "output", json_name(output), "format",
                     trace_format_names[reading->source.format], "complete", summary->complete,
                     "events", (json_int_t)reading->source.events, "allocations",
                     (json_int_t)summary->allocations, "frees", (json_int_t)summary->frees,
                     "unpaired_allocations", (json_int_t)summary->unpaired_allocations,
                     "unpaired_frees", (json_int_t)summary->unpaired_frees, "tensor_peak_bytes",
                     json_peak(summary));
}

static tly_status convert(struct trace_query *query, enum conversion_target target) {
    const char *output = query->output;
    bool to_file = strcmp(output, "-") != 0 && strcmp(output, "/dev/stdout") != 0;
    struct conversion conversion = {query, target,
                                    .reading = {query->inputs[0], visit, .context = &conversion}};
    tly_status status = to_file ? atomic_file_write(output, write_events, &conversion)
                                : write_events(&conversion, stdout, "standard output");
    if (status == TLY_OK && to_file)
        status = query_return(query, json_outcome(output, &conversion.reading), layout);
    summary_free(&conversion.reading.summary);
    return status;
}

tly_status query_export(struct trace_query *query) {
    const char *format = query->options.format;
    bool csv = format ? text_same_word(format, "csv") : text_ends_with(query->output, ".csv");
    return convert(query, csv ? TO_CSV : TO_CHROME);
}

tly_status query_import(struct trace_query *query) {
    return convert(query, TO_TRACE);
}
