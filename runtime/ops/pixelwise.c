// layernorm and prelu, which treat each pixel alone and have weights for each channel.
#include "kernels/pixelwise.h"

#include "ops/stages.h"

extern const struct operation prelu_operation;

struct keys {
    double epsilon;
    bool affine, shared;
};

static tly_status configure_layernorm(struct node *node) {
    TRY(keep_shape(node));
    if (((const struct keys *)node->settings)->affine)
        add_scale_and_shift(node);
    int64_t pixels = size_multiply(node->shape.height, node->shape.width);
    node->extras =
        (struct extras){size_multiply(pixels, 2 * sizeof(float)), "moments", .saved_type = TLY_F32};
    return TLY_OK;
}

static tly_status configure_prelu(struct node *node) {
    TRY(keep_shape(node));
    int64_t count = ((const struct keys *)node->settings)->shared ? 1 : node->shape.channels;
    node->parameters[node->parameter_count++] =
        (struct parameter){"weight", 1, {count}, .centre = 0.25F, .bias = true};
    return TLY_OK;
}

static void run(const struct call *call, enum pixelwise_function layernorm,
                enum pixelwise_function prelu) {
    const struct node *node = call->node;
    const struct keys *settings = node->settings;
    struct pixelwise job = {
        .function = node->operation == &prelu_operation ? prelu : layernorm,
        .pixels = call->rows * node->shape.height * node->shape.width,
        .channels = node->shape.channels,
        .input = call->inputs[0],
        .gradient = call->output_gradient,
        .weights = call->parameters[0],
        .bias = call->parameters[1],
        .one_weight = settings->shared,
        .epsilon = (float)settings->epsilon,
        .result = call->saved    ? call->saved
                  : call->output ? call->output
                                 : call->input_gradient,
        .add = call->add,
        .weight_gradient = call->parameter_gradients[0],
        .bias_gradient = call->parameter_gradients[1],
        .workspace = call->workspace,
    };
    VARIANT_FOR(call->processor, pixelwise)->run(call->processor, job);
}

static void run_forward(const struct call *call) {
    run(call, call->saved ? LAYERNORM_MOMENTS : LAYERNORM_OUTPUT, PRELU_OUTPUT);
}

// The weights in the form in which a reader applies them.
static void run_copy_weights(const struct call *call) {
    int64_t channels = call->node->shape.channels;
    const float *weights = call->parameters[0], *bias = call->parameters[1];
    for (int64_t channel = 0; channel < channels; channel++) {
        call->statistics[NORM_MEAN * channels + channel] = 0;
        call->statistics[NORM_SCALE * channels + channel] = weights ? weights[channel] : 1;
        call->statistics[NORM_SHIFT * channels + channel] = bias ? bias[channel] : 0;
    }
}

static void run_input_gradient(const struct call *call) {
    run(call, LAYERNORM_INPUT_GRADIENT, PRELU_INPUT_GRADIENT);
}

static void run_weight_gradient(const struct call *call) {
    run(call, LAYERNORM_WEIGHT_GRADIENT, PRELU_WEIGHT_GRADIENT);
}

static int64_t workspace(const struct call *call) {
    int64_t channels = call->node->shape.channels;
    return channels > (int64_t)LARGEST_EXTENT
               ? TOO_LARGE
               : pixelwise_workspace(call->processor->threads, channels);
}

static const struct stage forward = {"forward", .reads = INPUT | WEIGHTS, .writes = OUTPUT,
                                     .overwrites = INPUT, .run = run_forward};

static const struct stage moments = {"moments", .reads = INPUT, .writes = SAVED,
                                     .run = run_forward};
static const struct stage copy_weights = {"prepare weights", WHOLE | EARLY, WEIGHTS, STATISTICS,
                                          .run = run_copy_weights};

static const struct stage weight_gradient = {
    .action = "weight gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | INPUT,
    .writes = WEIGHT_GRADIENT,
    .why = "needs its input to compute the weight gradient",
    .run = run_weight_gradient,
    .workspace = workspace,
};

#define INPUT_STAGE(reason)                                                                   \
    {                                                                                         \
        "input gradient", BACKWARD, OUTPUT_GRADIENT | INPUT | WEIGHTS, INPUT_GRADIENT,        \
            .overwrites = OUTPUT_GRADIENT | INPUT, .why = (reason), .run = run_input_gradient \
    }

static const struct stage layernorm_gradient =
    INPUT_STAGE("needs its input, because every channel moved the pixel's mean and variance");
static const struct stage prelu_gradient =
    INPUT_STAGE("needs its input to see which values were positive");

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    if (situation.fusion.inlined)
        return LIST_STAGES(stages, &copy_weights, &moments, &forward, &weight_gradient,
                           &layernorm_gradient);
    return LIST_STAGES(stages, &forward, &weight_gradient,
                       node->operation == &prelu_operation ? &prelu_gradient : &layernorm_gradient);
}

// Finding the moments takes a pass of its own, so only training, which keeps less, gains by it.
static struct inlining inlining(const struct node *node, bool training) {
    return (struct inlining){training ? INLINE_LAYER_NORM : NOT_INLINED,
                             .statistic_count = size_multiply(node->shape.channels, NORM_ARRAYS)};
}

static const struct attribute layernorm_attributes[] = {
    {SETTING("eps", ATTRIBUTE_NUMBER, struct keys, epsilon), "1e-5", 1e-30, 1e6},
    {SETTING("affine", ATTRIBUTE_FLAG, struct keys, affine), "yes"},
    {0},
};

static const struct attribute prelu_attributes[] = {
    {SETTING("shared", ATTRIBUTE_FLAG, struct keys, shared), "no"},
    {0},
};

const struct operation layernorm_operation = {
    ONE_INPUT("layernorm", layernorm_attributes, configure_layernorm, list), .flags = BY_LINES,
    .inlining = inlining};
const struct operation prelu_operation = {
    ONE_INPUT("prelu", prelu_attributes, configure_prelu, list), .flags = BY_LINES};
