// Darknet's label files: a text file for each picture, with `class x y width height` lines.
#ifndef TASKS_BOXES_LABELS_H
#define TASKS_BOXES_LABELS_H

#include "data/dataset.h"
#include "ops/darknet/box.h"

enum { MOST_LABEL_BYTES = 1 << 20 };

// Adds to `*skipped` the boxes that have no area.
tly_status labels_read(const char *path, int64_t classes, struct labelled_box labels[MOST_BOXES],
                       int64_t *skipped);

struct box_labels {
    struct labeller labeller; // points to this struct, which must then stay where it is
    int64_t classes;
    int64_t skipped; // boxes without area, over all reads
};
void box_labels_start(struct box_labels *labels, int64_t classes);

#endif
