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

static const struct stage stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .overwrites = INPUT, .run = run_forward},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | OUTPUT, INPUT_GRADIENT,
     .overwrites = OUTPUT_GRADIENT,
     .why = "needs its output y, because the sigmoid's slope is y(1 - y)", .run = run_backward},
    {0}};

const struct operation sigmoid_operation = {
    .kind = "sigmoid",
    .flags = SQUASHES | BY_LINES | TAKES_BF16,
    .least_inputs = 1,
    .most_inputs = 1,
    .configure = keep_shape,
    .stages = table_stages,
    .stage_table = stages,
};
