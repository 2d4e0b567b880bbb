// Small seeded networks with every kind of link, for tests that must hold on any graph.
#pragma once

#include <stdbool.h>

#include "tensortally.h"

enum { MOST_RANDOM_ROWS = 12, MOST_RANDOM_VALUES = 48 * 48 * 3, RANDOM_CLASSES = 3 };

struct random_model {
    char text[8192]; // in the .net format; its last layer before the loss is named "logits"
    int64_t batch, subdivisions;
    bool has_bag, has_devices;
};

// `most_blocks` bounds its depth. A `tall` one has few, large pictures, so that bands pay.
struct random_model draw_model(uint64_t *seed, int most_blocks, bool tall);
