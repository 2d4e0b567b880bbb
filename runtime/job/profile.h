// --profile: where a training step's time goes.
#ifndef JOB_PROFILE_H
#define JOB_PROFILE_H

#include "job/job.h"

// GFLOP/s on one core. It needs memory of its own, so call it before the arena is mapped.
tly_status profile_measure_sgemm(double *gigaflops);
tly_status profile_print(const struct job *job, double sgemm_gigaflops, FILE *stream);

#endif
