// Looking into a session: weights and gradients by name, the learning rate, and descriptions.
#include <math.h>
#include <stdlib.h>

#include "tests/execution/trainer.h"
#include "tests/support/command.h"

static const char *const MODEL =
    "optimizer sgd lr=0.5\ninput 12x12x3\nconv 2 size=2x3\ntanh\ndense 3\n";
enum { WEIGHTS = 2 * 3 * 2 * 3, OUTPUTS = 11 * 10 * 2 };

// Filter 1 takes channel 2 of the pixel at (1, 0) in its window.
static void weights_are_in_pytorch_layout(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, MODEL, "");
    float weights[2][3][2][3] = {0}, back[WEIGHTS], output[11][10][2];
    weights[1][2][1][0] = 255;
    assert_ok(tly_session_write(trainer.session, "conv1.weight", (float *)weights, WEIGHTS));
    assert_ok(tly_session_write(trainer.session, "conv1.bias", (float[]){0, 0}, 2));
    assert_ok(trainer_run(&trainer, TLY_INFER, 1, node_named(&trainer, "conv1"), (float *)output));
    assert_float_equal(output[4][7][1], trainer.pictures[(5 * 12 + 7) * 3 + 2], 1e-3);
    assert_ok(tly_session_read(trainer.session, "conv1.weight", back, WEIGHTS));
    assert_memory_equal(back, weights, sizeof back);
    assert_status(tly_session_read(trainer.session, "conv1.weight", back, 5), TLY_INVALID);
    assert_contains(tly_error(), "has 36 values");
    assert_status(tly_session_read(trainer.session, "conv1.wait", back, 5), TLY_INVALID);
    trainer_close(&trainer);
}

static void a_fetched_gradient_is_the_one_applied(void **state) {
    (void)state;
    static const char *const options[] = {"", "policy=keep-all", "devices=2"};
    for (size_t option = 0; option < sizeof options / sizeof *options; option++) {
        struct trainer trainer;
        trainer_open(&trainer, MODEL, options[option]);
        tly_node conv = node_named(&trainer, "conv1");
        float before[WEIGHTS], after[WEIGHTS], gradient[WEIGHTS], bias[2], of_output[4 * OUTPUTS];
        tly_feed feeds[] = {{0, TLY_U8, 4, trainer.pictures, NULL},
                            {trainer.loss, TLY_I32, 4, trainer.labels, NULL}};
        tly_fetch fetches[] = {
            {conv, gradient, "weight.grad"}, {conv, bias, "bias.grad"}, {conv, of_output, "grad"}};
        for (int step = 0; step < 2; step++) {
            assert_ok(tly_session_read(trainer.session, "conv1.weight", before, WEIGHTS));
            assert_ok(tly_session_run(trainer.session, TLY_TRAIN, feeds, 2, fetches, 3));
            assert_ok(tly_session_read(trainer.session, "conv1.weight", after, WEIGHTS));
            for (int index = 0; index < WEIGHTS; index++)
                assert_float_equal(before[index] - after[index],
                                   (step ? 0.125F : 0.5F) * gradient[index], 1e-6);
            double sum = 0;
            for (int index = 1; index < 4 * OUTPUTS; index += 2)
                sum += of_output[index];
            assert_true(fabs(sum - bias[1]) < 1e-5 && fabsf(bias[1]) > 1e-4);
            assert_ok(tly_session_set(trainer.session, "lr", "0.125"));
        }
        assert_int_equal(statistic(&trainer, "compilations"), 1);
        assert_status(tly_session_run(trainer.session, TLY_INFER, feeds, 1, fetches, 1),
                      TLY_INVALID);
        trainer_close(&trainer);
    }
}

static const json_t *described(const struct trainer *trainer, const char *key) {
    const char *text;
    assert_ok(tly_session_describe(trainer->session, key, &text));
    return json_line(text, 0);
}

static void a_description_adds_up_to_the_peak(void **state) {
    (void)state;
    struct trainer trainer;
    const char *text;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    assert_status(tly_session_describe(trainer.session, "tensors", &text), TLY_INVALID);
    assert_int_equal(json_array_size(described(&trainer, "weights")), 14);
    trainer_step(&trainer, 8);
    const json_t *tensors = described(&trainer, "tensors");
    int64_t peak = 0;
    for (int64_t at = 0; at < (int64_t)json_array_size(described(&trainer, "operations")); at++) {
        int64_t live = 0;
        for (size_t index = 0; index < json_array_size(tensors); index++) {
            const json_t *tensor = json_array_get(tensors, index);
            if (integer_at(tensor, "first") <= at && at <= integer_at(tensor, "last"))
                live += integer_at(tensor, "bytes");
        }
        peak = live > peak ? live : peak;
    }
    assert_int_equal(peak, statistic(&trainer, "tensor_peak_bytes"));
    assert_ok(tly_session_describe(trainer.session, "layers", &text));
    assert_contains(text, "\"fused\":[\"add1\",\"relu2\"]");
    trainer_close(&trainer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_in_pytorch_layout),
        cmocka_unit_test(a_fetched_gradient_is_the_one_applied),
        cmocka_unit_test(a_description_adds_up_to_the_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
