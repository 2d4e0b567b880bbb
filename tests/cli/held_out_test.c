// A held-out score is held out. The labels here mean nothing, and the model can learn them all by
// heart, so a leak shows as an accuracy near 1.
#include <string.h>

#include "tests/support/command.h"

#define TRAIN "train small.net --threads 1 --json --epochs 15 "
#define EVAL "eval small.net --threads 1 --json "
enum { COUNT = 120, SIDE = 16 };

static void put_noise(const char *name, uint64_t key, int view) {
    uint8_t pixels[SIDE * SIDE];
    key <<= 20;
    for (int at = 0; at < SIDE * SIDE; at++)
        pixels[at] = (uint8_t)draw_integer(&key, 0, 255);
    pixels[0] = (uint8_t)view;
    scratch_picture(name, SIDE, SIDE, 1, pixels);
}

static int make_files(void **state) {
    (void)state;
    scratch_text("small.net", "batch 16\noptimizer adam lr=0.02\ninput 16x16x1 mean=0.5 std=0.3\n"
                              "dense classes\n");
    FILE *table = fopen(scratch_path("patients.csv"), "w");
    fputs("file,Patient ID,label\n", table);
    for (int number = 0; number < COUNT; number++) {
        char label = "ab"[number % 2];
        put_noise(formatted("noise/%c/%d.pgm", label, number), (uint64_t)number, 0);
        for (int view = 0; view < 3; view++) {
            const char *path = formatted("patients/%c/p%d/%d.pgm", label, number, view);
            put_noise(formatted("copies/%c/%d-%d.pgm", label, number, view), (uint64_t)number, 0);
            put_noise(path, (uint64_t)number, view);
            fprintf(table, "%s,P%d,%c\n", path, number, label);
        }
    }
    return fclose(table);
}

static const json_t *last(struct outcome outcome) {
    return json_line(outcome.output, -1);
}

static void assert_honest(const json_t *scores) {
    assert_true(number_at(scores, "accuracy") < 0.75);
}

static void copies_and_patients_stay_on_one_side(void **state) {
    (void)state;
    const char *cases[][2] = {{"copies", "240 examples with the same bytes"},
                              {"patients", "grouped by folder: 120 groups"},
                              {"patients.csv --target label", "by the column 'Patient ID': 120"},
                              {"paths.csv", "grouped by folder: 120 groups"}};
    shell("cd $SCRATCH && cut -d, -f1,3 patients.csv >paths.csv");
    for (int index = 0; index < 4; index++) {
        struct outcome outcome =
            tensortally(0, TRAIN "--validation 0.2 --data %s", cases[index][0]);
        assert_contains(outcome.errors, cases[index][1]);
        assert_honest(last(outcome));
        const json_t *apart =
            last(tensortally(0, TRAIN "--validation 0.2 --group none --data %s", cases[index][0]));
        assert_int_equal(number_at(apart, "accuracy") > 0.9, index > 0);
    }
}

static void too_few_groups_stop_the_run_and_a_rare_class_is_learnt(void **state) {
    (void)state;
    shell("cd $SCRATCH && mkdir -p few/a few/b rare && cp -r noise/a few/a/x && cp -r noise/b "
          "few/b/y "
          "&& cp -r noise/a noise/b rare");
    assert_contains(tensortally(2, TRAIN "--data few --validation 0.2").errors, "--group none");
    tensortally(0, TRAIN "--data few --validation 0.2 --group none");
    put_noise("rare/c/0.pgm", 1000, 0);
    tensortally(0, TRAIN "--data rare --validation 0.9 --held-out rare.csv");
    assert_null(strstr(file_contents(scratch_path("rare.csv"), NULL), "rare/c"));
}

static void what_was_trained_on_is_never_held_out_later(void **state) {
    (void)state;
    shell("cd $SCRATCH && cp -r noise grown");
    const json_t *first =
        last(tensortally(0, TRAIN "--data grown --validation 0.2 --seed 3 --save a"));
    const json_t *again = last(tensortally(0, EVAL "--data grown --validation 0.2 --weights a"));
    assert_true(number_at(first, "eval_loss") == number_at(again, "loss"));
    put_noise("grown/a/00.pgm", 2000, 0);
    assert_honest(last(tensortally(0, TRAIN "--data grown --validation 0.2 --init a --save b")));
    assert_honest(
        last(tensortally(0, TRAIN "--data grown --validation 0.5 --seed 9 --init b --save c")));
    const json_t *scores =
        last(tensortally(0, EVAL "--data grown --validation 0.3 --seed 1 --weights c"));
    assert_int_equal(integer_at(scores, "trained_on"), 0);
    assert_honest(scores);
    tensortally(0, TRAIN "--data grown --init c --save d");
    assert_contains(tensortally(2, TRAIN "--data grown --validation 0.2 --init d").errors,
                    "trained on all of grown");
}

static void a_resumed_run_keeps_a_split_that_its_history_shaped(void **state) {
    (void)state;
    const char *train = "train small.net --threads 1 --data patients";
    tensortally(0, "%s --steps 3 --save start", train);
    tensortally(0, "%s --steps 20 --validation 0.2 --init start --save whole", train);
    tensortally(0, "%s --steps 5 --validation 0.2 --init start --save parts", train);
    tensortally(0, "%s --steps 20 --resume parts", train);
    assert_int_equal(shell("cd $SCRATCH && cmp whole parts").status, 0);
    assert_int_equal(
        integer_at(last(tensortally(0, EVAL "--data patients --weights start")), "trained_on"),
        3 * 16);
}

