// The best epoch so far, for --keep-best and --patience.
#ifndef TRAINING_BEST_H
#define TRAINING_BEST_H

#include "tasks/scores.h"
#include "workload/workload.h"

struct best {
    const struct workload *work;
    tly_session *session;
    const char *key;           // the score that counts; NULL if none does
    int64_t step, judged_step; // both 0 until an epoch has been judged
    double score;

    struct data_name file; // that holds the best epoch, or empty
    // For a program that is to get the best weights back, whether or not they are saved.
    struct spill weights;
    bool has_weights;
};

tly_status best_check(const struct workload *work);          // before a long run
tly_status best_check_examples(const struct workload *work); // once they have been chosen
tly_status best_begin(struct best *best, const struct workload *work, tly_session *session);
// A checkpoint is saved before its evaluation, so a resumed run may have that still to do.
bool best_awaits_score(const struct best *best, int64_t step);
tly_status best_judge(struct best *best, const struct scores *scores, int64_t step);
bool best_has_lost_patience(const struct best *best);
// With --keep-best, gives the session the best epoch's weights, if there has been one.
tly_status best_restore(const struct best *best);
void best_note(const struct best *best);
json_t *best_json(const struct best *best); // NULL if there is none
void best_free(struct best *best);

#endif
