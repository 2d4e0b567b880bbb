// How a job tells its listener. Each kind of news is a stream, so that a result of millions of
// values needs no memory outside the budget.
#ifndef JOB_NEWS_H
#define JOB_NEWS_H

#include <locale.h>
#include <stdatomic.h>

#include "base/display.h"
#include "base/failure.h"

struct job;

struct news {
    tly_listener *listener;
    void *context;
    atomic_bool stopped;
    struct channel {
        struct news *news;
        tly_news kind;
        FILE *stream;
    } channels[TLY_WARNING + 1];
    struct failure failure; // the listener's first
    locale_t locale, host_locale;
};

// Sets job->results and job->notes. Call news_close even if it fails.
tly_status news_open(struct job *job);
// Returns `status`, or if that is TLY_OK, what the listener made of the last results.
tly_status news_close(struct job *job, tly_status status);

// The newline is added.
void job_note(const struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
void job_warn(const struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
// These two release the object, and pass on the listener's failure.
tly_status job_print_json(const struct job *job, json_t *object);
tly_status job_progress(const struct job *job, json_t *object);
// Hands over what has been printed to job->results.
tly_status job_flush(const struct job *job);
bool job_stopped(const struct job *job);

#endif
