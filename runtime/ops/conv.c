// conv FILTERS, and what may be fused into it: byte pixels, a 2x2 max-pool and an activation.
#include <inttypes.h>
#include <math.h>

#include "ops/stages.h"
#include "ops/window.h"

struct settings {
    int64_t filters, groups;
    struct window window;
    bool bias;
};

static const struct attribute attributes[] = {
    {SETTING("filters", ATTRIBUTE_INTEGER, struct settings, filters), NULL, 1, LARGEST_EXTENT,
     .bare = true},
    {SETTING("size", ATTRIBUTE_PAIR, struct settings, window.size), "3", 1, LARGEST_EXTENT},
    {SETTING("stride", ATTRIBUTE_PAIR, struct settings, window.stride), "1", 1, LARGEST_EXTENT},
    {SETTING("pad", ATTRIBUTE_PAIR, struct settings, window.pad), "valid", 0, LARGEST_EXTENT,
     pad_words},
    {SETTING("groups", ATTRIBUTE_INTEGER, struct settings, groups), "1", 1, LARGEST_EXTENT},
    {SETTING("bias", ATTRIBUTE_FLAG, struct settings, bias), "yes"},
    {0},
};

static struct convolution geometry_of(const struct node *node) {
    const struct settings *settings = node->settings;
    struct shape input = node->input_shapes[0];
    struct placement placement = window_place(settings->window, input);
    return (struct convolution){
        .height = input.height,
        .width = input.width,
        .channels = input.channels,
        .output_height = placement.output.height,
        .output_width = placement.output.width,
        .filters = settings->filters,
        .kernel_height = settings->window.size.height,
        .kernel_width = settings->window.size.width,
        .stride_height = settings->window.stride.height,
        .stride_width = settings->window.stride.width,
        .pad_top = placement.before.height,
        .pad_left = placement.before.width,
        .groups = settings->groups,
        .dilation_height = 1,
        .dilation_width = 1,
    };
}

static struct convolution convolution_of(const struct call *call) {
    struct convolution shape = geometry_of(call->node);
    shape.pixels = call->fusion->pixels;
    shape.activates = call->fusion->activates;
    shape.slope = call->fusion->slope;
    shape.pools = call->fusion->pools;
    return shape;
}

static double fan_in(const struct convolution *shape) {
    int64_t depth = shape->channels / shape->groups;
    return (double)depth * (double)shape->kernel_height * (double)shape->kernel_width;
}

static void describe_parameters(struct node *node, const struct convolution *shape, bool bias) {
    int64_t depth = shape->channels / shape->groups, cell = size_multiply(depth, shape->filters);
    float spread = (float)(1 / sqrt(fan_in(shape)));
    node->parameters[0] = (struct parameter){
        .suffix = "weight",
        .rank = 4,
        .shape = {shape->filters, depth, shape->kernel_height, shape->kernel_width},
        .axis_count = 3,
        .axes = {{shape->filters, 1},
                 {depth, shape->filters},
                 {size_multiply(shape->kernel_height, shape->kernel_width), cell}},
        .spread = spread,
    };
    if (bias)
        node->parameters[1] =
            (struct parameter){"bias", 1, {shape->filters}, .spread = spread, .bias = true};
    node->parameter_count = 1 + bias;
}

static tly_status configure(struct node *node) {
    const struct settings *settings = node->settings;
    TRY(window_check(settings->window, node->input_shapes[0]));
    struct convolution shape = geometry_of(node);
    if (shape.channels % shape.groups != 0 || shape.filters % shape.groups != 0)
        return FAIL(TLY_INVALID,
                    "groups=%" PRId64 " must divide both its %" PRId64
                    " input channels and its %" PRId64 " filters",
                    shape.groups, shape.channels, shape.filters);
    describe_parameters(node, &shape, settings->bias);
    node->shape = (struct shape){shape.output_height, shape.output_width, shape.filters};
    return TLY_OK;
}

static void choose_methods(const struct call *call, struct convolution_limits limits,
                           struct convolution_method methods[PRODUCT_COUNT]) {
    struct convolution shape = convolution_of(call);
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++)
        methods[product] = convolution_choose(call->processor, &shape, product, call->rows, limits);
}

