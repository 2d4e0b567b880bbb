// Runs that would be wrong without a word, and messages that would mislead.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

static int set_up(void **state) {
    (void)state;
    scratch_text("m.net", "batch 4\ninput 4x4x1\ndense classes\n");
    scratch_pictures("plain/a", 30, 4, 60);
    scratch_pictures("plain/b", 3, 4, 190);
    return 0;
}

static void sixteen_bits_reach_the_model(void **state) {
    (void)state;
    static const char deep[] = "P5 2 1 65535\n\x01\x02\x01\x06";
    scratch_bytes("deep/a/deep.pgm", deep, sizeof deep - 1);
    scratch_picture("deep/b/shallow.pgm", 1, 1, 1, (const uint8_t[]){51});
    scratch_text("pixel.net", "input 1x1x1 mean=0.5 std=0.25\n");
    const char *lines = tensortally(0, "predict pixel.net deep --json").output;
    const double expected[] = {0x104 / 65535.0, 0.2};
    for (int index = 0; index < 2; index++)
        assert_true(fabs(json_number_value(json_array_get(
                             json_object_get(json_line(lines, index), "output"), 0)) -
                         (expected[index] - 0.5) / 0.25) < 1e-6);
    scratch_text("large.net", "input 300x300x1\nmaxpool global\ndense classes\n");
    const json_t *plan =
        json_line(tensortally(0, "plan large.net --data deep --json --epochs 2").output, 0);
    assert_int_equal(integer_at(json_array_get(json_object_get(plan, "layers"), 0), "output_bytes"),
                     2 * 300 * 300 * 4);
    assert_true(integer_at(plan, "process_peak_bytes") - integer_at(plan, "arena_bytes") -
                    integer_at(plan, "overhead_bytes") >
                INT64_C(2) * 300 * 300 * 4);
}

static struct outcome train_on_folders(int status, const char *names, const char *options) {
    static int count;
    assert_int_equal(
        shell("cd $SCRATCH && mkdir top%d && for name in %s; do cp -r plain/b top%d/$name; done",
              count, names, count)
            .status,
        0);
    return tensortally(status, "train m.net --data top%d %s", count++, options);
}

static void splits_are_not_classes(void **state) {
    (void)state;
    const char *const splits[] = {"Test Training test-mixed", "seg_test seg_train seg_pred",
                                  "test_set training_set",    "TrainData ValData",
                                  "train2017 val2017",        "train"};
    for (size_t index = 0; index < COUNT_OF(splits); index++)
        assert_contains(train_on_folders(2, splits[index], "").errors, "--class-folders");
    assert_contains(train_on_folders(2, "Train Val", "").errors, "/Train --eval top");
    train_on_folders(0, "Train Val", "--class-folders");
    const char *const classes[] = {"train bus", "valid invalid", "train test_tube car dog cat",
                                   "strain contest", "testis ovary"};
    for (size_t index = 0; index < COUNT_OF(classes); index++)
        train_on_folders(0, classes[index], "");
}

static void an_output_before_a_bag_has_every_picture(void **state) {
    (void)state;
    for (int index = 0; index < 3; index++)
        scratch_picture(formatted("bag/%d.pgm", index), 1, 1, 1,
                        (const uint8_t[]){(uint8_t)(51 << index)});
    const char *const outputs[] = {"patch", "patch,whole"};
    for (int both = 0; both < 2; both++) {
        scratch_text(
            "patch.net",
            formatted("input 1x1x1\navgpool global name=patch\nbag mean name=whole\noutput %s\n",
                      outputs[both]));
        const json_t *line = json_line(tensortally(0, "predict patch.net bag --json").output, 0);
        const json_t *values =
            both ? json_object_get(json_object_get(line, "other_outputs"), "patch")
                 : json_object_get(line, "output");
        assert_int_equal(json_array_size(values), 3);
        for (size_t index = 0; index < 3; index++)
            assert_true(
                fabs(json_number_value(json_array_get(values, index)) - 0.2 * (1 << index)) < 1e-6);
    }
}

static void one_mistake_gives_one_message(void **state) {
    (void)state;
    scratch_text("bag.net", "input 4x4x1\nbag mean\ndense classes\n");
    const char *errors = tensortally(2, "train bag.net --data plain").errors;
    assert_int_equal(line_count(errors), 1);
    assert_contains(errors, "has no bags");
    scratch_text("strict.net", "input 5x5x1 resize=refuse\ndense classes\n");
    errors = tensortally(2, "train strict.net --data plain").errors;
    assert_in_range(line_count(errors), 2, 22);
    assert_contains(errors, "33 files");
    scratch_pictures("bags/a/1", 2, 4, 60);
    scratch_pictures("bags/b/1", 2, 4, 60);
    assert_contains(tensortally(0, "train bag.net --data bags --batch 2").errors,
                    "a step is one whole bag");
    assert_null(
        strstr(tensortally(0, "train bag.net --data synthetic --batch 2").errors, "warning"));
}

