// The `loss` line names a kind of loss. Each kind is an operation of its own, of which loss.c
// uses configure, stages, check_training and check_labels.
#ifndef OPS_LOSS_H
#define OPS_LOSS_H

#include "ops/darknet/heads.h"
#include "ops/operation.h"

enum loss_kind { LOSS_SOFTMAX, LOSS_SQUARES, LOSS_DETECTION };

// The keys of every kind.
struct loss_settings {
    int kind;
    double scale;
    struct grid_head grid;
};

extern const struct operation softmax_loss, squares_loss, detection_loss;

#endif
