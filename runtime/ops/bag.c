// bag mean|max|logsumexp|attention: joins a step's images into one row.
#include <math.h>

#include "kernels/bag.h"
#include "ops/dense.h"
#include "ops/stages.h"

struct keys {
    int kind; // an enum bag_kind
    int64_t hidden;
    bool gated;
};

static const char *const kind_words[] = {"mean", "max", "logsumexp", "attention", NULL};

static const struct attribute attributes[] = {
    {SETTING("kind", ATTRIBUTE_CHOICE, struct keys, kind), .words = kind_words, .bare = true},
    {SETTING("hidden", ATTRIBUTE_INTEGER, struct keys, hidden), "128", 1, LARGEST_EXTENT,
     .only_with = 1 << BAG_ATTENTION},
    {SETTING("gated", ATTRIBUTE_FLAG, struct keys, gated), "no", .only_with = 1 << BAG_ATTENTION},
    {0},
};

static enum bag_kind kind_of(const struct node *node) {
    return (enum bag_kind)((const struct keys *)node->settings)->kind;
}

static struct bag bag_job(const struct call *call) {
    return (struct bag){
        .kind = kind_of(call->node),
        .size = shape_size(call->node->shape),
        .rows = call->rows,
        .first_row = call->first_row,
        .bag_rows = call->batch_rows,
        .input = call->inputs[0],
        .state = call->sums,
        .output = call->output,
        .output_gradient = call->output_gradient,
        .input_gradient = call->input_gradient,
        .add = call->add,
        .scores = call->saved, // only attention has any
        .score_stride = call->node->extras.saved_bytes / (int64_t)sizeof(float),
    };
}

static void run_take(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->take_rows(call->processor, bag_job(call));
}

static void run_finish(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->finish(bag_job(call));
}

static void run_backward(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->input_gradient(call->processor, bag_job(call));
}

static const struct stage take = {"sums", .reads = INPUT, .writes = SUMS, .run = run_take};
static const struct stage finish = {"forward", WHOLE, SUMS, OUTPUT, .run = run_finish};

static const struct stage backward[] = {
    [BAG_MEAN] = {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = run_backward},
    [BAG_MAX] = {"input gradient", BACKWARD, OUTPUT_GRADIENT | SUMS, INPUT_GRADIENT,
                 .why = "needs to know which image held each maximum", .run = run_backward},
    [BAG_LOGSUMEXP] = {"input gradient", BACKWARD, OUTPUT_GRADIENT | SUMS | INPUT, INPUT_GRADIENT,
                       .overwrites = INPUT,
                       .why = "needs its input and the bag's totals to find each image's share",
                       .run = run_backward},
};

// ---- Attention (Ilse, Tomczak and Welling, 2018): the images' mean, weighted by the softmax of
// their scores. An image x scores w . tanh(V x + b); gated, each unit is also multiplied by
// sigmoid(U x + c).

enum { HIDDEN_WEIGHT, HIDDEN_BIAS, SCORE_WEIGHT, GATE_WEIGHT, GATE_BIAS };
// The one or two dense layers. Each one's bias follows its weight.
enum { HIDDEN, GATE };
static const int layer_weights[] = {HIDDEN_WEIGHT, GATE_WEIGHT};

static int layer_count(const struct node *node) {
    return ((const struct keys *)node->settings)->gated ? 2 : 1;
}

static struct dense hidden_layer(const struct node *node) {
    return (struct dense){shape_size(node->shape),
                          .outputs = ((const struct keys *)node->settings)->hidden};
}

