#include "tasks/boxes/precision.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"

static const float least_overlap = 0.5F;

struct guess {
    float probability;
    unsigned class_index : 31, right : 1;
};

struct precision {
    int64_t classes, guess_count;
    struct guess *guesses;
    struct class_precision scores[];
};

int64_t precision_bytes(int64_t classes, int64_t pictures) {
    // qsort may take a second copy of the guesses.
    return size_add(size_multiply(classes, sizeof(struct class_precision)),
                    size_multiply(pictures, sizeof(struct guess[2 * MOST_BOXES])));
}

tly_status precision_create(int64_t classes, int64_t pictures, struct precision **precision) {
    struct precision *made = calloc(1, sizeof *made + (size_t)classes * sizeof made->scores[0]);
    struct guess *guesses = calloc((size_t)pictures + 1, sizeof(struct guess[MOST_BOXES]));
    if (!made || !guesses) {
        free(made);
        free(guesses);
        return OUT_OF_MEMORY();
    }
    made->classes = classes;
    made->guesses = guesses;
    *precision = made;
    return TLY_OK;
}

void precision_free(struct precision *precision) {
    if (precision)
        free(precision->guesses);
    free(precision);
}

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

void precision_add(struct precision *precision, const struct detections *found,
                   const struct labelled_box labels[MOST_BOXES]) {
    int label_count = labelled_box_count(labels);
    for (int i = 0; i < label_count; i++)
        precision->scores[(int64_t)labels[i].class_index].labels++;

    bool taken[MOST_BOXES] = {false};
    for (int i = 0; i < found->count; i++) {
        const struct detection *detection = &found->items[i];
        int label = nearest_label(detection, labels, label_count);
        precision->guesses[precision->guess_count++] =
            (struct guess){detection->probability, (unsigned)detection->class_index & INT32_MAX,
                           label >= 0 && !taken[label]};
        if (label >= 0)
            taken[label] = true;
    }
}

// By class, then likeliest first. Among equals the wrong come first, so a tie never flatters.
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

void precision_finish(struct precision *precision) {
    struct guess *guesses = precision->guesses;
    qsort(guesses, (size_t)precision->guess_count, sizeof *guesses, compare_guesses);
    for (int64_t first = 0, end = 0; first < precision->guess_count; first = end) {
        while (end < precision->guess_count &&
               guesses[end].class_index == guesses[first].class_index)
            end++;
        struct class_precision *score = &precision->scores[guesses[first].class_index];
        if (score->labels > 0)
            score->average = sum_precisions(guesses + first, end - first) / (double)score->labels;
    }
}

struct class_precision precision_of(const struct precision *precision, int64_t class_index) {
    return precision->scores[class_index];
}

double precision_mean(const struct precision *precision) {
    double sum = 0, labelled = 0;
    for (int64_t index = 0; index < precision->classes; index++) {
        sum += precision->scores[index].average;
        labelled += precision->scores[index].labels > 0;
    }
    return labelled > 0 ? sum / labelled : NAN;
}
