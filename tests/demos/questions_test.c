// Runs each demo at a small size and checks its conclusion.
#include "tests/support/command.h"

#include <stdlib.h>
#include <string.h>

#define PROGRAMS "$(dirname $TENSORTALLY)/questions/"

static const char *demo(const char *command) {
    struct outcome outcome = shell("%s", command);
    if (outcome.status != 0)
        fail_msg("%s: status %d: %s", command, outcome.status, outcome.errors);
    return outcome.output;
}

// The number that follows `label`, which is then skipped.
static double after(const char **text, const char *label) {
    assert_contains(*text, label);
    char *end = NULL;
    double number = strtod(strstr(*text, label) + strlen(label), &end);
    *text = end;
    return number;
}

static void a_small_batch_needs_much_memory(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *output = demo("demos/questions/batch.sh 2 600MB");
    double batch = after(&output, "as bytes: ");
    assert_true(after(&output, "peaks at ") * 1000 > 100 * batch);
    assert_contains(output, "refused, with status 3\nthe tensor that breaks it: ");
    assert_true(after(&output, "step in ") < 600);
    static const char *const rows[] = {"input 1200 KB",     "conv1 12.34 MB",
                                       "maxpool1 12.3 MB",  "conv2 24.3 MB",
                                       "maxpool2 24.22 MB", "conv3 47.83 MB",
                                       "maxpool3 47.68 MB", "conv4 94.15 MB",
                                       "maxpool4 93.84 MB", "358 MB an image, 19.6 GB a batch",
                                       "4 bytes: 84.06 GB", "6.3 billion weights"};
    for (size_t row = 0; row < sizeof rows / sizeof *rows; row++)
        assert_contains(output, rows[row]);
    double calculated = after(&output, "as calculated"), strided = after(&output, "stride 2"),
           smaller = after(&output, "320x320");
    assert_true(strided < smaller && smaller < calculated / 3 && after(&output, "both") < strided);
}

static void inference_fits_a_larger_batch(void **state) {
    (void)state;
    const char *model = scratch_text(
        "small.net", "input 64x64x3\nconv 16 pad=same\nbatchnorm\nleaky_relu\nmaxpool\nconv 32 "
                     "pad=same\nleaky_relu\ndense 10\n");
    const char *output = demo(formatted("demos/questions/inference.sh %s 100MB", model));
    assert_true(after(&output, "float tensors, ") == 0);
    double in_inference = after(&output, "lives for ");
    assert_true(after(&output, "lives for ") > 5 * in_inference);
    double kept = after(&output, "keep-all");
    assert_true(kept > 0 && after(&output, " ") > kept);
    double freed = after(&output, "last-use");
    assert_true(freed > kept && after(&output, " ") > freed);
    // Under lean, training holds nothing for each image, so it reaches the largest batch that is
    // tried. Inference holds each image's results, which are less than a kilobyte.
    assert_true(after(&output, "lean") == 1 << 24);
    assert_true(after(&output, " ") > 100e6 / 1000);
    for (int slots = 0; slots <= 2; slots++)
        assert_true(after(&output, "of slots, ") == slots);
    assert_true(after(&output, "augmentations, ") == 5);
    assert_true(after(&output, "augmentations, ") < 2);
}

static void handles_are_free_and_devices_are_not(void **state) {
    (void)state;
    const char *output = demo("demos/questions/devices.sh");
    double one_device = after(&output, "peak ");
    assert_contains(output, "the traces are identical");
    assert_contains(output, "conv2 cpu:1");
    assert_true(after(&output, "conv2.copy ") == 64 * 24 * 24 * 32 * 4);
    assert_true(after(&output, "conv2.copy.grad ") == 64 * 24 * 24 * 32 * 4);
    assert_true(after(&output, "peak ") > one_device);
    assert_true(after(&output, "dense1.copy ") == 64 * 10 * 4);
}

static void an_argmax_costs_nothing(void **state) {
    (void)state;
    const char *output = demo(PROGRAMS "argmax");
    double peak = after(&output, "training peak "), batch = after(&output, "MiB ");
    assert_true(batch > 64 && after(&output, "training peak ") == peak &&
                after(&output, "MiB ") == batch);
    assert_contains(output, "1 extension, 1 compilation\nrun 2 after the change: 0 extension, 0 "
                            "compilation\nrun 3 after the change: 0 extension, 0 compilation\n"
                            "the same label for 64 of 64");
    output = demo(PROGRAMS "argmax demos/models/resnet18.net");
    peak = after(&output, "training peak "), batch = after(&output, "GiB ");
    assert_true(batch > 32 && after(&output, "training peak ") == peak &&
                after(&output, "GiB ") == batch);
}

static void a_pools_share_is_not_the_whole_process(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *output = demo("demos/questions/limit.sh 500000000 12");
    assert_true(after(&output, "reserved ") == 60);
    assert_true(after(&output, "resident ") > 60);
    assert_true(after(&output, "reserved ") < 40);
    assert_true(after(&output, "/ total\n") < 12);
    double resident = after(&output, "resident ");
    assert_true(resident > 55 && resident <= 60);
    for (int instance = 0; instance < 3; instance++)
        assert_true(after(&output, "resident ") <= 60);
}

static void attention_finds_what_a_bag_is_labelled_for(void **state) {
    (void)state;
    if (SANITIZED)
        skip(); // too slow there, and the same operations have tests of their own
    const char *output = demo(PROGRAMS "bags /usr/share/datasets/fashion-mnist 4000");
    assert_true(after(&output, "test bags: ") >= 0.9);
    assert_true(after(&output, "is a sandal: ") >= 0.9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_batch_needs_much_memory),
        cmocka_unit_test(inference_fits_a_larger_batch),
        cmocka_unit_test(handles_are_free_and_devices_are_not),
        cmocka_unit_test(an_argmax_costs_nothing),
        cmocka_unit_test(a_pools_share_is_not_the_whole_process),
        cmocka_unit_test(attention_finds_what_a_bag_is_labelled_for)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
