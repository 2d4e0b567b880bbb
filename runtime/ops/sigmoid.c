// sigmoid: 1 / (1 + e^-x).
#include "ops/stages.h"

static const struct activation sigmoid = {.kind = ACTIVATION_SIGMOID};

static void run_forward(const struct call *call) {
    run_elementwise(call, (struct elementwise){ELEMENTWISE_ACTIVATE, .activation = sigmoid,
                                               .values = call->inputs[0], .result = call->output});
}

static void run_backward(const struct call *call) {
    run_elementwise(call,
                    (struct elementwise){ELEMENTWISE_ACTIVATION_GRADIENT, .activation = sigmoid,
                                         .values = call->output_gradient, .reference = call->output,
                                         .result = call->input_gradient, .add = call->add});
}

static const struct stage forward = {
    .action = "forward",
    .reads = INPUT,
    .writes = OUTPUT,
    .overwrites = INPUT,
    .run = run_forward,
};

static const struct stage backward = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | OUTPUT,
    .writes = INPUT_GRADIENT,
    .overwrites = OUTPUT_GRADIENT,
    .why = "needs its output y, because the sigmoid's slope is y(1 - y)",
    .run = run_backward,
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    return LIST_STAGES(stages, &forward, &backward);
}

const struct operation sigmoid_operation = {
    .kind = "sigmoid",
    .flags = SQUASHES | BY_LINES | TAKES_BF16,
    .least_inputs = 1,
    .most_inputs = 1,
    .configure = keep_shape,
    .stages = list,
};
