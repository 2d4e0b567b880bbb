// A loss that the program computes. Its line still says what the labels are. The function may tie a
// batch's rows together, so it sees them all at once, and gives the gradient in the same call.
#include <math.h>

#include "kernels/scalar.h"
#include "ops/loss.h"
#include "ops/stages.h"

// A function that fails leaves no loss, which stops the step before any weight changes.
static double call_function(const struct node *node, int64_t rows, const float *scores,
                            const void *labels, float *gradient) {
    const struct loss_settings *settings = node->settings;
    struct shape row = node->input_shapes[0];
    const int64_t shape[] = {rows, row.height, row.width, row.channels};
    float loss = NAN;
    tly_status status =
        settings->function(settings->context, shape, scores, labels, &loss, gradient);
    return status == TLY_OK ? loss : NAN;
}

static double example_loss(const struct node *node, const float *scores, const void *label) {
    return call_function(node, 1, scores, label, NULL);
}

static double share_of_update(const struct call *call) {
    return (double)call->batch_rows / (double)call->loss_rows;
}

static void run_forward(const struct call *call) {
    int64_t rows = call->node->one_row ? 1 : call->rows;
    double loss = call_function(call->node, rows, call->inputs[0], call->fed, call->saved);
    *call->output += (float)(loss * share_of_update(call));
}

static void run_backward(const struct call *call) {
    const float *gradient = call->saved;
    for (int64_t at = 0; at < call->rows * shape_size(call->node->input_shapes[0]); at++)
        put_value(call->input_gradient + at, gradient[at] * share_of_update(call), call->add);
}

static const struct stage stages[] = {
    {"forward", WHOLE, INPUT | FED, OUTPUT | SAVED, .run = run_forward},
    {"input gradient", BACKWARD, SAVED, INPUT_GRADIENT,
     .why = "needs the gradient that the loss function gave", .run = run_backward},
    {0},
};

// It follows the configure() of the line's own kind, and keeps only its labels.
static tly_status configure(struct node *node) {
    if (node->last_move && loss_kind_of(node) == LOSS_PIXELS)
        return FAIL(TLY_INVALID, "a loss function cannot follow %s, which would move its masks",
                    node->last_move->name);
    node->reach = (struct reach){0};
    node->extras = (struct extras){
        .saved_bytes = size_multiply(shape_size(node->input_shapes[0]), sizeof(float)),
        .saved_name = "gradient",
        .saved_type = TLY_F32,
        .weighs_labels = node->extras.weighs_labels, // which lets NaN mark an ignored target
        .label_count = node->extras.label_count,
        .label_type = node->extras.label_type};
    return TLY_OK;
}

const struct operation callback_loss = {
    .configure = configure, .stage_table = stages, .example_loss = example_loss};
