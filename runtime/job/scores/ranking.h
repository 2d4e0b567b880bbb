// The exact area under each class's ROC curve, which takes every example's score.
#ifndef JOB_SCORES_RANKING_H
#define JOB_SCORES_RANKING_H

#include "base/spill.h"
#include "job/ranks.h"

struct ranking {
    struct spill spill; // [class][example]
    int64_t examples;
    uint32_t *entries; // room for one class's; NULL if nothing is ranked
};

int64_t ranking_bytes(int64_t classes, int64_t examples);
tly_status ranking_open(struct ranking *ranking, int64_t classes, int64_t examples);
uint32_t ranking_entry(float score, bool is_positive);
// Files the first `count` of the entries as those of the examples from `first` on.
tly_status ranking_add(const struct ranking *ranking, int64_t class_index, int64_t first,
                       int64_t count);
// NaN unless the class has both positives and negatives.
tly_status ranking_area(const struct ranking *ranking, int64_t class_index, struct ranks *ranks,
                        double *area);
void ranking_close(struct ranking *ranking);

#endif
