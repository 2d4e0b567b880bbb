// TensorFlow's memory log, amid any other output. A free has only an id, so records without one
// stay unpaired: their lifetimes are never guessed.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "base/random.h"
#include "trace/read/input.h"
#include "trace/read/record.h"

// A buffer that is live, under TensorFlow's id for it.
struct buffer {
    int64_t id, address;
};

struct log {
    struct input *input;
    struct map buffers;
    int64_t last_id, records, step;
    int64_t dump_line;       // where the allocator first says that it ran out of memory, or 0
    int64_t time_of_day, ns; // time_of_day is -1 before the first stamp
};

// Threads log slightly out of order, and the clock wraps at midnight.
static void advance_clock(struct log *log, int64_t time_of_day) {
    const int64_t day = INT64_C(86400000000000);
    if (time_of_day < 0)
        return;
    int64_t passed = log->time_of_day < 0 ? 0 : (time_of_day - log->time_of_day + day) % day;
    if (passed > day / 2 || log->ns > INT64_MAX - day)
        return;
    log->ns += passed;
    log->time_of_day = time_of_day;
}

// Each allocator numbers its own buffers.
#define BUFFER_KEY(tensor) \
    INTEGER_KEY((int64_t)random_mix(random_mix_text(0, (tensor)->device), (uint64_t)(tensor)->id))

static void import_allocation(struct log *log, const struct record *record, struct event *event) {
    struct event_tensor *tensor = &event->tensor;
    if (!tensor->id && !tensor->bytes && !record->address)
        return; // an empty tensor has no buffer, and will have no free
    if (record->kind == RECORD_RAW_ALLOCATION)
        tensor->category = CATEGORY_WORKSPACE;
    tensor->offset = record->address > 0 ? record->address : -1;
    struct buffer *buffer = map_find(&log->buffers, BUFFER_KEY(tensor));
    if (buffer && buffer->address == record->address)
        return; // one buffer, logged again
    event->kind = EVENT_UNPAIRED_ALLOC;
    if (tensor->id && !buffer) {
        if (!(buffer = map_insert(&log->buffers, BUFFER_KEY(tensor), sizeof *buffer, NULL))) {
            input_out_of_memory(log->input);
            return;
        }
        *buffer = (struct buffer){++log->last_id, record->address};
        tensor->id = buffer->id;
        event->kind = EVENT_ALLOC;
    }
    input_emit(log->input, event);
}

static void import_deallocation(struct log *log, struct event *event) {
    struct buffer *buffer = map_find(&log->buffers, BUFFER_KEY(&event->tensor));
    event->kind = buffer ? EVENT_FREE : EVENT_UNPAIRED_FREE;
    if (buffer) {
        event->tensor.id = buffer->id;
        map_remove(&log->buffers, buffer);
    }
    input_emit(log->input, event);
}

// An output allocates nothing: it names a buffer, which may be one of the kernel's inputs.
static void import_output(struct log *log, const struct record *record, struct event *event) {
    const struct buffer *buffer = map_find(&log->buffers, BUFFER_KEY(&record->tensor));
    char name[1024];
    struct event_access write = {.id = buffer ? buffer->id : -1, .name = record->maker};
    if (record->index &&
        snprintf(name, sizeof name, "%s:%" PRId64, record->maker, record->index) < (int)sizeof name)
        write.name = name;
    event->kind = EVENT_OP;
    event->operation = (struct event_operation){.action = "output",
                                                .device = record->tensor.device,
                                                .writes = &write,
                                                .write_count = buffer != NULL};
    input_emit(log->input, event);
}

static void import_record(struct log *log, const struct record *record) {
    // Negative steps mark constants, feeds and the like, which belong to the step in progress.
    if (record->step > 0 || record->kind == RECORD_STEP)
        log->step = record->step;
    struct event event = {.ns = log->ns,
                          .step = log->step,
                          .op = record->maker,
                          .phase = PHASE_UNKNOWN,
                          .tensor = record->tensor};
    event.tensor.name = record->maker;
    switch (record->kind) {
    case RECORD_TENSOR_ALLOCATION:
    case RECORD_RAW_ALLOCATION:
        import_allocation(log, record, &event);
        break;
    case RECORD_TENSOR_DEALLOCATION:
    case RECORD_RAW_DEALLOCATION:
        if (!record->deferred)
            import_deallocation(log, &event);
        break;
    case RECORD_TENSOR_OUTPUT:
        import_output(log, record, &event);
        break;
    default:
        break;
    }
}

// Threads that write at once can leave several records on a line.
static void import_line(struct log *log, char *line, size_t length) {
    struct input *input = log->input;
    const size_t label_length = sizeof TENSORFLOW_LABEL - 1;
    const char *end = line + length;
    char *label = memmem(line, length, TENSORFLOW_LABEL, label_length);
    if (!log->records && !log->dump_line &&
        (strstr(line, "ran out of memory trying to allocate") || strstr(line, "BFCAllocator dump")))
        log->dump_line = input->line;
    int64_t stamp = label ? record_time_ns(line, (size_t)(label - line)) : -1;
    while (label && !input->status) {
        advance_clock(log, stamp);
        char *text = label + label_length;
        label = memmem(text, (size_t)(end - text), TENSORFLOW_LABEL, label_length);
        if (label) {
            stamp = record_time_ns(text, (size_t)(label - text));
            *label = '\0';
        }
        if (strncmp(text + strspn(text, " \t"), "MemoryLog", strlen("MemoryLog")) != 0)
            continue; // a mention of the label, such as an echoed grep command
        struct record record;
        log->records++;
        if (record_parse(text, &record))
            import_record(log, &record);
        else if (input->line_is_whole)
            input_emit(
                input,
                &(struct event){.kind = EVENT_DAMAGED, .ns = log->ns, .step = log->step, .op = ""});
        else
            input->source->cut_line = input->line;
    }
}

void read_tensorflow(struct input *input) {
    struct log log = {.input = input, .time_of_day = -1};
    size_t length;
    for (char *line; (line = input_line(input, &length));)
        import_line(&log, line, length);
    map_free(&log.buffers);
    if (input->status || log.records)
        return;
    bool empty = !input->line;
    input->line = log.dump_line;
    if (log.dump_line) {
        input_reject(
            input,
            "this is TensorFlow's out-of-memory dump, which lists the allocator's chunks "
            "but not who made them or when; run the program again with TF_CPP_MIN_LOG_LEVEL=0 "
            "TF_CPP_VMODULE=log_memory=2, which adds " TENSORFLOW_LABEL
            " lines to its standard error");
        return;
    }
    input->source->unrecognised = true;
    input_reject(input, empty ? "the file is empty"
                              : "not a tensortally trace, a TensorFlow log with " TENSORFLOW_LABEL
                                " lines, a PyTorch profile or a CUDA memory snapshot");
}
