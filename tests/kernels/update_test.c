#include "kernels/update.h"

#include <math.h>
#include <string.h>

#include "kernels/elementwise.h"
#include "tests/support/layer.h"

enum { COUNT = 203, CUT = 77 };

struct plan_value {
    double weight, first, second;
};

static void step_plainly(const struct update *update, struct plan_value *value, double gradient) {
    if (update->rule == UPDATE_ADAMW)
        value->weight *= 1 - update->learning_rate * update->weight_decay;
    else
        gradient += update->weight_decay * value->weight;
    if (update->rule == UPDATE_MOMENTUM)
        gradient = value->first = update->momentum * value->first + gradient;
    if (update->rule >= UPDATE_ADAM) {
        value->first = update->beta1 * value->first + (1 - update->beta1) * gradient;
        value->second = update->beta2 * value->second + (1 - update->beta2) * gradient * gradient;
        double second = value->second / (1 - pow(update->beta2, (double)update->step));
        gradient = value->first / (1 - pow(update->beta1, (double)update->step)) /
                   (sqrt(second) + update->epsilon);
    }
    value->weight -= update->learning_rate * gradient;
}

static void check_rule(const struct processor *processor, enum update_rule rule) {
    struct update update = {rule, 0.1, 0.05, 0.7, 0.8, 0.95, 1e-3, 1};
    struct plan_value expected[COUNT] = {0};
    float whole[3][COUNT] = {0}, cut[3][COUNT] = {0}, gradient[COUNT];
    uint64_t seed = 1;
    for (int at = 0; at < COUNT; at++)
        expected[at].weight = whole[0][at] = cut[0][at] = draw_float(&seed);
    for (; update.step <= 5; update.step++) {
        for (int at = 0; at < COUNT; at++) {
            gradient[at] = draw_float(&seed);
            step_plainly(&update, &expected[at], gradient[at]);
        }
        update_weights(processor, &update, COUNT, whole[0], gradient, whole[1], whole[2]);
        update_weights(processor, &update, CUT, cut[0], gradient, cut[1], cut[2]);
        update_weights(processor, &update, COUNT - CUT, cut[0] + CUT, gradient + CUT, cut[1] + CUT,
                       cut[2] + CUT);
    }
    for (int at = 0; at < COUNT; at++)
        assert_true(fabs(whole[0][at] - expected[at].weight) < 2e-6);
    assert_memory_equal(whole, cut, sizeof whole);
}

static void every_rule_matches_however_it_is_cut(void **state) {
    (void)state;
    for (int which = 0; which < processor_count; which++)
        for (enum update_rule rule = UPDATE_SGD; rule <= UPDATE_ADAMW; rule++)
            check_rule(&processors[which], rule);
}

static void filling_and_adding_stay_in_bounds(void **state) {
    (void)state;
    static float ones[20001], values[20002];
    for (int which = 0; which < processor_count; which++) {
        for (int at = 0; at < 20001; at++)
            ones[at] = values[at + 1] = 1;
        values[0] = 1;
        fill_zero(&processors[which], values + 1, 20000 * sizeof(float));
        add_floats(&processors[which], 20001, ones, values);
        for (int at = 0; at < 20002; at++)
            assert_true(values[at] == (at == 0 ? 2 : 1));
    }
}

static void pixels_get_their_channels_scale(void **state) {
    (void)state;
    enum { VALUES = 3 * 5 * 1001 };
    static uint8_t bytes[VALUES];
    static float result[VALUES];
    const float scale[] = {1, 2, 3, 4, 5}, shift[] = {-9, -8, -7, -6, -5};
    uint64_t seed = 2;
    for (int at = 0; at < VALUES; at++)
        bytes[at] = (uint8_t)draw_integer(&seed, 0, 255);
    for (int which = 0; which < processor_count; which++)
        for (int channels = 1; channels <= 5; channels += 2) {
            const struct processor *processor = &processors[which];
            struct pixel_conversion job = {
                VALUES / channels, channels, bytes, scale, shift, result};
            memset(result, 0xFF, sizeof result);
            VARIANT_FOR(processor, elementwise)->convert_pixels(processor, job);
            for (int at = 0; at < VALUES; at++)
                assert_true(result[at] ==
                            (float)bytes[at] * scale[at % channels] + shift[at % channels]);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_matches_however_it_is_cut),
        cmocka_unit_test(filling_and_adding_stay_in_bounds),
        cmocka_unit_test(pixels_get_their_channels_scale),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
