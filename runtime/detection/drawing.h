// Draws detections on a picture.
#ifndef DETECTION_DRAWING_H
#define DETECTION_DRAWING_H

#include "data/pictures/picture.h"
#include "ops/darknet/box.h"

// An outline in the class's colour, with `caption` at its top left corner.
void draw_detection(struct bitmap picture, const struct detection *detection, const char *caption);

#endif
