// With default settings a run learns, and one that could not is refused before its first step.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/pictures/picture.h"
#include "tests/support/command.h"

enum { PAIRS = 8, MOST_SIDE = 64 };
static uint8_t truth[PAIRS][MOST_SIDE * MOST_SIDE];

// Bright squares on noise, and their masks, in which a square has the value `foreground`.
static void write_squares(const char *folder, int side, uint8_t foreground) {
    uint64_t seed = 1;
    for (int index = 0; index < PAIRS; index++) {
        uint8_t picture[MOST_SIDE * MOST_SIDE], *mask = memset(truth[index], 0, sizeof truth[0]);
        for (int square = 0; square < 4; square++) {
            int64_t top = draw_integer(&seed, 0, side - 7), left = draw_integer(&seed, 0, side - 7);
            for (int64_t y = top; y < top + 7; y++)
                memset(mask + y * side + left, foreground, 7);
        }
        for (int at = 0; at < side * side; at++)
            picture[at] = (uint8_t)(draw_integer(&seed, 0, 100) + (mask[at] ? 150 : 0));
        scratch_picture(formatted("%s/images/%d.pgm", folder, index), side, side, 1, picture);
        scratch_picture(formatted("%s/masks/%d.pgm", folder, index), side, side, 1, mask);
    }
}

// The mean over both classes, of the masks in `folder` against the last squares written.
static double dice_of_files(const char *folder, int side) {
    double both[2] = {0}, either[2] = {0};
    for (int index = 0; index < PAIRS; index++) {
        struct bitmap mask;
        assert_ok(picture_load(scratch_path(formatted("%s/%d.png", folder, index)), &mask));
        assert_true(mask.shape.height == side && mask.shape.width == side);
        for (int64_t at = 0; at < (int64_t)side * side; at++) {
            int label = truth[index][at] > 0, predicted = mask.pixels[3 * at] > 0;
            both[label] += label == predicted;
            either[label]++;
            either[predicted]++;
        }
        free(mask.pixels);
    }
    return both[0] / either[0] + both[1] / either[1];
}

static double final_figure(struct outcome run, const char *key) {
    return number_at(json_line(run.output, -1), key);
}

static int set_up(void **state) {
    (void)state;
    scratch_pictures("pictures/dark", 6, 8, 40);
    scratch_pictures("pictures/light", 6, 8, 200);
    scratch_text("small.net", "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense classes\n");
    scratch_text("valid.net",
                 "batch 4\noptimizer adam lr=0.03\ninput 32x32x1\nconv 4 size=5\nrelu\n"
                 "conv classes size=5\nloss pixel_softmax\n");
    scratch_text("same.net", "batch 4\noptimizer adam lr=0.1\ninput 16x16x1\n"
                             "conv classes pad=same\nloss pixel_softmax\n");
    tensortally(0, "train small.net --data pictures --save small.safetensors");
    return 0;
}

static void a_model_without_padding_learns_the_middle_of_each_mask(void **state) {
    (void)state;
    write_squares("squares", 32, 255);
    tensortally(0, "train valid.net --data squares --steps 120 --save valid.safetensors");
    const char *model = "valid.net --weights valid.safetensors";
    double dice = final_figure(tensortally(0, "eval %s --data squares --json", model), "dice");
    assert_true(dice > 0.97);
    tensortally(0, "predict %s squares/images --masks middle", model);
    assert_float_equal(dice, dice_of_files("middle", 32), 1e-6);

    // Pictures of another size are stretched, so only their middles have scores.
    write_squares("larger", 40, 255);
    tensortally(0, "train valid.net --data larger --steps 120 --save stretched.safetensors");
    model = "valid.net --weights stretched.safetensors";
    assert_true(final_figure(tensortally(0, "eval %s --data larger --json", model), "dice") > 0.9);
    assert_contains(tensortally(2, "predict %s larger/images --masks no", model).errors,
                    "--resize window");
}

static void dice_is_that_of_the_masks_that_are_written(void **state) {
    (void)state;
    write_squares("large", 61, 255);
    tensortally(0, "train same.net --data large --steps 60 --save same.safetensors");
    const char *model = "same.net --weights same.safetensors";
    double dice = final_figure(tensortally(0, "eval %s --data large --json", model), "dice");
    tensortally(0, "predict %s large/images --masks coarse", model);
    assert_float_equal(dice, dice_of_files("coarse", 61), 1e-6);
    assert_true(dice < 0.95); // at the model's own size it would be 1

    // An imported model takes large pictures in windows, and its checkpoint goes on doing so.
    tensortally(0, "train same.net --data synthetic --classes 2 --steps 1 --save new.safetensors");
    shell("cd $SCRATCH && sed -i 's/mask_classes/mask_unnamed/' new.safetensors");
    tensortally(0, "convert same.net --weights new.safetensors -o same.onnx");
    struct outcome run =
        tensortally(0, "train same.onnx --data large --mean 0 --steps 100 --batch 4 "
                       "--lr 0.1 --eval large --save windows.safetensors --json");
    assert_contains(run.errors, "in windows");
    tensortally(0, "predict same.onnx --weights windows.safetensors large/images --masks fine");
    assert_true(dice_of_files("fine", 61) > 0.97);

    write_squares("ones", 61, 1);
    assert_contains(tensortally(2, "eval %s --data ones", model).errors, "--mask-values");
    assert_float_equal(
        final_figure(tensortally(0, "eval %s --data ones --mask-values 0,1 --json", model), "dice"),
        dice, 1e-9);
}