static void configure_attention(struct node *node) {
    struct dense layer = hidden_layer(node);
    node->parameters[HIDDEN_WEIGHT] = dense_weight("hidden.weight", node->shape, layer.outputs);
    node->parameters[HIDDEN_BIAS] = dense_bias("hidden.bias", node->shape, layer.outputs);
    node->parameters[SCORE_WEIGHT] =
        dense_weight("score.weight", (struct shape){1, 1, layer.outputs}, 1);
    node->parameters[GATE_WEIGHT] = dense_weight("gate.weight", node->shape, layer.outputs);
    node->parameters[GATE_BIAS] = dense_bias("gate.bias", node->shape, layer.outputs);
    node->parameter_count = 1 + 2 * layer_count(node);
    node->extras = (struct extras){
        .saved_bytes = (layer_count(node) * layer.outputs + 1) * (int64_t)sizeof(float),
        .saved_name = "scores",
        .saved_type = TLY_F32,
        .sum_count = size_add(layer.inputs, 2),
    };
}

// A row's saved tensor is its score, and then each layer's values.
static float *saved_of(const struct call *call, int64_t row) {
    return (float *)((char *)call->saved + row * call->node->extras.saved_bytes);
}

static float gate_of(const struct call *call, int64_t row, int64_t unit) {
    return layer_count(call->node) > GATE
               ? saved_of(call, row)[1 + hidden_layer(call->node).outputs + unit]
               : 1;
}

// The workspace holds each layer's values for each row, or their gradients, then the gradient of
// each row's score, then what the dense kernel needs.
static int64_t own_workspace(const struct node *node, int64_t rows) {
    return round_up(size_multiply(rows, node->extras.saved_bytes), 64);
}

static float *hidden_of(const struct call *call, int layer, int64_t row) {
    return (float *)call->workspace + (layer * call->rows + row) * hidden_layer(call->node).outputs;
}

static float *score_gradients(const struct call *call) {
    return hidden_of(call, layer_count(call->node), 0);
}

static struct dense_call dense_call_of(const struct call *call) {
    return (struct dense_call){call->processor, hidden_layer(call->node), call->rows,
                               (char *)call->workspace + own_workspace(call->node, call->rows)};
}

static double attention_of(const struct call *call, int64_t row) {
    return VARIANT_FOR(call->processor, bag)
        ->attention(call->sums, shape_size(call->node->shape), *saved_of(call, row));
}

static void score_row(const struct call *call, int64_t row) {
    float *saved = saved_of(call, row);
    double score = 0;
    int64_t units = hidden_layer(call->node).outputs;
    for (int64_t unit = 0; unit < units; unit++) {
        saved[1 + unit] = tanhf(hidden_of(call, HIDDEN, row)[unit]);
        if (layer_count(call->node) > GATE)
            saved[1 + units + unit] = 1 / (1 + expf(-hidden_of(call, GATE, row)[unit]));
        score += (double)(saved[1 + unit] * gate_of(call, row, unit)) *
                 call->parameters[SCORE_WEIGHT][unit];
    }
    saved[0] = (float)score;
}

// Raising an image's score moves the output towards that image.
static void score_gradient_row(const struct call *call, int64_t row) {
    struct dense layer = hidden_layer(call->node);
    const float *image = call->inputs[0] + row * layer.inputs, *hidden = saved_of(call, row) + 1;
    double slope = 0, scale = 1 / call->sums[layer.inputs + 1];
    for (int64_t at = 0; at < layer.inputs; at++)
        slope += call->output_gradient[at] * (image[at] - call->sums[at] * scale);
    float gradient = score_gradients(call)[row] = (float)(attention_of(call, row) * slope);
    for (int64_t unit = 0; unit < layer.outputs; unit++) {
        float gate = gate_of(call, row, unit),
              share = gradient * call->parameters[SCORE_WEIGHT][unit] * gate;
        hidden_of(call, HIDDEN, row)[unit] = share * (1 - hidden[unit] * hidden[unit]);
        if (layer_count(call->node) > GATE)
            hidden_of(call, GATE, row)[unit] = share * hidden[unit] * (1 - gate);
    }
}

