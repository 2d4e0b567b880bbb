#include "trace/read/input.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "trace/schema.h"

enum { CHUNK_BYTES = 64 * KIB, MOST_LINE_BYTES = 16 * MIB };

// ---- Failures and resources ----

void input_fail(struct input *input, tly_status status, const char *format, ...) {
    char cause[512], line[24] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (input->line)
        snprintf(line, sizeof line, ":%" PRId64, input->line);
    input->status = FAIL(status, "%.1024s%s: %s", input->path, line, cause);
    longjmp(input->on_failure, 1);
}

void *input_state(struct input *input, size_t size, void (*free_members)(void *state)) {
    input->state = calloc(1, size);
    input_check_memory(input, input->state);
    input->free_state = free_members;
    return input->state;
}

void *input_insert(struct input *input, struct map *map, struct map_key key, size_t value_size) {
    void *value = map_insert(map, key, value_size, NULL);
    input_check_memory(input, value);
    return value;
}

FILE *input_open_scratch(struct input *input) {
    int descriptor;
    if (file_open_scratch(&descriptor) != TLY_OK)
        input_fail(input, TLY_FAILED, "%s", tly_error());
    FILE *file = fdopen(descriptor, "w+b");
    if (!file)
        close(descriptor);
    input_check_memory(input, file);
    return file;
}

void input_check_scratch(struct input *input, bool succeeded) {
    if (!succeeded)
        input_fail(input, TLY_FAILED, "reading it needs a temporary file in TMPDIR: %s",
                   strerror(errno));
}

// ---- Bytes ----

static void read_chunk(struct input *input) {
    if (input->start) {
        memmove(input->buffer, input->buffer + input->start, input->end - input->start);
        input->end -= input->start;
        input->start = 0;
    }
    size_t size = input->end + CHUNK_BYTES + 8;
    input_check_memory(input, array_reserve(&input->buffer, &input->capacity, size, 1));
    int count = gzread(input->file, input->buffer + input->end, CHUNK_BYTES);
    int error = Z_OK;
    gzerror(input->file, &error);
    input_check_memory(input, error != Z_MEM_ERROR);
    if (error == Z_ERRNO)
        input_reject(input, "cannot read it: %s", strerror(errno));
    if (count < 0)
        input_reject(input, "its gzip data is damaged");
    input->end += (size_t)count;
    input->buffer[input->end] = '\0';
    input->ended = count < CHUNK_BYTES;
    input->truncated = error == Z_BUF_ERROR;
}

size_t input_fill(struct input *input, size_t wanted) {
    while (!input->ended && input->end - input->start < wanted)
        read_chunk(input);
    return input->end - input->start;
}

char *input_line(struct input *input, size_t *length) {
    char *newline = NULL;
    size_t unread = 0;
    while (!newline && unread <= MOST_LINE_BYTES && input_fill(input, unread + 1) > unread) {
        char *unsearched = input->buffer + input->start + unread;
        newline = memchr(unsearched, '\n', input->end - input->start - unread);
        unread = input->end - input->start;
    }
    if (!unread)
        return NULL;
    char *line = input->buffer + input->start;
    *length = newline ? (size_t)(newline - line) : unread;
    input->line++;
    if (*length > MOST_LINE_BYTES)
        input_reject(input, "the line is longer than the limit of 16 MiB");
    input->line_is_whole = newline != NULL;
    input->start += *length + input->line_is_whole;
    line[*length] = '\0';
    return line;
}

int64_t input_offset(const struct input *input) {
    return gztell(input->file) - (int64_t)(input->end - input->start);
}

void input_make_seekable(struct input *input) {
    if (gzoffset(input->file) >= 0)
        return;
    input->copy = input_open_scratch(input);
    for (size_t count; (count = input_fill(input, 1)); input->start = input->end)
        input_check_scratch(input, fwrite(input->buffer + input->start, count, 1, input->copy));
    input_check_scratch(input, fseek(input->copy, 0, SEEK_SET) == 0);
    gzclose(input->file);
    input->file = gzdopen(dup(fileno(input->copy)), "rb");
    input_check_memory(input, input->file);
    input_rewind(input);
}

void input_rewind(struct input *input) {
    input->start = input->end = 0;
    input->ended = false;
    if (gzrewind(input->file) != 0)
        input_reject(input, "cannot read it a second time");
}

// ---- Events ----

