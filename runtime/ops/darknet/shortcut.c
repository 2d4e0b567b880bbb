// alpha * first + beta * second, where the two overlap; elsewhere the first passes unchanged.
// They overlap in the channels that both have, and the larger picture is met at regular steps.
#include <inttypes.h>
#include <string.h>

#include "ops/rows.h"

struct shortcut {
    double alpha, beta;
};

struct overlap {
    struct shape size;
    int64_t steps[2]; // between the pixels that meet, in each input
};

static struct overlap overlap_of(const struct node *node) {
    struct shape first = node->input_shapes[0], second = node->input_shapes[1];
    return (struct overlap){
        {size_min(first.height, second.height), size_min(first.width, second.width),
         size_min(first.channels, second.channels)},
        {size_max(first.width / second.width, 1), size_max(second.width / first.width, 1)}};
}

static int64_t pixel_offset(const struct node *node, struct overlap overlap, int input, int64_t y,
                            int64_t x) {
    struct shape shape = node->input_shapes[input];
    return (y * shape.width + x) * overlap.steps[input] * shape.channels;
}

static void forward_row(const struct call *call, int64_t row) {
    const struct node *node = call->node;
    const struct shortcut *settings = node->settings;
    float alpha = (float)settings->alpha, beta = (float)settings->beta;
    int64_t size = shape_size(node->shape);
    float *output = call->output + row * size;
    const float *second = call->inputs[1] + row * shape_size(node->input_shapes[1]);
    memcpy(output, call->inputs[0] + row * size, (size_t)size * sizeof *output);

    struct overlap overlap = overlap_of(node);
    for (int64_t y = 0; y < overlap.size.height; y++)
        for (int64_t x = 0; x < overlap.size.width; x++) {
            float *sum = output + pixel_offset(node, overlap, 0, y, x);
            const float *added = second + pixel_offset(node, overlap, 1, y, x);
            for (int64_t channel = 0; channel < overlap.size.channels; channel++)
                sum[channel] = alpha * sum[channel] + beta * added[channel];
        }
}

static void backward_row(const struct call *call, int64_t row) {
    const struct node *node = call->node;
    const struct shortcut *settings = node->settings;
    int input = call->input_index;
    int64_t size = shape_size(node->shape);
    const float *from = call->output_gradient + row * size;
    float *gradient = input_gradient_row(call, row);
    // The first input gets all of the gradient, and alpha - 1 times more in the overlap.
    float factor = (float)(input == 0 ? settings->alpha - 1 : settings->beta);
    for (int64_t i = 0; input == 0 && i < size; i++)
        gradient[i] += from[i];

    struct overlap overlap = overlap_of(node);
    for (int64_t y = 0; factor != 0 && y < overlap.size.height; y++)
        for (int64_t x = 0; x < overlap.size.width; x++) {
            float *sum = gradient + pixel_offset(node, overlap, input, y, x);
            const float *added = from + pixel_offset(node, overlap, 0, y, x);
            for (int64_t channel = 0; channel < overlap.size.channels; channel++)
                sum[channel] += factor * added[channel];
        }
}

static void forward(const struct call *call) {
    for_each_row(call, forward_row);
}

static void backward(const struct call *call) {
    for_each_row(call, backward_row);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage both[] = {
        {"forward", .reads = INPUT, .writes = OUTPUT, .run = forward},
        {"input gradient", BACKWARD | EACH_INPUT, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = backward},
    };
    return LIST_STAGES(stages, &both[0], &both[1]);
}

static tly_status configure(struct node *node) {
    struct shape first = node->input_shapes[0], second = node->input_shapes[1];
    if (first.height / second.height != first.width / second.width ||
        second.height / first.height != second.width / first.width)
        return FAIL(TLY_INVALID,
                    "%" PRId64 "x%" PRId64 " and %" PRId64 "x%" PRId64
                    " must differ by the same factor in height and in width",
                    first.height, first.width, second.height, second.width);
    node->shape = first;
    return TLY_OK;
}

const struct operation shortcut_operation = {
    .kind = "shortcut",
    .least_inputs = 2,
    .most_inputs = 2,
    .attributes =
        (const struct attribute[]){
            {"alpha", ATTRIBUTE_NUMBER, offsetof(struct shortcut, alpha), "1", -1e30, .most = 1e30},
            {"beta", ATTRIBUTE_NUMBER, offsetof(struct shortcut, beta), "1", -1e30, .most = 1e30},
            {0},
        },
    .settings_size = sizeof(struct shortcut),
    .configure = configure,
    .stages = list,
};
