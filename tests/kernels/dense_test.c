#include "tests/support/test.h"

#include "kernels/dense.h"
#include "tests/kernels/arrays.h"

struct layer {
    struct dense_call call;
    void *held_input;
    float *input, *weights, *bias, *gradient;
    double *output, *input_gradient, *weight_gradient, *bias_gradient;
};

static void work_out(struct layer *layer) {
    struct dense shape = layer->call.shape;
    for (int64_t place = 0; place < layer->call.rows * shape.outputs; place++) {
        int64_t row = place / shape.outputs, output = place % shape.outputs;
        double gradient = layer->gradient[place];
        layer->output[place] = layer->bias[output];
        layer->bias_gradient[output] += gradient;
        for (int64_t input = 0; input < shape.inputs; input++) {
            double value = layer->input[row * shape.inputs + input];
            double weight = layer->weights[input * shape.outputs + output];
            layer->output[place] += value * weight;
            layer->input_gradient[row * shape.inputs + input] += gradient * weight;
            layer->weight_gradient[input * shape.outputs + output] += gradient * value;
        }
    }
}

static struct dense_call call_for(const struct layer *layer, enum convolution_product product) {
    struct dense_call call = layer->call;
    call.workspace = exact_bytes(dense_workspace(call.processor, call.shape, product, call.rows));
    return call;
}

static void check_forward(const struct layer *layer) {
    struct dense_call call = call_for(layer, PRODUCT_FORWARD);
    int64_t rows = call.rows, outputs = call.shape.outputs;
    float *all = exact_bytes(4 * rows * outputs), *last = exact_bytes(4 * outputs);
    dense_forward(&call, layer->held_input, layer->weights, layer->bias, all);
    assert_true(relative_error(all, layer->output, 0, rows * outputs) <= TOLERANCE);
    call.rows = 1;
    dense_forward(&call,
                  held_at(layer->held_input, (rows - 1) * call.shape.inputs, call.shape.bf16_input),
                  layer->weights, layer->bias, last);
    assert_memory_equal(last, all + (rows - 1) * outputs, (size_t)outputs * sizeof(float));
    free(all), free(last), free(call.workspace);
}

static void check_input_gradient(const struct layer *layer, bool add) {
    struct dense_call call = call_for(layer, PRODUCT_INPUT_GRADIENT);
    int64_t count = call.rows * call.shape.inputs;
    bool bf16 = call.shape.bf16_input;
    float *result = filled_floats(count, add ? START : NAN);
    void *held = held_copy(result, count, bf16);
    dense_input_gradient(&call, layer->gradient, layer->weights, held, add);
    for (int64_t index = 0; index < count; index++)
        result[index] = held_value(held, index, bf16);
    assert_true(relative_error(result, layer->input_gradient, add ? START : 0, count) <=
                (bf16 ? 1.0 / 128 : TOLERANCE));
    free(held), free(result), free(call.workspace);
}

static void check_weight_gradient(const struct layer *layer, int64_t cut) {
    struct dense_call call = call_for(layer, PRODUCT_WEIGHT_GRADIENT);
    int64_t inputs = call.shape.inputs, outputs = call.shape.outputs;
    float *whole = filled_floats(inputs * outputs, START);
    float *pieces = filled_floats(inputs * outputs, START), *bias = filled_floats(outputs, START);
    dense_weight_gradient(&call, layer->held_input, layer->gradient, (struct span){0, inputs},
                          whole);
    assert_true(relative_error(whole, layer->weight_gradient, START, inputs * outputs) <=
                TOLERANCE);
    dense_weight_gradient(&call, layer->held_input, layer->gradient, (struct span){0, cut}, pieces);
    dense_weight_gradient(&call, layer->held_input, layer->gradient, (struct span){cut, inputs},
                          pieces + cut * outputs);
    assert_memory_equal(whole, pieces, (size_t)(inputs * outputs) * sizeof(float));
    dense_bias_gradient(&call, layer->gradient, bias);
    assert_true(relative_error(bias, layer->bias_gradient, START, outputs) <= TOLERANCE);
    free(whole), free(pieces), free(bias), free(call.workspace);
}

static void check_shape(struct dense shape, int64_t rows, int threads, uint64_t *seed) {
    struct processor processor = {.threads = threads};
    assert_true(processor_start(&processor));
    struct layer layer = {.call = {&processor, shape, rows, NULL}};
    layer.input = random_floats(rows * shape.inputs, seed);
    void *halves = held_copy(layer.input, rows * shape.inputs, true);
    for (int64_t index = 0; shape.bf16_input && index < rows * shape.inputs; index++)
        layer.input[index] = held_value(halves, index, true);
    layer.held_input = shape.bf16_input ? halves : layer.input;
    layer.weights = random_floats(shape.inputs * shape.outputs, seed);
    layer.bias = random_floats(shape.outputs, seed);
    layer.gradient = random_floats(rows * shape.outputs, seed);
    layer.output = zero_doubles(rows * shape.outputs);
    layer.input_gradient = zero_doubles(rows * shape.inputs);
    layer.weight_gradient = zero_doubles(shape.inputs * shape.outputs);
    layer.bias_gradient = zero_doubles(shape.outputs);
    work_out(&layer);
    for (processor.set = 0; processor.set < SET_COUNT; processor.set++) {
        if (!instruction_set_runs_here(processor.set))
            continue;
        check_forward(&layer);
        check_input_gradient(&layer, draw_integer(seed, 0, 1));
        check_weight_gradient(&layer, draw_integer(seed, 0, shape.inputs));
    }
    processor_stop(&processor);
    free(layer.input), free(layer.weights), free(layer.bias), free(layer.gradient);
    free(layer.output), free(layer.input_gradient), free(layer.weight_gradient);
    free(layer.bias_gradient), free(halves);
}

static void agrees_with_a_naive_loop(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 60; trial++) {
        struct dense shape = {.bf16_input = trial % 3 == 1};
        shape.inputs = draw_integer(&seed, 1, trial % 2 ? 20 : 300);
        shape.outputs = draw_integer(&seed, 1, trial % 5 ? 40 : 300);
        check_shape(shape, draw_integer(&seed, 1, trial % 7 ? 14 : 420), 1 + trial % 3, &seed);
    }
    check_shape((struct dense){1, 1, false}, 1, 3, &seed);
    check_shape((struct dense){30000, 3, false}, 5, 2, &seed);
    check_shape((struct dense){21, 4099, false}, 100, 2, &seed);
}

static void workspace_is_small_for_any_layer(void **state) {
    (void)state;
    struct processor processor = {instruction_set_best(), 2, NULL};
    struct dense shape = {INT64_MAX, INT64_MAX, false};
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
        assert_in_range(dense_workspace(&processor, shape, product, 4000000000), 1, 2 << 20);
        assert_true(dense_seconds(&processor, shape, product, 4000000000) > 1e30);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_naive_loop),
        cmocka_unit_test(workspace_is_small_for_any_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
