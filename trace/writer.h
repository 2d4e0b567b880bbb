// Writes events as JSON Lines or as TensorFlow's memory log. Several threads may share a writer.
#ifndef TRACE_WRITER_H
#define TRACE_WRITER_H

#include "trace/event.h"

enum trace_syntax { SYNTAX_NATIVE, SYNTAX_TENSORFLOW };

struct trace_writer;

// Writes to an open descriptor, which stays the caller's, beginning with the header if the syntax
// has one. NULL if memory ran out.
struct trace_writer *trace_writer_create(int descriptor, enum trace_syntax syntax);

// Never allocates. Everything up to an OP, STEP or REFUSED event has reached the system on return,
// so a killed process leaves it behind.
void trace_write(struct trace_writer *writer, const struct event *event);

// Both return 0, or the errno of the first write that failed.
int trace_writer_flush(struct trace_writer *writer);
int trace_writer_destroy(struct trace_writer *writer);

#endif
