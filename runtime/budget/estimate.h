// What a run would take: a model, data and settings go in, and plans and a footprint come out. It
// changes nothing that it is given, allocates no tensor and prints nothing.
#pragma once

#include "workload/workload.h"

// The process and the machine, as a job finds them.
struct host {
    int64_t resident_bytes, address_space_bytes;
    int64_t available_bytes, commit_bytes;
    bool runs_here; // false for `plan`, whose run may be on another machine
    int ranks;      // processes that share the run
};
struct host host_measure(void);

// It owns nothing, so to ask "what if", copy one and change it.
struct scenario {
    const struct model *model;
    const struct data *data;
    struct settings settings; // a change to the mode leaves evaluation out
    struct host host;

    // Changes to try on the model and the data. Zero leaves them as they are.
    int64_t batch, subdivisions; // for bags, the batch is the pictures in one
    bool with_frozen_batchnorm, with_sgd, without_evaluation;
};

// What the whole process will hold.
struct footprint {
    int64_t limit_bytes;       // the budget, or what the system allows
    const char *limit_name;    // which of those, for messages
    int64_t overhead_bytes;    // everything that is not in the arena, and cannot be done without
    int64_t arena_bytes;       // the largest over the plans
    int64_t tensor_peak_bytes; // likewise, and these three describe that peak
    int64_t peak_by_category[CATEGORY_COUNT];
    char peak_op[sizeof(struct tensor_name)];
    enum phase peak_phase;
    int64_t needed_bytes;   // the overhead, and the largest of arena, planner's search and page
    int64_t loader_bytes;   // the loader's reservation
    int64_t optional_bytes; // of that, prefetching and cache: what the limit left over
    int64_t feature_bytes;  // of that, a frozen encoder's outputs, if they are kept in memory
    int64_t process_peak_bytes, smallest_budget_bytes;
    bool fits;
};

enum { ENCODER_PLAN = MOST_ORDERS, MOST_PLANS };

// Its plans may point to its graph, so it must stay where it is.
struct estimate {
    struct footprint footprint;
    struct session_settings session; // that the plans were made with
    struct plan *plans[MOST_PLANS];  // for each order, and for a frozen encoder; or NULL
    tly_graph graph;                 // the model's with the changes to try; unused without any
    bool owns_layers;
};

// A run that does not fit has plans and a footprint too, and is no failure. Free it either way.
tly_status estimate_run(const struct scenario *scenario, struct estimate *estimate);
void estimate_free(struct estimate *estimate);
// For callers that need no plans.
tly_status estimate_footprint(const struct scenario *scenario, struct footprint *footprint);
// Opens a session that takes the plans over, and writes `trace` unless that is NULL. If a plan does
// not fit, the session is open all the same, and TLY_NO_MEMORY comes with the cause.
tly_status estimate_open_session(struct estimate *estimate, const char *trace,
                                 tly_session **session);

// The plan that decides the peak: a frozen encoder's if there is one, or else the first order's.
static inline const struct plan *estimate_main_plan(const struct estimate *estimate) {
    const struct plan *encoder = estimate->plans[ENCODER_PLAN], *first = estimate->plans[0];
    return encoder && encoder->peak_bytes > first->peak_bytes ? encoder : first;
}

// It does not fit a device's pool, so no budget would help.
static inline bool footprint_outgrows_pool(const struct footprint *footprint) {
    return !footprint->fits && footprint->smallest_budget_bytes <= footprint->limit_bytes;
}

// ---- overhead.c
// What the process holds beside its tensors. Each figure depends on the model, the data and the
// settings alone, so `plan` gives the figures that `train` goes by.

// A scenario with its changes applied.
struct process {
    const struct scenario *scenario;
    const tly_graph *graph;
    struct data data;
    struct dataset synthetic; // its size follows the batch
    struct session_settings session;
    bool calls_blas;
};

struct loader_request overhead_loading(const struct data *data); // that takes the most memory
int64_t overhead_bytes(const struct process *process); // with the least that the loader needs
// What fitting a plan to a limit takes, before there is an arena.
int64_t overhead_search_bytes(const tly_graph *graph);
// The whole process's peak with a plan; and the least that any plan would bring it down to.
struct demand {
    int64_t as_planned, least;
};
struct demand overhead_demand(const struct process *process, int64_t overhead,
                              const struct plan *plan, bool is_first_plan);
// The largest process, in resident bytes, that may map this much more; or TOO_LARGE.
int64_t overhead_address_limit(const struct process *process, int64_t mappable);

// ---- advice.c and batch.c: what to tell someone whose run does not fit, or pays much to fit

// The largest batch that fits lies from `fits` to below `fails`.
struct batch_range {
    int64_t fits, fails;
};
// Shrinks that range with at most `probes` estimates. It looks no further than LARGEST_BATCH.
tly_status advice_find_batch(const struct scenario *scenario, const struct estimate *estimate,
                             int64_t probes, struct batch_range *range);

// Says so if a limit that the user did not give has changed the plan.
void advice_note_limit(const struct scenario *scenario, const struct estimate *estimate,
                       struct console *console);
// It makes a second estimate, if that seems worth it.
tly_status advice_suggest_freezing(const struct scenario *scenario, const struct estimate *estimate,
                                   struct console *console);
// Explains an estimate that does not fit, and adds its figures to `result`.
tly_status advice_explain_refusal(const struct scenario *scenario, const struct estimate *estimate,
                                  struct console *console, json_t **result);
