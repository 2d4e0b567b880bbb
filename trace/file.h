// Reads a trace, a TensorFlow memory log, a PyTorch profile or a CUDA memory snapshot as one stream
// of events, and writes events as either of the first two.
#pragma once

#include "tensortally.h"
#include "trace/event.h"

enum trace_format { FORMAT_NATIVE, FORMAT_TENSORFLOW, FORMAT_PYTORCH, FORMAT_SNAPSHOT };
extern const char *const trace_format_names[4];

// The tensor that makes up the part of PyTorch's total that its profile does not itemise.
#define STAND_IN_NAME "(held before profiling)"

// What reading found out about the file as a whole.
struct trace_source {
    enum trace_format format;
    int64_t events;
    int64_t cut_line;      // the last line, if it was cut short and left out; else 0
    int64_t damaged_lines; // TensorFlow records that other output broke into
    bool unrecognised;     // it failed because the file is no trace, log or profile at all
};

// The event lasts for the call. Its op and the name, dtype and device of a tensor, and the name of
// a layer or an access, and a note's text, are never NULL, and all text is UTF-8. Times and sizes
// are not negative, and a file's sizes add up within 64 bits. Returning false ends the reading
// with "out of memory".
typedef bool event_visitor(void *context, const struct event *event);

// The content decides the format, gzipped or not. "-" is standard input.
tly_status trace_read(const char *path, event_visitor *visit, void *context,
                      struct trace_source *source);

enum trace_syntax { SYNTAX_NATIVE, SYNTAX_TENSORFLOW };

struct trace_writer; // several threads may share one

// Writes to an open descriptor, which stays the caller's, beginning with the header if the syntax
// has one. NULL if memory ran out.
struct trace_writer *trace_writer_create(int descriptor, enum trace_syntax syntax);

// Never allocates. Everything up to an OP, STEP or REFUSED event has reached the system on return,
// so a killed process leaves it behind.
void trace_write(struct trace_writer *writer, const struct event *event);

// Both return 0, or the errno of the first write that failed.
int trace_writer_flush(struct trace_writer *writer);
int trace_writer_destroy(struct trace_writer *writer);
