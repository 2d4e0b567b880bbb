#include "trace/read/input.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

enum { CHUNK_BYTES = 1 << 16 };

bool input_reject(struct input *input, const char *format, ...) {
    char cause[512], line[24] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (input->line)
        snprintf(line, sizeof line, ":%" PRId64, input->line);
    snprintf(input->source->error, sizeof input->source->error, "%.480s%s: %s", input->path, line,
             cause);
    input->status = TRACE_INVALID;
    return false;
}

bool input_out_of_memory(struct input *input) {
    input_reject(input, "out of memory");
    input->status = TRACE_NO_MEMORY;
    return false;
}

bool input_open(struct input *input) {
    errno = 0;
    input->file =
        strcmp(input->path, "-") ? gzopen(input->path, "rbe") : gzdopen(dup(STDIN_FILENO), "rb");
    if (input->file)
        return true;
    if (!errno || errno == ENOMEM)
        return input_out_of_memory(input);
    return input_reject(input, "cannot open it: %s", strerror(errno));
}

void input_close(struct input *input) {
    if (input->file)
        gzclose(input->file);
    free(input->buffer);
}

FILE *input_open_scratch(struct input *input) {
    int descriptor;
    if (file_open_scratch(&descriptor) != TLY_OK) {
        input_reject(input, "%s", tly_error());
        input->status = TRACE_FAILED;
        return NULL;
    }
    FILE *file = fdopen(descriptor, "w+b");
    if (!file) {
        close(descriptor);
        input_out_of_memory(input);
    }
    return file;
}

bool input_scratch_failed(struct input *input) {
    input_reject(input, "reading it needs a temporary file in TMPDIR: %s", strerror(errno));
    input->status = TRACE_FAILED;
    return false;
}

static bool read_chunk(struct input *input) {
    if (input->start) {
        memmove(input->buffer, input->buffer + input->start, input->end - input->start);
        input->end -= input->start;
        input->start = 0;
    }
    if (!array_reserve(&input->buffer, &input->capacity, input->end + CHUNK_BYTES + 8, 1))
        return input_out_of_memory(input);
    int count = gzread(input->file, input->buffer + input->end, CHUNK_BYTES);
    int error = Z_OK;
    gzerror(input->file, &error);
    if (error == Z_MEM_ERROR)
        return input_out_of_memory(input);
    if (error == Z_ERRNO)
        return input_reject(input, "cannot read it: %s", strerror(errno));
    if (count < 0)
        return input_reject(input, "its gzip data is damaged");
    input->end += (size_t)count;
    input->buffer[input->end] = '\0';
    input->ended = count < CHUNK_BYTES;
    input->truncated = error == Z_BUF_ERROR;
    return true;
}

bool input_fill(struct input *input, size_t wanted) {
    while (!input->ended && input->end - input->start < wanted)
        if (!read_chunk(input))
            return false;
    return true;
}

bool input_make_seekable(struct input *input) {
    if (gzoffset(input->file) >= 0)
        return true;
    FILE *copy = input_open_scratch(input);
    if (!copy)
        return false;
    for (; input_fill(input, 1) && input->start < input->end; input->start = input->end)
        fwrite(input->buffer + input->start, 1, input->end - input->start, copy);
    if (fseek(copy, 0, SEEK_SET) != 0 || ferror(copy))
        input_scratch_failed(input);
    gzclose(input->file);
    input->file = gzdopen(dup(fileno(copy)), "rb");
    fclose(copy);
    return !input->status && (input->file ? input_rewind(input) : input_out_of_memory(input));
}

bool input_rewind(struct input *input) {
    input->start = input->end = 0;
    input->ended = false;
    return gzrewind(input->file) == 0 || input_reject(input, "cannot read it a second time");
}

int64_t input_offset(const struct input *input) {
    return gztell(input->file) - (int64_t)(input->end - input->start);
}

char *input_line(struct input *input, size_t *length) {
    if (input->status != TRACE_OK)
        return NULL;
    char *newline = NULL;
    for (size_t searched = 0;;) {
        size_t unread = input->end - input->start;
        newline = memchr(input->buffer + input->start + searched, '\n', unread - searched);
        if (newline || input->ended || unread > MOST_LINE_BYTES)
            break;
        searched = unread;
        if (!read_chunk(input))
            return NULL;
    }
    if (input->start == input->end)
        return NULL;
    char *line = input->buffer + input->start;
    *length = newline ? (size_t)(newline - line) : input->end - input->start;
    input->line++;
    if (*length > MOST_LINE_BYTES) {
        input_reject(input, "the line is longer than the limit of %d MiB", MOST_LINE_BYTES >> 20);
        return NULL;
    }
    input->line_is_whole = newline != NULL;
    input->start += *length + input->line_is_whole;
    line[*length] = '\0';
    return line;
}

bool input_emit(struct input *input, struct event *event) {
    bool has_size = event->kind == EVENT_ALLOC || event->kind == EVENT_UNPAIRED_ALLOC;
    if ((has_size || event->kind == EVENT_REFUSED) && event->tensor.bytes < 0)
        return input_reject(input, "a tensor's size is negative");
    if (has_size && __builtin_add_overflow(input->allocated_bytes, event->tensor.bytes,
                                           &input->allocated_bytes))
        return input_reject(input, "the sizes add up to more than 2^63 bytes");
    if (event->ns < 0)
        return input_reject(input, "the time is negative");
    if (!event->line)
        event->line = input->line;
    input->source->events++;
    input->source->damaged_lines += event->kind == EVENT_DAMAGED;
    return input->visit(input->context, event) || input_out_of_memory(input);
}
