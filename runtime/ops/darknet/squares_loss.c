// Darknet's [cost]: half the scaled sum of squared errors, averaged over images.
#include "ops/darknet/rows.h"
#include "ops/loss.h"

static double weight_of(const struct call *call) {
    return ((const struct loss_settings *)call->node->settings)->scale / (double)call->loss_rows;
}

static void forward(const struct call *call) {
    const float *targets = call->fed;
    int64_t size = call->node->extras.label_count;
    for (int64_t row = 0; row < call->rows; row++) {
        double sum = 0;
        for (int64_t i = row * size; i < (row + 1) * size; i++) {
            double error = call->inputs[0][i] - targets[i];
            sum += error * error;
        }
        *call->output += (float)(weight_of(call) * sum / 2);
    }
}

static void backward_row(const struct call *call, int64_t row) {
    int64_t size = call->node->extras.label_count;
    const float *values = call->inputs[0] + row * size;
    const float *targets = (const float *)call->fed + row * size;
    float *gradient = input_gradient_row(call, row), weight = (float)weight_of(call);
    for (int64_t i = 0; i < size; i++)
        gradient[i] += weight * (values[i] - targets[i]);
}

static void backward(const struct call *call) {
    for_each_row(call, backward_row);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage both[] = {
        {"forward", 0, INPUT | FED, OUTPUT, .run = forward},
        {"input gradient", BACKWARD, INPUT | FED, INPUT_GRADIENT,
         .why = "needs its input and the targets to compute their difference", .run = backward},
    };
    return LIST_STAGES(stages, &both[0], &both[1]);
}

static tly_status configure(struct node *node) {
    node->extras.label_count = shape_size(node->input_shapes[0]);
    node->extras.label_type = TLY_F32;
    return TLY_OK;
}

const struct operation squares_loss = {.configure = configure, .stages = list};
