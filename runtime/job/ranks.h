// A job that is one of several processes. Alone, it is rank 0 of 1, and all of this does nothing.
#ifndef JOB_RANKS_H
#define JOB_RANKS_H

#include <limits.h>
#include <stdbool.h>

#include "tensortally.h"

enum { MOST_RANKS = 1024 };

struct ranks {
    int rank, count;
    tly_summer *sum;
    void *context;
    int64_t bytes, exchanges; // summed so far
    bool another_failed;
    bool stopped;         // some rank was asked to, as of the last step
    char trace[PATH_MAX]; // this rank's
};

tly_summer ranks_sum; // its context is the ranks

struct job;
bool job_leads(const struct job *job); // it is the one that saves
// In this order: once the model is read, before planning, and when all is ready for the first step.
tly_status job_agree_on_model(struct job *job);
tly_status job_agree_on_machine(struct job *job);
tly_status job_agree_on_run(const struct job *job);
// Sums the loss, and finds out whether to stop.
tly_status job_end_step(const struct job *job, double *loss);

#endif
