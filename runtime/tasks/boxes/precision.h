// Average precision per class, by the rule of PASCAL VOC since 2010: all points, IoU 0.5.
#ifndef TASKS_BOXES_PRECISION_H
#define TASKS_BOXES_PRECISION_H

#include "ops/darknet/box.h"

struct class_precision {
    int64_t labels;
    double average; // 0 without labels
};

struct precision;

// The most that scoring so many pictures can take.
int64_t precision_bytes(int64_t classes, int64_t pictures);
tly_status precision_create(int64_t classes, int64_t pictures, struct precision **precision);
void precision_free(struct precision *precision);

// One of the pictures. `found` is as suppression leaves it.
void precision_add(struct precision *precision, const struct detections *found,
                   const struct labelled_box labels[MOST_BOXES]);
void precision_finish(struct precision *precision);

// After finishing. The mean is over the classes that have labels; NaN if none has.
struct class_precision precision_of(const struct precision *precision, int64_t class_index);
double precision_mean(const struct precision *precision);

#endif
