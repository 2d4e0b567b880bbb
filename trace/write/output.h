// Buffered text. It never allocates, which is why a training step's events are not built as Jansson
// values, and it ignores the locale.
#pragma once

#include <stdio.h>
#include <string.h>
#include <sys/types.h>

#include "trace/event.h"

struct output {
    FILE *stream; // where the text goes; or if this is NULL, to `descriptor`
    int descriptor;
    int error;      // the errno of the first write that failed; later text is dropped
    bool exclusive; // to the first process that writes: a child of fork has the descriptor too
    pid_t owner;
    size_t used;
    char buffer[16384];
};

int flush_output(struct output *output); // returns output->error

static inline void put_bytes(struct output *output, const char *bytes, size_t count) {
    for (size_t space; count > (space = sizeof output->buffer - output->used); count -= space) {
        memcpy(output->buffer + output->used, bytes, space);
        output->used += space;
        flush_output(output);
        bytes += space;
    }
    memcpy(output->buffer + output->used, bytes, count);
    output->used += count;
}

// Most text is a short constant, which this turns into a few stores.
static inline void put_text(struct output *output, const char *text) {
    put_bytes(output, text, strlen(text));
}

// Each writes `before`, and then the value.
void put_integer(struct output *output, const char *before, int64_t value);
void put_json_string(struct output *output, const char *before, const char *text);
// For short text, such as numbers.
void put_format(struct output *output, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Also flushes, early enough that ordinary lines are never split between two writes.
void put_last(struct output *output, const char *text);

void put_native_header(struct output *output);
void put_native_event(struct output *output, const struct event *event);
void put_tensorflow_event(struct output *output, const struct event *event);
