// conv, pointwise and conv_transpose. Each can read a view. The first two can also read byte
// pixels, and apply a batch norm, an add, a 2x2 max-pool and an activation to their output.
#include <inttypes.h>
#include <math.h>

#include "kernels/normalization.h"
#include "ops/stages.h"
#include "ops/window.h"

extern const struct operation pointwise_operation, conv_transpose_operation;

struct keys {
    int64_t filters, groups, dimensions;
    struct window window;
    struct pair output_pad;
    bool bias;
};

#define KEY(key, type, field, ...) \
    { SETTING(key, type, struct keys, field), __VA_ARGS__ }
#define UNITS_KEY(key) \
    KEY(key, ATTRIBUTE_INTEGER, filters, NULL, 1, LARGEST_EXTENT, unit_words, .bare = true)
#define BIAS_KEY KEY("bias", ATTRIBUTE_FLAG, bias, "yes")
#define WINDOW_KEYS(usual_size, usual_stride)                                           \
    KEY("size", ATTRIBUTE_PAIR, window.size, usual_size, 1, LARGEST_EXTENT),            \
        KEY("stride", ATTRIBUTE_PAIR, window.stride, usual_stride, 1, LARGEST_EXTENT),  \
        KEY("pad", ATTRIBUTE_SIDES, window.pad, "valid", 0, LARGEST_EXTENT, pad_words), \
        KEY("dilation", ATTRIBUTE_PAIR, window.dilation, "1", 1, LARGEST_EXTENT),       \
        KEY("dims", ATTRIBUTE_INTEGER, dimensions, "2", 1, 2),                          \
        KEY("groups", ATTRIBUTE_INTEGER, groups, "1", 1, LARGEST_EXTENT)

static const struct attribute attributes[] = {
    UNITS_KEY("filters"), WINDOW_KEYS("3", "1"), BIAS_KEY, {0}};
static const struct attribute pointwise_attributes[] = {UNITS_KEY("units"), BIAS_KEY, {0}};
static const struct attribute transpose_attributes[] = {
    UNITS_KEY("filters"),
    WINDOW_KEYS("2", "2"),
    KEY("output_pad", ATTRIBUTE_PAIR, output_pad, "0", 0, LARGEST_EXTENT),
    BIAS_KEY,
    {0},
};

static struct window window_of(const struct node *node) {
    if (node->operation == &pointwise_operation)
        return (struct window){{1, 1}, {1, 1}, .dilation = {1, 1}};
    return ((const struct keys *)node->settings)->window;
}

// A transposed layer is described by the convolution that goes from its output to its input.
static struct convolution geometry_of(const struct node *node) {
    struct window window = window_of(node);
    bool transposed = node->operation == &conv_transpose_operation;
    struct shape input = node->input_shapes[0], wide = transposed ? node->shape : input;
    struct placement placement = window_place(window, wide);
    return (struct convolution){
        .height = wide.height,
        .width = wide.width,
        .channels = wide.channels,
        .output_height = transposed ? input.height : placement.output.height,
        .output_width = transposed ? input.width : placement.output.width,
        .filters = transposed ? input.channels : node->shape.channels,
        .kernel_height = window.size.height,
        .kernel_width = window.size.width,
        .stride_height = window.stride.height,
        .stride_width = window.stride.width,
        .pad_top = placement.pad.top,
        .pad_left = placement.pad.left,
        .groups = size_max(((const struct keys *)node->settings)->groups, 1),
        .dilation_height = window.dilation.height,
        .dilation_width = window.dilation.width,
        .transposed = transposed,
    };
}

static void cut_geometry(const struct call *call, struct convolution *shape) {
    int64_t inputs = call->node->input_shapes[0].height, outputs = call->node->shape.height;
    if (shape->transposed) {
        shape->pad_top +=
            call->band.first_line - call->band.first_input_line * shape->stride_height;
        shape->height = outputs;
        shape->output_height = inputs;
    } else {
        shape->pad_top = band_pad(call);
        shape->height = inputs;
        shape->output_height = call->fusion->pools ? 2 * outputs : outputs;
    }
}

