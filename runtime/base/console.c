#include "base/console.h"

#include <errno.h>

// A stream may be flushed between a failure and its return, so tly_error() is left as it was.
static ssize_t deliver(void *cookie, const char *text, size_t size) {
    const struct console_channel *channel = cookie;
    struct console *console = channel->console;
    bool can_fail = channel->kind == TLY_RESULT || channel->kind == TLY_PROGRESS;
    if (can_fail && console->failure.status != TLY_OK) {
        errno = EIO;
        return 0; // which sets the stream's ferror, so that a long result can end early
    }
    if (!console->listener)
        return (ssize_t)size;
    struct failure earlier = failure_keep(TLY_OK);
    error_set("the job's listener failed");
    uselocale(console->host_locale);
    tly_status status = console->listener(console->context, channel->kind, text, size);
    uselocale(console->locale);
    if (status != TLY_OK && can_fail)
        console->failure = failure_keep(status);
    failure_restore(&earlier);
    return (ssize_t)size;
}

tly_status console_open(struct console *console) {
    console->failure.status = TLY_OK;
    // Names are taken as UTF-8, and numbers have decimal points, whatever the host's locale is.
    console->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!console->locale)
        console->locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    console->host_locale = uselocale(console->locale);
    for (tly_news kind = 0; kind <= TLY_WARNING; kind++) {
        struct console_channel *channel = &console->channels[kind];
        *channel = (struct console_channel){
            console, kind, fopencookie(channel, "w", (cookie_io_functions_t){.write = deliver})};
        if (!channel->stream || !console->locale ||
            setvbuf(channel->stream, NULL, kind == TLY_NOTE ? _IOLBF : _IOFBF, 0) != 0)
            return OUT_OF_MEMORY();
    }
    return TLY_OK;
}

static tly_status listener_status(const struct console *console) {
    return console->failure.status == TLY_OK ? TLY_OK : failure_restore(&console->failure);
}

tly_status console_close(struct console *console, tly_status status) {
    if (console->failure.status != TLY_OK)
        status = TLY_OK; // whatever else failed followed from the listener's failure
    for (tly_news kind = 0; kind <= TLY_WARNING; kind++) {
        if (console->channels[kind].stream)
            fclose(console->channels[kind].stream);
        console->channels[kind].stream = NULL;
    }
    uselocale(console->host_locale);
    if (console->locale)
        freelocale(console->locale);
    console->stop_requested = false;
    return status == TLY_OK ? listener_status(console) : status;
}

FILE *console_stream(const struct console *console, tly_news kind) {
    return console->channels[kind].stream;
}

FILE *console_text_stream(const struct console *console) {
    return console_stream(console, console->json ? TLY_NOTE : TLY_RESULT);
}

void console_note(struct console *console, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_note(console_stream(console, TLY_NOTE), format, arguments);
    va_end(arguments);
}

void console_warn(struct console *console, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_note(console_stream(console, TLY_WARNING), format, arguments);
    va_end(arguments);
    fflush(console_stream(console, TLY_WARNING));
}

tly_status console_flush(struct console *console) {
    fflush(console_stream(console, TLY_RESULT));
    return listener_status(console);
}

tly_status console_result(struct console *console, struct result *result) {
    TRY(result_print(console_stream(console, TLY_RESULT), result, console->json));
    return console_flush(console);
}

tly_status console_progress(struct console *console, json_t *object) {
    TRY(render(console_stream(console, TLY_PROGRESS), object, NULL));
    fflush(console_stream(console, TLY_PROGRESS));
    return listener_status(console);
}
