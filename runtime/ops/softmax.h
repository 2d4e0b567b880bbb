// What softmax, argmax and the softmax loss share.
#pragma once

#include "kernels/softmax.h"
#include "ops/node.h"

// All the scores in a row of a node's input.
static inline struct score_row input_scores(const struct node *node) {
    struct shape shape = node->input_shapes[0];
    return (struct score_row){
        shape.height * shape.width, shape.channels, {0, shape_size(shape)}, 1};
}