struct event input_event(const struct input *input, enum event_kind kind) {
    // The tensor is the largest member of the union, so this clears all of them.
    struct event event = {kind, input->ns, input->step, .op = "", .phase = PHASE_UNKNOWN};
    if (kind == EVENT_STEP || kind == EVENT_POOL || kind == EVENT_START)
        event.usage.loss = NAN;
    else if (kind == EVENT_LAYER)
        event.layer.name = "";
    else if (kind == EVENT_MODULE || kind == EVENT_OPTIMIZER)
        event.module.name = event.module.kind = "";
    else if (kind == EVENT_NOTE)
        event.note.text = "";
    else if (kind == EVENT_ALLOC || kind == EVENT_FREE || kind >= EVENT_REFUSED)
        event.tensor = (struct event_tensor){.name = "",
                                             .dtype = "",
                                             .device = "cpu:0",
                                             .rank = -1,
                                             .offset = -1,
                                             .category = CATEGORY_UNKNOWN};
    return event;
}

void input_emit(struct input *input, struct event event) {
    bool allocates = event.kind == EVENT_ALLOC || event.kind == EVENT_UNPAIRED_ALLOC;
    if ((allocates || event.kind == EVENT_REFUSED) && event.tensor.bytes < 0)
        input_reject(input, "a tensor's size is negative");
    if (allocates &&
        __builtin_add_overflow(input->allocated_bytes, event.tensor.bytes, &input->allocated_bytes))
        input_reject(input, "the sizes add up to more than 2^63 bytes");
    if (event.ns < 0)
        input_reject(input, "the time is negative");
    input->source->events++;
    input->source->damaged_lines += event.kind == EVENT_DAMAGED;
    if (!event.line)
        event.line = input->line ? input->line : input->source->events;
    input_check_memory(input, input->visit(input->context, &event));
}

void input_emit_note(struct input *input, const char *text) {
    struct event event = input_event(input, EVENT_NOTE);
    event.note.text = text;
    input_emit(input, event);
}

// ---- Formats ----

const char *const trace_format_names[4] = {"tensortally", "tensorflow", "pytorch", "snapshot"};
static void (*const readers[4])(struct input *) = {read_native, read_tensorflow, read_pytorch,
                                                   read_snapshot};

#define BLANKS " \t\r\n"

// A TensorFlow log has no fixed beginning, and the program's other output may look like JSON.
static enum trace_format format_of(const char *opening) {
    if (opening[0] == '\x80' && opening[1] >= 2 && opening[1] <= 5) // a pickle, and its protocol
        return FORMAT_SNAPSHOT;
    const char *text = opening + strspn(opening, BLANKS);
    const char *line_end = text + strcspn(text, "\n");
    const char *header = strstr(text, "\"" TRACE_FORMAT "\"");
    const char *event = strstr(text, "\"event\"");
    if (text[0] == '{' && header && header < line_end)
        return FORMAT_NATIVE;
    if (strstr(text, TENSORFLOW_LABEL))
        return FORMAT_TENSORFLOW;
    if (text[0] == '{' && (strstr(text, "\"traceEvents\"") || strstr(text, "\"schemaVersion\"")))
        return FORMAT_PYTORCH;
    if (text[0] == '[' && text[1 + strspn(text + 1, BLANKS)] == '{')
        return FORMAT_PYTORCH;
    bool filtered_trace = text[0] == '{' && event && event < line_end &&
                          (strstr(text, "\"alloc\"") || strstr(text, "\"free\""));
    return filtered_trace ? FORMAT_NATIVE : FORMAT_TENSORFLOW;
}

static void read_file(struct input *input) {
    if (setjmp(input->on_failure))
        return;
    errno = 0;
    input->file =
        strcmp(input->path, "-") ? gzopen(input->path, "rbe") : gzdopen(dup(STDIN_FILENO), "rb");
    if (!input->file && errno && errno != ENOMEM)
        input_reject(input, "cannot open it: %s", strerror(errno));
    input_check_memory(input, input->file);
    read_chunk(input);
    if (!strncmp(input->buffer, "\xFF\xFE", 2) || !strncmp(input->buffer, "\xFE\xFF", 2))
        input_reject(input, "it is UTF-16 text; convert it with: iconv -f UTF-16 -t UTF-8");
    if (!strncmp(input->buffer, "\xEF\xBB\xBF", 3))
        input->start = 3;
    input->source->format = format_of(input->buffer + input->start);
    readers[input->source->format](input);
    if (input->truncated && !input->source->cut_line)
        input->source->cut_line = input->line + 1;
}

tly_status trace_read(const char *path, event_visitor *visit, void *context,
                      struct trace_source *source) {
    *source = (struct trace_source){0};
    struct input input = {.path = path, .visit = visit, .context = context, .source = source};
    read_file(&input);
    if (input.free_state)
        input.free_state(input.state);
    if (input.copy)
        fclose(input.copy);
    gzclose(input.file);
    free(input.state);
    free(input.buffer);
    return input.status;
}
