// What the readers of all formats share: the file's bytes, gunzipped if need be, and the events
// that they emit.
//
// A failure jumps back to trace_read, as in libpng, so none of these functions returns an error.
// A reader therefore keeps all that it allocates in its input_state.
#pragma once

#include <setjmp.h>
#include <stdio.h>
#include <zlib.h>

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/map.h"
#include "trace/file.h"

struct input {
    const char *path;
    gzFile file;
    FILE *copy;   // of a pipe that is read twice
    char *buffer; // unread bytes lie in [start, end), with a NUL and 7 spare bytes after them
    size_t start, end, capacity;
    bool ended, truncated; // truncated: the gzip stream stops short
    int64_t line;          // 0 in a file without lines
    bool line_is_whole;    // the last line given had its newline

    int64_t ns, step; // the reader sets them, and input_event copies them
    event_visitor *visit;
    void *context;
    int64_t allocated_bytes;
    struct trace_source *source;

    jmp_buf on_failure;
    tly_status status;
    void *state, (*free_state)(void *state);
};

// The message names the file, and the current line if there is one.
_Noreturn void input_fail(struct input *input, tly_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define input_reject(input, ...) input_fail(input, TLY_INVALID, __VA_ARGS__)

static inline void input_check_memory(struct input *input, bool was_allocated) {
    if (!was_allocated)
        input_fail(input, TLY_NO_MEMORY, "out of memory");
}

// Zeroed memory for the reader. `free_members` is called on it when reading ends, in any way.
void *input_state(struct input *input, size_t size, void (*free_members)(void *state));
void *input_insert(struct input *input, struct map *map, struct map_key key, size_t value_size);

// A temporary file, for what may not fit in memory. A failed check reports errno.
FILE *input_open_scratch(struct input *input);
void input_check_scratch(struct input *input, bool succeeded);

// Reads until `wanted` bytes are unread, or the file ends. Returns how many are unread.
size_t input_fill(struct input *input, size_t wanted);
// Without its newline, and the caller's to change. NULL at the end.
char *input_line(struct input *input, size_t *length);
int64_t input_offset(const struct input *input); // of the next unread byte
// For a second pass. Before the first, a pipe must be copied into a temporary file.
void input_make_seekable(struct input *input);
void input_rewind(struct input *input);

// An event at the current time and step, of which nothing else is known yet.
struct event input_event(const struct input *input, enum event_kind kind);
void input_emit(struct input *input, struct event event);
void input_emit_note(struct input *input, const char *text);

#define TENSORFLOW_LABEL "__LOG_MEMORY__"

void read_native(struct input *input);
void read_tensorflow(struct input *input);
void read_pytorch(struct input *input);
void read_snapshot(struct input *input);
