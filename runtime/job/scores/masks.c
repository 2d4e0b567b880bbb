// Scores for a class for each pixel, taken a line at a time.
#include <math.h>

#include "base/error.h"
#include "job/scores.h"
#include "ops/loss.h"

struct work {
    int64_t position; // of the example that the sums are of
    double sums[];    // for each class, of p times y and of p plus y; then a line of labels
};

static int64_t count_classes(const struct job *job) {
    return job_output(job)->shape.channels;
}

static int64_t work_bytes(const struct job *job) {
    int64_t line = size_multiply(job->datasets[0]->request.labels.mask_size.width, sizeof(int32_t));
    return size_add(size_add(sizeof(struct work), line),
                    size_multiply(count_classes(job), 2 * sizeof(double)));
}

static double dice_weight(const struct node *loss) {
    return ((const struct loss_settings *)loss->settings)->dice;
}

// The loss's own Dice term is each picture's, and is of probabilities.
static void end_example(struct scores *scores) {
    double *sums = ((struct work *)scores->work)->sums,
           weight = dice_weight(graph_first(scores->job->graph, "loss"));
    for (int64_t class_index = 0; class_index < scores->classes; class_index++, sums += 2) {
        scores->totals.example_loss +=
            weight * (1 - (2 * sums[0] + 1) / (sums[1] + 1)) / (double)scores->classes;
        sums[0] = sums[1] = 0;
    }
}

static void score_pixel(struct scores *scores, const struct node *loss, struct answer pixel,
                        int32_t label) {
    double *sums = ((struct work *)scores->work)->sums;
    struct log_total log_total = answer_log_total(pixel);
    double weight = loss_class_weight(loss, label);
    int64_t predicted = 0;
    for (int64_t class_index = 0; class_index < pixel.count; class_index++) {
        predicted = pixel.values[class_index] > pixel.values[predicted] ? class_index : predicted;
        double probability =
            dice_weight(loss) > 0 ? exp(answer_log_probability(pixel, class_index, log_total)) : 0;
        sums[2 * class_index] += class_index == label ? probability : 0;
        sums[2 * class_index + 1] += probability + (class_index == label);
    }
    scores->totals.loss -= weight * answer_log_probability(pixel, label, log_total);
    scores->totals.weight += weight;
    scores->totals.judged++;
    scores->totals.correct += predicted == label;
    scores->by_class[label].count++;
    scores->by_class[label].correct += predicted == label;
    scores->by_class[predicted].predicted++;
}

static tly_status take(void *context, struct pixel_run run) {
    struct scores *scores = context;
    struct work *work = scores->work;
    const struct node *loss = graph_first(scores->job->graph, "loss"),
                      *output = job_output(scores->job);
    int32_t *labels = (int32_t *)(work->sums + 2 * scores->classes);
    if (run.position != work->position)
        end_example(scores);
    work->position = run.position;
    TRY(loader_read(scores->job->loader, PART_MASK, run.row,
                    (struct span){run.label.height, run.label.height + 1}, labels));
    for (int64_t index = 0; index < run.count; index++)
        if (labels[run.label.width + index] >= 0)
            score_pixel(
                scores, loss,
                (struct answer){output, run.scores + index * scores->classes, scores->classes},
                labels[run.label.width + index]);
    return TLY_OK;
}

static tly_status score_step(struct scores *scores, int order, int64_t step) {
    ((struct work *)scores->work)->position = 0;
    TRY(job_infer(scores->job, order, step, (struct pixel_listener){take, scores}));
    if (order_step_examples(scores->order, step) == 0)
        return TLY_OK;
    end_example(scores);
    return scores_fail_unless_finite(scores, order_example(scores->order, step, 0));
}

static double overlap(const struct scores *scores, int64_t class_index) {
    const struct class_score *score = &scores->by_class[class_index];
    return score->correct / (score->count + score->predicted - score->correct);
}

const struct scorer mask_scorer = {
    "dice",        "pixels",   .columns = {{"dice", "dice", scores_f1}, {"iou", "iou", overlap}},
    count_classes, work_bytes, score_step,
};
