// Layers that move a picture's pixels without changing them, and what that does to its mask.
#pragma once

#include "ops/operation.h"

// The shape that the first such layer before `node` takes; without one, that of node's input.
struct shape unmoved_shape(const struct node *node);
// From a pixel of node's input back to its place in that shape. `call` gives the row's draws; with
// NULL it is as in inference.
struct picture_map moves_before(const struct node *node, const struct call *call, int64_t row);
// Whether each line is still the line that it was.
bool lines_are_unmoved(const struct node *node);