// Where a pixel needs no neighbours, a picture may as well be one long line.
static void straighten(struct convolution *shape) {
    enum { LONGEST_LINE = 1 << 20 };
    int64_t pixels = size_multiply(shape->height, shape->width);
    if (shape->kernel_height > 1 || shape->kernel_width > 1 || shape->stride_height > 1 ||
        shape->stride_width > 1 || shape->pad_top != 0 || shape->pad_left != 0 ||
        shape->output_height != shape->height || shape->output_width != shape->width ||
        shape->pools || pixels > LONGEST_LINE)
        return;
    shape->height = shape->output_height = 1;
    shape->width = shape->output_width = pixels;
}

static struct convolution convolution_of(const struct call *call) {
    struct convolution shape = geometry_of(call->band.whole);
    if (call->node != call->band.whole)
        cut_geometry(call, &shape);
    shape.pixels = call->fusion->pixels;
    shape.activation = call->fusion->activation;
    shape.pools = call->fusion->pools;
    shape.reads_view = call->fusion->part_count > 0;
    shape.bf16_input = call->bf16.inputs & 1;
    shape.bf16_residual = call->bf16.inputs & 2;
    shape.bf16_output = call->bf16.output;
    shape.rounds = call->bf16.rounds;
    bool upsamples = false;
    for (int index = 0; index < call->fusion->part_count; index++)
        upsamples |= call->fusion->parts[index].part.zoom > 1;
    if (!upsamples)
        straighten(&shape);
    return shape;
}

// An input gradient may be that of one of a concat's two inputs.
static struct convolution product_of(const struct call *call, enum convolution_product product) {
    struct convolution shape = convolution_of(call);
    if (product == PRODUCT_INPUT_GRADIENT && call->fusion->concat) {
        shape.weight_channels = shape.channels;
        shape.channels = call->fusion->concat->input_shapes[call->input_index].channels;
        shape.bf16_input = call->fusion->concat_bf16 >> call->input_index & 1;
    }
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
        .rank = node->operation == &pointwise_operation ? 2 : 4,
        .shape = {shape->filters, depth, shape->kernel_height, shape->kernel_width},
        .axis_count = 3,
        .axes = {{shape->filters, 1},
                 {depth, shape->filters},
                 {size_multiply(shape->kernel_height, shape->kernel_width), cell}},
        .spread = spread,
    };
    if (bias)
        node->parameters[1] =
            (struct parameter){"bias", 1, {node->shape.channels}, .spread = spread, .bias = true};
    node->parameter_count = 1 + bias;
}

static tly_status configure_weights(struct node *node, struct pair output) {
    const struct keys *settings = node->settings;
    node->shape = (struct shape){output.height, output.width, units_of(node, settings->filters)};
    struct convolution shape = geometry_of(node);
    if (shape.channels % shape.groups != 0 || shape.filters % shape.groups != 0)
        return FAIL(TLY_INVALID,
                    "groups=%" PRId64 " must divide both its %" PRId64
                    " input channels and its %" PRId64 " filters",
                    shape.groups, node->input_shapes[0].channels, node->shape.channels);
    if (settings->dimensions == 1 && shape.kernel_height > 1)
        return FAIL(TLY_INVALID, "dims=1 needs a window of one row, such as size=1x3");
    describe_parameters(node, &shape, settings->bias);
    node->extras.splits_gradient = shape.groups == 1 && !shape.transposed;
    if (settings->dimensions == 1) // in files, as PyTorch's Conv1d has it
        node->parameters[0].shape[--node->parameters[0].rank - 1] = shape.kernel_width;
    return TLY_OK;
}

static tly_status configure(struct node *node) {
    TRY(window_check(window_of(node), node->input_shapes[0]));
    node->reach = window_bands(window_of(node), node->input_shapes[0]);
    return configure_weights(node, window_place(window_of(node), node->input_shapes[0]).output);
}

static int64_t spread_side(int64_t input, int64_t reach, int64_t stride, int64_t before,
                           int64_t after) {
    if (before == PAD_SAME)
        return size_multiply(input, stride);
    return size_add(size_multiply(input - 1, stride), reach) -
           (before == PAD_VALID ? 0 : before + after);
}

