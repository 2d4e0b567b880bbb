// A convolution whose weights are not shared: each output pixel is a dense layer of its own over
// its window. Weights are [pixel][window row][window column][channel][filter].
#include <math.h>

#include "kernels/dense.h"
#include "ops/rearrange.h"
#include "ops/window.h"

struct keys {
    int64_t filters, size, stride, pad;
};

enum { WEIGHT, BIAS, FLOATS_PER_LINE = 16 };

static struct dense pixel_layer(const struct node *node) {
    const struct keys *local = node->settings;
    return (struct dense){size_multiply(local->size * local->size, node->input_shapes[0].channels),
                          .outputs = local->filters};
}

static int64_t pixel_count(const struct node *node) {
    return size_multiply(node->shape.height, node->shape.width);
}

// The workspace holds one pixel's windows and outputs for all rows, then the dense kernel's own.
struct pixel_work {
    struct dense_call dense;
    float *windows, *outputs;
    int64_t weight_count;
};

static int64_t padded_floats(int64_t rows, int64_t width) {
    return round_up(size_multiply(rows, width), FLOATS_PER_LINE);
}

static struct pixel_work work_of(const struct call *call) {
    struct dense shape = pixel_layer(call->node);
    float *windows = call->workspace, *outputs = windows + padded_floats(call->rows, shape.inputs);
    float *rest = outputs + padded_floats(call->rows, shape.outputs);
    return (struct pixel_work){
        {call->processor, shape, call->rows, rest}, windows, outputs, shape.inputs * shape.outputs};
}

// Copies a pixel's windows out of the input, or adds their gradients to the input's.
static void move_windows(const struct call *call, int64_t pixel, struct transfer arrays) {
    const struct keys *local = call->node->settings;
    struct shape in = call->node->input_shapes[0];
    int64_t top = pixel / call->node->shape.width * local->stride - local->pad;
    int64_t left = pixel % call->node->shape.width * local->stride - local->pad, at = 0;
    for (int64_t row = 0; row < call->rows; row++)
        for (int64_t y = top; y < top + local->size; y++)
            for (int64_t x = left; x < left + local->size; x++, at += in.channels)
                if (y >= 0 && y < in.height && x >= 0 && x < in.width)
                    transfer(arrays, at, ((row * in.height + y) * in.width + x) * in.channels,
                             in.channels);
                else if (!arrays.backward)
                    memset(arrays.target + at, 0, (size_t)in.channels * sizeof(float));
}

static void gather_output_gradients(const struct call *call, int64_t pixel, float *gradients) {
    int64_t filters = call->node->shape.channels, pixels = pixel_count(call->node);
    for (int64_t row = 0; row < call->rows; row++)
        memcpy(gradients + row * filters, call->output_gradient + (row * pixels + pixel) * filters,
               (size_t)filters * sizeof *gradients);
}

static void forward(const struct call *call) {
    struct pixel_work work = work_of(call);
    int64_t filters = call->node->shape.channels, pixels = pixel_count(call->node);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        move_windows(call, pixel, (struct transfer){call->inputs[0], work.windows, false});
        dense_forward(&work.dense, work.windows,
                      call->parameters[WEIGHT] + pixel * work.weight_count,
                      call->parameters[BIAS] + pixel * filters, work.outputs);
        for (int64_t row = 0; row < call->rows; row++)
            memcpy(call->output + (row * pixels + pixel) * filters, work.outputs + row * filters,
                   (size_t)filters * sizeof(float));
    }
}

static void input_gradient(const struct call *call) {
    struct pixel_work work = work_of(call);
    for (int64_t row = 0; row < call->rows; row++)
        input_gradient_row(call, row);
    for (int64_t pixel = 0; pixel < pixel_count(call->node); pixel++) {
        gather_output_gradients(call, pixel, work.outputs);
        dense_input_gradient(&work.dense, work.outputs,
                             call->parameters[WEIGHT] + pixel * work.weight_count, work.windows,
                             false);
        move_windows(call, pixel, (struct transfer){work.windows, call->input_gradient, true});
    }
}

static void bias_gradient(const struct call *call) {
    struct dense_call whole = {
        call->processor, {1, .outputs = shape_size(call->node->shape)}, call->rows, NULL};
    dense_bias_gradient(&whole, call->output_gradient, call->parameter_gradients[BIAS]);
}

