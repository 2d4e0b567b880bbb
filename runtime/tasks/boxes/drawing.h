// Draws detections on a picture.
#ifndef TASKS_BOXES_DRAWING_H
#define TASKS_BOXES_DRAWING_H

#include "data/pictures/picture.h"
#include "ops/darknet/box.h"

// An outline in the class's colour, with `caption` at its top left corner.
void draw_detection(struct bitmap picture, const struct detection *detection, const char *caption);

#endif
