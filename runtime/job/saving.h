// When and where `train` writes its checkpoints.
#ifndef JOB_SAVING_H
#define JOB_SAVING_H

#include "job/job.h"

struct saving {
    const struct job *job;
    int64_t step; // the last one saved, or -1
    int room;     // holds disk space for the next save, or is -1
    bool failed;
};

struct saving saving_for(const struct job *job);
// These two find out now what would otherwise fail after hours. The second needs a started job.
tly_status saving_try_path(const struct saving *saving);
tly_status saving_reserve(struct saving *saving);
// All of these do nothing without --save.
tly_status saving_write(struct saving *saving, int64_t step);
// For a run that has failed after `step`. It never replaces a checkpoint that may be the better.
void saving_rescue(struct saving *saving, int64_t step);
void saving_note(const struct saving *saving); // says what was saved last
void saving_release(struct saving *saving);

#endif
