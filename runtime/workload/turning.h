// A flip along y, or a turn, needs all of a picture before it can give a line. So where a model
// begins with those, a large picture is turned as it is read instead, by the same random draws.
#ifndef WORKLOAD_TURNING_H
#define WORKLOAD_TURNING_H

#include "tasks/model.h"

tly_status turning_take_over(struct model *model); // sets turned_count, and the layers' flags
int64_t turning_bytes(const struct model *model);  // of the buffer below

// One picture of a training step.
struct turned_picture {
    const struct model *model;
    const struct order *order;
    struct loader *loader;
    uint8_t *buffer;
    int64_t step, row;
    int64_t image; // the row's number among those of all ranks
};
// As loader_read, with the picture turned.
tly_status turning_read(struct turned_picture picture, enum part part, struct span lines,
                        void *values);

#endif
