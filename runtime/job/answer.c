#include "job/answer.h"

#include <float.h>
#include <math.h>
#include <string.h>

struct answer job_answer(const struct job *job, int output, int64_t position) {
    const struct node *node = job->graph->nodes[job->outputs[output].node];
    int64_t count = shape_size(node->shape);
    return (struct answer){node, job->outputs[output].data + position * count, count};
}

float answer_value(struct answer answer, int64_t index) {
    int64_t channels = answer.node->shape.channels, area = answer.count / channels;
    return answer.values[index % area * channels + index / area];
}

bool answer_is_class(struct answer answer) {
    return answer.count == 1 && strcmp(answer.node->operation->kind, "argmax") == 0;
}

int64_t answer_class(struct answer answer) {
    if (answer_is_class(answer))
        return (int64_t)answer.values[0];
    int64_t best = 0;
    for (int64_t index = 1; index < answer.count; index++)
        if (answer_value(answer, index) > answer_value(answer, best))
            best = index;
    return best;
}

struct log_total answer_log_total(struct answer answer) {
    double largest = -INFINITY, sum = 0;
    for (int64_t index = 0; index < answer.count; index++)
        largest = answer.values[index] > largest ? answer.values[index] : largest;
    for (int64_t index = 0; index < answer.count; index++)
        sum += exp(answer.values[index] - largest);
    return (struct log_total){largest, log(sum)};
}

double answer_log_probability(struct answer answer, int64_t class_index, struct log_total total) {
    if (answer_is_class(answer))
        return NAN;
    double value = answer_value(answer, class_index);
    if (answer.node->operation->flags & SQUASHES)
        return log(value < FLT_TRUE_MIN ? FLT_TRUE_MIN : value);
    return value - total.largest - total.rest;
}
