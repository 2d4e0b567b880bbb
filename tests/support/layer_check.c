#include <math.h>
#include <stdlib.h>

#include "tests/support/layer.h"

enum { DIRECTIONS = 2 };
static const double tolerance = 2e-5;

// What the reference says: the output, and how the output, weighted by its gradient, changes along
// random directions in each operand. One wrong value in a gradient shows in every direction.
struct expectation {
    double *output;
    double slopes[LAYER_OPERANDS][DIRECTIONS];
};

static double *doubles(int64_t count) {
    double *values = calloc((size_t)count + 1, sizeof *values);
    if (!values)
        abort();
    return values;
}

static bool has_gradient(const struct layer *layer, int operand) {
    const struct node *node = &layer->node;
    if (layer->inference || !layer->counts[operand] || node->operation->flags & NO_GRADIENT)
        return false;
    return operand < LAYER_INPUTS ||
           !(node->frozen || node->parameters[operand - LAYER_INPUTS].statistic);
}

static void evaluate(const struct layer *layer, layer_reference *reference, const void *keys,
                     int moved, uint64_t direction, double distance, double *output) {
    double *operands[LAYER_OPERANDS];
    for (int index = 0; index < LAYER_OPERANDS; index++) {
        operands[index] = doubles(layer->counts[index]);
        for (int64_t at = 0; at < layer->counts[index]; at++)
            operands[index][at] = layer->operands[index][at] +
                                  (index == moved ? distance * draw_float(&direction) : 0);
    }
    reference(layer, keys, operands, output);
    for (int index = 0; index < LAYER_OPERANDS; index++)
        free(operands[index]);
}

static struct expectation expect(const struct layer *layer, layer_reference *reference,
                                 const void *keys) {
    const double step = 1e-7;
    struct expectation expected = {.output = doubles(layer->output_count)};
    evaluate(layer, reference, keys, -1, 0, 0, expected.output);
    double *ahead = doubles(layer->output_count), *behind = doubles(layer->output_count);
    for (int operand = 0; operand < LAYER_OPERANDS; operand++)
        for (uint64_t way = 0; way < DIRECTIONS && has_gradient(layer, operand); way++) {
            evaluate(layer, reference, keys, operand, way, step, ahead);
            evaluate(layer, reference, keys, operand, way, -step, behind);
            for (int64_t at = 0; at < layer->output_count; at++)
                expected.slopes[operand][way] +=
                    layer->output_gradient[at] * (ahead[at] - behind[at]) / (2 * step);
        }
    free(ahead);
    free(behind);
    return expected;
}

static void compare(const struct layer *layer, const struct expectation *expected,
                    const struct layer_result *result) {
    double largest = 1;
    for (int64_t at = 0; at < layer->output_count; at++)
        largest = fmax(largest, fabs(expected->output[at]));
    for (int64_t at = 0; at < layer->output_count; at++)
        if (!(fabs(result->output[at] - expected->output[at]) <= tolerance * largest))
            fail_msg("%s: output %d is %g, not %g", layer->node.name, (int)at, result->output[at],
                     expected->output[at]);

    for (int operand = 0; operand < LAYER_OPERANDS; operand++)
        for (uint64_t way = 0; way < DIRECTIONS && has_gradient(layer, operand); way++) {
            const float *gradient = result->gradients[operand];
            double slope = 0, squares = 1;
            uint64_t direction = way;
            for (int64_t at = 0; at < layer->counts[operand]; at++) {
                slope += (double)gradient[at] * draw_float(&direction);
                squares += (double)gradient[at] * gradient[at];
            }
            if (!(fabs(slope - expected->slopes[operand][way]) <= tolerance * sqrt(squares)))
                fail_msg("%s: operand %d has slope %g, not %g", layer->node.name, operand, slope,
                         expected->slopes[operand][way]);
        }
}

static void assert_same_rows(const struct layer *layer, const struct layer_result *one,
                             const struct layer_result *other) {
    if (!(layer->node.operation->flags & IS_LOSS))
        assert_memory_equal(one->output, other->output, 4 * (size_t)layer->output_count);
    for (int input = 0; input < LAYER_INPUTS && has_gradient(layer, input); input++)
        assert_memory_equal(one->gradients[input], other->gradients[input],
                            4 * (size_t)layer->counts[input]);
}

static void check_modes(const struct layer *layer, const struct expectation *expected,
                        const struct processor *processor) {
    const struct layer_mode modes[] = {
        {processor, .lean = true, .in_place = true},
        {processor, .lean = true, .in_place = true, .chunk = 1},
        {processor, .lean = true, .add = true, .chunk = 2},
        {processor, .add = true},
    };
    struct layer_result plain = layer_run(layer, (struct layer_mode){.processor = processor});
    compare(layer, expected, &plain);
    for (size_t index = 0; index < COUNT_OF(modes); index++) {
        struct layer_result result = layer_run(layer, modes[index]);
        compare(layer, expected, &result);
        bool reorders_sums = modes[index].chunk && layer->node.extras.statistic_count;
        if (!modes[index].add && !reorders_sums)
            assert_same_rows(layer, &plain, &result);
        layer_result_free(&result);
    }
    layer_result_free(&plain);
}

void layer_check(struct layer layer, layer_reference *reference, const void *keys) {
    assert_true(processor_count > 0);
    struct expectation expected = expect(&layer, reference, keys);
    for (int index = 0; index < processor_count; index++)
        check_modes(&layer, &expected, &processors[index]);
    free(expected.output);
    layer_free(&layer);
}
