#include <math.h>

#include "tests/support/layer.h"

enum { HIDDEN_WEIGHT = LAYER_INPUTS, HIDDEN_BIAS, SCORE_WEIGHT, HIDDEN = 5, MOST_ROWS = 8 };
enum { MEAN, MAX, LOGSUMEXP, ATTENTION, KIND_COUNT };
static const char *const lines[] = {"bag mean", "bag max", "bag logsumexp",
                                    "bag attention hidden=5"};

static void attend(const struct layer *layer, double *const *operands, double weights[MOST_ROWS]) {
    int64_t size = layer->output_count, channels = layer->node.shape.channels;
    double total = 0;
    for (int64_t row = 0; row < layer->rows; row++) {
        double score = 0;
        for (int unit = 0; unit < HIDDEN; unit++) {
            double hidden = operands[HIDDEN_BIAS][unit];
            for (int64_t at = 0; at < size; at++)
                hidden += operands[0][row * size + at] *
                          operands[HIDDEN_WEIGHT]
                                  [unit * size + at % channels * (size / channels) + at / channels];
            score += operands[SCORE_WEIGHT][unit] * tanh(hidden);
        }
        total += weights[row] = exp(score);
    }
    for (int64_t row = 0; row < layer->rows; row++)
        weights[row] /= total;
}

static void join(const struct layer *layer, const void *keys, double *const *operands,
                 double *output) {
    int kind = *(const int *)keys;
    double weights[MOST_ROWS] = {0};
    if (kind == ATTENTION)
        attend(layer, operands, weights);
    for (int64_t at = 0; at < layer->output_count; at++) {
        double results[KIND_COUNT] = {[MAX] = -INFINITY};
        for (int64_t row = 0; row < layer->rows; row++) {
            double value = operands[0][row * layer->output_count + at];
            results[MEAN] += value / (double)layer->rows;
            results[MAX] = fmax(results[MAX], value);
            results[LOGSUMEXP] += exp(value);
            results[ATTENTION] += value * weights[row];
        }
        output[at] = kind == LOGSUMEXP ? log(results[kind]) : results[kind];
    }
}

static void every_kind_matches(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int kind = 0; kind < KIND_COUNT; kind++)
        for (int trial = 0; trial < 4; trial++)
            layer_check(layer_on(&seed, 1 + 2 * trial, draw_shape(&seed, trial), lines[kind]), join,
                        &kind);
}

static void attention_reports_its_weights(void **state) {
    (void)state;
    uint64_t seed = 2;
    struct layer layer = layer_on(&seed, 3, (struct shape){1, 1, 1}, "bag attention hidden=1");
    *layer.operands[HIDDEN_WEIGHT] = 1;
    *layer.operands[HIDDEN_BIAS] = 0;
    *layer.operands[SCORE_WEIGHT] = 2;
    double total = 0;
    for (int row = 0; row < 3; row++)
        total += exp(2.0 * tanhf(layer.operands[0][row]));
    struct layer_result result = layer_run(&layer, (struct layer_mode){processors, .chunk = 2});
    for (int row = 0; row < 3; row++)
        assert_true(fabs(result.part[row] - exp(2.0 * tanhf(layer.operands[0][row])) / total) <
                    1e-6);
    layer_result_free(&result);
    layer_free(&layer);
}

static void extremes_stay_finite_and_nan_shows(void **state) {
    (void)state;
    const float rows[3][2] = {{-5000, 1}, {5000, NAN}, {5000, 3}};
    const double expected[] = {[MEAN] = 5000.0 / 3, [MAX] = 5000, [LOGSUMEXP] = 5000 + M_LN2};
    uint64_t seed = 3;
    for (int kind = MEAN; kind <= LOGSUMEXP; kind++) {
        struct layer layer = layer_on(&seed, 3, (struct shape){1, 1, 2}, lines[kind]);
        for (int at = 0; at < 6; at++)
            layer.operands[0][at] = rows[at / 2][at % 2];
        struct layer_result result =
            layer_run(&layer, (struct layer_mode){.processor = processors});
        assert_true(fabs(result.output[0] - expected[kind]) < 1e-3);
        assert_true(isnan(result.output[1]));
        layer_result_free(&result);
        layer_free(&layer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_matches),
        cmocka_unit_test(attention_reports_its_weights),
        cmocka_unit_test(extremes_stay_finite_and_nan_shows),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
