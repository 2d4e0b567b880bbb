// A model's scores against labels. Its task does the counting; summing over ranks, the figures and
// the result are the same for all tasks.
#pragma once

#include "base/ranks.h"
#include "base/spill.h"
#include "data/csv_writer.h"
#include "tasks/task.h"

// ---- ranking.c
// The exact area under each class's ROC curve, which takes every example's score.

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

// ---- prediction_table.c
// The table of --predictions: a row for each example. Rows wait in a temporary file, so that a run
// that does not finish leaves an earlier table as it was.

struct prediction_table {
    struct csv_writer writer; // has no stream unless the table is open
    int64_t fold;             // from 1, for a column of that name; or 0
};

// For tasks.
void cells_put_number(struct cells cells, const char *column, double number);
// The column is PREFIX_NAME, or PREFIX_INDEX if `name` is NULL.
void cells_put_for_class(struct cells cells, const char *prefix, const char *name, int64_t index,
                         double number);

// These do nothing without --predictions. Opening does nothing the second time.
tly_status prediction_table_open(struct prediction_table *table, const struct model *model,
                                 const struct settings *settings, const struct ranks *ranks);
tly_status prediction_table_add(struct prediction_table *table, struct judged_example judged);
tly_status prediction_table_write(struct prediction_table *table, struct console *console);
void prediction_table_close(struct prediction_table *table);

// ---- scores.c

// Past this many classes there is no confusion matrix.
enum {
    MOST_CONFUSED_CLASSES = 200,
    MOST_MISTAKES = 10,
    MOST_ROC_CURVES = 10,
    MOST_FIGURES = MOST_SCORE_COLUMNS + 2
};

// These two hold only doubles, so that ranks can add them up as arrays.
struct score_totals {
    double examples;
    double judged, correct; // counts of examples, pixels or outputs, depending on the task
    double loss, weight;    // the part of the loss that is a weighted mean: its sum and divisor
    double example_loss;    // the sum of the part that is a mean over examples
};
struct class_score {
    double count, predicted, correct;
    double judged; // for a yes-or-no output: the examples whose target is not ignored
    double auc;    // under the ROC curve; for boxes, under that of precision against recall
    double errors, squared_errors, targets, squared_targets; // targets are less the first one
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
    double worst_losses[MOST_MISTAKES + 1];
    void *state; // the task's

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
