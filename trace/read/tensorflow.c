// TensorFlow's memory log, amid any other output. A free has only an id, so records without one
// stay unpaired: their lifetimes are never guessed.
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "base/random.h"
#include "base/text.h"
#include "trace/read/input.h"
#include "trace/schema.h"

#define BLANKS " \t\r"

struct tensorflow_log {
    struct input *input;
    struct map buffers; // those that are live, by allocator and TensorFlow's id
    int64_t last_id, records;
    int64_t dump_line;   // where the allocator first says that it ran out of memory, or 0
    int64_t time_of_day; // -1 before the first stamp
};

struct logged_buffer {
    int64_t id, address;
};

struct log_record {
    const char *kind; // "MemoryLogStep"
    int64_t step, index;
    bool deferred;
    // It has the kernel as its name, the allocator as its device, the address as its offset, and
    // TensorFlow's id, which is 0 if the log gives none.
    struct event_tensor tensor;
};

// ---- A record is a protocol buffer as text. No key has two meanings, so nesting is ignored. ----

// `*cursor` is just past a backslash.
static char unescape(char **cursor) {
    size_t digits = strspn(*cursor, "01234567");
    if (!digits) {
        char letter = *(*cursor)++;
        return (char)(letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'r' ? '\r' : letter);
    }
    int byte = 0;
    for (size_t i = 0; i < digits && i < 3; i++)
        byte = byte * 8 + *(*cursor)++ - '0';
    return (char)byte;
}

// Ends a word or a string in place, and moves the cursor past it. NULL if the line ends too soon.
static char *take_token(char **cursor) {
    char *token = *cursor + strspn(*cursor, BLANKS), *from = token + 1, *to = token;
    if (*token != '"') {
        *cursor = token + strcspn(token, BLANKS);
        if (**cursor)
            *(*cursor)++ = '\0';
        return *token ? token : NULL;
    }
    while (*from && *from != '"') {
        char character = *from++;
        *to++ = (char)(character == '\\' && *from ? unescape(&from) : character);
    }
    *to = '\0';
    *cursor = from + 1;
    return *from ? token : NULL;
}

// An address may need all 64 bits; it then comes out negative, as an unknown offset does.
static bool to_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = (int64_t)strtoull(text, &end, 10);
    return end > text && !*end && !errno;
}

static bool set_field(struct log_record *record, const char *key, char *value) {
    struct event_tensor *tensor = &record->tensor;
    if (!strcmp(key, "size:"))
        return tensor->rank < 1 || to_integer(value, &tensor->shape[tensor->rank - 1]);
    if (!strcmp(key, "step_id:"))
        return to_integer(value, &record->step);
    if (!strcmp(key, "index:"))
        return to_integer(value, &record->index);
    if (!strcmp(key, "ptr:"))
        return to_integer(value, &tensor->offset);
    if (!strcmp(key, "allocation_id:"))
        return to_integer(value, &tensor->id);
    if (!strcmp(key, "requested_bytes:") || !strcmp(key, "num_bytes:"))
        return to_integer(value, &tensor->bytes);
    utf8_repair(value);
    if (!strcmp(key, "kernel_name:") || !strcmp(key, "operation:"))
        tensor->name = value;
    else if (!strcmp(key, "allocator_name:"))
        tensor->device = value;
    else if (!strcmp(key, "dtype:"))
        tensor->dtype = dtype_named(value) ? dtype_named(value)->name : value;
    else if (!strcmp(key, "deferred:"))
        record->deferred = !strcmp(value, "true");
    return true;
}

// The record's strings are made in `text`. False if it is not a whole record.
static bool parse_record(char *text, struct log_record *record) {
    struct event_tensor *tensor = &record->tensor;
    const char *previous = record->kind = take_token(&text);
    int depth = 0;
    for (char *token; (token = take_token(&text)); previous = token) {
        if (!strcmp(token, "{")) {
            depth++;
            if (!strcmp(previous, "shape"))
                tensor->rank = 0;
            else if (!strcmp(previous, "dim") && tensor->rank >= 0)
                tensor->rank = tensor->rank < (int)COUNT_OF(tensor->shape) ? tensor->rank + 1 : -1;
        } else if (depth == 0) {
            return false;
        } else if (token[0] == '}') { // other output may follow the last one directly
            if (--depth == 0)
                return true;
        } else if (*token && token[strlen(token) - 1] == ':') {
            char *value = take_token(&text);
            if (!value || !set_field(record, token, value))
                return false;
        }
    }
    return false;
}

// The time of day in the last stamp, such as 23:59:58.25, between `start` and `end`; or -1.
static int64_t last_stamp_ns(const char *start, const char *end) {
    for (const char *dot = end; (dot = memrchr(start, '.', (size_t)(dot - start)));) {
        // Before it is set up, Abseil writes 00:00:1700000000.25, with the seconds since 1970.
        const char *at = dot;
        uint64_t seconds = 0, unit = 1;
        for (; unit <= 3600; unit *= 60) {
            const char *field_end = at;
            while (at > start && isdigit((unsigned char)at[-1]))
                at--;
            seconds += unit * strtoull(at, NULL, 10);
            if (at == field_end || (unit < 3600 && (at == start || *--at != ':')))
                break;
        }
        int64_t scale = 1000000000, ns = (int64_t)(seconds % 86400) * scale;
        for (const char *digit = dot + 1; isdigit((unsigned char)*digit); digit++)
            ns += (*digit - '0') * (scale /= 10);
        if (unit > 3600)
            return ns;
    }
    return -1;
}