static void weight_gradient(const struct call *call) {
    struct pixel_work work = work_of(call);
    for (int64_t first = call->slice.first; first < call->slice.end; first += work.weight_count) {
        int64_t pixel = first / work.weight_count;
        move_windows(call, pixel, (struct transfer){call->inputs[0], work.windows, false});
        gather_output_gradients(call, pixel, work.outputs);
        dense_weight_gradient(&work.dense, work.windows, work.outputs,
                              (struct span){0, work.dense.shape.inputs},
                              call->parameter_gradients[WEIGHT] + (first - call->slice.first));
    }
}

static int64_t workspace(const struct call *call) {
    struct dense shape = pixel_layer(call->node);
    int64_t kernel = 0, rows = call->rows;
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++)
        kernel = size_max(kernel, dense_workspace(call->processor, shape, product, rows));
    int64_t floats =
        size_add(padded_floats(rows, shape.inputs), padded_floats(rows, shape.outputs));
    return size_add(size_multiply(floats, sizeof(float)), kernel);
}

static struct cost cost(const struct call *call) {
    const struct node *node = call->node;
    double each = dense_seconds(call->processor, pixel_layer(node), PRODUCT_FORWARD, call->rows);
    double flops = 2 * (double)call->rows * (double)parameter_size(&node->parameters[WEIGHT]);
    return (struct cost){flops, each * (double)pixel_count(node)};
}

static const struct stage stages[] = {
    {"forward", 0, INPUT | WEIGHTS, OUTPUT, .run = forward, .workspace = workspace, .cost = cost},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | WEIGHTS, INPUT_GRADIENT, .run = input_gradient,
     .workspace = workspace, .cost = cost},
    {"bias gradient", BACKWARD, OUTPUT_GRADIENT, WEIGHT_GRADIENT, .parameters = 1 << BIAS,
     .run = bias_gradient},
    {"weight gradient", BACKWARD, INPUT | OUTPUT_GRADIENT, WEIGHT_GRADIENT,
     .parameters = 1 << WEIGHT, .sliced = true,
     .why = "needs its input to compute the weight gradient", .run = weight_gradient,
     .workspace = workspace, .cost = cost},
    {0},
};

static void describe_parameters(struct node *node) {
    const struct keys *local = node->settings;
    int64_t size = local->size, filters = local->filters, pixels = pixel_count(node);
    int64_t channels = node->input_shapes[0].channels, cell = size_multiply(channels, filters);
    int64_t line = size_multiply(size, cell), per_pixel = size_multiply(size, line);
    float spread = 1 / sqrtf((float)pixel_layer(node).inputs);
    node->parameters[WEIGHT] = (struct parameter){
        .suffix = "weight",
        .rank = 5,
        .shape = {pixels, filters, channels, size, size},
        .axis_count = 5,
        .axes =
            {{pixels, per_pixel}, {filters, 1}, {channels, filters}, {size, line}, {size, cell}},
        .spread = spread,
        .slice = per_pixel,
    };
    node->parameters[BIAS] = (struct parameter){
        .suffix = "bias",
        .rank = 2,
        .shape = {filters, pixels},
        .axis_count = 2,
        .axes = {{filters, 1}, {pixels, filters}},
        .spread = spread,
        .bias = true,
    };
    node->parameter_count = 2;
}

static tly_status configure(struct node *node) {
    const struct keys *local = node->settings;
    struct window window = {{local->size, local->size},
                            {local->stride, local->stride},
                            {local->pad, local->pad, local->pad, local->pad},
                            .dilation = {1, 1}};
    TRY(window_check(window, node->input_shapes[0]));
    struct pair output = window_place(window, node->input_shapes[0]).output;
    node->shape = (struct shape){output.height, output.width, local->filters};
    describe_parameters(node);
    return TLY_OK;
}

static const struct attribute attributes[] = {
    {SETTING("filters", ATTRIBUTE_INTEGER, struct keys, filters), NULL, 1, INT32_MAX, .bare = true},
    {SETTING("size", ATTRIBUTE_INTEGER, struct keys, size), "3", 1, INT32_MAX},
    {SETTING("stride", ATTRIBUTE_INTEGER, struct keys, stride), "1", 1, INT32_MAX},
    {SETTING("pad", ATTRIBUTE_INTEGER, struct keys, pad), "0", 0, INT32_MAX},
    {0},
};

const struct operation local_operation = {ONE_INPUT("local", attributes, configure, table_stages),
                                          .stage_table = stages};
