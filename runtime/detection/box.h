// Boxes, as labels give them and as detectors find them.
#ifndef DETECTION_BOX_H
#define DETECTION_BOX_H

#include <stdint.h>

#include "tensortally.h"

// The centre and the size, as fractions of the picture.
struct box {
    float x, y, width, height;
};

// A picture's labels are MOST_BOXES of these, fed as floats. The first without area ends them.
struct labelled_box {
    float class_index;
    struct box box;
};
enum { MOST_BOXES = 512, BOX_LABEL_COUNT = 5 * MOST_BOXES };
int labelled_box_count(const struct labelled_box labels[MOST_BOXES]);

struct detection {
    struct box box;
    int32_t class_index;
    float probability;
};

// Starts as zeros; free `items` when done.
struct detections {
    struct detection *items;
    int64_t count, capacity;
};
tly_status detections_add(struct detections *list, struct detection detection);

// Intersection over union; 0 for boxes that do not meet.
float box_overlap(struct box first, struct box second);

// Non-maximum suppression: sorts by falling probability, drops each box that overlaps a likelier
// one of its class by more than `overlap`, and keeps at most MOST_DETECTIONS.
enum { MOST_DETECTIONS = 1000 };
void detections_suppress(struct detections *list, float overlap);

#endif
