// TensorFlow's __LOG_MEMORY__ records, in the 1.x form.
#include <time.h>

#include "trace/schema.h"
#include "trace/write/output.h"

enum { SESSION_ADDRESS_BITS = 44 };

// Protocol buffers leave out a field that is zero.
static void put_count(struct output *output, const char *label, int64_t value) {
    if (value)
        put_integer(output, label, value);
}

static void begin_record(struct output *output, const char *kind, int64_t step) {
    struct timespec now;
    char date[48];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S", localtime_r(&now.tv_sec, &(struct tm){0}));
    put_format(output, "%s.%06ld: I tensortally] __LOG_MEMORY__ %s {", date, now.tv_nsec / 1000,
               kind);
    put_count(output, " step_id: ", step);
}

static void put_quoted(struct output *output, const char *label, const char *text) {
    if (!text)
        return;
    put_text(output, label);
    put_text(output, "\"");
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte == '"' || byte == '\\')
            put_format(output, "\\%c", byte);
        else if (byte < ' ' || byte > '~')
            put_format(output, "\\%03o", byte);
        else
            put_bytes(output, text, 1);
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
    begin_record(output, kind, event->step);
    put_quoted(output, " kernel_name: ", tensor->name);
    const struct dtype *dtype = dtype_named(tensor->dtype);
    put_format(output, " tensor { dtype: %s shape {", dtype ? dtype->tensorflow : "DT_UINT8");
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
    put_last(output, " } } }\n");
}

static void put_raw_record(struct output *output, const struct event *event) {
    bool allocates = event->kind == EVENT_ALLOC;
    begin_record(output, allocates ? "MemoryLogRawAllocation" : "MemoryLogRawDeallocation",
                 event->step);
    put_quoted(output, " operation: ", event->tensor.name);
    if (allocates) {
        put_count(output, " num_bytes: ", event->tensor.bytes);
        put_count(output, " ptr: ", address_of(event));
    }
    put_count(output, " allocation_id: ", event->tensor.id);
    put_quoted(output, " allocator_name: ", event->tensor.device);
    put_last(output, " }\n");
}

// By name, because a free has no category.
static bool is_workspace(const struct event_tensor *tensor) {
    const char *suffix = tensor->name ? strrchr(tensor->name, '.') : NULL;
    return suffix && !strcmp(suffix, ".workspace");
}

void put_tensorflow_event(struct output *output, const struct event *event) {
    if (event->kind == EVENT_RUN) {
        begin_record(output, "MemoryLogStep", event->step);
        put_quoted(output, " handle: ", event->plan.mode);
        put_last(output, " }\n");
    } else if (event->kind != EVENT_ALLOC && event->kind != EVENT_FREE) {
        return;
    } else if (is_workspace(&event->tensor)) {
        put_raw_record(output, event);
    } else if (event->kind == EVENT_ALLOC) {
        put_tensor_record(output, "MemoryLogTensorAllocation", event);
        if (event->phase != PHASE_SETUP)
            put_tensor_record(output, "MemoryLogTensorOutput", event);
    } else {
        begin_record(output, "MemoryLogTensorDeallocation", 0);
        put_count(output, " allocation_id: ", event->tensor.id);
        put_quoted(output, " allocator_name: ", event->tensor.device);
        put_last(output, " }\n");
    }
}
