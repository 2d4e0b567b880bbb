// Losses that compare each output with a target of its own: `mse` and `bce`, the means over rows
// and outputs; and Darknet's `sse`, half the scaled sum over outputs. A mean leaves out the targets
// that the data ignores.
#include <math.h>

#include "kernels/scalar.h"
#include "ops/loss.h"
#include "ops/stages.h"

static bool is_ignored(const struct node *node, double target) {
    return isnan(target) && ((const struct loss_settings *)node->settings)->skips_nan;
}

double loss_counted_share(const struct node *node, const float *targets) {
    int64_t counted = 0;
    for (int64_t at = 0; at < node->extras.label_count; at++)
        counted += !is_ignored(node, targets[at]);
    return (double)counted / (double)node->extras.label_count;
}

static double value_loss(const struct node *node, double score, double target) {
    const struct loss_settings *settings = node->settings;
    double outputs = (double)node->extras.label_count;
    if (is_ignored(node, target))
        return 0;
    if (settings->kind == LOSS_BINARY)
        return (fmax(score, 0) - score * target + log1p(exp(-fabs(score)))) / outputs;
    return (score - target) * (score - target) *
           (settings->kind == LOSS_SQUARES ? settings->scale / 2 : 1 / outputs);
}

static double slope(const struct node *node, double score, double target) {
    const struct loss_settings *settings = node->settings;
    double outputs = (double)node->extras.label_count;
    if (is_ignored(node, target))
        return 0;
    if (settings->kind == LOSS_BINARY)
        return (1 / (1 + exp(-score)) - target) / outputs;
    return (score - target) * (settings->kind == LOSS_SQUARES ? settings->scale : 2 / outputs);
}

static double example_loss(const struct node *node, const float *scores, const void *targets) {
    double sum = 0;
    for (int64_t at = 0; at < node->extras.label_count; at++)
        sum += value_loss(node, scores[at], ((const float *)targets)[at]);
    return sum;
}

static void forward(const struct call *call) {
    const float *targets = call->fed;
    int64_t size = call->node->extras.label_count;
    for (int64_t row = 0; row < call->rows; row++) {
        double sum = example_loss(call->node, call->inputs[0] + row * size, targets + row * size);
        *call->output += (float)(sum / loss_divisor(call));
    }
}

static void backward_row(const struct call *call, int64_t row) {
    const float *targets = call->fed;
    int64_t size = call->node->extras.label_count;
    for (int64_t at = row * size; at < (row + 1) * size; at++)
        put_value(call->input_gradient + at,
                  slope(call->node, call->inputs[0][at], targets[at]) / loss_divisor(call),
                  call->add);
}

static const struct stage stages[] = {
    {"forward", .reads = INPUT | FED, .writes = OUTPUT, .run = forward},
    {"input gradient", BACKWARD, INPUT | FED, INPUT_GRADIENT,
     .why = "needs its input and the targets to compute their difference", .run_row = backward_row},
    {0},
};

static tly_status configure(struct node *node) {
    node->extras.label_count = shape_size(node->input_shapes[0]);
    node->extras.label_type = TLY_F32;
    node->extras.weighs_labels = ((const struct loss_settings *)node->settings)->skips_nan;
    return TLY_OK;
}

static tly_status check_targets(const struct node *node, const void *labels, int64_t count) {
    for (const float *target = labels; target < (const float *)labels + count; target++)
        if (!(*target >= 0 && *target <= 1) && !is_ignored(node, *target))
            return FAIL(TLY_INVALID, "a target of loss bce lies from 0 to 1, and %g does not",
                        *target);
    return TLY_OK;
}

const struct operation squares_loss = {
    .configure = configure, .stage_table = stages, .example_loss = example_loss};
const struct operation binary_loss = {.configure = configure,
                                      .stage_table = stages,
                                      .check_training = loss_check_raw_scores,
                                      .check_labels = check_targets,
                                      .example_loss = example_loss};
