// One example of a step of inference, and the model's outputs for it.
#ifndef TASKS_EXAMPLE_H
#define TASKS_EXAMPLE_H

#include "tasks/model.h"

struct example {
    const struct model *model;
    const struct order *order;
    struct loader *loader;
    const tly_fetch *outputs; // the whole step's
    int64_t step, position;
    int64_t row; // the picture to look at, in an output that comes before the bag
};

int64_t example_index(const struct example *example); // in the dataset
struct data_name example_name(const struct example *example);

// One row of one output.
struct output_row {
    const struct node *node;
    const float *values; // channels-last
    int64_t count;
};
struct output_row example_output(const struct example *example, int output);
struct output_row example_main_output(const struct example *example);
// An output before a bag has a row for each of the bag's pictures; any other has one.
int64_t example_output_rows(const struct example *example, int output);

// `index` counts in channel, row, column order, as classes do.
float output_value(struct output_row row, int64_t index);
bool output_is_class_number(struct output_row row); // the model ends in `argmax`
bool output_is_probabilities(const struct node *output);
int64_t output_best_class(struct output_row row);
// The logarithm of the softmax's denominator, in two parts: a huge score would swallow the second.
struct log_total {
    double largest, rest;
};
struct log_total output_log_total(struct output_row row);
double output_log_probability(struct output_row row, int64_t class_index, struct log_total total);
// Raw scores, as a loss takes them. An output of probabilities is turned back into `buffer`.
const float *output_raw_scores(struct output_row row, const struct node *loss, float *buffer);

// The scores of some pixels along one line of a mask. Each pixel of an example comes once.
struct pixel_run {
    const struct example *example;
    int64_t row;       // of the step, as the loader numbers them
    struct pair label; // where the run starts in that row's mask
    struct pair place; // and in the example's: the whole picture, if windows cover it
    int64_t count;
    const float *scores;
};
typedef tly_status pixel_listener(void *context, struct pixel_run run);

#endif
