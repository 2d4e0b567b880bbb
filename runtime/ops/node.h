// One layer: an operation, its settings, what it reads and the parameters that it has.
#pragma once

#include "base/arithmetic.h"
#include "ops/attributes.h"

enum { MOST_INPUTS = 64, MOST_PARAMETERS = 5, MOST_AXES = 5 };

struct parameter {
    const char *suffix; // "weight", "running_mean"; or "" to take the layer's own name
    int rank;           // the shape in files
    int64_t shape[MOST_AXES];
    // Walking these axes in order visits the values in file order; the strides say where each is
    // in memory. With no axes the two orders are the same.
    int axis_count;
    struct axis {
        int64_t extent, stride;
    } axes[MOST_AXES];

    float centre, spread; // starts uniform in centre +- spread
    bool statistic;       // kept up by the layer itself: no gradient, not counted as trainable
    float retained;       // of a statistic: the share of its value that outlasts a batch
    bool implied;         // it always has its first value, so a file of weights need not hold it
    bool bias;            // spared from weight decay under decay_biases=no
    int64_t slice;        // if set, its gradient can be computed in runs of this many values
};

// How a layer runs on a band of a picture's lines. Its line y needs an input's lines
// (y * stride - before + j) / divisor, rounded down, for each j below `size`.
struct reach {
    int64_t lines; // its output's, or its input's if it sums over them; 0 if it needs them all
    int64_t size, stride, before, divisor;
};

static inline struct reach line_by_line(int64_t lines) {
    return (struct reach){lines, 1, 1, 0, 1};
}

// What a training step passes between a node's stages, beside its input and output.
struct extras {
    int64_t saved_bytes; // per row: winners, a mask, attention scores
    const char *saved_name;
    tly_type saved_type;
    int64_t sum_count;       // doubles that forward rows add into; backward has as many of its own
    int64_t row_sum_count;   // likewise, for each image apart
    int64_t statistic_count; // floats worked out from the sums
    int64_t label_count;     // per row, for a loss
    int64_t label_lines;     // that they divide into, if they can be fed in bands
    tly_type label_type;
    bool weighs_labels;
    bool splits_gradient; // it can work out any span of channels of its input's gradient alone
};

struct node {
    const struct operation *operation;
    void *settings; // the operation's own struct
    char name[NAME_SIZE];
    int line;     // in the model file, or 0
    bool assumed; // the loss that a model without one is given

    int input_count;
    int inputs[MOST_INPUTS];
    struct shape input_shapes[MOST_INPUTS];

    int device;
    bool placed;       // by a device= key, rather than by default
    bool done_by_data; // a flip or turn that the reader of the images and masks makes instead
    bool frozen;       // its parameters do not learn
    int owner;         // the node whose parameters it uses: itself, or the one named by share=
    bool one_row;      // it is a bag, or follows one
    const struct node *last_move; // the latest layer before it that moves pixels; or NULL
    int64_t classes;              // the graph's, for `dense classes`

    // Set by the operation's configure().
    struct shape shape;
    struct parameter parameters[MOST_PARAMETERS];
    int parameter_count;
    struct extras extras;
    struct reach reach;
    bool needs_classes;
};

static inline int64_t shape_size(struct shape shape) {
    return size_multiply(size_multiply(shape.height, shape.width), shape.channels);
}

// Runs the operation's configure() from a clean slate.
tly_status node_configure(struct node *node);

int64_t parameter_size(const struct parameter *parameter);
// Trainable values; 0 for a node that shares another's.
int64_t node_parameter_count(const struct node *node, tly_node handle);
