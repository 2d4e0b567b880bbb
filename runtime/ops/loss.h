// The `loss` line names a kind of loss. Each kind is an operation of its own, of which loss.c
// uses configure, stages or stage_table, and the checks.
#pragma once

#include "ops/darknet/heads.h"
#include "ops/operation.h"

enum loss_kind {
    LOSS_SOFTMAX,
    LOSS_SQUARES,
    LOSS_DETECTION,
    LOSS_BINARY,
    LOSS_MEAN_SQUARES,
    LOSS_PIXELS
};

// The keys of every kind.
struct loss_settings {
    int kind;
    double scale, smoothing, dice;
    struct numbers weights;
    int64_t ignore;
    bool ignored_already; // the data has made the labels to ignore negative
    bool skips_nan;       // the data marks a target to ignore with NaN
    struct grid_head grid;
    tly_loss *function; // the program's, which replaces the kind's arithmetic; or NULL
    void *context;
};

extern const struct operation softmax_loss, squares_loss, detection_loss, binary_loss, pixel_loss,
    callback_loss;

static inline enum loss_kind loss_kind_of(const struct node *loss) {
    return (enum loss_kind)((const struct loss_settings *)loss->settings)->kind;
}

double loss_class_weight(const struct node *loss, int32_t label);
double loss_counted_share(const struct node *loss, const float *targets); // those not ignored
double loss_divisor(const struct call *call); // the rows of the update, or their labels' weights
tly_status loss_check_weights(const struct node *loss, int64_t classes);
tly_status loss_check_raw_scores(const struct node *loss, const struct node *input);

// `pixel_softmax` has no example_loss, since a picture may come in parts. Its sums for one picture
// are the weighted cross-entropy, and then two for each class, from which the Dice term follows.
static inline int64_t pixel_loss_sum_count(int64_t classes) {
    return 1 + 2 * classes;
}
// `probabilities` is a place for one pixel's.
void pixel_loss_add(const struct node *loss, const float *scores, int32_t label,
                    float *probabilities, double *sums);
double pixel_loss_dice(const struct node *loss, const double *dice_sums);
