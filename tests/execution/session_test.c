// Fetches, the plan cache, extension, and runs that fail.
#include "tests/execution/trainer.h"

#include <math.h>

#include "execution/session.h"

static void plans_are_cached_by_fetches_and_largest_batch(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    float logits[MOST_ROWS * CLASSES];
    for (int round = 0; round < 3; round++) {
        trainer_step(&trainer, 8 - round);
        assert_ok(
            trainer_run(&trainer, TLY_INFER, 8 - round, node_named(&trainer, "dense1"), logits));
    }
    assert_int_equal(statistic(&trainer, "compilations"), 2);
    int64_t before = statistic(&trainer, "tensor_peak_bytes"); // by other methods, it may be more
    trainer_step(&trainer, 9);
    assert_int_equal(statistic(&trainer, "compilations"), 3);
    assert_int_equal(statistic(&trainer, "tensor_peak_bytes"),
                     size_max(before, statistic(&trainer, "planned_peak_bytes")));
    assert_int_equal(statistic(&trainer, "step"), 4);
    trainer_close(&trainer);
}

static void new_nodes_extend_the_session_once_and_keep_its_weights(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL, formatted("trace=%s", scratch_path("trace")));
    trainer_step(&trainer, 8);
    float logits[8 * CLASSES], labels[8];
    assert_ok(trainer_run(&trainer, TLY_INFER, 8, node_named(&trainer, "dense1"), logits));
    int64_t held = statistic(&trainer, "in_use_bytes");

    tly_node argmax;
    assert_ok(tly_graph_add(trainer.graph, "argmax", "from=dense1", &argmax));
    assert_ok(tly_graph_add(trainer.graph, "dense", "100000 from=relu1", NULL)); // never fetched
    for (int round = 0; round < 3; round++)
        assert_ok(trainer_run(&trainer, TLY_INFER, 8, argmax, labels));
    for (int row = 0; row < 8; row++)
        for (int class = 0; class < CLASSES; class ++)
            assert_true(logits[row * CLASSES + (int)labels[row]] >= logits[row * CLASSES + class]);
    trainer_step(&trainer, 8);
    assert_int_equal(statistic(&trainer, "compilations"), 3);
    assert_int_equal(statistic(&trainer, "extensions"), 1);
    assert_int_equal(statistic(&trainer, "in_use_bytes"), held);
    trainer_close(&trainer);
    assert_string_equal(shell("grep -c '\"event\":\"extend\"' $SCRATCH/trace").output, "1\n");
}

// Lean would otherwise fuse these layers away, or overwrite them.
static void any_layer_can_be_fetched_while_training(void **state) {
    (void)state;
    static const char *const names[] = {"input", "conv1", "batchnorm2", "add1", "relu2"};
    static float lean[4 * 12 * 12 * 8], plain[4 * 12 * 12 * 8];
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        struct trainer one, other;
        trainer_open(&one, RESIDUAL_MODEL, "policy=lean");
        trainer_open(&other, RESIDUAL_MODEL, "policy=keep-all");
        assert_ok(trainer_run(&one, TLY_TRAIN, 4, node_named(&one, names[index]), lean));
        assert_ok(trainer_run(&other, TLY_TRAIN, 4, node_named(&other, names[index]), plain));
        for (size_t value = 0; value < sizeof lean / sizeof *lean; value++)
            assert_true(fabsf(lean[value] - plain[value]) < 1e-4F);
        trainer_close(&one);
        trainer_close(&other);
    }
}

static tly_status failing_reader(const void *context, int64_t first, int64_t count, void *rows) {
    (void)context, (void)first, (void)count, (void)rows;
    return TLY_FAILED;
}

