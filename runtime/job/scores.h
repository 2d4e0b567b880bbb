// Reads a classifier's output, and scores it against labels.
#ifndef JOB_SCORES_H
#define JOB_SCORES_H

#include "detection/precision.h"
#include "job/job.h"

// One example's values of one of job->outputs.
struct answer {
    const struct node *node;
    const float *values; // channels-last
    int64_t count;
};
struct answer job_answer(const struct job *job, int output, int64_t position);
// `index` counts in channel, row, column order, as classes do.
float answer_value(struct answer answer, int64_t index);
int64_t answer_class(struct answer answer);
double answer_log_probability(struct answer answer, int64_t class_index);

// Past this many classes there is no confusion matrix.
enum { MOST_CONFUSED_CLASSES = 200 };

struct scores {
    int64_t count, correct, classes;
    double loss;
    bool diverged; // that is why gathering failed
    struct class_score {
        int64_t count, correct;
    } * by_class;
    int32_t *confusion;          // [true class][predicted class], or NULL
    struct precision *precision; // a detector's, instead of those two
};

// Refuses a model that has nothing to score. Ask before gathering.
tly_status scores_check(const struct job *job);
// Goes through one of the job's orders, or until training is interrupted. Free `scores` either way.
tly_status scores_gather(struct job *job, int order, struct scores *scores);
void scores_free(struct scores *scores);
double scores_accuracy(const struct scores *scores); // a detector's is its mean average precision
struct short_text scores_summary(const struct scores *scores);
tly_status scores_print(const struct job *job, const struct scores *scores);
tly_status scores_print_json(const struct job *job, const struct scores *scores);

#endif