static int64_t product_workspace(const struct call *call, enum convolution_product product) {
    struct convolution shape = convolution_of(call);
    return convolution_workspace(call->processor, &shape, product, call->methods[product],
                                 call->rows);
}

static struct cost product_cost(const struct call *call, enum convolution_product product) {
    struct convolution shape = convolution_of(call);
    double outputs = (double)call->rows * (double)shape.output_height * (double)shape.output_width *
                     (double)shape.filters;
    return (struct cost){
        2 * outputs * fan_in(&shape),
        convolution_seconds(call->processor, &shape, product, call->methods[product], call->rows)};
}

static void product_run(const struct call *call, enum convolution_product product) {
    struct convolution shape = convolution_of(call);
    struct convolution_call kernel = {call->processor, &shape, call->methods[product], call->rows,
                                      call->workspace};
    bool bias = call->node->parameter_count > 1;
    if (product == PRODUCT_FORWARD)
        convolution_forward(&kernel, call->inputs[0], call->parameters[0],
                            bias ? call->parameters[1] : NULL, call->output, call->note);
    else if (product == PRODUCT_INPUT_GRADIENT)
        convolution_input_gradient(&kernel, incoming_gradient(call), call->note,
                                   call->parameters[0], call->input_gradient, call->add);
    else
        convolution_weight_gradient(&kernel, call->inputs[0], incoming_gradient(call), call->note,
                                    call->parameter_gradients[0],
                                    bias ? call->parameter_gradients[1] : NULL);
}

DEFINE_PRODUCT(forward, PRODUCT_FORWARD)
DEFINE_PRODUCT(weight_gradient, PRODUCT_WEIGHT_GRADIENT)
DEFINE_PRODUCT(input_gradient, PRODUCT_INPUT_GRADIENT)

#define FORWARD_STAGE(outputs) \
    { "forward", .reads = INPUT | WEIGHTS, .writes = (outputs), PRODUCT_FUNCTIONS(forward) }

// The weight gradient comes first, so that the input can be freed before its gradient is made.
#define BACKWARD_STAGES(gradient, weight_reason, input_reason)          \
    {                                                                   \
        {"weight gradient",      BACKWARD,                              \
         INPUT | (gradient),     WEIGHT_GRADIENT,                       \
         .why = (weight_reason), PRODUCT_FUNCTIONS(weight_gradient)},   \
            {"input gradient",      BACKWARD,                           \
             (gradient) | WEIGHTS,  INPUT_GRADIENT,                     \
             .why = (input_reason), PRODUCT_FUNCTIONS(input_gradient)}, \
    }

static const char needs_input[] = "needs its input to compute the weight gradient";
static const struct stage forward = FORWARD_STAGE(OUTPUT);
static const struct stage forward_with_winners = FORWARD_STAGE(OUTPUT | NOTE);
static const struct stage plain[] = BACKWARD_STAGES(OUTPUT_GRADIENT, needs_input, NULL);
static const struct stage activated[] = BACKWARD_STAGES(INNER_GRADIENT, needs_input, NULL);
static const struct stage pooled[] = BACKWARD_STAGES(
    OUTPUT_GRADIENT | NOTE,
    "needs its input, and each pooling window's winner, to compute the weight gradient",
    "needs each pooling window's winner to send the gradient back to it");

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node;
    if (!situation.needs_backward)
        return LIST_STAGES(stages, &forward);
    if (situation.fusion.pools)
        return LIST_STAGES(stages, &forward_with_winners, &pooled[0], &pooled[1]);
    if (situation.fusion.activates)
        return LIST_STAGES(stages, &forward, &fused_activation_gradient, &activated[0],
                           &activated[1]);
    return LIST_STAGES(stages, &forward, &plain[0], &plain[1]);
}

const struct operation conv_operation = {
    .kind = "conv",
    .flags = TAKES_PIXELS | TAKES_POOL | TAKES_ACTIVATION,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct settings),
    .configure = configure,
    .stages = list,
    .choose = choose_methods,
};