static void batch_norm_over_one_value_is_refused_or_warned_of(void **state) {
    (void)state;
    scratch_text("norm.net", "input 4x4x1\ndense 3\nbatchnorm\ndense classes\n");
    assert_contains(tensortally(0, "train norm.net --data plain --batch 16").errors,
                    "lone last picture");
    assert_contains(tensortally(2, "train norm.net --data plain --batch 1").errors,
                    "in every step");
    assert_null(strstr(tensortally(0, "train norm.net --data plain --batch 15").errors, "warning"));
    assert_null(
        strstr(tensortally(0, "train norm.net --data plain --batch 16 --freeze batchnorm1").errors,
               "warning"));
}

static void a_huge_value_stops_its_own_step(void **state) {
    (void)state;
    static const char header[] =
        "{\"images\":{\"dtype\":\"F32\",\"shape\":[4,1,1,1],\"data_offsets\":[0,16]},\"labels\":{"
        "\"dtype\":\"U8\",\"shape\":[4],\"data_offsets\":[16,20]}}";
    uint8_t file[8 + sizeof header - 1 + 20] = {sizeof header - 1};
    file[sizeof file - 1] = 1;
    memcpy(mempcpy(file + 8, header, sizeof header - 1), (const float[]){1, 2, 3, 1e30F}, 16);
    scratch_bytes("huge.safetensors", file, sizeof file);
    scratch_text("huge.net", "batch 2\ninput 1x1x1\nbatchnorm\ndense 2\n");
    const char *errors =
        tensortally(1,
                    "train huge.net --data huge.safetensors --no-shuffle --epochs 9 --save stopped")
            .errors;
    assert_contains(errors, "at step 2");
    assert_contains(errors, "huge.safetensors[3] holds 1e+30");
    tensortally(0, "train huge.net --data huge.safetensors --no-shuffle --steps 1 --save first");
    assert_true(checkpoint_distance("stopped", "first") == 0);
}

static void what_a_reader_applies_is_explained(void **state) {
    (void)state;
    tensortally(0, "plan $MODELS/../lesson/residual.net --trace lent.jsonl");
    assert_contains(tensortally(0, "trace why lent.jsonl relu2").output,
                    "never stored: conv3 works it out");
    scratch_text("gated.net", "input 8x8x3\nconv 4 name=wide\navgpool global\nsigmoid name=gate\n"
                              "multiply from=wide,gate name=product\nconv 2 name=next\ndense 2\n");
    tensortally(0, "plan gated.net --trace gated.jsonl");
    assert_contains(tensortally(0, "trace why gated.jsonl product").output,
                    "never stored: product, next run as one");
    const char *gradient = tensortally(0, "trace why gated.jsonl product.grad").output;
    assert_contains(gradient, "made by         next's backward step");
    assert_contains(gradient, "needed by       product's backward step");
    assert_contains(gradient, "product's backward step overwrites it in place with wide.grad");
}

static void closed_streams_leave_the_trace_alone(void **state) {
    (void)state;
    tensortally(0, "train m.net --data plain --trace closed.jsonl >&- 2>&- <&-");
    assert_string_equal(shell("grep -vc '^{\"event\"' $SCRATCH/closed.jsonl").output, "0\n");
    tensortally(0, "trace check closed.jsonl");
}

static void an_error_names_no_descriptor(void **state) {
    (void)state;
    const char *const commands[] = {
        "report m.net -o page.html",
        "train m.net --data plain --epochs 9 --no-save --report page.html"};
    for (size_t index = 0; index < COUNT_OF(commands); index++) {
        struct outcome outcome = shell(
            "cd $SCRATCH && (ulimit -f 2; $TENSORTALLY %s) 2>&1 | tail -n 1", commands[index]);
        assert_contains(outcome.output, "page.html");
        assert_null(strstr(outcome.output, "/dev/fd"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sixteen_bits_reach_the_model),
        cmocka_unit_test(splits_are_not_classes),
        cmocka_unit_test(an_output_before_a_bag_has_every_picture),
        cmocka_unit_test(one_mistake_gives_one_message),
        cmocka_unit_test(batch_norm_over_one_value_is_refused_or_warned_of),
        cmocka_unit_test(a_huge_value_stops_its_own_step),
        cmocka_unit_test(what_a_reader_applies_is_explained),
        cmocka_unit_test(closed_streams_leave_the_trace_alone),
        cmocka_unit_test(an_error_names_no_descriptor),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
