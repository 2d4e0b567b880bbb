// loss softmax: cross-entropy against one class per row, averaged over the rows as they are
// weighted.
#include <inttypes.h>

#include "ops/loss.h"
#include "ops/softmax.h"
#include "ops/stages.h"

static tly_status configure(struct node *node) {
    node->extras.label_count = 1;
    node->extras.label_type = TLY_I32;
    node->extras.weighs_labels = ((const struct loss_settings *)node->settings)->weights.count > 0;
    return TLY_OK;
}

static tly_status check_training(const struct node *node, const struct node *input) {
    if (shape_size(node->input_shapes[0]) == 1)
        return FAIL(TLY_INVALID,
                    "a softmax over the one output of %s is always 1, so nothing would be learnt; "
                    "give it an output for each class (2 for yes or no)",
                    input->name);
    TRY(loss_check_weights(node, shape_size(node->input_shapes[0])));
    return loss_check_raw_scores(node, input);
}

static tly_status check_labels(const struct node *node, const void *labels, int64_t rows) {
    int64_t classes = shape_size(node->input_shapes[0]);
    for (int64_t row = 0; row < rows; row++) {
        int32_t label = ((const int32_t *)labels)[row];
        if (label < 0 || label >= classes)
            return FAIL(TLY_INVALID,
                        "label %" PRId32 " is not a class: the model has %" PRId64
                        " outputs, so labels run from 0 to %" PRId64,
                        label, classes, classes - 1);
    }
    return TLY_OK;
}

static struct wanted wanted_for(const struct node *node, const int32_t *label) {
    const struct loss_settings *settings = node->settings;
    return (struct wanted){*label, settings->smoothing,
                           settings->weights.count ? settings->weights.values : NULL};
}

static double example_loss(const struct node *node, const float *scores, const void *label) {
    struct score_row layout = input_scores(node);
    return cross_entropy(&layout, scores, wanted_for(node, label));
}

static void run_forward(const struct call *call) {
    int64_t size = shape_size(call->node->input_shapes[0]);
    double total = 0;
    for (int64_t row = 0; row < call->rows; row++)
        total += example_loss(call->node, call->inputs[0] + row * size,
                              (const int32_t *)call->fed + row);
    *call->output += (float)(total / loss_divisor(call));
}

static void backward_row(const struct call *call, int64_t row) {
    struct score_row scores = input_scores(call->node);
    int64_t start = row * scores.span.end;
    cross_entropy_gradient(&scores, call->inputs[0] + start,
                           wanted_for(call->node, (const int32_t *)call->fed + row),
                           1 / loss_divisor(call), call->input_gradient + start, call->add);
}

static const struct stage stages[] = {
    {"forward", .reads = INPUT | FED, .writes = OUTPUT, .run = run_forward},
    {"input gradient", BACKWARD, INPUT | FED, INPUT_GRADIENT, .overwrites = INPUT,
     .why = "needs the scores and the labels to see how far off each probability is",
     .run_row = backward_row},
    {0},
};

const struct operation softmax_loss = {
    .configure = configure,
    .stage_table = stages,
    .check_training = check_training,
    .check_labels = check_labels,
    .example_loss = example_loss,
};
