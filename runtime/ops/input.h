// What a data loader needs to know of an `input` line.
#ifndef OPS_INPUT_H
#define OPS_INPUT_H

#include "ops/node.h"

enum input_resize { INPUT_STRETCH, INPUT_CROP, INPUT_REFUSE };

enum input_resize input_resize(const struct node *input);

#endif
