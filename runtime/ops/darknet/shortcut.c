// alpha * first + beta * second, where the two overlap; elsewhere the first passes unchanged.
// They overlap in the channels that both have, and the larger picture is met at regular steps.
#include "ops/rows.h"

struct keys {
    double alpha, beta;
};

// Where they overlap, target = kept * target + added * source. Each is one image, shaped like the
// input of that number.
static void blend(const struct node *node, float *target, int to, float kept, const float *source,
                  int from, float added) {
    const struct shape *shapes = node->input_shapes;
    const int64_t steps[] = {size_max(shapes[0].width / shapes[1].width, 1),
                             size_max(shapes[1].width / shapes[0].width, 1)};
    int64_t channels = size_min(shapes[0].channels, shapes[1].channels);
    for (int64_t y = 0; y < size_min(shapes[0].height, shapes[1].height); y++)
        for (int64_t x = 0; x < size_min(shapes[0].width, shapes[1].width); x++) {
            float *sum = target + (y * shapes[to].width + x) * steps[to] * shapes[to].channels;
            const float *term =
                source + (y * shapes[from].width + x) * steps[from] * shapes[from].channels;
            for (int64_t channel = 0; channel < channels; channel++)
                sum[channel] = kept * sum[channel] + added * term[channel];
        }
}

static void forward_row(const struct call *call, int64_t row) {
    const struct keys *settings = call->node->settings;
    int64_t size = shape_size(call->node->shape);
    const float *second = call->inputs[1] + row * shape_size(call->node->input_shapes[1]);
    float *output = call->output + row * size;
    memcpy(output, call->inputs[0] + row * size, (size_t)size * sizeof *output);
    blend(call->node, output, 0, (float)settings->alpha, second, 1, (float)settings->beta);
}

static void backward_row(const struct call *call, int64_t row) {
    const struct keys *settings = call->node->settings;
    int input = call->input_index;
    int64_t size = shape_size(call->node->shape);
    const float *from = call->output_gradient + row * size;
    float *gradient = input_gradient_row(call, row);
    // The first input gets all of the gradient, and alpha - 1 times more in the overlap.
    for (int64_t i = 0; input == 0 && i < size; i++)
        gradient[i] += from[i];
    float factor = (float)(input == 0 ? settings->alpha - 1 : settings->beta);
    if (factor != 0)
        blend(call->node, gradient, input, 1, from, 0, factor);
}

static const struct stage stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .run_row = forward_row},
    {"input gradient", BACKWARD | EACH_INPUT, OUTPUT_GRADIENT, INPUT_GRADIENT,
     .run_row = backward_row},
    {0},
};

static tly_status configure(struct node *node) {
    struct shape first = node->input_shapes[0], second = node->input_shapes[1];
    if (first.height / second.height != first.width / second.width ||
        second.height / first.height != second.width / first.width)
        return FAIL(TLY_INVALID, "%s and %s must differ by the same factor in height and in width",
                    shape_text(first).text, shape_text(second).text);
    node->shape = first;
    return TLY_OK;
}

static const struct attribute attributes[] = {
    {SETTING("alpha", ATTRIBUTE_NUMBER, struct keys, alpha), "1", -1e30, 1e30},
    {SETTING("beta", ATTRIBUTE_NUMBER, struct keys, beta), "1", -1e30, 1e30},
    {0},
};

const struct operation shortcut_operation = {
    .kind = "shortcut",
    .least_inputs = 2,
    .most_inputs = 2,
    .attributes = attributes,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = table_stages,
    .stage_table = stages,
};
