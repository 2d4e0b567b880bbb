#include "job/news.h"

#include "job/job.h"

// A stream may be flushed between a failure and its return, so tly_error() is left as it was.
static ssize_t deliver(void *cookie, const char *text, size_t size) {
    const struct channel *channel = cookie;
    struct news *news = channel->news;
    bool can_fail = channel->kind == TLY_RESULT || channel->kind == TLY_PROGRESS;
    if (!news->listener || (can_fail && news->failure.status != TLY_OK))
        return (ssize_t)size;
    struct failure earlier = failure_keep(TLY_OK);
    error_set("the job's listener failed");
    uselocale(news->host_locale);
    tly_status status = news->listener(news->context, channel->kind, text, size);
    uselocale(news->locale);
    if (status != TLY_OK && can_fail)
        news->failure = failure_keep(status);
    failure_restore(&earlier);
    return (ssize_t)size;
}

tly_status news_open(struct job *job) {
    struct news *news = job->news;
    news->failure.status = TLY_OK;
    // Names are taken as UTF-8, and numbers have points, whatever the host's locale is.
    news->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!news->locale)
        news->locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    news->host_locale = uselocale(news->locale);
    for (tly_news kind = 0; kind <= TLY_WARNING; kind++) {
        struct channel *channel = &news->channels[kind];
        *channel = (struct channel){
            news, kind, fopencookie(channel, "w", (cookie_io_functions_t){.write = deliver})};
        if (!channel->stream || !news->locale ||
            setvbuf(channel->stream, NULL, kind == TLY_NOTE ? _IOLBF : _IOFBF, 0) != 0)
            return OUT_OF_MEMORY();
    }
    job->results = news->channels[TLY_RESULT].stream;
    job->notes = news->channels[TLY_NOTE].stream;
    return TLY_OK;
}

static tly_status listener_status(const struct news *news) {
    return news->failure.status == TLY_OK ? TLY_OK : failure_restore(&news->failure);
}

tly_status news_close(struct job *job, tly_status status) {
    struct news *news = job->news;
    for (tly_news kind = 0; kind <= TLY_WARNING; kind++) {
        if (news->channels[kind].stream)
            fclose(news->channels[kind].stream);
        news->channels[kind].stream = NULL;
    }
    uselocale(news->host_locale);
    if (news->locale)
        freelocale(news->locale);
    news->stopped = false;
    return status == TLY_OK ? listener_status(news) : status;
}

void job_note(const struct job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_note(job->notes, format, arguments);
    va_end(arguments);
}

void job_warn(const struct job *job, const char *format, ...) {
    FILE *stream = job->news->channels[TLY_WARNING].stream;
    va_list arguments;
    va_start(arguments, format);
    print_note(stream, format, arguments);
    va_end(arguments);
    fflush(stream);
}

tly_status job_flush(const struct job *job) {
    fflush(job->results);
    return listener_status(job->news);
}

tly_status job_print_json(const struct job *job, json_t *object) {
    TRY(print_json_line(job->results, object));
    return job_flush(job);
}

tly_status job_progress(const struct job *job, json_t *object) {
    FILE *stream = job->news->channels[TLY_PROGRESS].stream;
    TRY(print_json_line(stream, object));
    fflush(stream);
    return listener_status(job->news);
}

bool job_stopped(const struct job *job) {
    return job->ranks->count > 1 ? job->ranks->stopped : job->news->stopped;
}