static void add_weight_gradients(const struct call *call, const struct dense_call *layer) {
    for (int index = 0; index < layer_count(call->node); index++) {
        float *const *gradients = call->parameter_gradients + layer_weights[index];
        dense_weight_gradient(layer, call->inputs[0], hidden_of(call, index, 0),
                              (struct span){0, layer->shape.inputs}, gradients[0]);
        dense_bias_gradient(layer, hidden_of(call, index, 0), gradients[1]);
    }
    for (int64_t row = 0; row < call->rows; row++)
        for (int64_t unit = 0; unit < layer->shape.outputs; unit++)
            call->parameter_gradients[SCORE_WEIGHT][unit] += score_gradients(call)[row] *
                                                             saved_of(call, row)[1 + unit] *
                                                             gate_of(call, row, unit);
}

static void product_run(const struct call *call, enum convolution_product product) {
    struct dense_call layer = dense_call_of(call);
    if (product == PRODUCT_FORWARD) {
        for (int index = 0; index < layer_count(call->node); index++) {
            float *const *weights = call->parameters + layer_weights[index];
            dense_forward(&layer, call->inputs[0], weights[0], weights[1],
                          hidden_of(call, index, 0));
        }
        for_each_row(call, score_row);
        return;
    }
    for_each_row(call, score_gradient_row);
    if (product == PRODUCT_WEIGHT_GRADIENT) {
        add_weight_gradients(call, &layer);
        return;
    }
    VARIANT_FOR(call->processor, bag)->input_gradient(call->processor, bag_job(call));
    for (int index = 0; index < layer_count(call->node); index++)
        dense_input_gradient(&layer, hidden_of(call, index, 0),
                             call->parameters[layer_weights[index]], call->input_gradient, true);
}

static int64_t product_workspace(const struct call *call, enum convolution_product product) {
    return size_add(
        own_workspace(call->node, call->rows),
        dense_workspace(call->processor, hidden_layer(call->node), product, call->rows));
}

static struct cost product_cost(const struct call *call, enum convolution_product product) {
    return dense_cost(call->processor, hidden_layer(call->node), product,
                      layer_count(call->node) * call->rows);
}

DEFINE_PRODUCT(scores, PRODUCT_FORWARD)
DEFINE_PRODUCT(weight_gradient, PRODUCT_WEIGHT_GRADIENT)
DEFINE_PRODUCT(input_gradient, PRODUCT_INPUT_GRADIENT)

static void run_shares(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        call->part[row] = (float)attention_of(call, row);
}

static const struct stage scores = {"scores", .reads = INPUT | WEIGHTS, .writes = SAVED,
                                    PRODUCT_FUNCTIONS(scores)};
static const struct stage take_scored = {"sums", .reads = INPUT | SAVED, .writes = SUMS,
                                         .run = run_take};
static const struct stage shares = {"attention", .reads = SAVED | SUMS, .writes = PART,
                                    .run = run_shares};

static const struct stage weight_gradient = {
    .action = "weight gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | INPUT | SAVED | SUMS | WEIGHTS,
    .writes = WEIGHT_GRADIENT,
    .why = "needs each image's features and score to learn which images to attend to",
    PRODUCT_FUNCTIONS(weight_gradient),
};

static const struct stage input_gradient = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | INPUT | SAVED | SUMS | WEIGHTS,
    .writes = INPUT_GRADIENT,
    .overwrites = INPUT,
    .why = "needs each image's features and score, because the features also set its attention",
    PRODUCT_FUNCTIONS(input_gradient),
};

// ---- All kinds

static tly_status configure(struct node *node) {
    TRY(keep_shape(node));
    if (kind_of(node) == BAG_ATTENTION)
        configure_attention(node);
    else
        node->extras.sum_count =
            size_multiply(shape_size(node->shape), kind_of(node) == BAG_MEAN ? 1 : 2);
    return TLY_OK;
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    if (kind_of(node) == BAG_ATTENTION)
        return LIST_STAGES(stages, &scores, &take_scored, &finish, &shares, &weight_gradient,
                           &input_gradient);
    return LIST_STAGES(stages, &take, &finish, &backward[kind_of(node)]);
}

const struct operation bag_operation = {ONE_INPUT("bag", attributes, configure, list),
                                        .flags = JOINS_ROWS, .part = "attention"};
