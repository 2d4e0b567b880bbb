// Scores for a target for each output: a yes or no, or a number.
#include <math.h>

#include "base/error.h"
#include "job/scores.h"
#include "ops/loss.h"

static int64_t count_outputs(const struct job *job) {
    return shape_size(job_output(job)->shape);
}

// The first example's targets, and then a step's.
static int64_t work_bytes(const struct job *job) {
    int64_t examples = order_most_examples(&job->loading.orders[job->loading.order_count - 1]);
    return size_multiply(size_multiply(1 + examples, count_outputs(job)), sizeof(float));
}

static float *targets_at(const struct scores *scores, int64_t position) {
    return (float *)scores->work + (1 + position) * scores->classes;
}

// What the loss reads. A model may show it as a probability.
static double raw_score(const struct scores *scores, int64_t position, int64_t output) {
    struct answer answer = job_answer(scores->job, scores->job->output_count - 1, position);
    double value = answer.values[output];
    if (scores->scorer != &yes_no_scorer || !(answer.node->operation->flags & SQUASHES))
        return value;
    return fmax(fmin(log(value) - log1p(-value), 100), -100);
}

static void judge(struct scores *scores, int64_t output, double value, double target) {
    struct class_score *score = &scores->by_class[output];
    bool says_yes = value > 0, is_yes = target >= 0.5;
    // Sums of squares about any one target lose no digits to a large mean.
    double shifted = target - ((const float *)scores->work)[output];
    scores->totals.judged++;
    scores->totals.correct += says_yes == is_yes;
    score->count += is_yes || scores->scorer == &number_scorer;
    score->predicted += says_yes;
    score->correct += says_yes && is_yes;
    score->errors += fabs(value - target);
    score->squared_errors += (value - target) * (value - target);
    score->targets += shifted, score->squared_targets += shifted * shifted;
}

static tly_status score_step(struct scores *scores, int order, int64_t step) {
    const struct node *loss = graph_first(scores->job->graph, "loss");
    int64_t count = order_step_examples(scores->order, step);
    TRY(dataset_read_label(scores->order->dataset, 0, scores->work));
    TRY(job_infer(scores->job, order, step, (struct pixel_listener){0}));
    for (int64_t position = 0; position < count; position++) {
        TRY(loader_read_label(scores->job->loader, position, targets_at(scores, position)));
        for (int64_t output = 0; output < scores->classes; output++) {
            double value = raw_score(scores, position, output),
                   target = targets_at(scores, position)[output];
            scores->totals.loss += value_loss(loss, value, target);
            judge(scores, output, value, target);
        }
        scores->totals.weight++;
        TRY(scores_fail_unless_finite(scores, order_example(scores->order, step, position)));
    }
    for (int64_t output = 0; scores->ranking.entries && output < scores->classes; output++) {
        for (int64_t position = 0; position < count; position++)
            scores->ranking.entries[position] =
                ranking_entry((float)raw_score(scores, position, output),
                              targets_at(scores, position)[output] >= 0.5F);
        TRY(ranking_add(&scores->ranking, output, order_first_position(scores->order, step),
                        count));
    }
    return TLY_OK;
}

static double f1_or_zero(const struct scores *scores, int64_t output) {
    return scores->by_class[output].correct > 0 ? scores_f1(scores, output) : 0;
}

static double mean_error(const struct scores *scores, int64_t output) {
    return scores->by_class[output].errors / scores->totals.examples;
}

static double root_mean_square(const struct scores *scores, int64_t output) {
    return sqrt(scores->by_class[output].squared_errors / scores->totals.examples);
}

static double explained(const struct scores *scores, int64_t output) {
    const struct class_score *score = &scores->by_class[output];
    double spread =
        score->squared_targets - score->targets * score->targets / scores->totals.examples;
    return spread > 1e-14 * score->squared_targets ? 1 - score->squared_errors / spread
                                                   : score->squared_errors == 0;
}

const struct scorer yes_no_scorer = {
    "auc",         "yes",
    .ranks = true, .columns = {{"f1", "f1", f1_or_zero}, {"auc", "auc", scores_auc}},
    count_outputs, work_bytes,
    score_step,
};

const struct scorer number_scorer = {
    "rmse",
    "count",
    .columns = {{"mae", "mae", mean_error},
                {"rmse", "rmse", root_mean_square},
                {"r2", "r2", explained}},
    count_outputs,
    work_bytes,
    score_step,
};
