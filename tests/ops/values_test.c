// Activations, joins and scores against plain loops.
#include <math.h>
#include <string.h>

#include "tests/support/layer.h"

static void leak(const struct layer *layer, const void *slope, double *const *operands,
                 double *output) {
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = operands[0][at] * (operands[0][at] > 0 ? 1 : *(const double *)slope);
}

static void squash(const struct layer *layer, const void *keys, double *const *operands,
                   double *output) {
    (void)keys;
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = 1 / (1 + exp(-operands[0][at]));
}

static void activations_match(void **state) {
    (void)state;
    static const double slopes[] = {0, 0.2, 1, 3, -0.5, 0};
    uint64_t seed = 1;
    for (int trial = 0; trial < 6; trial++) {
        struct shape shape = draw_shape(&seed, trial);
        const char *line = trial ? formatted("leaky_relu slope=%g", slopes[trial]) : "relu";
        layer_check(layer_on(&seed, 1 + trial % 3, shape, line), leak, &slopes[trial]);
        layer_check(layer_on(&seed, 1 + trial % 3, shape, "sigmoid"), squash, NULL);
    }
}

static void assert_close(float value, double expected) {
    if (isnan(expected) ? !isnan(value)
                        : value != expected && !(fabs(value - expected) <= 1e-6 * fabs(expected)))
        fail_msg("%g is not %g", value, expected);
}

static void activations_take_extremes(void **state) {
    (void)state;
    const float inputs[] = {0, NAN, -INFINITY, INFINITY, -80, 100, -1e30F};
    const struct {
        const char *line;
        double outputs[COUNT_OF(inputs)], slope_at_zero;
    } cases[] = {
        {"relu", {0, NAN, 0, INFINITY, 0, 100, 0}, 0},
        {"leaky_relu slope=0.5", {0, NAN, -INFINITY, INFINITY, -40, 100, -5e29}, 0.5},
        {"sigmoid", {0.5, NAN, 0, 1, exp(-80), 1, 0}, 0.25},
    };
    uint64_t seed = 2;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer =
            layer_on(&seed, 1, (struct shape){1, 1, COUNT_OF(inputs)}, cases[index].line);
        memcpy(layer.operands[0], inputs, sizeof inputs);
        for (int which = 0; which < processor_count; which++) {
            struct layer_result result =
                layer_run(&layer, (struct layer_mode){&processors[which], .lean = true});
            for (size_t at = 0; at < COUNT_OF(inputs); at++)
                assert_close(result.output[at], cases[index].outputs[at]);
            assert_close(result.gradients[0][0],
                         cases[index].slope_at_zero * layer.output_gradient[0]);
            layer_result_free(&result);
        }
        layer_free(&layer);
    }
}

static void add(const struct layer *layer, const void *keys, double *const *operands,
                double *output) {
    (void)keys;
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = operands[0][at] + operands[1][at] + (layer->counts[2] ? operands[2][at] : 0);
}

static void join(const struct layer *layer, const void *keys, double *const *operands,
                 double *output) {
    (void)keys;
    for (int64_t pixel = 0; pixel < layer->output_count / layer->node.shape.channels; pixel++)
        for (int input = 0; input < layer->node.input_count; input++) {
            int64_t channels = layer->node.input_shapes[input].channels;
            for (int64_t channel = 0; channel < channels; channel++)
                *output++ = operands[input][pixel * channels + channel];
        }
}

static void joins_match(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 6; trial++) {
        struct shape shape = draw_shape(&seed, trial), shapes[4] = {shape, shape};
        if (trial % 2)
            shapes[2] = shape;
        layer_check(layer_create(&seed, 1 + trial % 4, shapes, (struct fusion){0}, "add"), add,
                    NULL);
        shapes[1].channels = draw_integer(&seed, 1, 20);
        layer_check(layer_create(&seed, 1 + trial % 4, shapes, (struct fusion){0}, "concat"), join,
                    NULL);
    }
}

// Where score `number`, counted in channel, row, column order, lies in the input.
static int64_t score_at(const struct layer *layer, int64_t row, int64_t number) {
    struct shape shape = layer->node.input_shapes[0];
    int64_t x = number % shape.width, y = number / shape.width % shape.height;
    int64_t channel = number / shape.width / shape.height;
    return ((row * shape.height + y) * shape.width + x) * shape.channels + channel;
}

