// Darknet's label files: a text file for each picture, with `class x y width height` lines.
#ifndef DETECTION_LABELS_H
#define DETECTION_LABELS_H

#include "data/dataset.h"
#include "graph/graph.h"
#include "ops/darknet/box.h"

enum { MOST_LABEL_BYTES = 1 << 20 };

// Adds to `*skipped` the boxes that have no area.
tly_status labels_read(const char *path, int64_t classes, struct labelled_box labels[MOST_BOXES],
                       int64_t *skipped);

// Labels for a model that classes do not serve: a detector's boxes, or targets for `loss sse`.
struct float_labels {
    struct labeller labeller; // points to this struct, which must then stay where it is
    int64_t classes;
    int64_t skipped; // boxes without area, over all reads
};
// For a classifier, labeller.count is 0.
void float_labels_for(const tly_graph *graph, struct float_labels *labels);

#endif
