// Which class each of the values in a set of masks stands for.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/text.h"

enum { MOST_MASK_CLASSES = 1024 };

struct mask_classes {
    int count;
    int32_t values[MOST_MASK_CLASSES]; // see MASK_COLOUR
    bool by_colour;                    // a palette's index stands for its colour
    bool has_palette;
    uint8_t palette[256][3]; // that the values are indices of
};

// "0,127,255" or "#000000,#ff0000"; with a palette, "0=#000000,1=#ff0000".
tly_status mask_classes_read(const char *text, struct mask_classes *classes);
void mask_classes_print(FILE *stream, const struct mask_classes *classes);
struct short_text mask_value_text(const struct mask_classes *classes, int32_t value);
int32_t mask_nearest_class(const struct mask_classes *classes, int32_t value);
int64_t mask_distance(int32_t value, int32_t other); // squared, and over three channels

struct dataset;
struct picture_reader;
struct masks {
    struct mask_classes *classes;
    bool numbered, surveyed;    // the first if the values are classes already
    bool are_labels;            // stored at the size of the scores, not of the pictures
    struct mask_shares {        // in pixels
        int64_t ignored, moved; // the second had no class's value, and went to the nearest
        int64_t by_class[MOST_MASK_CLASSES];
    } * shares;
};

// Reads every mask now if the model's size depends on it; otherwise masks_survey does, later.
tly_status masks_open(struct dataset *dataset);
tly_status masks_survey(struct dataset *dataset);
// Turns values into classes. `reader` is the mask's, or NULL if it is not a picture file.
void masks_classify(const struct dataset *dataset, const struct picture_reader *reader,
                    int64_t count, int32_t *values);
