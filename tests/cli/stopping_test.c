// --keep-best, --patience, --balance and --bags, and that they survive --resume.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

#define RUN "train m.net --data train --eval test --keep-best loss --patience 3 --balance --json"

// The test folders are the wrong way round, so evaluation soon gets worse.
static int set_up(void **state) {
    (void)state;
    scratch_pictures("train/a", 9, 4, 80);
    scratch_pictures("train/b", 3, 4, 170);
    scratch_pictures("test/a", 2, 4, 170);
    scratch_pictures("test/b", 2, 4, 80);
    scratch_text(
        "m.net",
        "batch 4\noptimizer adam lr=0.03\ninput 4x4x1 mean=0.5\nrandom_turn\ndense classes\n");
    return 0;
}

static void patience_ends_the_run_and_the_best_is_kept(void **state) {
    (void)state;
    const char *lines =
        tensortally(0, RUN " --epochs 50 --save whole.safetensors --trace run.jsonl").output;
    double best = INFINITY;
    int64_t best_step = 0, evaluations = 0;
    for (int index = 0; index < line_count(lines) - 1; index++) {
        const json_t *scores = json_object_get(json_line(lines, index), "eval");
        assert_int_equal(scores != NULL, index % 3 == 2);
        evaluations += scores != NULL;
        if (scores && number_at(scores, "loss") < best)
            best = number_at(scores, "loss"), best_step = index + 1;
    }
    assert_int_equal(integer_at(json_line(lines, -1), "steps"), best_step + 9);
    assert_int_equal(integer_at(json_object_get(json_line(lines, -1), "best"), "step"), best_step);
    const char *kept =
        tensortally(0, "eval m.net --weights whole.best.safetensors --data test --json").output;
    assert_true(number_at(json_line(kept, 0), "loss") == best);
    assert_int_equal(
        strtol(shell("grep -c '\"event\":\"eval\".*\"auc\"' $SCRATCH/run.jsonl").output, NULL, 10),
        evaluations);

    for (int cut = 2; cut < best_step + 9; cut++) {
        tensortally(0, RUN " --steps %d --save cut.safetensors", cut);
        tensortally(0, "train m.net --data train --eval test --epochs 50 --resume cut.safetensors");
        assert_int_equal(shell("cd $SCRATCH && cmp cut.safetensors whole.safetensors && cmp "
                               "cut.best.safetensors whole.best.safetensors")
                             .status,
                         0);
    }
    tensortally(
        0,
        "train m.net --data train --eval test --epochs 50 --resume whole.safetensors --save moved");
    assert_true(checkpoint_distance("whole.best.safetensors", "moved.best.safetensors") == 0);
    const char *again =
        tensortally(
            0, "train m.net --data train --eval test --epochs 50 --resume whole.safetensors --json")
            .output;
    assert_int_equal(line_count(again), 1);
}

static void what_cannot_be_judged_is_refused_first(void **state) {
    (void)state;
    scratch_pictures("lone/a", 2, 4, 170);
    assert_contains(
        tensortally(2, "train m.net --data train --eval lone --keep-best auc --save x").errors,
        "all of one class");
    assert_contains(tensortally(2, "train m.net --data train --patience 2").errors, "--validation");
    assert_contains(
        tensortally(2, "train m.net --data train --eval test --keep-best auc --no-save").errors,
        "--save");
    assert_contains(
        tensortally(2, "train m.net --data train --eval test --keep-best dice --save x").errors,
        "balanced_accuracy");
}

// A lone bias settles on the shares of the classes that it is shown.
static void balance_draws_each_class_equally_often(void **state) {
    (void)state;
    scratch_text("bias.net", "batch 12\noptimizer sgd lr=1\ninput 4x4x1 std=1e6\ndense classes\n");
    const char *plain = tensortally(0, "train bias.net --data train --steps 60 --json").output;
    assert_true(
        fabs(number_at(json_line(plain, 59), "loss") + 0.75 * log(0.75) + 0.25 * log(0.25)) < 1e-3);
    const char *balanced =
        tensortally(0, "train bias.net --data train --steps 60 --json --balance").output;
    assert_true(fabs(number_at(json_line(balanced, 59), "loss") - log(2)) < 1e-3);
}

// Bags of one picture, five to an update, are a batch of five.
static void several_bags_share_an_update(void **state) {
    (void)state;
    assert_int_equal(shell("cd $SCRATCH && for file in train/*/*; do mkdir -p bags/${file#*/}.d && "
                           "cp $file bags/${file#*/}.d; done")
                         .status,
                     0);
    const char *layers = "optimizer sgd lr=0.5\ninput 4x4x1\ndense 5\nrelu\n%sdense classes\nloss "
                         "softmax weights=1,3\n";
    scratch_text("rows.net", formatted(layers, ""));
    scratch_text("bags.net", formatted(layers, "bag mean\n"));
    tensortally(0, "train rows.net --data train --batch 5 --epochs 2 --save rows.safetensors");
    tensortally(0, "train bags.net --data bags --bags 5 --epochs 2 --save bags.safetensors");
    assert_true(checkpoint_distance("rows.safetensors", "bags.safetensors") < 1e-5);
    assert_contains(tensortally(2, "train rows.net --data train --bags 5").errors, "--batch");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patience_ends_the_run_and_the_best_is_kept),
        cmocka_unit_test(what_cannot_be_judged_is_refused_first),
        cmocka_unit_test(balance_draws_each_class_equally_often),
        cmocka_unit_test(several_bags_share_an_update),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
