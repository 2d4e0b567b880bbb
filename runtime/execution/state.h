// The state of a session and of a run, shared by the files of this folder.
#pragma once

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
    int64_t graph_version; // when the cache of plans was last checked
    int node_count;        // likewise
    int announced_nodes;

    struct session_settings settings;
    struct provenance provenance;
    json_t *metadata;
    int64_t step, compilations, extensions, uses;
    bool half_updated, moved_statistics; // by a step that has not ended
    struct divergence divergence;        // of the last run
    char *description;

    struct allocator allocator;
    struct processor processors[MOST_DEVICES], tower_team;
    struct processor lone_processors[MOST_DEVICES]; // the same, on one thread
    int blas_threads;                               // that OpenBLAS has address space for

    struct variable *variables;
    struct allocation *variable_allocations;
    int variable_count;
    struct parameter_state {
        int places[ROLE_COUNT]; // among the variables, from 1; or 0
        int64_t missed_updates;
    } (*parameters)[MOST_PARAMETERS]; // by node
    int indexed_nodes;
    size_t variable_capacity, allocation_capacity, node_capacity;

    struct compiled_plan *plans[MOST_CACHED_PLANS], *last;
    struct compiled_plan *resident; // the plan whose whole-run buffers are allocated
    bool prepared;                  // and its packed weights are up to date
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
#define INCOMPLETE_REQUEST "a run takes a session, a mode, and arrays of feeds and fetches"
tly_status check_training(const struct plan *plan, bool running);

// plans.c
// Sets session->last. With `exact`, a plan for more rows will not do.
tly_status find_plan(tly_session *session, const struct plan_request *request, bool exact);
void forget_plans(tly_session *session);
// What each pool must hold to run a plan, beside the variables that the session has.
void plan_needs(const tly_session *session, const struct plan *plan, int64_t bytes[MOST_DEVICES]);

// run.c
void stop_threads(tly_session *session);

// ---- One walk through a plan, and where in it the operands are

enum edge { EDGE_FIRST, EDGE_LAST };

// One iteration of a loop. The outermost round is the whole run.
struct round {
    const struct round *outer;
    int loop;
    struct span rows; // among those that are fed
    int64_t number;
    int band;
    bool is[2]; // its loop's first round, and its last
};

struct run {
    tly_session *session;
    struct compiled_plan *compiled;
    const struct plan *plan;
    const tly_request *request;
    struct share share;
    int64_t rows, step;
    const struct round *round; // the innermost
    bool diagnosing;           // looks for the first value that is not finite
    double loss, label_weights[MOST_FEEDS];
};

// The round of that loop; the whole run's if it is not inside it.
static inline const struct round *round_of(const struct run *run, int loop) {
    const struct round *round = run->round;
    while (round->loop != loop && round->outer)
        round = round->outer;
    return round;
}

static inline const struct processor *
processor_for(const struct run *run, const struct instruction *instruction, int device) {
    const tly_session *session = run->session;
    return &(instruction->alone ? session->lone_processors
                                : session->processors)[device == TOWERS ? 0 : device];
}

// executor.c
tly_status execute(struct run *run);
void release_resident(tly_session *session);
void take_resident(struct run *run); // the buffers that keep-all holds between runs

// operands.c
// What an instruction touches of an operand in this round: in each of `rows`, some lines.
struct extent {
    int64_t rows, bytes; // the bytes are one row's
    int towers;
    struct span lines;
    int64_t first_row, first_byte; // in the caller's array, and in its row
};
struct extent extent_of(const struct run *, const struct instruction *, const struct operand *);
// `row` counts within the round, so each tower's first has the tower's number.
void *address_of(const struct run *, const struct instruction *, const struct operand *,
                 int64_t row);
// What a tower's stage is called with. A band's node is put in `band_node`.
struct call call_for(const struct run *, const struct instruction *, int tower,
                     struct node *band_node);

// instructions.c
tly_status perform(struct run *run, const struct instruction *instruction);

// sharing.c
// Adds in the other processes' values, if there are any.
tly_status sum_over_processes(const struct run *run, tly_type type, void *values, int64_t count);
bool skips_instruction(const struct run *run, const struct instruction *instruction);
// Before and after a step, so that running statistics end as if one process had run every bag.
void split_statistics(const struct run *run);
tly_status join_statistics(const struct run *run);

// watch.c
tly_status watch(struct run *run, const struct instruction *instruction);

// announce.c
void announce_plan(const struct run *run); // with the layers, and whether they extend the session
void announce_run(const struct run *run);
void announce_operation(const struct run *run, const struct instruction *instruction);
void announce_step(const struct run *run, int64_t duration_ns);
