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
    int64_t began, saved, asked; // when, in nanoseconds; the last is of saving_is_due
};

// Without --save, training on real data gets the first free MODEL.run-N.safetensors.
tly_status saving_choose_name(struct workload *work);
// Takes that name, or the next, so that a run beside this one takes another.
void saving_claim_name(struct workload *work);
tly_status saving_check(const struct workload *work); // that the file can be written
struct saving saving_for(const struct workload *work, tly_session *session);

// Call it after each step. A run loses at most ten minutes, or a third of its time so far.
bool saving_is_due(struct saving *saving, int64_t step, int64_t now);

// All of these do nothing if there is no file to save to.
tly_status saving_reserve(struct saving *saving); // so that a full disk shows now
tly_status saving_write(struct saving *saving, int64_t step);
// For a run that has failed after `step`. It never replaces a checkpoint that may be the better.
void saving_rescue(struct saving *saving, int64_t step);
void saving_note(const struct saving *saving); // says what was saved last
void saving_end(struct saving *saving);        // harmless if it is zeros

#endif
