// Scores for one class an example.
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "job/scores.h"
#include "ops/loss.h"

static int64_t count_classes(const struct job *job) {
    return size_min(shape_size(job_output(job)->shape), MOST_CLASSES);
}

// Each example's log total.
static int64_t work_bytes(const struct job *job) {
    return size_multiply(order_most_examples(&job->loading.orders[job->loading.order_count - 1]),
                         sizeof(struct log_total));
}

// As the loss line has it, with its weights and smoothing.
static void add_loss(struct scores *scores, struct answer answer, int32_t label,
                     struct log_total log_total) {
    const struct node *loss = graph_first(scores->job->graph, "loss");
    double smoothing = loss ? ((const struct loss_settings *)loss->settings)->smoothing : 0;
    double weight = loss ? loss_class_weight(loss, label) : 1;
    scores->totals.weight += weight;
    scores->totals.loss -=
        (1 - smoothing) * weight * answer_log_probability(answer, label, log_total);
    for (int32_t class_index = 0; smoothing > 0 && class_index < scores->classes; class_index++)
        scores->totals.loss -= smoothing / (double)scores->classes *
                               loss_class_weight(loss, class_index) *
                               answer_log_probability(answer, class_index, log_total);
}

static tly_status score_example(struct scores *scores, int64_t step, int64_t position) {
    const struct dataset *dataset = scores->order->dataset;
    int64_t example = order_example(scores->order, step, position);
    struct answer answer = job_answer(scores->job, scores->job->output_count - 1, position);
    int32_t label = dataset_label(dataset, example);
    int64_t predicted = answer_class(answer);
    if (label >= scores->classes || answer_is_class(answer))
        return FAIL(TLY_INVALID, "%s: the output, %s, has no score for class %" PRId32,
                    dataset_example_name(dataset, example).text, answer.node->name, label);
    add_loss(scores, answer, label,
             ((struct log_total *)scores->work)[position] = answer_log_total(answer));
    scores->totals.judged++;
    scores->totals.correct += predicted == label;
    scores->by_class[label].count++;
    scores->by_class[label].correct += predicted == label;
    if (predicted < scores->classes)
        scores->by_class[predicted].predicted++;
    if (scores->confusion)
        scores->confusion[label * scores->classes + predicted]++;
    return scores_fail_unless_finite(scores, example);
}

static tly_status score_step(struct scores *scores, int order, int64_t step) {
    const struct job *job = scores->job;
    TRY(job_infer(scores->job, order, step, (struct pixel_listener){0}));
    int64_t count = order_step_examples(scores->order, step);
    for (int64_t position = 0; position < count; position++)
        TRY(score_example(scores, step, position));
    for (int64_t class_index = 0; scores->ranking.entries && class_index < scores->classes;
         class_index++) {
        for (int64_t position = 0; position < count; position++)
            scores->ranking.entries[position] = ranking_entry(
                (float)answer_log_probability(job_answer(job, job->output_count - 1, position),
                                              class_index,
                                              ((struct log_total *)scores->work)[position]),
                dataset_label(scores->order->dataset,
                              order_example(scores->order, step, position)) == class_index);
        TRY(ranking_add(&scores->ranking, class_index, order_first_position(scores->order, step),
                        count));
    }
    return TLY_OK;
}

static double recall(const struct scores *scores, int64_t class_index) {
    return scores->by_class[class_index].correct / scores->by_class[class_index].count;
}

const struct scorer class_scorer = {
    "accuracy",
    "count",
    .ranks = true,
    .confuses = true,
    .columns = {{"accuracy", "balanced_accuracy", recall},
                {"f1", "f1", scores_f1},
                {"auc", "auc", scores_auc}},
    count_classes,
    work_bytes,
    score_step,
};
