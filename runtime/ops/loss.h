// The `loss` line names a kind of loss. Each kind is an operation of its own, of which loss.c
// uses configure, stages, check_training and check_labels.
#ifndef OPS_LOSS_H
#define OPS_LOSS_H

#include "ops/operation.h"

// The keys of every kind.
struct loss_settings {
    int kind;
};

extern const struct operation softmax_loss;

#endif
