// Joins rows of `size` values into one, a few rows at a time. The rows arrive in order, and each
// value has a running state in double precision, so the result does not depend on how they are cut.
#pragma once

#include "kernels/variants.h"

enum bag_kind { BAG_MEAN, BAG_MAX, BAG_LOGSUMEXP, BAG_ATTENTION };

struct bag {
    enum bag_kind kind;
    int64_t size, rows, first_row, bag_rows;
    const float *input;
    // Attention's score for row r is scores[r * score_stride].
    const float *scores;
    int64_t score_stride;
    // Starts as zeros. For mean: [size] totals. For max: [size] maxima, [size] their rows. For
    // logsumexp: [size] maxima, [size] totals of e^(x - maximum). For attention: [size] totals
    // weighted by e^(score - largest), the largest score, the total of those weights.
    double *state;

    float *output;
    const float *output_gradient;
    float *input_gradient;
    bool add;
};

struct bag_kernels {
    void (*take_rows)(const struct processor *, struct bag);
    void (*finish)(struct bag);
    // For attention, this is the part that does not pass through the scores.
    void (*input_gradient)(const struct processor *, struct bag);
    // The share of the bag that attention gives a score, once every row has been taken.
    double (*attention)(const double *state, int64_t size, float score);
};
DECLARE_VARIANTS(struct bag_kernels, bag);
