// A session's insides, shared by the files of this folder.
#ifndef EXECUTION_STATE_H
#define EXECUTION_STATE_H

#include "execution/session.h"
#include "memory/allocator.h"

enum { MOST_CACHED_PLANS = 64 };

struct pool_options {
    bool reserves;
    int64_t bytes; // its limit, or 0
};

struct settings {
    struct plan_options plan; // its processor's threads are derived from `threads`
    int threads;
    int64_t budget, overhead; // no budget is 0
    struct pool_options pools[MOST_DEVICES];
    int64_t seed, first_traced_step, last_traced_step;
    bool profile;
};

// A plan, with what running it needs.
struct compiled_plan {
    struct plan *plan;
    struct plan_limits limits;
    int64_t compile_ns, last_used;
    bool announced;                 // in the trace
    struct allocation *allocations; // for each buffer
    struct allocation *variables;   // for each of its variables, once it has run
    int64_t *nanoseconds, runs;     // for each instruction
};

struct tly_session {
    const tly_graph *graph;
    int64_t graph_version; // as last seen, with
    int node_count;
    int announced_nodes;

    struct settings settings;
    json_t *metadata;
    int64_t step, compilations, extensions, uses;
    bool half_updated, moved_statistics; // by a step that has not ended
    bool diverged;                       // the last run

    struct allocator allocator;
    struct processor processors[MOST_DEVICES], tower_team;
    int blas_threads; // for which there was room

    struct variable *variables;
    struct allocation *variable_allocations;
    int variable_count;
    int (*variable_index)[MOST_PARAMETERS][ROLE_COUNT]; // by node; one more than the index, or 0
    int indexed_nodes;

    struct compiled_plan *plans[MOST_CACHED_PLANS], *last;
    struct compiled_plan *resident; // whose whole-run buffers are allocated
};

// variables.c
tly_status hold_variable(tly_session *session, const struct variable *variable,
                         struct allocation *allocation);
bool holds_variable(const tly_session *session, const struct variable *variable);
// How many updates a weight's optimizer slots missed, because they were made after them.
tly_status note_late_start(tly_session *session, const struct variable *variable);
int64_t updates_missed(const tly_session *session, const struct variable *weight);
void release_variables(tly_session *session);

// pools.c
struct plan_limits session_limits(const tly_session *session);
// Makes each device's pool at least that large.
tly_status size_pools(tly_session *session, const int64_t bytes[MOST_DEVICES]);
// Explains a plan that does not fit, to the caller and in the trace.
tly_status refuse_plan(tly_session *session, const struct compiled_plan *compiled);

// request.c
tly_status read_request(const tly_session *session, tly_mode mode, const tly_feed *feeds,
                        size_t feed_count, const tly_fetch *fetches, size_t fetch_count,
                        struct plan_request *request);
tly_status check_training(const struct plan *plan, bool running);

// plans.c
// Sets session->last. With `exact`, a plan for more rows will not do.
tly_status find_plan(tly_session *session, const struct plan_request *request, bool exact);
void forget_plans(tly_session *session);
// What each pool must hold to run a plan, beside the variables that the session has.
void plan_needs(const tly_session *session, const struct plan *plan, int64_t bytes[MOST_DEVICES]);

// executor.c
struct run {
    tly_session *session;
    struct compiled_plan *compiled;
    const tly_feed *feeds;
    const tly_fetch *fetches;
    int64_t rows, step;
    bool diagnosing; // looks for the first value that is not finite
    bool diverged;
    double loss;

    // Where it is: the pass's images within the batch, and the round's within the pass.
    struct span pass, round;
};
tly_status execute(struct run *run);
// The buffers that keep-all holds between runs.
void take_resident(struct run *run);
void release_resident(tly_session *session);

// instructions.c
tly_status perform(struct run *run, const struct instruction *instruction);

// announce.c
void announce_plan(const struct run *run); // with the layers, and whether they extend the session
void announce_run(const struct run *run);
void announce_operation(const struct run *run, const struct instruction *instruction);
void announce_step(const struct run *run, int64_t duration_ns);

// session.c
// Takes "cpu:N." off the front of a key and returns N; or NONE.
int device_prefix(const char **key);

// run.c
void stop_threads(tly_session *session);

#endif
