// TensorFlow's __LOG_MEMORY__ records, in the 1.x form.
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "trace/dtype.h"
#include "trace/write/syntaxes.h"

enum { SESSION_ADDRESS_BITS = 44 };

static void begin_record(struct output *output, const char *kind) {
    struct timespec now;
    struct tm date;
    char text[48];
    clock_gettime(CLOCK_REALTIME, &now);
    localtime_r(&now.tv_sec, &date);
    put_bytes(output, text, strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &date));
    snprintf(text, sizeof text, ".%06ld", now.tv_nsec / 1000);
    put_text(output, text);
    put_text(output, ": I tensortally] __LOG_MEMORY__ ");
    put_text(output, kind);
    put_text(output, " {");
}

static void end_record(struct output *output) {
    put_text(output, " }");
    put_line_end(output);
}

// Protocol buffers leave out a field that is zero.
static void put_count(struct output *output, const char *label, int64_t value) {
    if (!value)
        return;
    put_text(output, label);
    put_integer(output, value);
}

static void put_quoted(struct output *output, const char *label, const char *text) {
    if (!text)
        return;
    put_text(output, label);
    put_text(output, "\"");
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        char escape[8] = {*text};
        if (byte == '"' || byte == '\\')
            snprintf(escape, sizeof escape, "\\%c", byte);
        else if (byte < ' ' || byte > '~')
            snprintf(escape, sizeof escape, "\\%03o", byte);
        put_text(output, escape);
    }
    put_text(output, "\"");
}

// The log has no sessions, so each gets its own stretch of addresses.
static int64_t address_of(const struct event *event) {
    if (event->tensor.offset < 0)
        return 0;
    uint64_t base = ((uint64_t)event->session + 1) << SESSION_ADDRESS_BITS;
    return (int64_t)(base + (uint64_t)event->tensor.offset);
}

static void put_tensor_record(struct output *output, const char *kind, const struct event *event) {
    const struct event_tensor *tensor = &event->tensor;
    begin_record(output, kind);
    put_count(output, " step_id: ", event->step);
    put_quoted(output, " kernel_name: ", tensor->name);
    put_text(output, " tensor { dtype: ");
    put_text(output, dtype_to_tensorflow(tensor->dtype));
    put_text(output, " shape {");
    for (int i = 0; i < tensor->rank; i++) {
        put_text(output, " dim {");
        put_count(output, " size: ", tensor->shape[i]);
        put_text(output, " }");
    }
    put_text(output, " } allocation_description {");
    put_count(output, " requested_bytes: ", tensor->bytes);
    put_count(output, " allocated_bytes: ", tensor->bytes);
    put_quoted(output, " allocator_name: ", tensor->device);
    put_count(output, " allocation_id: ", tensor->id);
    put_text(output, " has_single_reference: true");
    put_count(output, " ptr: ", address_of(event));
    put_text(output, " } }");
    end_record(output);
}

static void put_raw_record(struct output *output, const struct event *event) {
    bool allocates = event->kind == EVENT_ALLOC;
    begin_record(output, allocates ? "MemoryLogRawAllocation" : "MemoryLogRawDeallocation");
    put_count(output, " step_id: ", event->step);
    put_quoted(output, " operation: ", event->tensor.name);
    if (allocates) {
        put_count(output, " num_bytes: ", event->tensor.bytes);
        put_count(output, " ptr: ", address_of(event));
    }
    put_count(output, " allocation_id: ", event->tensor.id);
    put_quoted(output, " allocator_name: ", event->tensor.device);
    end_record(output);
}

// By name, because a free has no category.
static bool is_workspace(const struct event_tensor *tensor) {
    const char *suffix = tensor->name ? strrchr(tensor->name, '.') : NULL;
    return suffix && !strcmp(suffix, ".workspace");
}

void put_tensorflow_event(struct output *output, const struct event *event) {
    if (event->kind == EVENT_RUN) {
        begin_record(output, "MemoryLogStep");
        put_count(output, " step_id: ", event->step);
        put_quoted(output, " handle: ", event->plan.mode);
        end_record(output);
    } else if (event->kind != EVENT_ALLOC && event->kind != EVENT_FREE) {
        return;
    } else if (is_workspace(&event->tensor)) {
        put_raw_record(output, event);
    } else if (event->kind == EVENT_ALLOC) {
        put_tensor_record(output, "MemoryLogTensorAllocation", event);
        if (event->phase != PHASE_SETUP)
            put_tensor_record(output, "MemoryLogTensorOutput", event);
    } else {
        begin_record(output, "MemoryLogTensorDeallocation");
        put_count(output, " allocation_id: ", event->tensor.id);
        put_quoted(output, " allocator_name: ", event->tensor.device);
        end_record(output);
    }
}
