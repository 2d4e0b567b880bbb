// A new head on a pretrained model, whose frozen layers run once for each picture.
#include <stdlib.h>
#include <string.h>

#include "data/pictures/picture.h"
#include "tests/support/command.h"

static int set_up(void **state) {
    (void)state;
    scratch_pictures("pictures/dark", 9, 16, 60);
    scratch_pictures("pictures/light", 9, 16, 190);
    scratch_pictures("slides/dark", 5, 48, 60);
    scratch_pictures("slides/light", 5, 48, 190);
    const char *body = "batch 4\noptimizer adam lr=0.05\ninput 16x16x1\n"
                       "conv 8 name=encoder.0\nbatchnorm name=encoder.1\nrelu\n"
                       "conv 8 stride=2 name=encoder.2\nrelu\n";
    scratch_text("features.net", body);
    scratch_text("old.net", formatted("%savgpool global\ndense 5 name=classifier\n", body));
    tensortally(0, "train old.net --data synthetic --steps 3 --save old.safetensors");
    tensortally(0, "convert old.net --weights old.safetensors -o old.onnx");
    return 0;
}

static double final_figure(struct outcome run, const char *key) {
    return number_at(json_line(run.output, -1), key);
}

// Runs it with and without the cache of features, and returns the first run.
static struct outcome assert_cache_changes_nothing(const char *train) {
    struct outcome cached = tensortally(0, "%s --json --save cached.safetensors", train);
    struct outcome plain =
        tensortally(0, "%s --json --save plain.safetensors --no-feature-cache", train);
    assert_contains(cached.errors, "The frozen layers run once");
    assert_null(strstr(plain.errors, "The frozen layers run once"));
    assert_true(checkpoint_distance("cached.safetensors", "plain.safetensors") < 1e-4);
    assert_float_equal(final_figure(cached, "eval_loss"), final_figure(plain, "eval_loss"), 1e-4);
    return cached;
}

static void frozen_layers_run_once_with_the_same_result(void **state) {
    (void)state;
    const char *run =
        "old.onnx --data pictures --validation 0.3 --epochs 4 --head new --freeze body";
    assert_contains(assert_cache_changes_nothing(formatted("train %s", run)).errors, "of memory");
    assert_contains(assert_cache_changes_nothing(formatted("train %s --cache 0", run)).errors,
                    "in a temporary file");
    assert_int_equal(final_figure(tensortally(0, "plan %s --json", run), "feature_cache_bytes"),
                     18 * 8 * sizeof(float));
    assert_contains(tensortally(0, "plan %s", run).output, "run once for each picture");
    assert_null(strstr(tensortally(0, "plan %s --augment random_flip", run).output, "run once"));
    const char *cropped = tensortally(0, "plan %s --augment 'crop 12 flip=yes'", run).output;
    assert_null(strstr(cropped, "run once"));
    assert_cache_changes_nothing(
        "train old.net --init old.safetensors --data pictures --eval slides --epochs 2 "
        "--head new --freeze encoder");
}

static void evidence_is_drawn_without_random_layers(void **state) {
    (void)state;
    const char *body = "input 16x16x1\nconv 8\nrelu\navgpool global\n";
    scratch_text("plain.net", formatted("%sdense 2\n", body));
    scratch_text("dropping.net", formatted("%sdrop channels\nrandom_contrast 1\ndense 2\n", body));
    tensortally(0, "train plain.net --data pictures --save drawn.safetensors");
    tensortally(0, "predict plain.net pictures/dark --weights drawn.safetensors --draw plain");
    tensortally(0,
                "predict dropping.net pictures/dark --weights drawn.safetensors --draw dropping");
    assert_int_equal(shell("cd $SCRATCH && diff -r plain dropping").status, 0);
}

static void a_frozen_layer_whose_shared_weights_learn_is_not_cached(void **state) {
    (void)state;
    scratch_text("shared.net", "batch 4\noptimizer adam lr=0.05\ninput 16x16x1 name=in\n"
                               "conv 4 size=1 name=first\nconv 4 name=owner\n"
                               "conv 4 share=owner from=first name=twin\nadd from=owner,twin\n"
                               "avgpool global\ndense classes\n");
    assert_cache_changes_nothing(
        "train shared.net --data pictures --validation 0.3 --epochs 3 --freeze first,twin");
}

static void slides_train_in_one_command(void **state) {
    (void)state;
    const char *options = "--resize tiles --head attention --freeze body";
    struct outcome run = assert_cache_changes_nothing(
        formatted("train old.onnx --data slides %s --validation 0.4 --epochs 3", options));
    assert_int_equal(final_figure(run, "steps"), 18);
    run =
        tensortally(0, "predict old.onnx --weights cached.safetensors slides/dark/0.pgm --draw a");
    assert_in_range(line_count(run.output), 2, 7); // of its nine tiles
    assert_int_equal(shell("test -s $SCRATCH/a/0.png").status, 0);
}

static void a_new_head_replaces_scores_and_follows_features(void **state) {
    (void)state;
    const char *plan = "--data pictures --head new --json";
    double body = 8 * 10 + 2 * 8 + 8 * 73;
    assert_true(final_figure(tensortally(0, "plan old.net %s", plan), "parameters") == body + 18);
    assert_true(final_figure(tensortally(0, "plan features.net %s", plan), "parameters") ==
                body + 2 * (6 * 6 * 8 + 1));
    assert_contains(tensortally(2, "plan old.net --freeze body").errors, "--head new");
    assert_contains(tensortally(2, "train old.net --data pictures --head new --freeze body").errors,
                    "random weights");
    assert_contains(tensortally(2, "plan old.net --freeze encode").errors, "--freeze");
}

static void a_mask_is_drawn_over_its_picture(void **state) {
    (void)state;
    uint8_t pixels[8 * 8] = {0};
    memset(pixels + 32, 200, 32);
    scratch_picture("pairs/images/a.pgm", 8, 8, 1, pixels);
    scratch_picture("pairs/masks/a.pgm", 8, 8, 1, pixels);
    scratch_text("mask.net", "batch 1\noptimizer adam lr=0.3\ninput 8x8x1\nconv classes size=1\n"
                             "loss pixel_softmax\n");
    tensortally(0, "train mask.net --data pairs --steps 40 --save mask.safetensors");
    tensortally(0, "predict mask.net --weights mask.safetensors pairs/images --draw over");
    struct bitmap drawn;
    assert_ok(picture_load(scratch_path("over/a.png"), &drawn));
    for (size_t at = 0; at < sizeof pixels; at++) {
        bool is_tinted = drawn.pixels[3 * at] != drawn.pixels[3 * at + 2];
        assert_int_equal(is_tinted, pixels[at] > 0);
    }
    free(drawn.pixels);
}

static void a_layer_under_its_pytorch_name_gets_a_hint(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"Conv2d 3", "`conv FILTERS"}, {"linear 3", "`dense UNITS`"}, {"flatten", "leave it out"}};
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        scratch_text("foreign.net", formatted("input 8x8x1\n%s\n", cases[index][0]));
        assert_contains(tensortally(2, "plan foreign.net").errors, cases[index][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frozen_layers_run_once_with_the_same_result),
        cmocka_unit_test(evidence_is_drawn_without_random_layers),
        cmocka_unit_test(a_frozen_layer_whose_shared_weights_learn_is_not_cached),
        cmocka_unit_test(slides_train_in_one_command),
        cmocka_unit_test(a_new_head_replaces_scores_and_follows_features),
        cmocka_unit_test(a_mask_is_drawn_over_its_picture),
        cmocka_unit_test(a_layer_under_its_pytorch_name_gets_a_hint),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
