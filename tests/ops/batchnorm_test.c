#include <math.h>

#include "tests/support/layer.h"

enum { WEIGHT = LAYER_INPUTS, BIAS, RUNNING_MEAN, RUNNING_VARIANCE };

static void normalize(const struct layer *layer, const void *keys, double *const *operands,
                      double *output) {
    bool darknet = *(const bool *)keys;
    struct fusion fusion = layer->fusion;
    int64_t channels = layer->node.shape.channels, pixels = layer->output_count / channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        double mean = 0, variance = 0;
        for (int64_t at = channel; at < layer->output_count; at += channels)
            mean += operands[0][at] / (double)pixels;
        for (int64_t at = channel; at < layer->output_count; at += channels)
            variance += pow(operands[0][at] - mean, 2) / (double)(pixels - darknet);
        if (layer->inference || layer->node.frozen) {
            mean = operands[RUNNING_MEAN][channel];
            variance = operands[RUNNING_VARIANCE][channel];
        }
        double divisor = darknet ? sqrt(variance) + 0.01 : sqrt(variance + 0.01);
        for (int64_t at = channel; at < layer->output_count; at += channels) {
            double value = (operands[0][at] - mean) / divisor * operands[WEIGHT][channel] +
                           operands[BIAS][channel] + (fusion.adds ? operands[1][at] : 0);
            output[at] =
                fusion.activation.kind && value < 0 ? value * fusion.activation.slope : value;
        }
    }
}

static void every_form_matches(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 24; trial++) {
        struct fusion fusion = {.adds = trial & 1,
                                .activation = {trial & 2 ? ACTIVATION_RECTIFIER : ACTIVATION_NONE,
                                               .slope = trial % 3 ? 0.1F : 0}};
        bool darknet = trial & 4;
        const char *line =
            formatted("batchnorm eps=0.01 formula=%s frozen=%s", darknet ? "darknet" : "pytorch",
                      trial / 8 == 1 ? "yes" : "no");
        struct shape shapes[] = {draw_shape(&seed, trial), {0}};
        struct layer layer = layer_create(&seed, 1 + trial % 5, shapes, fusion, line);
        layer.inference = trial / 8 == 2;
        layer_check(layer, normalize, &darknet);
    }
}

// Runs rows of one value each, from running statistics of 0 and 1, and checks the new ones.
static void check_running(const char *line, int rows, const float *values, double first_output,
                          double mean, double variance) {
    uint64_t seed = 2;
    struct layer layer = layer_on(&seed, rows, (struct shape){1, 1, 1}, line);
    for (int row = 0; row < rows; row++)
        layer.operands[0][row] = values[row];
    *layer.operands[WEIGHT] = *layer.operands[RUNNING_VARIANCE] = 1;
    *layer.operands[BIAS] = *layer.operands[RUNNING_MEAN] = 0;
    for (int which = 0; which < processor_count; which++) {
        struct layer_result result =
            layer_run(&layer, (struct layer_mode){.processor = &processors[which]});
        assert_true(fabs(*result.output - first_output) < 1e-4);
        assert_true(fabs(*result.gradients[RUNNING_MEAN] - mean) <= 1e-6 * mean);
        assert_true(fabs(*result.gradients[RUNNING_VARIANCE] - variance) <= 1e-6 * variance);
        assert_true(isfinite(*result.gradients[0]) && isfinite(*result.gradients[WEIGHT]));
        layer_result_free(&result);
    }
    layer_free(&layer);
}

static void running_statistics_are_unbiased(void **state) {
    (void)state;
    const float values[] = {1, 3, 5};
    check_running("batchnorm", 3, values, -sqrt(1.5), 0.3, 1.3);
    check_running("batchnorm formula=darknet momentum=0.01", 3, values, -1, 0.03, 1.03);
    check_running("batchnorm frozen=yes", 3, values, 1, 0, 1);
}

static void one_value_stays_finite(void **state) {
    (void)state;
    check_running("batchnorm", 1, (float[]){7}, 0, 0.7, 1);
    check_running("batchnorm formula=darknet", 1, (float[]){7}, 0, 0.7, 1);
}

static void a_large_mean_does_not_hide_the_variance(void **state) {
    (void)state;
    check_running("batchnorm", 3, (float[]){1e6F - 2, 1e6F, 1e6F + 2}, -sqrt(1.5), 1e5, 1.3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_matches),
        cmocka_unit_test(running_statistics_are_unbiased),
        cmocka_unit_test(one_value_stays_finite),
        cmocka_unit_test(a_large_mean_does_not_hide_the_variance),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
