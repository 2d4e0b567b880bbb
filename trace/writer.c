#include "trace/writer.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "trace/write/syntaxes.h"

struct trace_writer {
    pthread_mutex_t lock;
    enum trace_syntax syntax;
    struct output output;
};

struct trace_writer *trace_writer_create(int descriptor, enum trace_syntax syntax) {
    struct trace_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return NULL;
    pthread_mutex_init(&writer->lock, NULL);
    writer->syntax = syntax;
    writer->output.descriptor = descriptor;
    if (syntax == SYNTAX_NATIVE) {
        put_native_header(&writer->output);
        flush_output(&writer->output);
        writer->output.exclusive = true;
    } else {
        tzset(); // loading the time zone allocates, so it must not wait for the first record
    }
    return writer;
}

void trace_write(struct trace_writer *writer, const struct event *event) {
    pthread_mutex_lock(&writer->lock);
    if (writer->syntax == SYNTAX_NATIVE)
        put_native_event(&writer->output, event);
    else
        put_tensorflow_event(&writer->output, event);
    if (event->kind == EVENT_OP || event->kind == EVENT_STEP || event->kind == EVENT_REFUSED)
        flush_output(&writer->output);
    pthread_mutex_unlock(&writer->lock);
}

int trace_writer_flush(struct trace_writer *writer) {
    pthread_mutex_lock(&writer->lock);
    int error = flush_output(&writer->output);
    pthread_mutex_unlock(&writer->lock);
    return error;
}

int trace_writer_destroy(struct trace_writer *writer) {
    if (!writer)
        return 0;
    int error = flush_output(&writer->output);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
    return error;
}