static void a_failed_run_changes_nothing(void **state) {
    (void)state;
    struct trainer trainer, unbroken;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    trainer_open(&unbroken, RESIDUAL_MODEL, "");
    assert_true(trainer_step(&trainer, 4) == trainer_step(&unbroken, 4));
    int64_t held = statistic(&trainer, "in_use_bytes");

    static float pictures[4 * PICTURE_BYTES];
    pictures[7] = NAN;
    tly_feed feeds[] = {{0, TLY_F32, 4, pictures, NULL},
                        {trainer.loss, TLY_I32, 4, trainer.labels, NULL}};
    assert_status(tly_session_run(trainer.session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_FAILED);
    assert_contains(tly_error(), "input is the first layer");
    feeds[0].read = failing_reader;
    assert_status(tly_session_run(trainer.session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_FAILED);
    assert_contains(tly_error(), "input: its reader failed");
    assert_status(tly_session_run(trainer.session, TLY_TRAIN, feeds, 1, NULL, 0), TLY_INVALID);
    feeds[1].rows = 3;
    assert_status(tly_session_run(trainer.session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_INVALID);
    assert_contains(tly_error(), "fed 3 rows, but takes 4");
    float loss, expected;
    trainer.labels[2] = CLASSES;
    assert_status(trainer_run(&trainer, TLY_TRAIN, 4, trainer.loss, &loss), TLY_INVALID);
    trainer.labels[2] = unbroken.labels[2];

    assert_int_equal(statistic(&trainer, "in_use_bytes"), held);
    assert_true(trainer_step(&trainer, 4) == trainer_step(&unbroken, 4));
    assert_ok(trainer_run(&trainer, TLY_INFER, 4, trainer.loss, &loss));
    assert_ok(trainer_run(&unbroken, TLY_INFER, 4, trainer.loss, &expected));
    assert_true(loss == expected);
    trainer_close(&trainer);
    trainer_close(&unbroken);
}

static void frozen_layers_keep_nothing(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer,
                 "input 12x12x3\nconv 8 frozen=yes\nrelu\nconv 8 frozen=yes\nrelu\ndense 3\n",
                 formatted("policy=last-use trace=%s", scratch_path("trace")));
    trainer_step(&trainer, 4);
    trainer_close(&trainer);
    assert_int_equal(shell("grep -E '(conv|relu)[12][a-z.]*\\.(grad|adam)' $SCRATCH/trace").status,
                     1);
    assert_int_equal(shell("grep 'dense1.weight.adam_m' $SCRATCH/trace").status, 0);
    assert_string_equal(shell("grep '\"alloc\".*\"name\":\"relu1\"' $SCRATCH/trace | grep -c "
                              "\"conv2's forward step\"")
                            .output,
                        "1\n");
}

// Adam's first update moves every weight by the learning rate, however late it comes.
static void a_late_layer_starts_adam_afresh(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, "optimizer adam lr=0.01\ninput 12x12x3\ndense 3\n", "step=5000");
    float *bias, before;
    assert_ok(
        session_variable(trainer.session, node_named(&trainer, "dense1"), 1, ROLE_WEIGHT, &bias));
    before = *bias;
    trainer_step(&trainer, 4);
    assert_ok(
        session_variable(trainer.session, node_named(&trainer, "dense1"), 1, ROLE_WEIGHT, &bias));
    assert_true(fabsf(fabsf(*bias - before) - 0.01F) < 1e-5F);
    trainer_close(&trainer);
}

static void unused_weights_count_when_they_will_be_held(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL "loss softmax\ndense 50 from=relu1\n", "hold=all");
    assert_ok(tly_session_save(trainer.session, scratch_path("all.safetensors")));
    trainer_step(&trainer, 4);
    int64_t peak = statistic(&trainer, "tensor_peak_bytes");
    trainer_close(&trainer);
    trainer_open(&trainer, RESIDUAL_MODEL "loss softmax\ndense 50 from=relu1\n", "hold=all");
    trainer_step(&trainer, 4);
    assert_int_equal(statistic(&trainer, "planned_peak_bytes"), peak);
    assert_int_equal(statistic(&trainer, "tensor_peak_bytes"), peak - (12 * 12 * 8 + 1) * 50 * 4);
    trainer_close(&trainer);
}

static void probabilities_in_a_bag_are_refused(void **state) {
    (void)state;
    struct trainer trainer;
    float loss;
    trainer_open(&trainer, "input 12x12x3\ndense 3\nsoftmax\nbag mean\n", "");
    assert_status(trainer_run(&trainer, TLY_TRAIN, 4, trainer.loss, &loss), TLY_INVALID);
    assert_contains(tly_error(), "softmax1 has already made them probabilities");
    trainer_close(&trainer);
}

static void wrong_options_are_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"polcy", "lean", "'policy'"},        {"policy", "last_use", "'last-use'"},
        {"threads", "0", "from 1 to 64"},     {"budget", "6 gigs", "not a size"},
        {"cpu:1.seed", "1", "whole session"}, {"trace_steps", "5-2", "range of steps"}};
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        assert_status(tly_session_set(trainer.session, cases[index][0], cases[index][1]),
                      TLY_INVALID);
        assert_contains(tly_error(), cases[index][2]);
    }
    trainer_close(&trainer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_are_cached_by_fetches_and_largest_batch),
        cmocka_unit_test(new_nodes_extend_the_session_once_and_keep_its_weights),
        cmocka_unit_test(any_layer_can_be_fetched_while_training),
        cmocka_unit_test(a_failed_run_changes_nothing),
        cmocka_unit_test(frozen_layers_keep_nothing),
        cmocka_unit_test(a_late_layer_starts_adam_afresh),
        cmocka_unit_test(unused_weights_count_when_they_will_be_held),
        cmocka_unit_test(probabilities_in_a_bag_are_refused),
        cmocka_unit_test(wrong_options_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
