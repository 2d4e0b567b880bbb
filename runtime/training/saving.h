// When and where training writes its checkpoints.
#ifndef TRAINING_SAVING_H
#define TRAINING_SAVING_H

#include "workload/workload.h"

struct saving {
    const struct workload *work;
    tly_session *session;
    int64_t step;    // the last one saved, or -1
    int reservation; // a file that holds disk space for the next save, or -1
    bool failed;
};

tly_status saving_check(const struct workload *work); // that the file can be written
struct saving saving_for(const struct workload *work, tly_session *session);

// All of these do nothing without --save.
tly_status saving_reserve(struct saving *saving); // so that a full disk shows now
tly_status saving_write(struct saving *saving, int64_t step);
// For a run that has failed after `step`. It never replaces a checkpoint that may be the better.
void saving_rescue(struct saving *saving, int64_t step);
void saving_note(const struct saving *saving); // says what was saved last
void saving_release(struct saving *saving);    // harmless if it is zeros

#endif
