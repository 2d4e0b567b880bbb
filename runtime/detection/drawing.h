// Draws detections on a picture.
#ifndef DETECTION_DRAWING_H
#define DETECTION_DRAWING_H

#include "detection/box.h"

struct canvas {
    uint8_t *pixels; // [height][width][red, green, blue]
    int64_t height, width;
};

// An outline in the class's colour, with `caption` at its top left corner.
void canvas_draw(struct canvas canvas, const struct detection *detection, const char *caption);
tly_status canvas_save_png(struct canvas canvas, const char *path);

#endif
