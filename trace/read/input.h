// A file's bytes, gunzipped if need be, and the readers of each format that they may be in.
#ifndef TRACE_READ_INPUT_H
#define TRACE_READ_INPUT_H

#include <stdio.h>
#include <zlib.h>

#include "base/arithmetic.h"
#include "trace/reader.h"

enum { MOST_LINE_BYTES = 16 * MIB };

struct input {
    const char *path;
    gzFile file;
    char *buffer; // unread bytes lie in [start, end), with a NUL and 7 spare bytes after them
    size_t start, end, capacity;
    bool ended, truncated; // truncated: the gzip stream stops short
    int64_t line;
    bool line_is_whole; // the last line given had its newline

    event_visitor *visit;
    void *context;
    int64_t allocated_bytes;
    struct trace_source *source;
    enum trace_status status;
};

// Each of these returns false after a failure, which is then in `status` and source->error.
bool input_open(struct input *input);
bool input_fill(struct input *input, size_t wanted); // until that many are unread, or the file ends
bool input_emit(struct input *input, struct event *event);
void input_close(struct input *input);

// For a second pass. Before the first, a pipe must be copied into a temporary file.
bool input_make_seekable(struct input *input);
bool input_rewind(struct input *input);
int64_t input_offset(const struct input *input); // of the next unread byte

// Without its newline, and the caller's to change. NULL at the end and after a failure.
char *input_line(struct input *input, size_t *length);

// Both return false. The message names the current line, if there is one.
bool input_reject(struct input *input, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool input_out_of_memory(struct input *input);

// A temporary file, for what may not fit in memory. NULL after a failure.
FILE *input_open_scratch(struct input *input);
bool input_scratch_failed(struct input *input); // reports errno, and returns false

#define TENSORFLOW_LABEL "__LOG_MEMORY__"

void read_native(struct input *input);
void read_tensorflow(struct input *input);
void read_pytorch(struct input *input);
void read_snapshot(struct input *input);

#endif
