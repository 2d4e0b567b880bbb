// Scores for a detector's boxes.
#include <math.h>

#include "base/error.h"
#include "job/detect.h"
#include "job/scores.h"
#include "ops/darknet/heads.h"

// Unlikely boxes cost nothing in average precision, and they reach the end of its curve.
static const double least_probability = 0.005;

static int64_t count_classes(const struct job *job) {
    return job->detector.classes;
}

static tly_status score_step(struct scores *scores, int order, int64_t step) {
    struct job *job = scores->job;
    TRY(job_infer(job, order, step, (struct pixel_listener){0}));
    for (int64_t position = 0; position < order_step_examples(scores->order, step); position++) {
        struct labelled_box labels[MOST_BOXES];
        TRY(loader_read_label(job->loader, position, labels));
        precision_add(scores->precision, detect_boxes(job, position, least_probability), labels);
        for (int index = 0; index < job->detector.head_count; index++) {
            const struct node *head = job->graph->nodes[job->detector.heads[index]];
            const float *values = job_answer(job, index, position).values;
            scores->totals.example_loss +=
                grid_head_of(head) ? grid_loss(head, values, labels, 1, NULL) : NAN;
        }
    }
    return TLY_OK;
}

static double average_precision(const struct scores *scores, int64_t class_index) {
    struct class_precision score = precision_of(scores->precision, class_index);
    return score.labels ? score.average : NAN;
}

const struct scorer box_scorer = {
    "mean_average_precision",
    "boxes",
    .columns = {{"average_precision", "mean_average_precision", average_precision}},
    count_classes,
    NULL,
    score_step,
};
