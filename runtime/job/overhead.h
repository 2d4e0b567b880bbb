// What the process holds beside its tensors. Each figure depends on the model, the data and the
// options alone, so `plan` gives the figures that `train` goes by. The job needs a session.
#ifndef JOB_OVERHEAD_H
#define JOB_OVERHEAD_H

#include "job/job.h"

struct host overhead_measure_host(void);

// With the least that the loader needs, and with OpenBLAS's buffers if `blas`.
int64_t overhead_bytes(const struct job *job, bool blas);
// What fitting a plan to a limit takes, before there is an arena.
int64_t overhead_search_bytes(const struct job *job);
// The whole process's peak with a plan; and the least that any plan would bring it down to.
struct demand {
    int64_t as_planned, least;
};
struct demand overhead_demand(const struct job *job, const struct plan *plan, bool is_main_plan);
// The largest process, in resident bytes, that may map this much more, or TOO_LARGE.
int64_t overhead_address_limit(const struct job *job, int64_t mappable, bool blas);

#endif
