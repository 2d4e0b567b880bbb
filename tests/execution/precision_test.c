// What speed changes in a session: bfloat16, batch norms inside convolutions, and prepared weights.
#include <math.h>

#include "execution/session.h"
#include "tests/execution/trainer.h"

#define BLOCKS                                                                                     \
    "optimizer sgd lr=0.05\ninput 12x12x3\nconv 32 pad=same\nbatchnorm\nsilu\nconv 64 stride=2 "   \
    "pad=1\n"                                                                                      \
    "batchnorm\nrelu name=skip\nconv 64 pad=1 bias=no name=wide\nbatchnorm\nrelu6\nconv 64 pad=1 " \
    "groups=64\n"                                                                                  \
    "batchnorm name=main\nadd from=skip,main\nrelu name=block\n"
#define MODEL BLOCKS "dense 3 name=logits\n"

static int64_t bytes_of(const struct trainer *trainer, enum element element, bool lasting) {
    const struct plan *plan = session_plan(trainer->session);
    int64_t bytes = 0;
    for (int index = plan->held_count; index < plan->buffer_count; index++) {
        const struct plan_value *value = &plan->values[plan->buffers[index].value];
        bytes +=
            value->element == element && value->lasts == lasting ? plan->buffers[index].bytes : 0;
    }
    return bytes;
}

static void assert_same_scores(struct trainer *trainer, struct trainer *plain, int64_t rows,
                               float tolerance) {
    float scores[MOST_ROWS * CLASSES], expected[MOST_ROWS * CLASSES];
    assert_ok(trainer_run(trainer, TLY_INFER, rows, node_named(trainer, "logits"), scores));
    assert_ok(trainer_run(plain, TLY_INFER, rows, node_named(plain, "logits"), expected));
    for (int index = 0; index < rows * CLASSES; index++)
        assert_true(fabsf(scores[index] - expected[index]) <=
                    tolerance * (1 + fabsf(expected[index])));
}

static void every_kind_of_layer_trains_alike_in_bfloat16(void **state) {
    (void)state;
    static const char *const tails[] = {
        "",
        "avgpool global\nconv 64 size=1\nsigmoid name=gate\nmultiply from=block,gate\n",
        "upsample mode=bilinear\npad 1\navgpool size=3\ngroupnorm 4\ngelu\nmaxpool stride=1\n",
        "maxpool stride=1\n",
        "conv_transpose 6 size=1 stride=2\ndropout\nleaky_relu slope=-1\naffine\n",
        "conv 16 size=1 name=side\nconcat from=block,side\nconv 8 pad=1\n",
        "layernorm name=other\nconcat from=other,block,skip\nshuffle 2\ntanh\n"};
    for (size_t tail = 0; tail < sizeof tails / sizeof *tails; tail++) {
        const char *model =
            formatted(BLOCKS "%savgpool global\ndense 3 name=logits\n", tails[tail]);
        struct trainer bf16, plain;
        trainer_open(&bf16, model, "precision=bf16");
        trainer_open(&plain, model, "fusion=no convolution=im2col");
        for (int step = 0; step < 4; step++) {
            float loss = trainer_step(&bf16, 5), expected = trainer_step(&plain, 5);
            assert_true(fabsf(loss - expected) < 0.01F && loss != expected);
        }
        assert_same_scores(&bf16, &plain, 5, 0.01F);
        trainer_close(&bf16), trainer_close(&plain);
    }
}

static int64_t kept_bytes(const char *options) {
    struct trainer trainer;
    trainer_open(&trainer, MODEL, options);
    trainer_step(&trainer, MOST_ROWS);
    int64_t bytes = 0;
    for (tly_node node = 1; node < node_named(&trainer, "logits"); node++)
        bytes += plan_kept_bytes(session_plan(trainer.session), node, NULL, 0);
    trainer_close(&trainer);
    return bytes;
}

// Four convolutions' outputs and two of the norms' are kept, and a few statistics.
static void an_inlined_norm_keeps_no_output_and_bfloat16_halves_the_rest(void **state) {
    (void)state;
    const int64_t values = MOST_ROWS * (12 * 12 * 32 + 5 * 6 * 6 * 64);
    assert_in_range(kept_bytes("precision=f32"), 4 * values, 4 * values + 4096);
    assert_in_range(kept_bytes("precision=bf16"), 2 * values, 2 * values + 4096);
}

static void prepared_weights_follow_every_change(void **state) {
    (void)state;
    struct trainer trainer, plain;
    trainer_open(&trainer, MODEL, "");
    trainer_open(&plain, MODEL, "policy=last-use convolution=im2col");
    static float weights[64 * 64 * 9];
    for (int change = 0; change < 4; change++) {
        for (int again = 0; again < 2; again++)
            assert_same_scores(&trainer, &plain, 1, 1e-5F);
        assert_true(bytes_of(&trainer, ELEMENT_U8, true) >= (int64_t)sizeof weights);
        uint64_t seed = (uint64_t)change;
        for (size_t index = 0; index < COUNT_OF(weights); index++)
            weights[index] = fabsf(draw_float(&seed)) / 50;
        for (struct trainer *each = &trainer; each; each = each == &plain ? NULL : &plain) {
            if (change == 0)
                assert_ok(
                    tly_session_write(each->session, "wide.weight", weights, COUNT_OF(weights)));
            else if (change == 1)
                assert_ok(tly_session_write(each->session, "main.running_var", weights, 64));
            else
                trainer_step(each, 2);
        }
    }
    trainer_close(&trainer), trainer_close(&plain);
}

static void weights_are_not_prepared_where_there_is_no_room(void **state) {
    (void)state;
    struct trainer trainer, plain;
    trainer_open(&trainer, MODEL, "");
    trainer_open(&plain, MODEL, "fusion=no");
    assert_same_scores(&trainer, &plain, 1, 1e-5F);
    int64_t arena = statistic(&trainer, "planned_arena_bytes");
    assert_ok(tly_session_set(trainer.session, "budget", formatted("%lld", (long long)arena - 1)));
    assert_same_scores(&trainer, &plain, 1, 1e-5F);
    assert_int_equal(bytes_of(&trainer, ELEMENT_U8, true), 0);
    trainer_close(&trainer), trainer_close(&plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_layer_trains_alike_in_bfloat16),
        cmocka_unit_test(an_inlined_norm_keeps_no_output_and_bfloat16_halves_the_rest),
        cmocka_unit_test(prepared_weights_follow_every_change),
        cmocka_unit_test(weights_are_not_prepared_where_there_is_no_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
