// The exact area under each class's ROC curve, which takes every example's score.
#ifndef TASKS_RANKING_H
#define TASKS_RANKING_H

#include "base/ranks.h"
#include "base/spill.h"

struct ranking {
    struct spill spill; // [class][example]
    int64_t classes, examples, batch;
    uint64_t *step_entries; // [class][position]; NULL if nothing is ranked
};

// False and true positive rates, at thresholds that lie at least 1 / ROC_STEPS apart along it.
enum { ROC_STEPS = 64 };
struct roc_curve {
    int count;
    float points[2 * ROC_STEPS + 2][2];
};

int64_t ranking_bytes(int64_t classes, int64_t examples, int64_t batch);
tly_status ranking_open(struct ranking *ranking, int64_t classes, int64_t examples, int64_t batch);
void ranking_set(struct ranking *ranking, int64_t class_index, int64_t position, double score,
                 bool is_positive);
// Stores a step's first `count` positions as the examples from `first` on.
tly_status ranking_store(struct ranking *ranking, int64_t first, int64_t count);
// NaN unless the class has both positives and negatives. `curve` may be NULL.
tly_status ranking_area(const struct ranking *ranking, int64_t class_index, struct ranks *ranks,
                        double *area, struct roc_curve *curve);
void ranking_close(struct ranking *ranking);

#endif
