// A graph, with what is known of its purpose: where it is fed and fetched, and what its labels
// mean.
#ifndef TASKS_MODEL_H
#define TASKS_MODEL_H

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
    tly_fetch outputs[MOST_OUTPUTS + 1]; // what inference fetches, then perhaps one of these:
    int output_count;
    bool has_attention, has_feature_map;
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

static inline const struct node *model_loss(const struct model *model) {
    return graph_first(model->graph, "loss"); // or NULL
}

static inline bool model_has_loss(const struct model *model, enum loss_kind kind) {
    return model_loss(model) && loss_kind_of(model_loss(model)) == kind;
}

static inline const char *model_class_name(const struct model *model, int64_t index) {
    return index < model->class_name_count ? model->class_names[index] : NULL;
}

// One output that was learnt from two classes stands for the second of them.
static inline const char *model_output_name(const struct model *model, int64_t index) {
    bool is_single = shape_size(model_output(model)->shape) == 1 && model->class_name_count == 2;
    return model_class_name(model, is_single ? 1 : index);
}

#endif
