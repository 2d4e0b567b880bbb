// Draws detections on a picture.
#include "tasks/boxes/boxes.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include <stb_easy_font.h>

#include "tasks/task.h"

static const uint8_t black[3] = {0, 0, 0};

enum { CAPTION_SIZE = 48, CAPTION_HEIGHT = 11, MOST_STROKES = 12 * CAPTION_SIZE };

static void fill(struct bitmap picture, int64_t left, int64_t top, int64_t right, int64_t bottom,
                 const uint8_t colour[3]) {
    for (int64_t y = size_max(top, 0); y < size_min(bottom, picture.shape.height); y++)
        for (int64_t x = size_max(left, 0); x < size_min(right, picture.shape.width); x++)
            memcpy(picture.pixels + 3 * (y * picture.shape.width + x), colour, 3);
}

static void draw_caption(struct bitmap picture, int64_t left, int64_t top, int64_t scale,
                         const uint8_t colour[3], const char *caption) {
    char text[CAPTION_SIZE];
    snprintf(text, sizeof text, "%s", caption);
    for (char *letter = text; *letter; letter++)
        if (*letter < ' ' || *letter > '~') // the font has only ASCII
            *letter = '?';
    fill(picture, left, top, left + (stb_easy_font_width(text) + 2) * scale,
         top + CAPTION_HEIGHT * scale, colour);

    struct {
        float x, y, depth;
        uint8_t colour[4];
    } strokes[MOST_STROKES][4];
    int count = stb_easy_font_print(1, 1, text, NULL, strokes, sizeof strokes);
    for (int i = 0; i < count; i++)
        fill(picture, left + (int64_t)strokes[i][0].x * scale,
             top + (int64_t)strokes[i][0].y * scale, left + (int64_t)strokes[i][2].x * scale,
             top + (int64_t)strokes[i][2].y * scale, black);
}

static int64_t pixel_at(float fraction, int64_t size) {
    return lroundf(fminf(fmaxf(fraction, 0), 1) * (float)size);
}

void draw_detection(struct bitmap picture, const struct detection *detection, const char *caption) {
    struct box box = detection->box;
    int64_t left = pixel_at(box.x - box.width / 2, picture.shape.width);
    int64_t right = pixel_at(box.x + box.width / 2, picture.shape.width);
    int64_t top = pixel_at(box.y - box.height / 2, picture.shape.height);
    int64_t bottom = pixel_at(box.y + box.height / 2, picture.shape.height);
    int64_t scale = 1 + size_min(picture.shape.width, picture.shape.height) / 600, line = 2 * scale;
    const uint8_t *colour = class_colour(detection->class_index);

    fill(picture, left, top, right, top + line, colour);
    fill(picture, left, bottom - line, right, bottom, colour);
    fill(picture, left, top, left + line, bottom, colour);
    fill(picture, right - line, top, right, bottom, colour);
    draw_caption(picture, left, size_max(top - CAPTION_HEIGHT * scale, 0), scale, colour, caption);
}
