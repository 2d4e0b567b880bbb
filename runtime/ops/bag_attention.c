// bag attention (Ilse, Tomczak and Welling, 2018): the images' mean, weighted by the softmax of
// their scores. An image x scores w . tanh(V x + b); gated, each unit is also multiplied by
// sigmoid(U x + c).
#include <math.h>

#include "ops/bag.h"
#include "ops/dense.h"
#include "ops/stages.h"

enum { HIDDEN_WEIGHT, HIDDEN_BIAS, SCORE_WEIGHT, GATE_WEIGHT, GATE_BIAS };
// The one or two dense layers. Each one's bias follows its weight.
enum { HIDDEN, GATE };
static const int layer_weights[] = {HIDDEN_WEIGHT, GATE_WEIGHT};

static int layer_count(const struct node *node) {
    return ((const struct bag_settings *)node->settings)->gated ? 2 : 1;
}

static struct dense hidden_layer(const struct node *node) {
    return (struct dense){shape_size(node->shape),
                          .outputs = ((const struct bag_settings *)node->settings)->hidden};
}

void attention_configure(struct node *node) {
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
static int64_t saved_size(const struct call *call) {
    return call->node->extras.saved_bytes / (int64_t)sizeof(float);
}

static float *saved_of(const struct call *call, int64_t row) {
    return (float *)call->saved + row * saved_size(call);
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

static struct bag scored_job(const struct call *call) {
    struct bag job = bag_job(call);
    job.scores = call->saved;
    job.score_stride = saved_size(call);
    return job;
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

// Raising a score pulls the output from where it is towards that image.
static void score_gradient_row(const struct call *call, int64_t row) {
    struct dense layer = hidden_layer(call->node);
    const float *image = call->inputs[0] + row * layer.inputs, *hidden = saved_of(call, row) + 1;
    double pull = 0, scale = 1 / call->sums[layer.inputs + 1];
    for (int64_t at = 0; at < layer.inputs; at++)
        pull += call->output_gradient[at] * (image[at] - call->sums[at] * scale);
    float gradient = score_gradients(call)[row] = (float)(attention_of(call, row) * pull);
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
    VARIANT_FOR(call->processor, bag)->input_gradient(call->processor, scored_job(call));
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

static void run_take(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->take_rows(call->processor, scored_job(call));
}

static void run_shares(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        call->part[row] = (float)attention_of(call, row);
}

static const struct stage scores = {"scores", .reads = INPUT | WEIGHTS, .writes = SAVED,
                                    PRODUCT_FUNCTIONS(scores)};
static const struct stage take = {"sums", .reads = INPUT | SAVED, .writes = SUMS, .run = run_take};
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

int attention_stages(const struct stage *stages[MOST_STAGES]) {
    return LIST_STAGES(stages, &scores, &take, &bag_finish, &shares, &weight_gradient,
                       &input_gradient);
}
