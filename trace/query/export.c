// trace export and trace import: the same events in another format.
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "trace/query/reading.h"
#include "trace/write/output.h"

static const struct layout layout[] = {
    {.text = "read\t{events} events, in the {format} format\n"
             "peak\t[{tensor_peak_bytes}|unknown: the log is incomplete]\nwrote\t{output}"},
    {0}};

enum { MOST_OPEN_SLICES = 64, MOST_LANES = 16 };

struct conversion {
    const struct trace_query *query;
    enum export_format { TO_TRACE, TO_CHROME, TO_CSV } format;
    struct reading reading;
    struct output output;

    // For Chrome's format. An operation's end is known only from its session's next event.
    struct open_slice {
        struct moment start; // line 0: none is open
        int session;
        char *action, *layers;
        int64_t lane_ends[MOST_LANES]; // when each lane's last slice ends
    } slices[MOST_OPEN_SLICES];
    bool has_unknown; // the counter of the unknown category is in use
};

// ---- For Perfetto and chrome://tracing: operations as slices, memory as counters ----

static void put_microseconds(struct output *output, const char *key, int64_t ns) {
    put_format(output, ",\"%s\":%" PRId64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

static void begin_entry(struct output *output, const char *type, const char *name, int64_t thread,
                        int64_t ns) {
    put_json_string(output, ",\n{\"ph\":", type);
    put_json_string(output, ",\"name\":", name);
    put_integer(output, ",\"pid\":1,\"tid\":", thread + 1);
    put_microseconds(output, "ts", ns);
}

static void put_argument(struct output *output, const char *before, const char *text) {
    if (text && *text)
        put_json_string(output, before, text);
}

// Each session is a thread, whose slices must nest. Operations that ran side by side do not, so
// they go into further lanes; with none left, a slice begins late.
static void close_slice(struct output *output, struct open_slice *slice, int64_t duration_ns) {
    int64_t ns = slice->start.ns, end = size_add(ns, size_max(duration_ns, 0)), lane = 0;
    while (lane < MOST_LANES - 1 && slice->lane_ends[lane] > ns)
        lane++;
    ns = size_max(ns, slice->lane_ends[lane]);
    slice->lane_ends[lane] = size_max(end, ns);
    begin_entry(output, "X", slice->start.op, slice->session + lane * 1000000, ns);
    put_microseconds(output, "dur", slice->lane_ends[lane] - ns);
    put_argument(output, ",\"cat\":", phase_names[slice->start.phase]);
    put_integer(output, ",\"args\":{\"step\":", slice->start.step);
    put_argument(output, ",\"action\":", slice->action);
    put_argument(output, ",\"layers\":", slice->layers);
    put_text(output, "}}");
    slice->start.line = 0;
}

static void put_counters(struct conversion *conversion, const struct memory_use *memory,
                         int64_t ns) {
    struct output *output = &conversion->output;
    struct sentence name = {"live bytes"};
    if (!memory->is_host)
        sentence_add(&name, " on %s", memory->name);
    conversion->has_unknown |= memory->category_bytes[CATEGORY_UNKNOWN] != 0;
    begin_entry(output, "C", name.text, 0, ns);
    for (int category = 0; category < CATEGORY_COUNT + conversion->has_unknown; category++) {
        put_json_string(output, category ? "," : ",\"args\":{", category_names[category]);
        put_integer(output, ":", memory->category_bytes[category]);
    }
    put_text(output, "}}");
}

static bool add_to_chrome(struct conversion *conversion, const struct tensor *touched,
                          const struct event *event) {
    struct output *output = &conversion->output;
    struct open_slice *slice = &conversion->slices[event->session % MOST_OPEN_SLICES];
    if (slice->start.line)
        close_slice(output, slice, event->ns - slice->start.ns);
    if (event->kind == EVENT_OP) {
        slice->session = event->session;
        if (!replace_text(&slice->action, event->operation.action) ||
            !replace_text(&slice->layers, layer_words(&event->operation).text) ||
            !moment_set(&slice->start, event))
            return false;
        if (event->operation.duration_ns)
            close_slice(output, slice, event->operation.duration_ns);
    } else if (touched && touched->memory) {
        put_counters(conversion, touched->memory, event->ns);
    } else if (event->kind == EVENT_REFUSED) {
        begin_entry(output, "i", "refused", event->session, event->ns);
        put_integer(output, ",\"s\":\"g\",\"args\":{\"bytes\":", event->tensor.bytes);
        put_argument(output, ",\"tensor\":", event->tensor.name);
        put_text(output, "}}");
    } else if (event->kind == EVENT_RUN) {
        struct sentence name = {""};
        sentence_add(&name, "step %" PRId64, event->step);
        begin_entry(output, "i", name.text, event->session, event->ns);
        put_argument(output, ",\"cat\":", event->plan.mode);
        put_text(output, ",\"s\":\"t\"}");
    }
    return true;
}

static void end_chrome(struct conversion *conversion, const struct summary *summary) {
    struct output *output = &conversion->output;
    for (int i = 0; i < MOST_OPEN_SLICES; i++) {
        struct open_slice *slice = &conversion->slices[i];
        if (slice->start.line)
            close_slice(output, slice, summary->ledger.last_ns - slice->start.ns);
        free(slice->start.op);
        free(slice->action);
        free(slice->layers);
    }
    if (!summary->complete) {
        begin_entry(output, "i", "incomplete log: the counters show only paired tensors", 0, 0);
        put_text(output, ",\"s\":\"g\"}");
    }
    put_text(output, "\n]}\n");
}

// ---- CSV: a row for each tensor, written when it is freed ----

// A spreadsheet runs a cell that begins like a formula, even in quotes. An apostrophe prevents it.
static void put_cell(struct output *output, const char *text) {
    put_text(output, ",");
    if (!text || !*text)
        return;
    char first = text[strspn(text, " ")];
    put_text(output, first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"");
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
        put_bytes(output, text, (size_t)(quote - text));
        put_text(output, "\"\"");
    }
    put_text(output, text);
    put_text(output, "\"");
}

static void put_figure(struct output *output, int64_t value, bool known) {
    put_text(output, ",");
    if (known)
        put_integer(output, "", value);
}

static void put_moment(struct output *output, const struct moment *moment) {
    put_figure(output, moment->ns, moment->line);
    put_figure(output, moment->step, moment->line);
    put_cell(output, moment->op);
    put_cell(output, moment->line ? phase_names[moment->phase] : NULL);
}

static void put_row(struct output *output, const struct tensor *tensor, bool paired) {
    const struct event_tensor *about = &tensor->about;
    if (paired)
        put_integer(output, "", about->id);
    put_cell(output, about->name);
    put_cell(output, tensor->layer);
    put_cell(output, category_names[about->category]);
    struct sentence shape = {""};
    for (int i = 0; i < about->rank; i++)
        sentence_add(&shape, "%s%" PRId64, i ? "x" : "", about->shape[i]);
    put_cell(output, about->rank ? shape.text : "scalar");
    put_cell(output, about->dtype);
    put_figure(output, about->bytes, true);
    put_cell(output, about->device);
    put_figure(output, about->offset, about->offset >= 0);
    put_figure(output, tensor->session, true);
    put_moment(output, &tensor->made);
    put_moment(output, &tensor->freed);
    put_cell(output, about->kept_for);
    put_cell(output, paired ? tensor_reason(tensor).text : NULL);
    put_last(output, "\n");
}

// ---- The commands ----

static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct conversion *conversion = context;
    if (conversion->format == TO_CHROME && !add_to_chrome(conversion, ledger->touched, event))
        return false;
    if (conversion->format == TO_CSV && ledger->touched && event->kind != EVENT_ALLOC)
        put_row(&conversion->output, ledger->touched, event->kind == EVENT_FREE);
    if (conversion->format == TO_TRACE)
        put_native_event(&conversion->output, event);
    return !conversion->output.error;
}

