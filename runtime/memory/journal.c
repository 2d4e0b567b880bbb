#include "memory/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/output.h"
#include "base/text.h"

// The only state that sessions share, and only when the environment sends them to one file. It
// lasts as long as the process, so that a later session does not overwrite an earlier one.
static struct {
    pthread_mutex_t lock;
    struct trace_writer *writers[WRITER_COUNT];
    int session_count;
    int64_t start_ns;
    _Atomic int64_t last_id;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static tly_status create_trace(const char *path, int *descriptor, struct trace_writer **writer) {
    *descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (*descriptor < 0)
        return FAIL(TLY_FAILED, "%s: cannot write the trace: %s", path, strerror(errno));
    *writer = trace_writer_create(*descriptor, SYNTAX_NATIVE);
    if (*writer)
        return TLY_OK;
    close(*descriptor);
    return OUT_OF_MEMORY();
}

tly_status journal_open(struct journal *journal, const char *path) {
    if (journal->path || journal->joined)
        return FAIL(TLY_INVALID,
                    "the trace is set once, before the session loads or runs anything");
    char *copy = strdup(path);
    tly_status status = copy
                            ? create_trace(path, &journal->descriptor, &journal->writers[OWN_TRACE])
                            : OUT_OF_MEMORY();
    if (status == TLY_OK)
        journal->path = copy;
    else
        free(copy);
    journal->start_ns = machine_nanoseconds();
    return status;
}

static tly_status join(struct journal *journal, const char *path, bool logs) {
    struct trace_writer **writers = shared.writers;
    int descriptor;
    if (path && !writers[ENVIRONMENT_TRACE]) {
        if (output_check(path, OUTPUT_TRACE, false, NULL) != TLY_OK)
            return FAIL(TLY_INVALID,
                        "TENSORTALLY_TRACE: %s is not a trace, and would be written over", path);
        TRY(create_trace(path, &descriptor, &writers[ENVIRONMENT_TRACE]));
    }
    if (logs && !writers[ENVIRONMENT_LOG])
        writers[ENVIRONMENT_LOG] = trace_writer_create(STDERR_FILENO, SYNTAX_TENSORFLOW);
    if (logs && !writers[ENVIRONMENT_LOG])
        return OUT_OF_MEMORY();
    journal->writers[ENVIRONMENT_TRACE] = path ? writers[ENVIRONMENT_TRACE] : NULL;
    journal->writers[ENVIRONMENT_LOG] = logs ? writers[ENVIRONMENT_LOG] : NULL;
    if (shared.session_count == 0)
        shared.start_ns = journal->path ? journal->start_ns : machine_nanoseconds();
    journal->session = ++shared.session_count;
    journal->start_ns = shared.start_ns;
    return TLY_OK;
}

tly_status journal_join_environment(struct journal *journal) {
    if (journal->joined || journal->dry_run)
        return TLY_OK;
    const char *path = secure_getenv("TENSORTALLY_TRACE"), *log = secure_getenv("TENSORTALLY_LOG");
    bool logs = log && *log;
    if (logs && !text_same_word(log, "memory"))
        return FAIL(TLY_INVALID, "TENSORTALLY_LOG is '%.60s', but the only log is 'memory'", log);
    if (path && (!*path || (journal->path && strcmp(path, journal->path) == 0)))
        path = NULL;
    tly_status status = TLY_OK;
    if (path || logs) {
        pthread_mutex_lock(&shared.lock);
        status = join(journal, path, logs);
        pthread_mutex_unlock(&shared.lock);
    }
    journal->joined = status == TLY_OK;
    return status;
}

tly_status journal_flush(struct journal *journal) {
    const char *names[WRITER_COUNT] = {journal->path, "TENSORTALLY_TRACE", "TENSORTALLY_LOG"};
    tly_status status = TLY_OK;
    for (int index = 0; index < WRITER_COUNT; index++) {
        int error = journal->writers[index] ? trace_writer_flush(journal->writers[index]) : 0;
        if (error)
            status =
                FAIL(TLY_FAILED, "%s: cannot write the trace: %s", names[index], strerror(error));
    }
    return status;
}

tly_status journal_close(struct journal *journal) {
    tly_status status = journal_flush(journal);
    if (journal->gauged)
        close(journal->gauge);
    if (journal->path) {
        trace_writer_destroy(journal->writers[OWN_TRACE]);
        if (close(journal->descriptor) != 0)
            status =
                FAIL(TLY_FAILED, "%s: cannot write the trace: %s", journal->path, strerror(errno));
        free(journal->path);
    }
    return status;
}

bool journal_is_active(const struct journal *journal) {
    return !journal->muted && (journal->path || journal->session || journal->visit);
}

int64_t journal_resident_bytes(struct journal *journal) {
    if (journal->dry_run)
        return 0;
    if (!journal->gauged)
        journal->gauge = machine_open_gauge();
    journal->gauged = journal->gauge >= 0;
    return machine_read_gauge(journal->gauge);
}

int64_t journal_new_id(struct journal *journal) {
    return journal->session ? atomic_fetch_add(&shared.last_id, 1) + 1 : ++journal->last_id;
}

void journal_write(const struct journal *journal, struct event *event) {
    if (!journal_is_active(journal))
        return;
    event->ns = journal->dry_run ? journal->model_ns : machine_nanoseconds() - journal->start_ns;
    if (journal->visit)
        journal->visit(journal->context, event);
    for (int index = 0; index < WRITER_COUNT; index++) {
        event->session = index == OWN_TRACE ? 0 : journal->session;
        if (journal->writers[index])
            trace_write(journal->writers[index], event);
    }
}
