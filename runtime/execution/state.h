// A session's insides, shared by the files of this folder.
#ifndef EXECUTION_STATE_H
#define EXECUTION_STATE_H

#include "execution/session.h"
#include "memory/allocator.h"
#include "ops/file_order.h"

enum { MOST_CACHED_PLANS = 64 };

// A plan, with what running it needs.
struct compiled_plan {
    struct plan *plan;
    struct plan_limits limits;
    int64_t last_used;
    bool announced;                 // in the trace
    struct allocation *allocations; // for each buffer
    int64_t *nanoseconds, runs;     // for each instruction
};

struct tly_session {
    const tly_graph *graph;
    tly_graph *own_graph;  // the same, if a job left it; or NULL
    int64_t graph_version; // as last seen, with
    int node_count;
    int announced_nodes;

    struct session_settings settings;
    struct provenance provenance;
    json_t *metadata;
    int64_t step, compilations, extensions, uses;
    bool half_updated, moved_statistics; // by a step that has not ended
    struct mishap mishap;                // of the last run
    char *description;

    struct allocator allocator;
    struct processor processors[MOST_DEVICES], tower_team;
    struct processor lone_processors[MOST_DEVICES]; // the same, without their teams
    int blas_threads;                               // for which there was room

    struct variable *variables;
    struct allocation *variable_allocations;
    int variable_count;
    struct parameter_state {
        int places[ROLE_COUNT]; // among the variables, from 1; or 0
        int64_t missed_updates;
    } (*parameters)[MOST_PARAMETERS]; // by node
    int indexed_nodes;

    struct compiled_plan *plans[MOST_CACHED_PLANS], *last;
    struct compiled_plan *resident; // whose whole-run buffers are allocated
    bool prepared;                  // and those of them that last are up to date
};

// variables.c
tly_status hold_variable(tly_session *session, const struct variable *variable,
                         struct allocation *allocation);
bool holds_variable(const tly_session *session, const struct variable *variable);
void release_variables(tly_session *session);

// pools.c
struct plan_limits settings_limits(const struct session_settings *settings); // under a budget
struct plan_limits session_limits(const tly_session *session);
// Makes each device's pool at least that large.
tly_status size_pools(tly_session *session, const int64_t bytes[MOST_DEVICES]);
// Explains a plan that does not fit, to the caller and in the trace.
tly_status refuse_plan(tly_session *session, const struct compiled_plan *compiled);

// request.c
tly_status check_training(const struct plan *plan, bool running);

// plans.c
// Sets session->last. With `exact`, a plan for more rows will not do.
tly_status find_plan(tly_session *session, const struct plan_request *request, bool exact);
void forget_plans(tly_session *session);
// What each pool must hold to run a plan, beside the variables that the session has.
void plan_needs(const tly_session *session, const struct plan *plan, int64_t bytes[MOST_DEVICES]);

// executor.c
void release_resident(tly_session *session);

// run.c
void stop_threads(tly_session *session);

#endif
