// Boxes, as labels give them and as detectors find them.
#pragma once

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
// Refuses a class that the model lacks, and a box outside the picture.
tly_status labelled_box_check(struct labelled_box label, int64_t classes);

struct detection {
    struct box box;
    int32_t class_index;
    float probability;
};

// The likeliest of the boxes offered: at least half of MOST_CANDIDATES are kept.
enum { MOST_CANDIDATES = 16384 };
struct detections {
    float threshold; // less likely boxes are not taken
    int count;
    struct detection items[MOST_CANDIDATES];
};
void detections_offer(struct detections *list, struct detection detection);

// Cuts off what hangs over the picture's edges. A box outside it gets a negative size.
struct box box_clip(struct box box);
// Intersection over union; 0 for boxes that do not meet.
float box_overlap(struct box first, struct box second);

// Non-maximum suppression: sorts by falling probability, drops each box that overlaps a likelier
// one of its class by more than `overlap`, and keeps at most MOST_BOXES.
void detections_suppress(struct detections *list, float overlap);
