// Where a session's events go: its own trace file, and what the environment asks for.
#pragma once

#include "tensortally.h"
#include "trace/file.h"

enum { OWN_TRACE, ENVIRONMENT_TRACE, ENVIRONMENT_LOG, WRITER_COUNT };

struct journal {
    struct trace_writer *writers[WRITER_COUNT];
    void (*visit)(void *context, const struct event *event); // optional: in place of a file
    void *context;
    char *path;     // of its own trace
    int descriptor; // of that file
    bool joined;    // it follows the environment
    bool gauged;    // `gauge` is open
    int gauge;      // the file that gives the resident memory
    int session;    // its number in the files that sessions share, or 0
    int64_t last_id, start_ns;

    bool muted;       // in a step that is not traced
    bool dry_run;     // nothing is allocated or computed
    int64_t model_ns; // a dry run's clock, from the cost model
};

tly_status journal_open(struct journal *journal, const char *path);
// Follows TENSORTALLY_TRACE and TENSORTALLY_LOG from now on. A session that only plans never does.
tly_status journal_join_environment(struct journal *journal);
tly_status journal_flush(struct journal *journal);
tly_status journal_close(struct journal *journal);

bool journal_is_active(const struct journal *journal);
int64_t journal_resident_bytes(struct journal *journal); // 0 in a dry run
int64_t journal_new_id(struct journal *journal);
void journal_write(const struct journal *journal, struct event *event); // sets ns and session
