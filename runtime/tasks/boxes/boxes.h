// The parts of the box task that have files of their own.
#pragma once

#include "data/pictures/picture.h"
#include "ops/darknet/box.h"
#include "tasks/scores.h"

// ---- detector.c

struct detector {
    const tly_graph *graph;
    int64_t classes; // the most that any head has
    int head_count;
    tly_node heads[MOST_OUTPUTS];   // `loss detection`, `region` and `yolo` nodes
    tly_node fetches[MOST_OUTPUTS]; // what each is decoded from
};

struct detector detector_of(const tly_graph *graph); // head_count is 0 for any other model

// Replaces `found` with the boxes likelier than `threshold` in one row of the fetched outputs.
void detector_decode(const struct detector *detector, const tly_fetch *fetches, int64_t row,
                     float threshold, struct detections *found);

// ---- labels.c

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

// ---- jitter.c

struct jitter {
    struct shape shape;
    tly_type type;     // of the pixels
    float amount;      // the most that an edge moves, as a share of the picture
    uint64_t key;      // the same key gives the same rows, however often they are read
    uint8_t *spare;    // a buffer for one image
    int64_t first_row; // of the step, where processes share it out
};

void jitter_picture(const struct jitter *jitter, int64_t row, void *pixels);
void jitter_boxes(const struct jitter *jitter, int64_t row, struct labelled_box *labels);

// ---- precision.c

struct guess {
    float probability;
    unsigned class_index : 31, right : 1;
};
struct guesses {
    struct guess *items; // with a place for MOST_BOXES for each picture
    int64_t count;
};

// Adds one picture, and counts its labels. `found` is as suppression leaves it.
void precision_add(struct guesses *guesses, const struct detections *found,
                   const struct labelled_box labels[MOST_BOXES], struct class_score *by_class);
// Sets each class's `auc`, which is NaN if it has no labels.
void precision_finish(struct guesses *guesses, struct class_score *by_class, int64_t classes);

// ---- drawing.c

// An outline in the class's colour, with `caption` at its top left corner.
void draw_detection(struct bitmap picture, const struct detection *detection, const char *caption);
