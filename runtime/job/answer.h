// Reads one example's output.
#ifndef JOB_ANSWER_H
#define JOB_ANSWER_H

#include "job/job.h"

struct answer {
    const struct node *node;
    const float *values; // channels-last
    int64_t count;
};
// Of one of job->outputs. Before a bag, `position` counts the bag's pictures.
struct answer job_answer(const struct job *job, int output, int64_t position);
bool answer_is_class(struct answer answer); // the model ends in `argmax`
// `index` counts in channel, row, column order, as classes do.
float answer_value(struct answer answer, int64_t index);
int64_t answer_class(struct answer answer);
// The softmax's denominator, in two parts, since a huge score would swallow the second.
struct log_total {
    double largest, rest;
};
struct log_total answer_log_total(struct answer answer);
double answer_log_probability(struct answer answer, int64_t class_index, struct log_total total);

#endif
