#include "kernels/bag.h"

#include <math.h>

#include "kernels/scalar.h"
#include "kernels/vector/streaming.h"

// A total of e^(x - largest), kept finite by rescaling it whenever a larger x arrives.
struct exponentials {
    double largest, total;
};

// What the newcomer weighs, and what everything before it is multiplied by.
struct reweighting {
    double newcomer, earlier;
};

static struct reweighting take_exponential(struct exponentials *sum, double value) {
    struct reweighting weights = {1, 1};
    if (sum->total == 0 || value > sum->largest) {
        weights.earlier = sum->total == 0 ? 0 : exp(sum->largest - value);
        sum->largest = value;
    } else if (value != sum->largest) {
        weights.newcomer = exp(value - sum->largest);
    }
    sum->total = fma(sum->total, weights.earlier, weights.newcomer);
    return weights;
}

static struct exponentials attention_sum(const double *state, int64_t size) {
    return (struct exponentials){state[size], state[size + 1]};
}

static double attention(const double *state, int64_t size, float score) {
    struct exponentials sum = attention_sum(state, size);
    return exp(score - sum.largest) / sum.total;
}

static void take_row(const struct bag *job, int64_t row, struct span share,
                     struct exponentials *scores) {
    const float *values = job->input + row * job->size;
    double *first = job->state, *second = job->state + job->size;
    int64_t number = job->first_row + row;
    switch (job->kind) {
    case BAG_MEAN:
        for (int64_t at = share.first; at < share.end; at++)
            first[at] += values[at];
        break;
    case BAG_MAX:
        for (int64_t at = share.first; at < share.end; at++)
            if (number == 0 || values[at] > first[at] || isnan(values[at])) {
                first[at] = values[at];
                second[at] = (double)number;
            }
        break;
    case BAG_LOGSUMEXP:
        for (int64_t at = share.first; at < share.end; at++) {
            struct exponentials sum = {first[at], second[at]};
            take_exponential(&sum, values[at]);
            first[at] = sum.largest;
            second[at] = sum.total;
        }
        break;
    case BAG_ATTENTION: {
        struct reweighting weights = take_exponential(scores, job->scores[row * job->score_stride]);
        for (int64_t at = share.first; at < share.end; at++)
            first[at] = first[at] * weights.earlier + values[at] * weights.newcomer;
        break;
    }
    }
}

struct taking {
    struct bag job;
    struct exponentials scores; // after these rows; every thread works out the same
};

static void take_share(void *context, int thread, int threads) {
    struct taking *taking = context;
    const struct bag *job = &taking->job;
    struct exponentials scores = {0, 0};
    if (job->kind == BAG_ATTENTION)
        scores = attention_sum(job->state, job->size);
    for (int64_t row = 0; row < job->rows; row++)
        take_row(job, row, line_share(job->size, thread, threads), &scores);
    if (thread == 0)
        taking->scores = scores;
}

static void take_rows(const struct processor *processor, struct bag job) {
    struct taking taking = {.job = job};
    processor_run(processor, take_share, &taking);
    if (job.kind == BAG_ATTENTION) {
        job.state[job.size] = taking.scores.largest;
        job.state[job.size + 1] = taking.scores.total;
    }
}

static void finish(struct bag job) {
    for (int64_t at = 0; at < job.size; at++) {
        double value = job.state[at];
        if (job.kind == BAG_MEAN)
            value /= (double)job.bag_rows;
        else if (job.kind == BAG_LOGSUMEXP)
            value += log(job.state[job.size + at]);
        else if (job.kind == BAG_ATTENTION)
            value /= attention_sum(job.state, job.size).total;
        job.output[at] = (float)value;
    }
}

static void give_row(const struct bag *job, int64_t row, struct span share) {
    const float *gradient = job->output_gradient;
    float *result = job->input_gradient + row * job->size;
    if (job->kind == BAG_MAX) {
        const double *winners = job->state + job->size;
        double number = (double)(job->first_row + row);
        for (int64_t at = share.first; at < share.end; at++)
            put_value(result + at, winners[at] == number ? gradient[at] : 0, job->add);
    } else if (job->kind == BAG_LOGSUMEXP) {
        const float *values = job->input + row * job->size;
        const double *largest = job->state, *totals = job->state + job->size;
        for (int64_t at = share.first; at < share.end; at++)
            put_value(result + at, gradient[at] * exp(values[at] - largest[at]) / totals[at],
                      job->add);
    } else {
        double weight = job->kind == BAG_MEAN ? 1 / (double)job->bag_rows
                                              : attention(job->state, job->size,
                                                          job->scores[row * job->score_stride]);
        for (int64_t at = share.first; at < share.end; at++)
            put_value(result + at, gradient[at] * weight, job->add);
    }
}

static void give_share(void *context, int thread, int threads) {
    const struct bag *job = context;
    for (int64_t row = 0; row < job->rows; row++)
        give_row(job, row, line_share(job->size, thread, threads));
}

static void input_gradient(const struct processor *processor, struct bag job) {
    processor_run(processor, give_share, &job);
}

const struct bag_kernels VARIANT(bag) = {take_rows, finish, input_gradient, attention};
