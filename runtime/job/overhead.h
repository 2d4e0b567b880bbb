// What the process holds beside its tensors. Each figure depends on the model, the data and the
// options alone, so that `plan` and `train` agree to the byte. The job needs a session.
#ifndef JOB_OVERHEAD_H
#define JOB_OVERHEAD_H

#include "job/job.h"

struct host overhead_measure_host(void);

// With the least that the loader needs, and with OpenBLAS's buffers if `blas`.
int64_t overhead_bytes(const struct job *job, bool blas);
// What fitting a plan to a limit takes, before there is an arena.
int64_t overhead_search_bytes(const struct job *job);
// What writing the page of a run takes, once the arena and the loader are gone.
int64_t overhead_report_bytes(const struct plan *plan);
// The largest process, in resident bytes, that `ulimit -v` leaves room for; TOO_LARGE without one.
int64_t overhead_address_limit(const struct job *job, bool blas);

#endif
