// What a data loader needs to know of an `input` line.
#pragma once

#include "ops/node.h"

enum input_resize { INPUT_STRETCH, INPUT_CROP, INPUT_REFUSE, INPUT_WINDOW, INPUT_TILES };

static inline bool keeps_scale(enum input_resize resize) {
    return resize == INPUT_WINDOW || resize == INPUT_TILES;
}

extern const struct operation input_operation;
// Stands in a plan for a layer whose output is fed.
extern const struct operation fed_operation;

enum input_resize input_resize(const struct node *input);
int input_level(const struct node *input); // of a TIFF's pyramid

// What the layer does to an 8-bit sample of channel c: sample * scale[c] + shift[c]. Channels past
// MOST_NUMBERS are treated as the first.
struct pixel_scale input_scale(const struct node *input);
bool input_normalizes(const struct node *input); // it does more than divide by 255
