// Average precision per class, by the rule of PASCAL VOC since 2010: all points, IoU 0.5.
#include "tasks/boxes/boxes.h"

#include <math.h>
#include <stdlib.h>

static const float least_overlap = 0.5F;

// The label of its class that a detection overlaps most, if by enough; else -1.
static int nearest_label(const struct detection *detection, const struct labelled_box *labels,
                         int label_count) {
    int nearest = -1;
    float most = 0;
    for (int i = 0; i < label_count; i++) {
        float overlap = box_overlap(detection->box, labels[i].box);
        if ((int32_t)labels[i].class_index == detection->class_index && overlap > most) {
            most = overlap;
            nearest = i;
        }
    }
    return most >= least_overlap ? nearest : -1;
}

void precision_add(struct guesses *guesses, const struct detections *found,
                   const struct labelled_box labels[MOST_BOXES], struct class_score *by_class) {
    int label_count = labelled_box_count(labels);
    for (int i = 0; i < label_count; i++)
        by_class[(int64_t)labels[i].class_index].count++;

    bool taken[MOST_BOXES] = {false};
    for (int i = 0; i < found->count; i++) {
        const struct detection *detection = &found->items[i];
        int label = nearest_label(detection, labels, label_count);
        guesses->items[guesses->count++] =
            (struct guess){detection->probability, (unsigned)detection->class_index & INT32_MAX,
                           label >= 0 && !taken[label]};
        if (label >= 0)
            taken[label] = true;
    }
}

// By class, then likeliest first. In a tie the wrong come first, so that it raises no score.
static int compare_guesses(const void *left, const void *right) {
    const struct guess *first = left, *second = right;
    if (first->class_index != second->class_index)
        return first->class_index < second->class_index ? -1 : 1;
    if (first->probability != second->probability)
        return first->probability > second->probability ? -1 : 1;
    return first->right - second->right;
}

// Each right guess adds the best precision reached at its recall or any higher.
static double sum_precisions(const struct guess *guesses, int64_t count) {
    int64_t right = 0;
    for (int64_t i = 0; i < count; i++)
        right += guesses[i].right;
    double best = 0, sum = 0;
    for (int64_t rank = count; rank > 0; rank--)
        if (guesses[rank - 1].right) {
            best = fmax(best, (double)right-- / (double)rank);
            sum += best;
        }
    return sum;
}

void precision_finish(struct guesses *guesses, struct class_score *by_class, int64_t classes) {
    qsort(guesses->items, (size_t)guesses->count, sizeof *guesses->items, compare_guesses);
    for (int64_t class_index = 0, end = 0; class_index < classes; class_index++) {
        int64_t first = end;
        while (end < guesses->count && guesses->items[end].class_index == class_index)
            end++;
        struct class_score *score = &by_class[class_index];
        score->auc = score->count > 0
                         ? sum_precisions(guesses->items + first, end - first) / score->count
                         : NAN;
    }
}