static tly_status configure_transpose(struct node *node) {
    struct window window = window_of(node);
    struct pair reach = window_reach(window),
                extra = ((const struct keys *)node->settings)->output_pad;
    struct shape input = node->input_shapes[0];
    if (window.pad.top == PAD_SAME && extra.height + extra.width > 0)
        return FAIL(TLY_INVALID, "pad=same sets the output's size, so it takes no output_pad");
    struct pair output = {spread_side(input.height, size_add(reach.height, extra.height),
                                      window.stride.height, window.pad.top, window.pad.bottom),
                          spread_side(input.width, size_add(reach.width, extra.width),
                                      window.stride.width, window.pad.left, window.pad.right)};
    if (output.height < 1 || output.width < 1)
        return FAIL(TLY_INVALID, "its pad would cut away the whole output");
    struct shape wide = {output.height, output.width, 1};
    TRY(window_check(window, wide));
    node->reach =
        (struct reach){output.height, reach.height, 1,
                       reach.height - 1 - window_place(window, wide).pad.top, window.stride.height};
    return configure_weights(node, output);
}

static void choose_methods(const struct call *call, struct convolution_limits limits,
                           struct convolution_method methods[PRODUCT_COUNT]) {
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
        struct convolution shape = product_of(call, product);
        methods[product] =
            product == PRODUCT_FORWARD || call->training
                ? convolution_choose(call->processor, &shape, product, call->rows, limits)
                : methods[PRODUCT_FORWARD];
    }
}

static int64_t prepared_bytes(const struct call *call) {
    struct convolution shape = convolution_of(call);
    return convolution_prepared(call->processor, &shape, call->methods[PRODUCT_FORWARD]);
}

// The threads' partial sums start the workspace.
static int64_t partial_bytes(const struct call *call, enum convolution_product product) {
    return call->fusion->sums && product == PRODUCT_FORWARD
               ? normalization_partials(call->processor->threads, call->node->shape.channels)
               : 0;
}

static int64_t product_workspace(const struct call *call, enum convolution_product product) {
    struct convolution shape = product_of(call, product);
    return partial_bytes(call, product) + convolution_workspace(call->processor, &shape, product,
                                                                call->methods[product], call->rows);
}

static struct cost product_cost(const struct call *call, enum convolution_product product) {
    struct convolution shape = product_of(call, product);
    double outputs = (double)call->rows * (double)shape.output_height * (double)shape.output_width *
                     (double)shape.filters;
    return (struct cost){
        2 * outputs * fan_in(&shape),
        convolution_seconds(call->processor, &shape, product, call->methods[product], call->rows)};
}

static struct convolution_call kernel_call(const struct call *call, const struct convolution *shape,
                                           enum convolution_product product) {
    return (struct convolution_call){call->processor,
                                     shape,
                                     call->methods[product],
                                     call->rows,
                                     (char *)call->workspace + partial_bytes(call, product),
                                     call->prepared,
                                     .norm =
                                         norm_from(call->inputs[OUTPUT_NORM_ARRAY], shape->filters),
                                     .residual = call->inputs[1],
                                     .sums = call->sums,
                                     .partials = call->workspace};
}

static void run_preparing(const struct call *call) {
    struct convolution shape = convolution_of(call);
    struct convolution_call kernel = kernel_call(call, &shape, PRODUCT_FORWARD);
    convolution_prepare(&kernel, call->parameters[0]);
}

static void product_run(const struct call *call, enum convolution_product product) {
    struct convolution shape = product_of(call, product);
    struct convolution_call kernel = kernel_call(call, &shape, product);
    struct view_part parts[MOST_VIEW_ARRAYS];
    kernel.view = view_of(call, parts);
    bool bias = call->node->parameter_count > 1;
    int64_t first_channel = call->input_index == 1 ? shape.weight_channels - shape.channels : 0;
    if (product == PRODUCT_FORWARD)
        convolution_forward(&kernel, call->inputs[0], call->parameters[0],
                            bias ? call->parameters[1] : NULL, call->output, call->saved);
    else if (product == PRODUCT_INPUT_GRADIENT)
        convolution_input_gradient(&kernel, incoming_gradient(call), call->saved,
                                   call->parameters[0] + first_channel * shape.filters,
                                   call->input_gradient, call->add);
    else
        convolution_weight_gradient(&kernel, call->inputs[0], incoming_gradient(call), call->saved,
                                    call->parameter_gradients[0],
                                    bias ? call->parameter_gradients[1] : NULL);
}