static double probability(const struct layer *layer, const double *input, int64_t row,
                          int64_t number, int64_t groups, double temperature) {
    int64_t size = shape_size(layer->node.input_shapes[0]) / groups, first = number / size * size;
    double total = 0;
    for (int64_t other = first; other < first + size; other++)
        total += exp(input[score_at(layer, row, other)] / temperature);
    return exp(input[score_at(layer, row, number)] / temperature) / total;
}

static void soften(const struct layer *layer, const void *groups, double *const *operands,
                   double *output) {
    for (int64_t row = 0; row < layer->rows; row++)
        for (int64_t number = 0; number < shape_size(layer->node.shape); number++)
            output[score_at(layer, row, number)] =
                probability(layer, operands[0], row, number, *(const int *)groups, 0.5);
}

static void lose(const struct layer *layer, const void *keys, double *const *operands,
                 double *output) {
    (void)keys;
    *output = 0;
    for (int64_t row = 0; row < layer->rows; row++)
        *output -= log(probability(layer, operands[0], row, layer->labels[row], 1, 1)) /
                   (double)layer->rows;
}

static void pick(const struct layer *layer, const void *keys, double *const *operands,
                 double *output) {
    (void)keys;
    for (int64_t row = 0; row < layer->rows; row++) {
        int64_t best = 0;
        for (int64_t number = 0; number < shape_size(layer->node.input_shapes[0]); number++)
            if (operands[0][score_at(layer, row, number)] > operands[0][score_at(layer, row, best)])
                best = number;
        output[row] = (double)best;
    }
}

static void scores_match(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int trial = 0; trial < 6; trial++) {
        struct shape shape = {1 + trial % 2, 1 + trial % 3, 6};
        int groups = 1 + trial / 2, rows = 1 + trial;
        const char *line = formatted("softmax groups=%d temperature=0.5", groups);
        layer_check(layer_on(&seed, rows, shape, line), soften, &groups);
        layer_check(layer_on(&seed, rows, shape, "loss softmax"), lose, NULL);
        layer_check(layer_on(&seed, rows, shape, "argmax"), pick, NULL);
    }
}

static void the_loss_takes_extremes(void **state) {
    (void)state;
    const struct {
        float scores[3];
        double loss;
    } cases[] = {{{-431, 279, 427}, 858}, {{1e8F, 1e8F, -INFINITY}, M_LN2}, {{1, 2, NAN}, NAN}};
    uint64_t seed = 5;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer = layer_on(&seed, 1, (struct shape){1, 1, 3}, "loss softmax");
        memcpy(layer.operands[0], cases[index].scores, sizeof cases[index].scores);
        layer.labels[0] = 0;
        struct layer_result result =
            layer_run(&layer, (struct layer_mode){.processor = processors});
        assert_close(*result.output, cases[index].loss);
        layer_result_free(&result);
        layer_free(&layer);
    }
}

static void standardize(const struct layer *layer, const void *keys, double *const *operands,
                        double *output) {
    (void)keys;
    int64_t size = shape_size(layer->node.shape);
    for (int64_t start = 0; start < layer->output_count; start += size) {
        double mean = 0, variance = 0;
        for (int64_t at = start; at < start + size; at++)
            mean += operands[0][at] / (double)size;
        for (int64_t at = start; at < start + size; at++)
            variance += pow(operands[0][at] - mean, 2) / (double)size;
        for (int64_t at = start; at < start + size; at++)
            output[at] = (operands[0][at] - mean) / fmax(sqrt(variance), 1 / sqrt((double)size));
    }
}

static void standardizing_matches(void **state) {
    (void)state;
    uint64_t seed = 6;
    for (int trial = 0; trial < 4; trial++) {
        struct layer layer = layer_on(&seed, 1 + trial, draw_shape(&seed, trial), "standardize");
        for (int64_t at = 0; at < shape_size(layer.node.shape) && trial % 2; at++)
            layer.operands[0][at] *= 0.001F; // nearly flat
        layer_check(layer, standardize, NULL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_match),
        cmocka_unit_test(activations_take_extremes),
        cmocka_unit_test(joins_match),
        cmocka_unit_test(scores_match),
        cmocka_unit_test(the_loss_takes_extremes),
        cmocka_unit_test(standardizing_matches),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
