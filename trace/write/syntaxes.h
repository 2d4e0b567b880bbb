// An event as text, in each syntax that the writer knows.
#ifndef TRACE_WRITE_SYNTAXES_H
#define TRACE_WRITE_SYNTAXES_H

#include "trace/event.h"
#include "trace/write/output.h"

void put_native_header(struct output *output);
void put_native_event(struct output *output, const struct event *event);
void put_tensorflow_event(struct output *output, const struct event *event);

#endif