DEFINE_PRODUCT(forward, PRODUCT_FORWARD)
DEFINE_PRODUCT(weight_gradient, PRODUCT_WEIGHT_GRADIENT)
DEFINE_PRODUCT(input_gradient, PRODUCT_INPUT_GRADIENT)

#define FORWARD_STAGE(more, outputs)                                                          \
    {                                                                                         \
        "forward", .reads = INPUT | WEIGHTS | (more), .writes = (outputs), .may_write = SUMS, \
                   PRODUCT_FUNCTIONS(forward)                                                 \
    }

// The weight gradient comes first, so that the input can be freed before its gradient is made.
#define BACKWARD_STAGES(gradient, weight_reason, input_reason)                            \
    {                                                                                     \
        {"weight gradient",      BACKWARD,                                                \
         INPUT | (gradient),     WEIGHT_GRADIENT,                                         \
         .why = (weight_reason), PRODUCT_FUNCTIONS(weight_gradient)},                     \
            {"input gradient", BACKWARD | EACH_INPUT, (gradient) | WEIGHTS,               \
             INPUT_GRADIENT,   .why = (input_reason), PRODUCT_FUNCTIONS(input_gradient)}, \
    }

static const char needs_input[] = "needs its input to compute the weight gradient";
static const struct stage forward = FORWARD_STAGE(0, OUTPUT);
static const struct stage forward_prepared = FORWARD_STAGE(PREPARED, OUTPUT);
static const struct stage preparing = {
    "prepare weights", WHOLE | EARLY | LASTING, WEIGHTS,
    PREPARED,          .run = run_preparing,    .workspace = forward_workspace};
static const struct stage forward_with_winners = FORWARD_STAGE(0, OUTPUT | SAVED);
static const struct stage plain[] = BACKWARD_STAGES(OUTPUT_GRADIENT, needs_input, NULL);
static const struct stage activated[] = BACKWARD_STAGES(INNER_GRADIENT, needs_input, NULL);
static const struct stage pooled[] = BACKWARD_STAGES(
    OUTPUT_GRADIENT | SAVED,
    "needs its input, and each pooling window's winner, to compute the weight gradient",
    "needs each pooling window's winner to send the gradient back to it");

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node;
    if (situation.fusion.prepared)
        return LIST_STAGES(stages, &preparing, &forward_prepared);
    if (!situation.needs_backward)
        return LIST_STAGES(stages, &forward);
    if (situation.fusion.pools)
        return LIST_STAGES(stages, &forward_with_winners, &pooled[0], &pooled[1]);
    if (situation.fusion.activation.kind)
        return LIST_STAGES(stages, &forward, fused_activation_gradient(situation.fusion.activation),
                           &activated[0], &activated[1]);
    return LIST_STAGES(stages, &forward, &plain[0], &plain[1]);
}

#define CONVOLUTION(name, takes, table, configuration)                                 \
    {                                                                                  \
        .kind = (name), .flags = TAKES_BF16 | TAKES_VIEW | (takes), .least_inputs = 1, \
        .most_inputs = 1, .attributes = (table), .settings_size = sizeof(struct keys), \
        .configure = (configuration), .stages = list, .choose = choose_methods,        \
        .prepared_bytes = prepared_bytes,                                              \
    }

enum {
    TAKES_ALL = TAKES_PIXELS | TAKES_POOL | TAKES_ACTIVATION | TAKES_NORM | TAKES_SUMS |
                TAKES_ADD_IN_INFERENCE
};
const struct operation conv_operation = CONVOLUTION("conv", TAKES_ALL, attributes, configure);
const struct operation pointwise_operation =
    CONVOLUTION("pointwise", TAKES_ALL, pointwise_attributes, configure);
const struct operation conv_transpose_operation =
    CONVOLUTION("conv_transpose", 0, transpose_attributes, configure_transpose);
