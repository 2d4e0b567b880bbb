// Evaluation: a model's scores against labels. Each kind of label has a scorer, which counts;
// going through the data, summing over ranks and printing are the same for all.
#ifndef JOB_SCORES_H
#define JOB_SCORES_H

#include "detection/precision.h"
#include "job/answer.h"
#include "job/scores/ranking.h"

// Past this many classes there is no confusion matrix.
enum { MOST_CONFUSED_CLASSES = 200, MOST_SCORE_COLUMNS = 3 };

// These two hold only doubles, so that ranks can add them up as arrays.
struct score_totals {
    double examples, judged,
        correct;         // the last two count pixels or outputs, where those are judged
    double loss, weight; // a sum, and its divisor
    double example_loss; // a sum over examples, beside that
};
struct class_score {
    double count, predicted, correct;
    double auc;
    double errors, squared_errors, targets, squared_targets; // the targets less the first
};

struct scores {
    const struct scorer *scorer;
    struct job *job;
    const struct order *order;
    int64_t classes;
    bool diverged; // that is why gathering failed
    struct score_totals totals;
    struct class_score *by_class;
    int32_t *confusion; // [true class][predicted class], or NULL
    struct ranking ranking;
    struct precision *precision;
    void *work;      // the scorer's
    json_t *figures; // the numbers at the top of `eval --json`, once all is gathered
};

struct scorer {
    const char *headline, *counted; // the figure that an epoch's line gives; a heading
    bool ranks, confuses;
    struct score_column {
        const char *key, *mean_key; // of each class's figure, and of their mean; NaNs are left out
        double (*of)(const struct scores *scores, int64_t class_index);
    } columns[MOST_SCORE_COLUMNS];
    int64_t (*classes)(const struct job *job);
    int64_t (*work_bytes)(const struct job *job); // may be NULL
    tly_status (*score_step)(struct scores *scores, int order, int64_t step);
};
extern const struct scorer class_scorer, yes_no_scorer, number_scorer, mask_scorer, box_scorer;

int64_t scores_bytes(const struct job *job); // 0 for a job that evaluates nothing
// Refuses a model that has nothing to score, or a key that its scores will not have (NULL is none).
tly_status scores_check(const struct job *job, const char *key);
// Goes through one of the job's orders, or until training is interrupted. Free `scores` either way.
tly_status scores_gather(struct job *job, int order, struct scores *scores);
void scores_free(struct scores *scores);
double scores_figure(const struct scores *scores, const char *key); // NaN if there is none
bool scores_prefer_lower(const char *key);
tly_status scores_fail_unless_finite(struct scores *scores, int64_t example);
// For scorers' columns. F1 is NaN for a class that is neither true nor predicted anywhere.
double scores_f1(const struct scores *scores, int64_t class_index);
double scores_auc(const struct scores *scores, int64_t class_index);

// scores/print.c
void scores_warn_if_trivial(const struct scores *scores);
void scores_print_figure(const struct scores *scores, const char *key, FILE *stream);
void scores_print_summary(const struct scores *scores);
tly_status scores_print(const struct scores *scores);
tly_status scores_print_json(const struct scores *scores); // with no newline

#endif
