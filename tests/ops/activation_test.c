// The table of activations against the C library, alone and fused into the layer before them.
#include <math.h>

#include "tests/support/layer.h"

static double relu6(double x) {
    return fmin(fmax(x, 0), 6);
}
static double clip(double x) {
    return fmax(x, -0.5);
}
static double hardsigmoid(double x) {
    return relu6(x + 3) / 6;
}
static double steep_hardsigmoid(double x) {
    return fmin(fmax(0.7 * x + 0.25, 0), 1);
}
static double hardswish(double x) {
    return x * hardsigmoid(x);
}
static double silu(double x) {
    return x / (1 + exp(-x));
}
static double gelu(double x) {
    return x * erfc(-x / sqrt(2)) / 2;
}
static double gelu_tanh(double x) {
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}
static double softplus(double x) {
    return x > 40 ? x : log1p(exp(x));
}
static double mish(double x) {
    return x * tanh(softplus(x));
}
static double elu(double x) {
    return x > 0 ? x : 1.5 * expm1(x);
}
static double ramp(double x) {
    return fmax(x, 0) + 0.1 * x;
}
static double square(double x) {
    return x * x;
}
static double cube(double x) {
    return x * x * x;
}
static double line(double x) {
    return 1 - 3 * x;
}

static const struct activation_case {
    const char *line;
    double (*function)(double);
} cases[] = {
    {"relu6", relu6},
    {"clip min=-0.5", clip},
    {"hardsigmoid", hardsigmoid},
    {"hardsigmoid slope=0.7 shift=0.25", steep_hardsigmoid},
    {"hardswish", hardswish},
    {"silu", silu},
    {"gelu", gelu},
    {"gelu form=tanh", gelu_tanh},
    {"softplus", softplus},
    {"mish", mish},
    {"tanh", tanh},
    {"elu alpha=1.5", elu},
    {"ramp", ramp},
    {"exp", exp},
    {"abs", fabs},
    {"power 2", square},
    {"power 3", cube},
    {"scale -3 shift=1", line},
};

static void apply(const struct layer *layer, const void *keys, double *const *operands,
                  double *output) {
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = ((const struct activation_case *)keys)->function(operands[0][at]);
}

static void values_and_slopes_match(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer = layer_on(&seed, 2, draw_shape(&seed, 3), cases[index].line);
        for (int64_t at = 0; at < layer.counts[0]; at++)
            layer.operands[0][at] *= 3.5F; // past every kink
        layer_check(layer, apply, &cases[index]);
    }
}

static void values_are_close_from_tiny_to_huge(void **state) {
    (void)state;
    static const float sizes[] = {0, 1e-20F, 1e-4F, 0.3F, 0.4F, 2, 9, 30, 80, 1e4F, 1e12F, NAN};
    uint64_t seed = 2;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer =
            layer_on(&seed, 1, (struct shape){1, 2, COUNT_OF(sizes)}, cases[index].line);
        for (int64_t at = 0; at < layer.counts[0]; at++)
            layer.operands[0][at] = at % 2 ? -sizes[at / 2] : sizes[at / 2];
        for (int which = 0; which < processor_count; which++) {
            struct layer_result result =
                layer_run(&layer, (struct layer_mode){.processor = &processors[which]});
            for (int64_t at = 0; at < layer.counts[0]; at++) {
                double x = layer.operands[0][at], y = result.output[at],
                       right = (float)cases[index].function(x);
                bool close =
                    y == right || fabs(y - right) <= 1e-6 * fabs(right) + 2e-7 * fmin(fabs(x), 4);
                if (isnan(x) ? !isnan(y)
                             : !close || (isfinite(y) && !isfinite(result.gradients[0][at])))
                    fail_msg("%s of %g is %.9g, not %.9g", cases[index].line, x, y, right);
            }
            layer_result_free(&result);
        }
        layer_free(&layer);
    }
}

// A frozen batch norm, or a convolution of size 1 on one channel, and then the activation.
static void fused(const struct layer *layer, const void *keys, double *const *operands,
                  double *output) {
    double *const *weights = operands + LAYER_INPUTS;
    int64_t channels = layer->node.shape.channels;
    for (int64_t at = 0; at < layer->output_count; at++) {
        int64_t channel = at % channels;
        double x = layer->node.frozen
                       ? (operands[0][at] - weights[2][channel]) / sqrt(weights[3][channel] + 1e-5)
                       : operands[0][at / channels];
        output[at] = ((const struct activation_case *)keys)
                         ->function(x * weights[0][channel] + weights[1][channel]);
    }
}

static void fused_activations_match(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer alone = layer_on(&seed, 1, (struct shape){1, 1, 1}, cases[index].line);
        struct fusion fusion = {0};
        if (alone.node.operation->fold(&alone.node, &fusion)) {
            layer_check(layer_create(&seed, 2, (struct shape[]){{3, 2, 19}, {0}}, fusion,
                                     "batchnorm frozen=yes"),
                        fused, &cases[index]);
            struct layer layer =
                layer_create(&seed, 2, (struct shape[]){{3, 2, 1}, {0}}, fusion, "pointwise 19");
            layer.inference = activation_needs_input(fusion.activation);
            layer_check(layer, fused, &cases[index]);
        }
        layer_free(&alone);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_slopes_match),
        cmocka_unit_test(values_are_close_from_tiny_to_huge),
        cmocka_unit_test(fused_activations_match),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