// ---- Events ----

// Threads log slightly out of order, and the clock wraps at midnight.
static void advance_clock(struct tensorflow_log *log, int64_t time_of_day) {
    const int64_t day = INT64_C(86400000000000);
    int64_t passed = log->time_of_day < 0 ? 0 : (time_of_day - log->time_of_day + day) % day;
    if (time_of_day < 0 || passed > day / 2)
        return;
    log->input->ns = size_add(log->input->ns, passed);
    log->time_of_day = time_of_day;
}

static void emit_record(struct tensorflow_log *log, const struct log_record *record) {
    struct input *input = log->input;
    // Negative steps mark constants, feeds and the like, which belong to the step in progress.
    if (record->step > 0 || !strcmp(record->kind, "MemoryLogStep"))
        input->step = record->step;
    struct event event = input_event(input, EVENT_OP);
    struct event_tensor tensor = record->tensor;
    event.op = tensor.name;
    // Each allocator numbers its own buffers.
    uint64_t key = random_mix(random_mix_text(0, tensor.device), (uint64_t)tensor.id);
    struct logged_buffer *buffer = map_find(&log->buffers, INTEGER_KEY((int64_t)key));
    bool is_raw = strstr(record->kind, "Raw");

    if (!strcmp(record->kind, "MemoryLogTensorOutput")) {
        // An output allocates nothing: it names a buffer, which may be one of the kernel's inputs.
        char name[1024];
        struct event_access write = {.id = buffer ? buffer->id : -1, .name = tensor.name};
        if (record->index && snprintf(name, sizeof name, "%s:%" PRId64, tensor.name,
                                      record->index) < (int)sizeof name)
            write.name = name;
        event.operation = (struct event_operation){"output", tensor.device, .writes = &write,
                                                   .write_count = buffer != NULL};
        input_emit(input, event);
        return;
    }
    if (!strcmp(record->kind, is_raw ? "MemoryLogRawAllocation" : "MemoryLogTensorAllocation")) {
        bool is_empty = !tensor.id && !tensor.bytes && !tensor.offset; // it will have no free
        if (is_empty || (buffer && buffer->address == tensor.offset))  // or it is logged again
            return;
        event.kind = tensor.id && !buffer ? EVENT_ALLOC : EVENT_UNPAIRED_ALLOC;
        if (event.kind == EVENT_ALLOC) {
            buffer = input_insert(input, &log->buffers, INTEGER_KEY((int64_t)key), sizeof *buffer);
            tensor.id = ++log->last_id;
            *buffer = (struct logged_buffer){tensor.id, tensor.offset};
        }
    } else if (strstr(record->kind, "Deallocation") && !record->deferred) {
        event.kind = buffer ? EVENT_FREE : EVENT_UNPAIRED_FREE;
        if (buffer) {
            tensor.id = buffer->id;
            map_remove(&log->buffers, buffer);
        }
    } else {
        return;
    }
    tensor.category = is_raw ? CATEGORY_WORKSPACE : CATEGORY_UNKNOWN;
    tensor.offset = tensor.offset > 0 ? tensor.offset : -1;
    event.tensor = tensor;
    input_emit(input, event);
}

// Threads that write at once can leave several records on a line.
static void read_line(struct tensorflow_log *log, char *line, size_t length) {
    struct input *input = log->input;
    const size_t label_length = strlen(TENSORFLOW_LABEL);
    const char *end = line + length;
    char *label = memmem(line, length, TENSORFLOW_LABEL, label_length);
    if (!log->records && !log->dump_line &&
        (strstr(line, "ran out of memory trying to allocate") || strstr(line, "BFCAllocator dump")))
        log->dump_line = input->line;
    int64_t stamp = label ? last_stamp_ns(line, label) : -1;
    while (label) {
        advance_clock(log, stamp);
        char *text = label + label_length;
        label = memmem(text, (size_t)(end - text), TENSORFLOW_LABEL, label_length);
        if (label) {
            stamp = last_stamp_ns(text, label);
            *label = '\0';
        }
        if (strncmp(text + strspn(text, " \t"), "MemoryLog", strlen("MemoryLog")) != 0)
            continue; // a mention of the label, such as an echoed grep command
        struct log_record record = {.tensor = {.name = "", .dtype = "", .device = "", .rank = -1}};
        log->records++;
        if (parse_record(text, &record))
            emit_record(log, &record);
        else if (input->line_is_whole)
            input_emit(input, input_event(input, EVENT_DAMAGED));
        else
            input->source->cut_line = input->line;
    }
}

static void free_log(void *log) {
    map_free(&((struct tensorflow_log *)log)->buffers);
}

void read_tensorflow(struct input *input) {
    struct tensorflow_log *log = input_state(input, sizeof *log, free_log);
    *log = (struct tensorflow_log){input, .time_of_day = -1};
    size_t length;
    for (char *line; (line = input_line(input, &length));)
        read_line(log, line, length);
    if (log->records)
        return;
    bool empty = !input->line;
    input->line = log->dump_line;
    if (log->dump_line)
        input_reject(input,
                     "this is TensorFlow's out-of-memory dump, which lists the allocator's chunks "
                     "but not who made them or when; run the program again with "
                     "TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=log_memory=2, which "
                     "adds " TENSORFLOW_LABEL " lines to its standard error");
    input->source->unrecognised = true;
    input_reject(input, empty ? "the file is empty"
                              : "not a tensortally trace, a TensorFlow log with " TENSORFLOW_LABEL
                                " lines, a PyTorch profile or a CUDA memory snapshot");
}
