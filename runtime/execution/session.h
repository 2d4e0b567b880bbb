// What jobs and the weight files need of a session, beyond the public header.
#pragma once

#include <jansson.h>

#include "base/hash_set.h"
#include "base/spill.h"
#include "settings/settings.h"

// One process's part of a training step that several take together: a range of the step's
// images, or of its bags. The range may be empty.
struct share {
    tly_summer *sum; // NULL if the process is alone
    void *context;
    struct span rows, bags;
    int64_t all_rows, all_bags;
};

// The request's `rows` and `bags` are the most that any process has.
tly_status session_run_shared(tly_session *session, const tly_request *request, struct share share);

// ---- Planning needs no session

tly_status read_request(const tly_graph *graph, const tly_request *request, bool is_shared,
                        struct plan_request *result);
// The plan that a new session with these settings, which have a budget, would make; after
// `training`, unless that is NULL. One that does not fit is no failure.
tly_status plan_without_session(const tly_graph *graph, const struct session_settings *settings,
                                const struct plan_request *request, const struct plan *training,
                                struct plan **plan);
// Fails if it holds a layer that can be planned and run forward, but not trained.
tly_status plan_check_kernels(const struct plan *plan);
// What the pools take to run a plan, with the whole of those that reserve their share.
int64_t plan_pool_bytes(const struct session_settings *settings, const struct plan *plan);
// The most threads that compute, over all devices.
int computing_threads(const tly_graph *graph, const struct session_settings *settings);

// ---- Sessions

void session_configure(tly_session *session, const struct session_settings *settings);
const struct session_settings *session_settings(const tly_session *session);
// Takes over a plan that was made for its graph and settings, and refuses it if it does not fit.
tly_status session_adopt_plan(tly_session *session, struct plan *plan);

// Gives back the memory of its plans, and keeps its variables.
void session_release_arena(tly_session *session);
// Gives back its variables too, and starts again from step 0.
void session_release_all(tly_session *session);
// After session_release_all: changes to another graph, which it then owns, and clears the metadata.
void session_take_graph(tly_session *session, tly_graph *graph);

const tly_graph *session_graph(const tly_session *session);

// The plan of the last tly_session_plan or tly_session_run, even if it did not fit; or NULL.
// It lasts until an option or the graph changes, or the same run is planned for a larger batch.
const struct plan *session_plan(const tly_session *session);

// Fails if the last training step stopped between two of its updates.
tly_status session_check_whole(const tly_session *session);
// Whether the last run failed because a value was not finite; and then the largest value that it
// was fed, and the image that holds it.
struct divergence {
    bool happened;
    float largest_input;
    int64_t row;
};
struct divergence session_divergence(const tly_session *session);
// Whether it failed after a subdivision had already updated the running statistics.
bool session_moved_statistics(const tly_session *session);

// Traces one step of that plan as a real run would, allocating nothing, even if it does not fit.
// Only for a session that has not run; it can only be closed afterwards. `visit`, unless it
// is NULL, is given each event too.
tly_status session_dry_run(tly_session *session, void (*visit)(void *, const struct event *),
                           void *context);

// Puts a score of the model as it stands into the trace.
tly_status session_trace_score(tly_session *session, const char *name, double value);

// A parameter's array in memory order, allocated and initialised if it is new. `node` is an owner.
// The pointer lasts until the next call that may allocate.
tly_status session_variable(tly_session *session, tly_node node, int parameter, enum role role,
                            float **values);
bool session_has_variable(const tly_session *session, tly_node node, int parameter, enum role role);

// Copies all of its weights and running statistics, and no optimizer slot.
enum spill_direction { TO_SPILL, FROM_SPILL };
int64_t session_weight_bytes(const tly_session *session);
tly_status session_copy_weights(tly_session *session, const struct spill *spill,
                                enum spill_direction direction);

// The updates that a weight's slots missed, because they were made later: Adam corrects its bias
// by its own count. The weight must be held.
int64_t *session_missed_updates(tly_session *session, tly_node node, int parameter);

// An object of strings that is saved with checkpoints, and filled by loading one.
json_t *session_metadata(tly_session *session);

// Where a session's weights came from, and where they have gone. A checkpoint holds the first two.
struct provenance {
    struct hash_set trained;   // the pictures that they learnt from
    bool incomplete;           // they also learnt from data that nobody recorded
    uint64_t source;           // the output_identity() of the file that was loaded last
    struct hash_set own_files; // and of those that this run has saved or resumed
};
struct provenance *session_provenance(tly_session *session);

// With profile=yes: the time spent in each instruction of the last training plan, or else of the
// last plan, summed over `runs`.
struct step_times {
    const struct plan *plan;
    const int64_t *nanoseconds;
    int64_t runs;
};
struct step_times session_profile(const tly_session *session);
