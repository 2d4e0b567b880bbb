// dense UNITS: a fully connected layer on the flattened input.
#include "ops/dense.h"

#include <math.h>

#include "ops/stages.h"

struct keys {
    int64_t units;
    bool bias;
    int order; // in which files list the weights of an input picture
};

enum { CHANNELS_FIRST, CHANNELS_LAST };
static const char *const orders[] = {"chw", "hwc", NULL};

static const struct attribute attributes[] = {
    {SETTING("units", ATTRIBUTE_INTEGER, struct keys, units), NULL, 1, LARGEST_EXTENT, unit_words,
     .bare = true},
    {SETTING("bias", ATTRIBUTE_FLAG, struct keys, bias), "yes"},
    {SETTING("order", ATTRIBUTE_CHOICE, struct keys, order), "chw", .words = orders},
    {0},
};

static float spread_for(struct shape input) {
    return (float)(1 / sqrt((double)shape_size(input)));
}

struct parameter dense_weight(const char *suffix, struct shape input, int64_t units) {
    return (struct parameter){
        .suffix = suffix,
        .rank = 2,
        .shape = {units, shape_size(input)},
        .axis_count = 3,
        .axes = {{units, 1},
                 {input.channels, units},
                 {size_multiply(input.height, input.width), size_multiply(input.channels, units)}},
        .spread = spread_for(input),
    };
}

struct parameter dense_bias(const char *suffix, struct shape input, int64_t units) {
    return (struct parameter){suffix, 1, {units}, .spread = spread_for(input), .bias = true};
}

static tly_status configure(struct node *node) {
    const struct keys *settings = node->settings;
    int64_t units = units_of(node, settings->units);
    node->shape = (struct shape){1, 1, units};
    struct shape input = node->input_shapes[0], flat = {1, 1, shape_size(input)};
    node->parameters[0] =
        dense_weight("weight", settings->order == CHANNELS_LAST ? flat : input, units);
    node->parameters[0].slice = units;
    if (settings->bias)
        node->parameters[1] = dense_bias("bias", node->input_shapes[0], units);
    node->parameter_count = 1 + settings->bias;
    return TLY_OK;
}

static struct dense dense_of(const struct call *call) {
    const struct node *node = call->node;
    return (struct dense){shape_size(node->input_shapes[0]), node->shape.channels,
                          call->bf16.inputs != 0};
}

static int64_t product_workspace(const struct call *call, enum convolution_product product) {
    return dense_workspace(call->processor, dense_of(call), product, call->rows);
}

static struct cost product_cost(const struct call *call, enum convolution_product product) {
    return dense_cost(call->processor, dense_of(call), product, call->rows);
}

struct cost dense_cost(const struct processor *processor, struct dense shape,
                       enum convolution_product product, int64_t rows) {
    return (struct cost){2 * (double)rows * (double)shape.inputs * (double)shape.outputs,
                         dense_seconds(processor, shape, product, rows)};
}

static void product_run(const struct call *call, enum convolution_product product) {
    struct dense_call kernel = {call->processor, dense_of(call), call->rows, call->workspace};
    if (product == PRODUCT_FORWARD) {
        const float *bias = call->node->parameter_count > 1 ? call->parameters[1] : NULL;
        dense_forward(&kernel, call->inputs[0], call->parameters[0], bias, call->output);
    } else if (product == PRODUCT_INPUT_GRADIENT) {
        dense_input_gradient(&kernel, call->output_gradient, call->parameters[0],
                             call->input_gradient, call->add);
    } else {
        int64_t units = kernel.shape.outputs;
        struct span inputs = {call->slice.first / units, call->slice.end / units};
        dense_weight_gradient(&kernel, call->inputs[0], call->output_gradient, inputs,
                              call->parameter_gradients[0]);
    }
}

static void bias_gradient_run(const struct call *call) {
    struct dense_call kernel = {call->processor, dense_of(call), call->rows, call->workspace};
    dense_bias_gradient(&kernel, call->output_gradient, call->parameter_gradients[1]);
}

DEFINE_PRODUCT(forward, PRODUCT_FORWARD)
DEFINE_PRODUCT(input_gradient, PRODUCT_INPUT_GRADIENT)
DEFINE_PRODUCT(weight_gradient, PRODUCT_WEIGHT_GRADIENT)

static const struct stage forward = {
    .action = "forward",
    .reads = INPUT | WEIGHTS,
    .writes = OUTPUT,
    PRODUCT_FUNCTIONS(forward),
};

static const struct stage input_gradient = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | WEIGHTS,
    .writes = INPUT_GRADIENT,
    PRODUCT_FUNCTIONS(input_gradient),
};

static const struct stage bias_gradient = {
    .action = "bias gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT,
    .writes = WEIGHT_GRADIENT,
    .parameters = 1 << 1,
    .run = bias_gradient_run,
};

// It comes last, so that each slice of the weights can be updated as soon as it has its gradient.
static const struct stage weight_gradient = {
    .action = "weight gradient",
    .flags = BACKWARD,
    .reads = INPUT | OUTPUT_GRADIENT,
    .writes = WEIGHT_GRADIENT,
    .parameters = 1 << 0,
    .sliced = true,
    .why = "needs its input to compute the weight gradient",
    PRODUCT_FUNCTIONS(weight_gradient),
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    if (!situation.needs_backward)
        return LIST_STAGES(stages, &forward);
    if (node->parameter_count == 1)
        return LIST_STAGES(stages, &forward, &input_gradient, &weight_gradient);
    return LIST_STAGES(stages, &forward, &input_gradient, &bias_gradient, &weight_gradient);
}

const struct operation dense_operation = {ONE_INPUT("dense", attributes, configure, list),
                                          .flags = TAKES_BF16};
