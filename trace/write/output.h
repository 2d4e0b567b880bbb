// Buffered text for a descriptor. It never allocates, which is why a training step's events are
// not built as Jansson values, and it ignores the locale.
#ifndef TRACE_WRITE_OUTPUT_H
#define TRACE_WRITE_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "trace/snippet.h"

struct output {
    int descriptor;
    int error;      // the errno of the first write that failed; later text is dropped
    bool exclusive; // to the first process that writes: a child of fork has the descriptor too
    pid_t owner;
    size_t used;
    char buffer[16384];
};

int flush_output(struct output *output); // returns output->error

// Where the next `count` bytes may go. The caller adds those that it keeps to `used`.
static inline char *output_space(struct output *output, size_t count) {
    if (count > sizeof output->buffer - output->used)
        flush_output(output);
    return output->buffer + output->used;
}

static inline void put_snippet(struct output *output, const struct snippet *snippet) {
    memcpy(output_space(output, sizeof *snippet), snippet, sizeof *snippet);
    output->used += snippet->length;
}

void put_bytes_in_pieces(struct output *output, const char *bytes, size_t count);

// Most text is a short constant, which these two turn into a few stores.
static inline void put_bytes(struct output *output, const char *bytes, size_t count) {
    if (count > sizeof output->buffer - output->used) {
        put_bytes_in_pieces(output, bytes, count);
        return;
    }
    memcpy(output->buffer + output->used, bytes, count);
    output->used += count;
}

static inline void put_text(struct output *output, const char *text) {
    put_bytes(output, text, strlen(text));
}

void put_integer(struct output *output, int64_t value);
void put_number(struct output *output, double value); // finite; as many digits as a float needs
void put_json_string(struct output *output, const char *text); // a byte outside UTF-8 gives U+FFFD

// Ends a line, and flushes early enough that ordinary lines are never split between two writes.
void put_line_end(struct output *output);

#endif
