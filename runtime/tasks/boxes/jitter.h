// Darknet's augmentation for detectors: each edge of a picture moves in or out, half of the
// pictures are mirrored, and the boxes go along. It sits between the loader and the session,
// since a layer could not move the labels.
#ifndef TASKS_BOXES_JITTER_H
#define TASKS_BOXES_JITTER_H

#include "ops/node.h"

struct batch {
    tly_feed images, labels;
};

struct jitter {
    struct batch source; // pictures and boxes, both read on demand
    struct shape shape;
    float amount;      // the most that an edge moves, as a share of the picture
    uint64_t key;      // the same key gives the same rows, however often they are read
    uint8_t *spare;    // a buffer for one image
    int64_t first_row; // of the step, where processes share it out
};

// The feeds point to `jitter`.
struct batch jitter_batch(const struct jitter *jitter);

#endif
