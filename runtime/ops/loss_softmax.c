// loss softmax: cross-entropy against one class per row, averaged over the rows.
#include <inttypes.h>

#include "ops/loss.h"
#include "ops/softmax.h"
#include "ops/stages.h"

static tly_status configure(struct node *node) {
    node->extras.label_count = 1;
    node->extras.label_type = TLY_I32;
    return TLY_OK;
}

static tly_status check_training(const struct node *node, const struct node *input) {
    if (shape_size(node->input_shapes[0]) == 1)
        return FAIL(TLY_INVALID,
                    "a softmax over the one output of %s is always 1, so nothing would be learnt; "
                    "give it an output for each class (2 for yes or no)",
                    input->name);
    if (input->operation->flags & SQUASHES)
        return FAIL(TLY_INVALID,
                    "loss softmax takes raw scores, but %s has already made them probabilities; "
                    "remove that %s, or point the loss before it with from=",
                    input->name, input->operation->kind);
    return TLY_OK;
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

static void run_forward(const struct call *call) {
    struct scores scores = input_scores(call->node);
    const int32_t *labels = call->fed;
    double total = 0;
    for (int64_t row = 0; row < call->rows; row++)
        total += cross_entropy(&scores, call->inputs[0] + row * scores.span.end, labels[row]);
    *call->output += (float)(total / (double)call->loss_rows);
}

static void backward_row(const struct call *call, int64_t row) {
    struct scores scores = input_scores(call->node);
    int64_t start = row * scores.span.end;
    cross_entropy_gradient(&scores, call->inputs[0] + start, ((const int32_t *)call->fed)[row],
                           1 / (double)call->loss_rows, call->input_gradient + start, call->add);
}

static void run_backward(const struct call *call) {
    for_each_row(call, backward_row);
}

static const struct stage forward = {
    .action = "forward",
    .reads = INPUT | FED,
    .writes = OUTPUT,
    .run = run_forward,
};

static const struct stage backward = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = INPUT | FED,
    .writes = INPUT_GRADIENT,
    .overwrites = INPUT,
    .why = "needs the scores and the labels to see how far off each probability is",
    .run = run_backward,
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    return LIST_STAGES(stages, &forward, &backward);
}

const struct operation softmax_loss = {
    .configure = configure,
    .stages = list,
    .check_training = check_training,
    .check_labels = check_labels,
};
