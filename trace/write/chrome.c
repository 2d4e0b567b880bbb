#include "trace/write/chrome.h"

#include <stdio.h>
#include <stdlib.h>

#include "trace/query/reason.h"

static void put_microseconds(struct output *output, const char *label, int64_t ns) {
    char fraction[8];
    snprintf(fraction, sizeof fraction, ".%03d", (int)(ns % 1000));
    put_text(output, label);
    put_integer(output, ns / 1000);
    put_text(output, fraction);
}

static void begin_entry(struct output *output, const char *type, const char *name, int64_t thread,
                        int64_t ns) {
    put_text(output, ",\n{\"ph\":");
    put_json_string(output, type);
    put_text(output, ",\"name\":");
    put_json_string(output, name);
    put_text(output, ",\"pid\":1,\"tid\":");
    put_integer(output, thread + 1);
    put_microseconds(output, ",\"ts\":", ns);
}

static void put_argument(struct output *output, const char *label, const char *text) {
    if (text && *text) {
        put_text(output, label);
        put_json_string(output, text);
    }
}

// Each session is a thread, whose slices must nest. Operations that ran side by side do not, so
// they go into further lanes; with none left, a slice begins late.
static void close_slice(struct output *output, struct slice *slice, int64_t duration_ns) {
    int64_t ns = slice->start.ns, end = ns, lane = 0;
    if (duration_ns > 0 && __builtin_add_overflow(ns, duration_ns, &end))
        end = INT64_MAX;
    while (lane < MOST_LANES - 1 && slice->lane_ends[lane] > ns)
        lane++;
    ns = ns > slice->lane_ends[lane] ? ns : slice->lane_ends[lane];
    slice->lane_ends[lane] = end > ns ? end : ns;
    begin_entry(output, "X", slice->start.op, slice->session + lane * 1000000, ns);
    put_microseconds(output, ",\"dur\":", slice->lane_ends[lane] - ns);
    put_argument(output, ",\"cat\":", phase_names[slice->start.phase]);
    put_text(output, ",\"args\":{\"step\":");
    put_integer(output, slice->start.step);
    put_argument(output, ",\"action\":", slice->action);
    put_argument(output, ",\"layers\":", slice->layers);
    put_text(output, "}}");
    slice->start.line = 0;
}

static bool open_slice(struct output *output, struct slice *slice, const struct event *event) {
    const struct event_operation *operation = &event->operation;
    slice->session = event->session;
    if (!replace_text(&slice->action, operation->action) ||
        !replace_text(&slice->layers, layer_words(operation).text) ||
        !moment_set(&slice->start, event))
        return false;
    if (operation->duration_ns)
        close_slice(output, slice, operation->duration_ns);
    return true;
}

static void put_counters(struct chrome *chrome, const struct memory_use *memory, int64_t ns) {
    struct sentence name = {"live bytes"};
    if (!memory->is_host)
        sentence_add(&name, " on %s", memory->name);
    chrome->has_unknown |= memory->category_bytes[CATEGORY_UNKNOWN] != 0;
    begin_entry(chrome->output, "C", name.text, 0, ns);
    for (int category = 0; category < CATEGORY_COUNT + chrome->has_unknown; category++) {
        put_text(chrome->output, category ? "," : ",\"args\":{");
        put_json_string(chrome->output, category_names[category]);
        put_text(chrome->output, ":");
        put_integer(chrome->output, memory->category_bytes[category]);
    }
    put_text(chrome->output, "}}");
}

static void put_refusal(struct output *output, const struct event *event) {
    begin_entry(output, "i", "refused", event->session, event->ns);
    put_text(output, ",\"s\":\"g\",\"args\":{\"bytes\":");
    put_integer(output, event->tensor.bytes);
    put_argument(output, ",\"tensor\":", event->tensor.name);
    put_text(output, "}}");
}

static void put_run(struct output *output, const struct event *event) {
    struct sentence name = {""};
    sentence_add(&name, "step %lld", (long long)event->step);
    begin_entry(output, "i", name.text, event->session, event->ns);
    put_argument(output, ",\"cat\":", event->plan.mode);
    put_text(output, ",\"s\":\"t\"}");
}

void chrome_begin(struct chrome *chrome) {
    put_text(
        chrome->output,
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,\"tid\":1,\"ts\":0,"
        "\"args\":{\"name\":\"tensortally\"}}");
}

bool chrome_add(struct chrome *chrome, const struct ledger *ledger, const struct event *event) {
    struct slice *slice = &chrome->open[event->session % MOST_OPEN_SLICES];
    if (slice->start.line)
        close_slice(chrome->output, slice, event->ns - slice->start.ns);
    if (event->kind == EVENT_OP)
        return open_slice(chrome->output, slice, event);
    if (ledger->touched && ledger->touched->memory)
        put_counters(chrome, ledger->touched->memory, event->ns);
    else if (event->kind == EVENT_REFUSED)
        put_refusal(chrome->output, event);
    else if (event->kind == EVENT_RUN)
        put_run(chrome->output, event);
    return true;
}

void chrome_end(struct chrome *chrome, const struct ledger *ledger, bool complete) {
    for (struct slice *slice = chrome->open; slice < chrome->open + MOST_OPEN_SLICES; slice++) {
        if (slice->start.line)
            close_slice(chrome->output, slice, ledger->last_ns - slice->start.ns);
        free(slice->start.op);
        free(slice->action);
        free(slice->layers);
    }
    if (!complete) {
        begin_entry(chrome->output, "i", "incomplete log: the counters show only paired tensors", 0,
                    0);
        put_text(chrome->output, ",\"s\":\"g\"}");
    }
    put_text(chrome->output, "\n]}\n");
}
