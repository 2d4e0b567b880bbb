// A graph, with what is known of its purpose: where it is fed and fetched, and what its labels
// mean.
#pragma once

#include <jansson.h>

#include "data/loader.h"
#include "graph/graph.h"
#include "ops/loss.h"

struct task;

struct model {
    tly_graph *graph;
    const struct task *task; // what its labels are
    const struct task *bag;  // the bag task if it joins pictures, or NULL
    void *label_reader;      // the task's, freed with the model

    tly_node input;
    tly_fetch outputs[MOST_OUTPUTS + 1]; // what inference fetches
    int output_count;
    bool has_attention, has_feature_map;    // either is fetched after the outputs
    tly_node encoder_outputs[MOST_OUTPUTS]; // of frozen layers, computed once and then fed
    int encoder_output_count;
    int turned_count; // flips and turns after the input that are made as pictures are read

    const char **class_names;
    int64_t class_name_count;
    json_t *own_names;                 // holds those strings, unless the data does
    struct mask_classes *mask_classes; // from --mask-values or the weights; or NULL
    int64_t header_bytes;              // of the file that its weights come from
};

static inline int model_fetch_count(const struct model *model) {
    return model->output_count + (model->has_attention || model->has_feature_map);
}

static inline const struct node *model_input(const struct model *model) {
    return model->graph->nodes[model->input];
}

// The main output, which is the last.
static inline const struct node *model_output(const struct model *model) {
    return model->graph->nodes[model->outputs[model->output_count - 1].node];
}

static inline struct shape model_encoder_shape(const struct model *model, int output) {
    return model->graph->nodes[model->encoder_outputs[output]]->shape;
}

static inline const struct node *model_loss(const struct model *model) {
    return graph_first(model->graph, "loss"); // or NULL
}

static inline bool model_has_loss(const struct model *model, enum loss_kind kind) {
    return model_loss(model) && loss_kind_of(model_loss(model)) == kind;
}

static inline const char *model_class_name(const struct model *model, int64_t index) {
    return index < model->class_name_count ? model->class_names[index] : NULL;
}

// A single output for two classes gives the probability of the second.
static inline const char *model_output_name(const struct model *model, int64_t index) {
    bool is_single = shape_size(model_output(model)->shape) == 1 && model->class_name_count == 2;
    return model_class_name(model, is_single ? 1 : index);
}

// ---- example.c: one example of a step of inference, and the model's outputs for it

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
struct scored_pixels {
    const struct example *example;
    int64_t row;       // of the step, as the loader numbers them
    struct pair label; // where the run starts in that row's mask
    struct pair place; // and in the example's: the whole picture, if windows cover it
    int64_t count;
    const float *scores;
};
typedef tly_status pixel_listener(void *context, struct scored_pixels run);
