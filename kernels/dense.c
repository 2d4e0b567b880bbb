#include "kernels/dense.h"

#include <stddef.h>

#include "kernels/dense_kernels.h"

static struct kernel_cost estimate(const struct processor *processor, struct dense shape,
                                   enum convolution_product product, int64_t rows) {
    const int64_t longest = INT64_MAX / 2; // leaves room to round up
    shape = (struct dense){size_min(shape.inputs, longest), size_min(shape.outputs, longest),
                           shape.bf16_input};
    struct dense_problem action = {.call = {processor, shape, size_max(rows, 1), NULL},
                                   .product = product};
    return VARIANT_FOR(processor, dense)->estimate(&action);
}

int64_t dense_workspace(const struct processor *processor, struct dense shape,
                        enum convolution_product product, int64_t rows) {
    return estimate(processor, shape, product, rows).workspace_floats * (int64_t)sizeof(float);
}

double dense_seconds(const struct processor *processor, struct dense shape,
                     enum convolution_product product, int64_t rows) {
    return estimate(processor, shape, product, rows).cycles / CYCLES_PER_SECOND;
}

static void run(const struct dense_call *call, struct dense_problem action, void *result) {
    action.call = *call;
    action.result = result;
    if (call->rows > 0)
        VARIANT_FOR(call->processor, dense)->run(&action);
}

void dense_forward(const struct dense_call *call, const void *input, const float *weights,
                   const float *bias, float *output) {
    run(call,
        (struct dense_problem){
            .product = PRODUCT_FORWARD, .input = input, .weights = weights, .bias = bias},
        output);
}

void dense_input_gradient(const struct dense_call *call, const float *output_gradient,
                          const float *weights, void *input_gradient, bool add) {
    run(call,
        (struct dense_problem){.product = PRODUCT_INPUT_GRADIENT,
                               .output_gradient = output_gradient,
                               .weights = weights,
                               .inputs = {0, call->shape.inputs},
                               .add = add},
        input_gradient);
}

void dense_weight_gradient(const struct dense_call *call, const void *input,
                           const float *output_gradient, struct span inputs,
                           float *weight_gradient) {
    run(call,
        (struct dense_problem){.product = PRODUCT_WEIGHT_GRADIENT,
                               .input = input,
                               .output_gradient = output_gradient,
                               .inputs = inputs},
        weight_gradient);
}

static void sum_columns(void *context, int thread, int threads) {
    const struct dense_problem *action = context;
    int64_t outputs = action->call.shape.outputs;
    struct span share = thread_share(outputs, thread, threads);
    for (int64_t output = share.first; output < share.end; output++) {
        double sum = 0;
        for (int64_t row = 0; row < action->call.rows; row++)
            sum += action->output_gradient[row * outputs + output];
        action->result[output] += (float)sum;
    }
}

void dense_bias_gradient(const struct dense_call *call, const float *output_gradient,
                         float *bias_gradient) {
    struct dense_problem action = {.call = *call, .output_gradient = output_gradient};
    action.result = bias_gradient;
    processor_run(call->processor, sum_columns, &action);
}
