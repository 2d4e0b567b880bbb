#include "trace/write/output.h"

#include <errno.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "trace/file.h"

int flush_output(struct output *output) {
    size_t count = output->used;
    output->used = 0;
    if (output->exclusive && count) {
        pid_t process = getpid();
        output->owner = output->owner ? output->owner : process;
        count = output->owner == process ? count : 0;
    }
    if (output->stream && !output->error) {
        fwrite(output->buffer, 1, count, output->stream);
        output->error = ferror(output->stream) ? errno : 0;
        return output->error;
    }
    for (size_t done = 0; done < count && !output->error;) {
        ssize_t written = write(output->descriptor, output->buffer + done, count - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            output->error = errno;
    }
    return output->error;
}

void put_last(struct output *output, const char *text) {
    put_text(output, text);
    if (output->used > sizeof output->buffer / 2)
        flush_output(output);
}

// printf would take several times as long.
void put_integer(struct output *output, const char *before, int64_t value) {
    char digits[20], *end = digits + sizeof digits, *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    put_text(output, before);
    put_bytes(output, first, (size_t)(end - first));
}

// The C locale is built in: asking for it allocates nothing and cannot fail.
void put_format(struct output *output, const char *format, ...) {
    char text[256];
    locale_t callers = uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    uselocale(callers);
    put_text(output, text);
}

// A byte outside UTF-8 gives U+FFFD.
void put_json_string(struct output *output, const char *before, const char *text) {
    put_text(output, before);
    put_text(output, "\"");
    for (const char *end = text; *end; text = end += *end != '\0') {
        size_t length;
        while ((length = utf8_character_length(end)) && (unsigned char)*end >= ' ' && *end != '"' &&
               *end != '\\')
            end += length;
        put_bytes(output, text, (size_t)(end - text));
        if (*end == '"' || *end == '\\')
            put_format(output, "\\%c", *end);
        else if (*end)
            put_format(output, "\\u%04x", length ? *end : 0xFFFD);
    }
    put_text(output, "\"");
}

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
