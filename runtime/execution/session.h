// What the command and the weight files need of a session, beyond the public header.
#ifndef EXECUTION_SESSION_H
#define EXECUTION_SESSION_H

#include <jansson.h>

#include "plan/plan.h"

// For a picture that is never whole in memory: some lines of one row, from or to `context`.
typedef tly_status line_reader(const void *context, int64_t row, struct span lines, void *values);
typedef tly_status line_writer(void *context, int64_t row, struct span lines, const float *values);

// One process's part of a training step that several take together: a stretch of the step's
// images, or of its bags. The stretch may be empty.
struct share {
    tly_summer *sum; // NULL if the process is alone
    void *context;
    struct span rows, bags;
    int64_t all_rows, all_bags;
};

// What tly_session_run takes, and more.
struct question {
    tly_mode mode;
    const tly_feed *feeds;
    const tly_fetch *fetches;
    size_t feed_count, fetch_count;
    // Optional. The context is the feed's or the fetch's `data`.
    line_reader *line_readers[MOST_FEEDS];
    line_writer *line_writers[MOST_FETCHES];
    // Several bags that share an update. The feeds' `rows` are then the largest bag's.
    int64_t bags;
    const int64_t *bag_ends; // among the images; not needed for planning
    struct share share; // the feeds' `rows`, and `bags`, are then the most that any process has
};
tly_status session_plan_question(tly_session *session, const struct question *question);
tly_status session_answer(tly_session *session, const struct question *question);

const tly_graph *session_graph(const tly_session *session);

// The plan of the last tly_session_plan or tly_session_run, even if it did not fit; or NULL.
// It lasts until an option or the graph changes, or the same run is planned for a larger batch.
const struct plan *session_plan(const tly_session *session);

// What the pools take to run a plan, with the whole of those that reserve their share.
int64_t session_pool_bytes(const tly_session *session, const struct plan *plan);

// Fails if the last training step stopped between two of its updates.
tly_status session_check_whole(const tly_session *session);
// Whether the last run failed because the numbers, not the machine, went wrong; and then the
// largest value that it was fed, and the image that holds it.
struct mishap {
    bool happened;
    float largest_input;
    int64_t row;
};
struct mishap session_mishap(const tly_session *session);
// Whether it stopped after a subdivision had moved the running statistics.
bool session_moved_statistics(const tly_session *session);
// Fails if the last plan holds a layer that can be planned and run forward, but not trained.
tly_status session_check_kernels(const tly_session *session);

// The most threads that compute, over all devices, under the options as they are now.
int session_threads(const tly_session *session);

// Traces one step of that plan as a real run would, allocating nothing, even if it does not fit.
// Only for a session that has not run; it can only be closed afterwards.
tly_status session_rehearse(tly_session *session);

// Puts a score of the model as it stands into the trace.
tly_status session_trace_score(tly_session *session, const char *name, double value);

// A parameter's array in memory order, allocated and initialised if it is new. `node` is an owner.
// The pointer lasts until the next call that may allocate.
tly_status session_variable(tly_session *session, tly_node node, int parameter, enum role role,
                            float **values);
bool session_has_variable(const tly_session *session, tly_node node, int parameter, enum role role);

// The updates that a weight's slots missed, because they were made later: Adam corrects its bias
// by its own count. The weight must be held.
int64_t *session_missed_updates(tly_session *session, tly_node node, int parameter);

// An object of strings that is saved with checkpoints, and filled by loading one.
json_t *session_metadata(tly_session *session);

// With profile=yes: the time spent in each instruction of the last training plan, or else of the
// last plan, summed over `runs`.
struct profile {
    const struct plan *plan;
    const int64_t *nanoseconds;
    int64_t runs;
};
struct profile session_profile(const tly_session *session);

#endif
