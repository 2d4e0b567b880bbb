#include "ops/darknet/box.h"

#include <math.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/text.h"

int labelled_box_count(const struct labelled_box labels[MOST_BOXES]) {
    int count = 0;
    while (count < MOST_BOXES && labels[count].box.width != 0 && labels[count].box.height != 0)
        count++;
    return count;
}

tly_status labelled_box_check(struct labelled_box label, int64_t classes) {
    float index = label.class_index;
    if (!(index >= 0 && index < (float)classes) || index != floorf(index))
        return FAIL(TLY_INVALID, "class %s is not one of the model's, which go from 0 to %lld",
                    text_of_number(index).text, (long long)classes - 1);
    const char *const names[] = {"x", "y", "width", "height"};
    const float values[] = {label.box.x, label.box.y, label.box.width, label.box.height};
    const float rounding = 1e-3F; // that labelling tools leave in a box as large as its picture
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (!(values[i] >= 0 && values[i] <= 1 + rounding))
            return FAIL(TLY_INVALID,
                        "the box is outside the picture: its %s must be a fraction from 0 to 1",
                        names[i]);
    return TLY_OK;
}

static void clip(float *centre, float *size) {
    float low = *centre - *size / 2, high = *centre + *size / 2;
    if (low >= 0 && high <= 1)
        return;
    low = fmaxf(low, 0);
    high = fminf(high, 1);
    *centre = (low + high) / 2;
    *size = high - low;
}

struct box box_clip(struct box box) {
    clip(&box.x, &box.width);
    clip(&box.y, &box.height);
    return box;
}

static float shared_length(float centre, float size, float other_centre, float other_size) {
    return fminf(centre + size / 2, other_centre + other_size / 2) -
           fmaxf(centre - size / 2, other_centre - other_size / 2);
}

float box_overlap(struct box first, struct box second) {
    float width = shared_length(first.x, first.width, second.x, second.width);
    float height = shared_length(first.y, first.height, second.y, second.height);
    if (!(width > 0 && height > 0))
        return 0;
    float shared = width * height;
    return shared / (first.width * first.height + second.width * second.height - shared);
}

// Likeliest first. The other fields settle ties, so that the order is not the C library's choice.
static int compare_detections(const void *left, const void *right) {
    const struct detection *first = left, *second = right;
    const float differences[] = {second->probability - first->probability,
                                 (float)(first->class_index - second->class_index),
                                 first->box.y - second->box.y,
                                 first->box.x - second->box.x,
                                 first->box.width - second->box.width,
                                 first->box.height - second->box.height};
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

void detections_offer(struct detections *list, struct detection detection) {
    struct box box = detection.box;
    if (!(detection.probability > list->threshold) ||
        !isfinite(detection.probability + box.x + box.y + box.width * box.height))
        return;
    list->items[list->count++] = detection;
    if (list->count == MOST_CANDIDATES) {
        qsort(list->items, (size_t)list->count, sizeof *list->items, compare_detections);
        list->count /= 2;
        list->threshold = list->items[list->count - 1].probability;
    }
}

void detections_suppress(struct detections *list, float overlap) {
    qsort(list->items, (size_t)list->count, sizeof *list->items, compare_detections);
    int kept = 0;
    for (int i = 0; i < list->count && kept < MOST_BOXES; i++) {
        struct detection candidate = list->items[i];
        bool covered = false;
        for (int j = 0; j < kept && !covered; j++)
            covered = list->items[j].class_index == candidate.class_index &&
                      box_overlap(list->items[j].box, candidate.box) > overlap;
        if (!covered)
            list->items[kept++] = candidate;
    }
    list->count = kept;
}
