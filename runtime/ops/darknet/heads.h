// The settings of the detection heads, which say how their outputs become boxes.
#pragma once

#include "ops/darknet/box.h"
#include "ops/operation.h"

enum { MOST_HEAD_CLASSES = 1 << 20 };

// `region` and `yolo`. Each pixel has, per anchor, these values and then one per class.
enum { ANCHOR_X, ANCHOR_Y, ANCHOR_WIDTH, ANCHOR_HEIGHT, ANCHOR_OBJECTNESS, ANCHOR_CLASSES };
struct anchor_head {
    int64_t classes;
    struct numbers anchors; // width, height, ...: in cells for `region`, input pixels for `yolo`
    bool softmax;
    double scale_xy; // stretches a centre's range about the middle of its cell
    bool new_coords; // the input is squashed already, and a side is four times its square
};
extern const struct operation region_operation, yolo_operation;

// `loss detection`, which is YOLOv1's.
struct grid_head {
    int64_t side, boxes, classes;
    bool square_roots, rescore, softmax;
    double object_scale, noobject_scale, class_scale, coordinate_scale;
};
const struct grid_head *grid_head_of(const struct node *node); // NULL for any other node

// One cell of one image's predictions.
struct grid_cell {
    const struct grid_head *head;
    struct shape shape;
    const float *values; // the image's
    int64_t row, column;
    // In channel, row, column order, an image's values are all class scores, all confidences and
    // then all boxes. These say where the cell's own begin.
    int64_t classes, confidences, boxes;
    float *gradient; // where the loss adds `share` times its gradient; or NULL
    double share;
    float log_sum; // with softmax, of the exponentials of its class scores
};
struct grid_cell grid_cell_at(const struct node *loss, const float *values, int64_t index);
float grid_class_probability(const struct grid_cell *cell, int64_t class_index);
float grid_confidence(const struct grid_cell *cell, int64_t box);
struct box grid_box(const struct grid_cell *cell, int64_t box);
