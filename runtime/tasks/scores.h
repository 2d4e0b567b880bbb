// A model's scores against labels. Its task does the counting; summing over ranks, the figures and
// the result are the same for all tasks.
#ifndef TASKS_SCORES_H
#define TASKS_SCORES_H

#include "tasks/prediction_table.h"
#include "tasks/ranking.h"

// Past this many classes there is no confusion matrix.
enum { MOST_CONFUSED_CLASSES = 200, MOST_ROC_CURVES = 10, MOST_FIGURES = MOST_SCORE_COLUMNS + 2 };

// These two hold only doubles, so that ranks can add them up as arrays.
struct score_totals {
    double examples;
    double judged, correct; // examples, pixels or outputs, whichever the task judges
    double loss, weight;    // the part of the loss that is a weighted mean: its sum and divisor
    double example_loss;    // the sum of the part that is a mean over examples
};
struct class_score {
    double count, predicted, correct;
    double judged; // of a yes or no: the examples for which it is not ignored
    double auc;
    double errors, squared_errors, targets, squared_targets; // the targets less the first
};

struct scores {
    const struct model *model;
    const struct order *order;
    const struct task *task; // the model's
    int64_t classes;
    bool diverged; // a loss was not finite, and that is why scoring failed

    struct score_totals totals;
    struct class_score *by_class;
    int32_t *confusion; // [true class][predicted class], or NULL
    struct ranking ranking;
    struct roc_curve curves[MOST_ROC_CURVES]; // of the first classes
    int64_t first_position; // of the order that is being added, among all that are ranked
    struct {
        double loss;
        bool is_wrong;
    } latest;      // the task sets it for each example
    json_t *worst; // the mistakes with the highest loss, if they are wanted
    void *state;   // the task's

    // The numbers at the top of `eval --json`. There are none until all examples are in.
    struct figure {
        const char *key;
        double value;
    } figures[MOST_FIGURES];
    int figure_count;
};

// Refuses a model that has nothing to score, or a key that its scores will not have (NULL is none).
tly_status scores_check(const struct model *model, const char *key);
int64_t scores_bytes(const struct model *model, const struct order *order);

// Free the scores even if this fails.
tly_status scores_begin(struct scores *scores, const struct model *model, const struct order *order,
                        struct ranks *ranks, struct console *console);
// Scores all the examples of a step that has run, and adds them to `table` unless that is NULL.
tly_status scores_add_step(struct scores *scores, struct example example,
                           struct prediction_table *table);
tly_status scores_finish(struct scores *scores, struct ranks *ranks);
void scores_free(struct scores *scores);

double scores_figure(const struct scores *scores, const char *key); // NaN if there is none
bool scores_prefer_lower(const char *key);
void scores_warn_if_no_better_than_guessing(const struct scores *scores, struct console *console);

// For tasks.
void scores_count(struct scores *scores, int64_t label, int64_t predicted);
tly_status scores_check_finite(struct scores *scores, const struct example *example);
double scores_f1(const struct scores *scores, int64_t class_index); // NaN for a class never seen
double scores_auc(const struct scores *scores, int64_t class_index);
double scores_mean_over_classes(const struct scores *scores,
                                double (*of)(const struct scores *, int64_t)); // that are not NaN
double scores_share_correct(const struct scores *scores);
double scores_commonest_count(const struct scores *scores);

// score_result.c
struct short_text text_of_figure(double value);
struct result scores_result(const struct scores *scores, bool as_json); // what `eval` prints
const char *scores_class_name(const struct scores *scores, int64_t class_index); // or NULL
json_t *scores_confusion_row(const void *scores, int64_t label);
// Its first lines, which the layout shows from a detail named "summary".
json_t *scores_summary(const struct scores *scores);
extern const struct layout scores_summary_layout[];
struct short_text scores_describe_figure(const struct scores *scores, const char *key);

#endif
