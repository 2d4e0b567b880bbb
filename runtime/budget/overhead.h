// What the process holds beside its tensors. Each figure depends on the model, the data and the
// settings alone, so `plan` gives the figures that `train` goes by.
#ifndef BUDGET_OVERHEAD_H
#define BUDGET_OVERHEAD_H

#include "budget/estimate.h"

// A scenario with its changes applied.
struct process {
    const struct scenario *scenario;
    const tly_graph *graph;
    struct loader_request loading;
    struct dataset synthetic; // that data has so many batches, so it changes with the batch
    struct session_settings session;
    bool calls_blas;
};

struct loader_request overhead_loading(const struct process *process); // that takes the most memory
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

#endif
