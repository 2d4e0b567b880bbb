// A job's results, progress, notes and warnings go to its listener, and a request to stop comes in.
// Each kind of output is a stream, so a long result takes no memory outside the budget.
#pragma once

#include <locale.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/result.h"

struct console {
    tly_listener *listener;
    void *context;
    bool json; // results are JSON, not text
    atomic_bool stop_requested;

    struct console_channel {
        struct console *console;
        tly_news kind;
        FILE *stream;
    } channels[TLY_WARNING + 1];
    struct failure failure; // the listener's first
    locale_t locale, host_locale;
};

// Call console_close even if this fails.
tly_status console_open(struct console *console);
// Returns the listener's failure, if it has had one, or else `status`.
tly_status console_close(struct console *console, tly_status status);

// These two add the newline.
void console_note(struct console *console, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void console_warn(struct console *console, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// These two release what they print, and pass on the listener's failure.
tly_status console_result(struct console *console, struct result *result);
tly_status console_progress(struct console *console, json_t *object);

FILE *console_stream(const struct console *console, tly_news kind);
// For text that is a result when results are text, and a note beside results in JSON.
FILE *console_text_stream(const struct console *console);
// Hands what has been printed as results to the listener.
tly_status console_flush(struct console *console);