static void a_schedule_follows_the_run_and_never_rests_at_zero(void **state) {
    (void)state;
    const char *train = "train small.net --data pictures --threads 1";
    tensortally(0, "%s --steps 9 --schedule cosine --save follows.safetensors", train);
    tensortally(0, "%s --steps 9 --schedule 'cosine steps=9' --save given.safetensors", train);
    tensortally(0, "%s --steps 9 --save constant.safetensors", train);
    assert_true(checkpoint_distance("follows.safetensors", "given.safetensors") == 0);
    assert_true(checkpoint_distance("follows.safetensors", "constant.safetensors") > 0);
    struct outcome run = tensortally(2, "%s --steps 10 --schedule 'cosine steps=9' --json", train);
    assert_contains(run.errors, "learning rate to zero");
    assert_string_equal(run.output, "");
    assert_contains(tensortally(2, "%s --lr 0", train).errors, "nothing would be learnt");
}

static void useless_runs_are_refused(void **state) {
    (void)state;
    assert_contains(tensortally(2, "train small.net --data pictures --freeze conv,dense").errors,
                    "nothing can learn");
    assert_contains(tensortally(2, "train small.net --data pictures --freeze relu1").errors,
                    "covers no layer");
    scratch_text("norm.net", "batch 1\ninput 8x8x1\ndense 4\nbatchnorm\ndense classes\n");
    assert_contains(tensortally(2, "train norm.net --data pictures").errors, "over one value");
    scratch_text("short.net",
                 "input 8x8x1\nconv 4 name=features\noutput features\ndense classes\n");
    assert_contains(tensortally(2, "train short.net --data pictures").errors, "disagree");
}

static void weights_are_refused_where_they_would_give_wrong_answers(void **state) {
    (void)state;
    const char *rest = "--weights small.safetensors --data pictures";
    scratch_text("reversed.txt", "light\ndark\n");
    assert_contains(tensortally(2, "eval small.net %s --names reversed.txt", rest).errors,
                    "was class 1 in training");
    scratch_text("tanh.net", "input 8x8x1\nconv 4\ntanh\ndense classes\n");
    assert_contains(tensortally(2, "eval tanh.net %s", rest).errors, "another model");
    scratch_text("shifted.net", "input 8x8x1 mean=0.5\nconv 4\nrelu\ndense classes\n");
    assert_contains(tensortally(2, "eval shifted.net %s", rest).errors, "mean=0.5");
    // These layers do nothing in inference.
    scratch_text("augmented.net", "input 8x8x1\nrandom_flip\nconv 4\nrelu\ndropout\n"
                                  "dense classes\nloss softmax\n");
    assert_true(final_figure(tensortally(0, "eval augmented.net %s --json", rest), "loss") ==
                final_figure(tensortally(0, "eval small.net %s --json", rest), "loss"));
}

static void layers_are_compared_by_what_they_compute(void **state) {
    (void)state;
    static const char model[] =
        "input 8x8x1 %s\nconv 4 %s name=a\nbatchnorm %s name=n\n%s name=b\n"
        "add from=%s\nconv 4 stride=2 %s name=c\nmaxpool %s\ndense %s name=d\n";
    const char *const spellings[][8] = {
        {"mean=0.5", "pad=1", "", "relu", "a,b", "", "", "classes"},
        {"mean=0.5 std=1", "pad=same", "eps=0.00001 momentum=0.01", "dropout\nrelu", "b,a", "pad=0",
         "stride=2 pad=0", "2"},
        {"mean=0.5", "pad=2,0,0,2", "", "relu", "a,b", "", "", "2"},
        {"mean=0.5", "pad=1", "eps=0.1", "relu", "a,b", "", "", "2"},
        {"mean=0.5", "pad=1", "", "tanh\nrelu", "a,b", "", "", "2"},
        {"mean=0.5", "pad=1", "", "relu", "n,b", "", "", "2"},
        {"mean=0.5", "pad=1", "", "relu", "a,b", "", "size=3", "2"},
    };
    double losses[2];
    for (int index = 0; index < 7; index++) {
        const char *const *words = spellings[index];
        scratch_text("spelt.net", formatted(model, words[0], words[1], words[2], words[3], words[4],
                                            words[5], words[6], words[7]));
        if (index == 0)
            tensortally(0, "train spelt.net --data pictures --save spelt");
        struct outcome outcome =
            tensortally(index < 2 ? 0 : 2, "eval spelt.net --data pictures --weights spelt --json");
        if (index < 2)
            losses[index] = final_figure(outcome, "loss");
        else
            assert_contains(outcome.errors, "another model");
    }
    assert_float_equal(losses[0], losses[1], 1e-6);
}

static void an_output_that_is_no_class_is_printed_as_values(void **state) {
    (void)state;
    scratch_text("one.net", "input 8x8x1\navgpool global\n");
    struct outcome run = tensortally(0, "predict one.net pictures/dark/0.pgm");
    assert_contains(run.output, "output 0 0.1");
    scratch_text("map.net", "input 8x8x1\navgpool size=4\n");
    assert_null(strstr(tensortally(0, "predict map.net pictures/dark --json").output, "\"class\""));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_without_padding_learns_the_middle_of_each_mask),
        cmocka_unit_test(dice_is_that_of_the_masks_that_are_written),
        cmocka_unit_test(a_schedule_follows_the_run_and_never_rests_at_zero),
        cmocka_unit_test(useless_runs_are_refused),
        cmocka_unit_test(weights_are_refused_where_they_would_give_wrong_answers),
        cmocka_unit_test(layers_are_compared_by_what_they_compute),
        cmocka_unit_test(an_output_that_is_no_class_is_printed_as_values),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
