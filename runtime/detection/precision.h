// Average precision per class, by the rule of PASCAL VOC since 2010: all points, IoU 0.5.
#ifndef DETECTION_PRECISION_H
#define DETECTION_PRECISION_H

#include "detection/box.h"

struct precision;

tly_status precision_create(int64_t classes, struct precision **precision);
void precision_free(struct precision *precision);

// One picture. `found` is in order of falling probability, as suppression leaves it.
void precision_add(struct precision *precision, const struct detections *found,
                   const struct labelled_box labels[MOST_BOXES]);

int64_t precision_label_count(const struct precision *precision, int64_t class_index);
// 0 for a class without labels.
double precision_average(const struct precision *precision, int64_t class_index);

#endif
