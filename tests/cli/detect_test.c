// A detector through the commands: it learns to find red and blue squares.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/picture.h"
#include "tests/support/test.h"

enum { SIDE = 24, SQUARE = 10 };

static const char model[] = "batch 16\noptimizer adam lr=0.005\nschedule cosine steps=300\n"
                            "input 24x24x3\nconv 8 pad=same\nmaxpool\nleaky_relu\n"
                            "conv 16 pad=same\nmaxpool\nleaky_relu\ndense 64\nleaky_relu\ndense 7\n"
                            "loss detection side=1 classes=2 coord_scale=5\n";

static void write_picture(const char *folder, int number, int64_t left, int64_t top) {
    uint8_t pixels[SIDE][SIDE][3] = {0};
    for (int64_t y = top; y < top + SQUARE; y++)
        for (int64_t x = left; x < left + SQUARE; x++)
            pixels[y][x][number % 2 * 2] = 255;
    const char *path = scratch_text(formatted("%s/images/%d.png", folder, number), "");
    assert_ok(picture_write_png(path, &(struct bitmap){{SIDE, SIDE, 3}, &pixels[0][0][0]}));
    scratch_text(formatted("%s/labels/%d.txt", folder, number),
                 formatted("%d %f %f %f %f\n%s", number % 2, ((double)left + SQUARE / 2.0) / SIDE,
                           ((double)top + SQUARE / 2.0) / SIDE, (double)SQUARE / SIDE,
                           (double)SQUARE / SIDE, number == 1 ? "0 .5 .5 0 0\n" : ""));
}

static struct outcome run(int status, const char *arguments) {
    struct outcome outcome = shell("cd \"$SCRATCH\" && \"$TENSORTALLY\" %s", arguments);
    if (outcome.status != status)
        fail_msg("%s exited %d: %s", arguments, outcome.status, outcome.errors);
    return outcome;
}

static int train(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int number = 1; number <= 112; number++) {
        int64_t left = draw_integer(&seed, 0, SIDE - SQUARE);
        write_picture(number <= 96 ? "train" : "test", number, left,
                      draw_integer(&seed, 0, SIDE - SQUARE));
    }
    write_picture("one", 0, 2, 12);
    scratch_text("train/classes.txt", "red\r\nblue\r\n");
    scratch_text("m.net", model);
    struct outcome outcome =
        run(0, "train m.net --data train --eval test --steps 300 --threads 1 --save m.safetensors");
    assert_contains(outcome.errors, "skipped 1 box with no area");
    assert_contains(outcome.output, "mean average precision");
    return 0;
}

static double number_at(const json_t *object, const char *key) {
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static void eval_gives_average_precision_by_class(void **state) {
    (void)state;
    json_t *result =
        json_loads(run(0, "eval m.net --weights m.safetensors --data test --json").output, 0, NULL);
    const json_t *blue = json_array_get(json_object_get(result, "classes"), 1);
    assert_true(number_at(result, "count") == 16 && number_at(result, "loss") < 0.1);
    assert_true(number_at(blue, "count") == 8 && number_at(blue, "average_precision") > 0.8);
    assert_string_equal(json_string_value(json_object_get(blue, "name")), "blue");
    json_decref(result);
}

static void predict_prints_and_draws_the_box(void **state) {
    (void)state;
    const char *command = "predict m.net --weights m.safetensors one/images/0.png";
    json_t *result = json_loads(run(0, formatted("%s --json --draw out", command)).output, 0, NULL);
    const json_t *boxes = json_object_get(result, "boxes"), *box = json_array_get(boxes, 0);
    assert_int_equal(json_array_size(boxes), 1);
    assert_int_equal(json_array_size(json_object_get(result, "output")), 7);
    assert_float_equal(number_at(box, "x"), 7.0 / SIDE, 0.08);
    assert_float_equal(number_at(box, "y"), 17.0 / SIDE, 0.08);
    assert_string_equal(json_string_value(json_object_get(box, "class_name")), "red");

    struct bitmap drawn;
    assert_ok(picture_load(scratch_path("out/1-0.png"), &drawn));
    int64_t edge = (int64_t)((number_at(box, "x") + number_at(box, "width") / 2) * SIDE) - 1;
    assert_memory_equal(drawn.pixels + 3 * (17 * SIDE + edge), ((uint8_t[]){230, 159, 0}), 3);
    free(drawn.pixels);
    json_decref(result);

    scratch_text("other.names", "rouge\nbleu\n");
    assert_contains(run(0, formatted("%s --names other.names", command)).output, "1 box\n  rouge ");
}

static void bad_labels_stop_training(void **state) {
    (void)state;
    write_picture("bad", 0, 0, 0);
    scratch_text("bad/labels/0.txt", "0 .5 .5 .1 .1\n2 .5 .5 .1 .1\n");
    assert_contains(run(2, "train m.net --data bad").errors, "labels/0.txt:2: class 2");
}

static void layers_that_would_move_the_boxes_are_refused(void **state) {
    (void)state;
    scratch_text("flip.net", "input 8x8x3\nrandom_flip\ndense 6\nloss detection side=1\n");
    assert_contains(run(2, "train flip.net --data synthetic").errors, "flip.net:2: random_flip1");
}

static void anchor_heads_plan_and_evaluate_but_do_not_train(void **state) {
    (void)state;
    assert_int_equal(shell("cp tests/darknet/fixtures/forward-* \"$SCRATCH\"").status, 0);
    for (const char *const *head = (const char *const[]){"yolo", "region", NULL}; *head; head++) {
        const char *name = formatted("forward-%s", *head);
        assert_contains(run(0, formatted("plan %s.cfg", name)).output, "gradient");
        assert_contains(run(2, formatted("train %s.cfg --data synthetic", name)).errors, *head);
        assert_contains(
            run(0, formatted("eval %s.cfg --weights %s.weights --data test", name, name)).output,
            "mean average precision");
    }
}

static void synthetic_data_serves_every_loss(void **state) {
    (void)state;
    assert_int_equal(shell("cp tests/darknet/fixtures/*.cfg \"$SCRATCH\"").status, 0);
    for (const char *const *name = (const char *const[]){"detection", "cost", "classifier", NULL};
         *name; name++)
        assert_contains(
            run(0, formatted("train %s.cfg --data synthetic --steps 2 --json", *name)).output,
            "\"step\":2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eval_gives_average_precision_by_class),
        cmocka_unit_test(predict_prints_and_draws_the_box),
        cmocka_unit_test(bad_labels_stop_training),
        cmocka_unit_test(layers_that_would_move_the_boxes_are_refused),
        cmocka_unit_test(anchor_heads_plan_and_evaluate_but_do_not_train),
        cmocka_unit_test(synthetic_data_serves_every_loss),
    };
    return cmocka_run_group_tests(tests, train, NULL);
}