static tly_status write_events(void *context, FILE *stream, const char *path) {
    struct conversion *conversion = context;
    const struct summary *summary = &conversion->reading.summary;
    struct output *output = &conversion->output;
    output->stream = stream;
    if (conversion->format == TO_CHROME)
        put_text(output, "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,"
                         "\"tid\":1,\"ts\":0,\"args\":{\"name\":\"tensortally\"}}");
    else if (conversion->format == TO_CSV)
        put_text(output, "id,name,layer,category,shape,dtype,bytes,device,offset,session,"
                         "ns,step,op,phase,free_ns,free_step,free_op,free_phase,kept_for,why\n");
    else
        put_native_header(output);
    tly_status status = query_read(conversion->query, &conversion->reading);
    if (conversion->format == TO_CHROME)
        end_chrome(conversion, summary);
    if (conversion->format == TO_CSV)
        for (struct tensor **live = map_first(&summary->ledger.live); live; live = map_next(live))
            put_row(output, *live, true);
    int error = status == TLY_OK ? flush_output(output) : output->error;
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

static tly_status convert(struct trace_query *query, enum export_format format) {
    const char *output = query->output;
    bool to_file = strcmp(output, "-") != 0 && strcmp(output, "/dev/stdout") != 0;
    struct conversion conversion = {query, format,
                                    .reading = {query->inputs[0], visit, .context = &conversion}};
    tly_status status = to_file ? atomic_file_write(output, write_events, &conversion)
                                : write_events(&conversion, query->results, "standard output");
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
