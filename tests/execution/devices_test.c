// Towers, placement and pools.
#include "tests/execution/trainer.h"

#include <math.h>

#include "base/arithmetic.h"
#include "base/machine.h"

static void expect_same_training(struct trainer *one, struct trainer *other) {
    static const int64_t batches[] = {11, 11, 1, 4, 11};
    for (size_t step = 0; step < COUNT_OF(batches); step++)
        assert_true(fabsf(trainer_step(one, batches[step]) - trainer_step(other, batches[step])) <
                    2e-4F);
    assert_int_equal(statistic(other, "tensor_peak_bytes"), statistic(other, "planned_peak_bytes"));
    assert_int_equal(statistic(other, "cpu:1.tensor_peak_bytes"),
                     statistic(other, "cpu:1.planned_peak_bytes"));
    assert_true(statistic(other, "cpu:1.tensor_peak_bytes") > 0);
    trainer_close(one);
    trainer_close(other);
}

static void towers_give_one_devices_updates(void **state) {
    (void)state;
    static const char *const models[] = {
        RESIDUAL_MODEL, "optimizer sgd lr=0.1\ninput 12x12x3\nconv 8\nmaxpool\nrelu\ndense 8\nbag "
                        "attention hidden=4\ndense 3\n"};
    for (size_t model = 0; model < COUNT_OF(models); model++)
        for (int variant = 0; variant < 4; variant++) {
            struct trainer one, towers;
            trainer_open(&one, models[model], "");
            trainer_open(&towers, models[model], formatted("devices=%d", 2 + variant % 2));
            if (variant >= 2) {
                float loss;
                assert_ok(tly_session_set(towers.session, "budget", "1"));
                assert_status(trainer_run(&towers, TLY_TRAIN, 11, towers.loss, &loss),
                              TLY_NO_MEMORY);
                assert_ok(tly_session_set(
                    towers.session, "budget",
                    formatted("%lld", (long long)statistic(&towers, "smallest_budget_bytes"))));
            }
            expect_same_training(&one, &towers);
        }
}

static void reading_across_devices_copies_both_ways(void **state) {
    (void)state;
#define BRANCHES                                                                                   \
    "optimizer sgd lr=0.1\ninput 12x12x3\nconv 4\nconv 4 pad=same %s\nconv 4 pad=same from=conv1 " \
    "share=conv2\nadd from=conv2,conv3\ndense 3\n"
    struct trainer one, placed;
    trainer_open(&one, formatted(BRANCHES, ""), "");
    trainer_open(&placed, formatted(BRANCHES, "device=cpu:1"),
                 formatted("trace=%s", scratch_path("trace")));
    expect_same_training(&one, &placed);
    static const char *const copies[] = {"conv1.copy\".*cpu:1", "conv1.copy.grad\".*cpu:1",
                                         "conv2.copy\".*cpu:0", "conv2.copy.grad\".*cpu:0"};
    for (size_t index = 0; index < COUNT_OF(copies); index++)
        assert_string_equal(
            shell("grep -c '\"alloc\".*\"name\":\"%s' $SCRATCH/trace", copies[index]).output,
            "5\n");
}

static void a_reserved_pool_is_resident_and_a_growing_one_is_not(void **state) {
    (void)state;
    struct trainer reserving, growing;
    trainer_open(&reserving, RESIDUAL_MODEL, "pool=reserve pool_size=200MiB");
    trainer_open(&growing, RESIDUAL_MODEL, "pool=grow pool_size=200MiB");
    int64_t before = machine_resident_bytes();
    trainer_step(&growing, 4);
    assert_true(machine_resident_bytes() - before < 100 * MIB);
    assert_int_equal(statistic(&growing, "reserved_bytes"),
                     statistic(&growing, "planned_arena_bytes"));
    trainer_step(&reserving, 4);
    assert_true(machine_resident_bytes() - before >= 200 * MIB);
    assert_int_equal(statistic(&reserving, "reserved_bytes"), 200 * MIB);
    assert_int_equal(statistic(&reserving, "in_use_bytes"), statistic(&growing, "in_use_bytes"));
    trainer_close(&reserving);
    trainer_close(&growing);
}

static void running_out_of_a_pool_leaves_the_session_usable(void **state) {
    (void)state;
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL,
                 formatted("policy=last-use trace=%s", scratch_path("trace")));
    trainer_step(&trainer, 2);
    assert_ok(tly_session_set(trainer.session, "cpu:0.pool_size",
                              formatted("%lld", (long long)statistic(&trainer, "reserved_bytes"))));
    float loss;
    assert_status(trainer_run(&trainer, TLY_TRAIN, 16, trainer.loss, &loss), TLY_NO_MEMORY);
    assert_contains(tly_error(), "cpu:0's pool has");
    assert_contains(tly_error(), "the largest at the peak");
    assert_true(isfinite(trainer_step(&trainer, 2)));
    trainer_close(&trainer);
    assert_string_equal(shell("grep -c '\"event\":\"refused\"' $SCRATCH/trace").output, "1\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(towers_give_one_devices_updates),
        cmocka_unit_test(reading_across_devices_copies_both_ways),
        cmocka_unit_test(a_reserved_pool_is_resident_and_a_growing_one_is_not),
        cmocka_unit_test(running_out_of_a_pool_leaves_the_session_usable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