static void eval_tells_the_trained_from_the_unseen(void **state) {
    (void)state;
    const json_t *run = last(tensortally(0, TRAIN "--data noise --validation 0.2 --save e"));
    const json_t *scores = last(tensortally(0, EVAL "--data noise --weights e"));
    const json_t *unseen = json_object_get(scores, "unseen");
    assert_int_equal(integer_at(scores, "count"), COUNT);
    assert_int_equal(integer_at(scores, "trained_on"), 96);
    assert_int_equal(integer_at(unseen, "count"), 24);
    assert_true(number_at(unseen, "loss") == number_at(run, "eval_loss"));
    assert_true(number_at(scores, "accuracy") > 0.8);
    assert_int_equal(
        integer_at(last(tensortally(0, EVAL "--data copies --weights e")), "trained_on"), 3 * 96);
    const char *text = tensortally(0, "eval small.net --data noise --weights e").output;
    assert_contains(text, "96 of the 120 examples were trained on");
    assert_true(strstr(text, " of 24)") && strstr(text, " of 24)") < strstr(text, " of 120)"));
}

static void overlapping_evaluation_data_is_left_out(void **state) {
    (void)state;
    shell("cd $SCRATCH && cp -r noise part && rm part/*/1??.pgm");
    struct outcome outcome = tensortally(0, TRAIN "--data part --eval noise");
    assert_contains(outcome.errors, "100 of the examples to evaluate on are trained on");
    assert_int_equal(integer_at(json_object_get(json_line(outcome.output, -2), "eval"), "count"),
                     20);
    assert_int_equal(
        integer_at(last(tensortally(0, TRAIN "--data noise --eval part")), "trained_on"), 100);
}

static void converted_weights_keep_the_split_but_no_hashes(void **state) {
    (void)state;
    const json_t *run =
        last(tensortally(0, TRAIN "--data noise --validation 0.2 --seed 3 --save f"));
    const char *names[] = {"bare.safetensors", "bare.onnx"};
    for (int index = 0; index < 2; index++) {
        tensortally(0, "convert small.net --weights f -o %s", names[index]);
        assert_int_equal(shell("grep -q trained_on $SCRATCH/%s", names[index]).status, 1);
        struct outcome outcome =
            tensortally(0, EVAL "--data noise --validation 0.2 --weights %s", names[index]);
        assert_contains(outcome.errors, "history is unknown");
        assert_true(json_is_null(json_object_get(last(outcome), "trained_on")));
        assert_float_equal(number_at(last(outcome), "loss"), number_at(run, "eval_loss"), 1e-5);
        const char *data = "--data noise --validation 0.3 --seed 1";
        assert_honest(last(tensortally(0, EVAL "%s --weights %s", data, names[index])));
        assert_honest(last(tensortally(0, TRAIN "%s --init %s", data, names[index])));
    }
    assert_honest(last(tensortally(0, "train bare.onnx --json --data noise --validation 0.2")));

    // This split follows from f's hashes, so the seed alone cannot make it again.
    tensortally(0, TRAIN "--data noise --validation 0.2 --seed 4 --init f --save g");
    tensortally(0, "convert small.net --weights g -o later.onnx");
    assert_contains(tensortally(2, "eval later.onnx --data noise --validation 0.2").errors,
                    "may have been trained on");
}

static void a_checkpoint_without_hashes_is_known_by_its_split(void **state) {
    (void)state;
    shell("cp -r tests/compat/0.1.0-8b01651/files $SCRATCH/old");
    const char *eval = "eval old/small.net --json --data old/bars --weights old/bars.safetensors";
    const json_t *all = last(tensortally(0, "%s", eval));
    assert_int_equal(integer_at(all, "trained_on"), 9);
    assert_true(number_at(json_object_get(all, "unseen"), "loss") ==
                number_at(last(tensortally(0, "%s --validation 0.25", eval)), "loss"));
    const json_t *other = last(tensortally(0, "%s --validation 0.5 --seed 1 --group none", eval));
    assert_int_equal(integer_at(other, "trained_on"), 0);
    assert_in_range(integer_at(other, "count"), 1, 3);
}

static void the_best_epoch_is_not_chosen_on_test_files(void **state) {
    (void)state;
    static uint8_t records[70][3073];
    uint64_t seed = 1;
    for (int record = 0; record < 70; record++)
        for (int at = 0; at < 3073; at++)
            records[record][at] = (uint8_t)draw_integer(&seed, 0, at ? 255 : 1);
    scratch_bytes("cifar/data_batch_1.bin", records, 50 * sizeof *records);
    scratch_bytes("cifar/test_batch.bin", records[50], 20 * sizeof *records);
    const char *options[] = {"", "--keep-best loss", "--patience 2"};
    for (int index = 0; index < 3; index++) {
        struct outcome outcome =
            tensortally(0, "train small.net --json --data cifar %s", options[index]);
        assert_int_equal(
            integer_at(json_object_get(json_line(outcome.output, -2), "eval"), "count"),
            index ? 5 : 20);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_and_patients_stay_on_one_side),
        cmocka_unit_test(too_few_groups_stop_the_run_and_a_rare_class_is_learnt),
        cmocka_unit_test(what_was_trained_on_is_never_held_out_later),
        cmocka_unit_test(a_resumed_run_keeps_a_split_that_its_history_shaped),
        cmocka_unit_test(eval_tells_the_trained_from_the_unseen),
        cmocka_unit_test(overlapping_evaluation_data_is_left_out),
        cmocka_unit_test(converted_weights_keep_the_split_but_no_hashes),
        cmocka_unit_test(a_checkpoint_without_hashes_is_known_by_its_split),
        cmocka_unit_test(the_best_epoch_is_not_chosen_on_test_files),
    };
    return cmocka_run_group_tests(tests, make_files, NULL);
}
