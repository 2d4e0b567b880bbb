// relu and leaky_relu: x if it is positive, or else slope * x.
#include "ops/stages.h"

struct keys {
    double slope; // stays 0 for relu
};

static const struct attribute leaky_attributes[] = {
    {SETTING("slope", ATTRIBUTE_NUMBER, struct keys, slope), "0.2", -1e6, 1e6},
    {0},
};

static float slope_of(const struct node *node) {
    return (float)((const struct keys *)node->settings)->slope;
}

static tly_status configure(struct node *node) {
    TRY(keep_shape(node));
    if (slope_of(node) < 0) // the output then hides the input's sign
        node->extras = byte_per_output(node, "mask");
    return TLY_OK;
}

static void run_forward(const struct call *call) {
    run_elementwise(call, (struct elementwise){
                              call->saved ? ELEMENTWISE_RECTIFY_AND_MARK : ELEMENTWISE_RECTIFY,
                              .values = call->inputs[0],
                              .reference = call->inputs[0],
                              .mask = call->saved,
                              .if_clear = slope_of(call->node),
                              .result = call->output,
                          });
}

static void run_backward(const struct call *call) {
    run_elementwise(call, (struct elementwise){
                              call->saved ? ELEMENTWISE_MASK : ELEMENTWISE_RECTIFY,
                              .values = call->output_gradient,
                              .reference = call->output ? call->output : call->inputs[0],
                              .mask = call->saved,
                              .if_set = 1,
                              .if_clear = slope_of(call->node),
                              .result = call->input_gradient,
                              .add = call->add,
                          });
}

#define FORWARD_STAGE(outputs) \
    { "forward", .reads = INPUT, .writes = (outputs), .overwrites = INPUT, .run = run_forward }
#define BACKWARD_STAGE(kept, reason)                                            \
    {                                                                           \
        "input gradient", BACKWARD, OUTPUT_GRADIENT | (kept), INPUT_GRADIENT,   \
            .overwrites = OUTPUT_GRADIENT, .why = (reason), .run = run_backward \
    }

static const struct stage forward = FORWARD_STAGE(OUTPUT);
static const struct stage forward_with_mask = FORWARD_STAGE(OUTPUT | SAVED);
static const struct stage by_input =
    BACKWARD_STAGE(INPUT, "needs its input to see which values were positive");
static const struct stage by_output =
    BACKWARD_STAGE(OUTPUT, "needs its output to see which values were positive");
static const struct stage by_mask =
    BACKWARD_STAGE(SAVED, "needs its mask to see which values were positive");

static int list_relu(const struct node *node, struct situation situation,
                     const struct stage **stages) {
    (void)node, (void)situation;
    return LIST_STAGES(stages, &forward, &by_output);
}

static int list_leaky(const struct node *node, struct situation situation,
                      const struct stage **stages) {
    if (!situation.lean || !situation.needs_backward)
        return LIST_STAGES(stages, &forward, &by_input);
    if (slope_of(node) < 0)
        return LIST_STAGES(stages, &forward_with_mask, &by_mask);
    return LIST_STAGES(stages, &forward, &by_output);
}

static bool fold(const struct node *node, struct fusion *contribution) {
    float slope = slope_of(node);
    if (slope < 0 || slope > 1)
        return false;
    contribution->activation = (struct activation){ACTIVATION_RECTIFIER, .slope = slope};
    return true;
}

const struct operation relu_operation = {
    .kind = "relu",
    .flags = BY_LINES | TAKES_BF16,
    .least_inputs = 1,
    .most_inputs = 1,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = list_relu,
    .fold = fold,
};

const struct operation leaky_relu_operation = {
    .kind = "leaky_relu",
    .flags = BY_LINES | TAKES_BF16,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = leaky_attributes,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = list_leaky,
    .fold = fold,
};
