// --keep-best and --patience. What they know is in the session's metadata, and so in checkpoints.
#ifndef JOB_BEST_H
#define JOB_BEST_H

#include "job/scores.h"

const char *best_key(const struct options *options); // the score that counts; NULL if none does
tly_status best_check(const struct job *job);        // before a long run
tly_status best_begin(const struct job *job);        // once it has started
// A checkpoint is saved before its evaluation, so a resumed run may have that still to do.
bool best_is_owed(const struct job *job, int64_t step);
tly_status best_judge(const struct scores *scores, int64_t step);
bool best_has_lost_patience(const struct job *job);
void best_note(const struct job *job);
json_t *best_json(const struct job *job); // NULL if there is none

#endif
