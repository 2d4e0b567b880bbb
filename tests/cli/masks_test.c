// Training on masks, scoring them and writing them.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "data/pictures/picture.h"
#include "tests/support/command.h"

enum { HEIGHT = 45, WIDTH = 70, AREA = HEIGHT * WIDTH, PICTURES = 3 };
static uint8_t classes[PICTURES][HEIGHT][WIDTH];
static const uint8_t greys[3][3] = {{0}, {127}, {255}},
                     colours[3][3] = {{0, 0, 0}, {0, 200, 0}, {250, 0, 9}};

// A picture is red, green or blue where its class is 0, 1 or 2, so it is its own scores.
static void write_pairs(const char *folder, const uint8_t values[3][3], int channels) {
    for (int index = 0; index < PICTURES; index++) {
        uint8_t picture[AREA][3] = {0}, mask[AREA * 3];
        for (int at = 0; at < AREA; at++) {
            uint8_t class_index = classes[index][at / WIDTH][at % WIDTH];
            picture[at][class_index] = 255;
            memcpy(&mask[(size_t)at * (size_t)channels], values[class_index], (size_t)channels);
        }
        scratch_picture(formatted("%s/images/p%d.ppm", folder, index), HEIGHT, WIDTH, 3,
                        picture[0]);
        scratch_picture(formatted("%s/Masks/p%d.pnm", folder, index), HEIGHT, WIDTH, channels,
                        mask);
    }
}

static int set_up(void **state) {
    (void)state;
    for (int index = 0; index < PICTURES; index++)
        for (int y = 0; y < HEIGHT; y++)
            for (int x = 0; x < WIDTH; x++)
                classes[index][y][x] = (uint8_t)((y / (5 + index) + x / 9 * (x / 9)) % 3);
    write_pairs("grey", greys, 1);
    write_pairs("colour", colours, 3);
    scratch_text("learns.net", "batch 3\noptimizer adam lr=0.3\ninput 45x70x3\nconv classes "
                               "size=1\nloss pixel_softmax dice=1\n");
    return 0;
}

static void assert_written(const char *path, int index, const uint8_t values[3][3], int channels) {
    struct bitmap mask;
    assert_ok(picture_load(scratch_path(path), &mask));
    assert_true(mask.shape.height == HEIGHT && mask.shape.width == WIDTH);
    for (size_t at = 0; at < AREA; at++)
        assert_memory_equal(mask.pixels + 3 * at, values[classes[index][at / WIDTH][at % WIDTH]],
                            (size_t)channels);
    free(mask.pixels);
}

static void masks_come_back_in_the_values_that_they_had(void **state) {
    (void)state;
    struct outcome run = tensortally(
        0, "train learns.net --data grey --eval grey --steps 20 --save grey.safetensors --json");
    int count = 0;
    for (int at = 0; at < PICTURES * AREA; at++)
        count += classes[at / AREA][at % AREA / WIDTH][at % WIDTH] == 1;
    assert_contains(run.errors,
                    formatted("mask value 127  %.2f%%", 100.0 * count / (PICTURES * AREA)));
    assert_true(number_at(json_line(run.output, -1), "dice") == 1);
    const char *printed =
        tensortally(0, "predict learns.net --weights grey.safetensors grey --masks out --json")
            .output;
    assert_null(strstr(printed, "\"output\""));
    assert_written("out/p2.png", 2, greys, 1);
    tensortally(0, "train learns.net --data colour --steps 20 --save colour.safetensors");
    tensortally(0,
                "predict learns.net --weights colour.safetensors colour/images/p1.ppm --masks out");
    assert_written("out/p1.png", 1, colours, 3);
    assert_contains(
        tensortally(2, "predict learns.net --weights grey.safetensors grey colour --masks out")
            .errors,
        "would both be written");
    assert_contains(
        tensortally(2, "predict learns.net --weights grey.safetensors out --masks out").errors,
        "would be written over");
}

static void masks_and_their_values_are_not_lost(void **state) {
    (void)state;
    assert_contains(
        tensortally(2, "predict learns.net --weights grey.safetensors grey --masks grey/Masks")
            .errors,
        "own masks");
    assert_contains(
        tensortally(
            2, "train learns.net --data grey --resume grey.safetensors --mask-values 255,127,0")
            .errors,
        "0,127,255");
    tensortally(0, "convert learns.net --weights colour.safetensors -o colour.onnx");
    tensortally(0, "predict colour.onnx colour --masks converted");
    assert_written("converted/p0.png", 0, colours, 3);
    scratch_text("apart.net",
                 "input 16x16x3\nrandom_flip\nmaxpool\nrandom_crop 4\nloss pixel_softmax\n");
    assert_contains(tensortally(2, "plan apart.net").errors, "at different sizes");
}

static tly_status fill_indices(void *context, int64_t row, void *line) {
    memcpy(line, classes[*(int *)context][row], WIDTH);
    return TLY_OK;
}

static void a_palette_is_kept(void **state) {
    (void)state;
    write_pairs("palette", greys, 1);
    assert_int_equal(shell("rm $SCRATCH/palette/Masks/*").status, 0);
    uint8_t palette[256][3] = {{250, 0, 9}, {0, 0, 0}, {0, 200, 0}};
    int index = 0;
    struct png_request request = {{HEIGHT, WIDTH, 1}, DEPTH_8, palette, fill_indices, &index};
    for (; index < PICTURES; index++)
        assert_ok(
            picture_write_lines(scratch_path(formatted("palette/Masks/p%d.png", index)), &request));
    assert_contains(
        tensortally(0, "train learns.net --data palette --steps 20 --save palette.safetensors")
            .errors,
        "mask value 2 ");
    tensortally(0, "predict learns.net --weights palette.safetensors palette --masks out");
    assert_written("out/p0.png", 0, palette, 3);
    palette[1][0] = 9, index = 1;
    assert_ok(picture_write_lines(scratch_path("palette/Masks/p1.png"), &request));
    assert_contains(tensortally(2, "train learns.net --data palette").errors, "another colour");
    tensortally(0, "train learns.net --data palette --mask-values 0,1,2");
}

static void strays_are_named_and_settled(void **state) {
    (void)state;
    write_pairs("stray", greys, 1);
    uint8_t mask[AREA];
    for (int at = 0; at < AREA; at++)
        mask[at] = (const uint8_t[]){0, 128, 255}[classes[1][at / WIDTH][at % WIDTH]];
    mask[3] = 20;
    scratch_picture("stray/Masks/p1.pnm", HEIGHT, WIDTH, 1, mask);
    const char *errors = tensortally(2, "train learns.net --data stray").errors;
    assert_contains(errors, "(20 in p1.pnm, 128 in p1.pnm)");
    assert_contains(errors, "--mask-values 0,127,255");
    tensortally(0, "train learns.net --data stray --steps 20 --mask-values 0,127,255 --save "
                   "settled.safetensors");
    assert_true(checkpoint_distance("settled.safetensors", "grey.safetensors") == 0);

    scratch_picture("stray/Masks/p1.pnm", HEIGHT, 9, 1, mask);
    scratch_picture("stray/images/lone.pgm", 1, 1, 1, mask);
    errors = tensortally(2, "train learns.net --data stray --mask-values 0,127,255").errors;
    assert_contains(errors, "p1.pnm: is 45x9");
    assert_contains(errors, "lone.pgm: has no mask");
    scratch_text("classifier.net", "input 4x4x3\ndense classes\n");
    assert_contains(tensortally(2, "train classifier.net --data grey").errors,
                    "pictures with masks");
}

static void thin_classes_are_not_strays(void **state) {
    (void)state;
    write_pairs("dots", greys, 1);
    for (int index = 0; index < PICTURES; index++)
        scratch_picture(formatted("dots/Masks/p%d.pnm", index), HEIGHT, WIDTH, 1,
                        (const uint8_t[AREA]){[99] = 255});
    assert_contains(tensortally(0, "train learns.net --data dots --save dots.safetensors").errors,
                    "in 2 classes");
    assert_contains(tensortally(2, "eval learns.net --weights dots.safetensors --data grey").errors,
                    "none of the training masks' values");
}

static void every_move_takes_the_mask_along(void **state) {
    (void)state;
    const char *const models[] = {
        "45x70x3 std=0.01\nrandom_flip axis=both\nrandom_crop 30x50",
        "32x32x3 std=0.01 resize=window\nrandom_turn\nrandom_flip axis=y\nrandom_crop 24x24",
        "80x80x3 std=0.01 resize=window\nrandom_turn",
    };
    for (size_t index = 0; index < COUNT_OF(models); index++) {
        scratch_text("moves.net",
                     formatted("batch 3\ninput %s\nlayernorm\nscale 100\nloss pixel_softmax\n",
                               models[index]));
        const char *lines =
            tensortally(0, "train moves.net --data grey --eval grey --steps 8 --json").output;
        for (int step = 0; step < 8; step++)
            assert_true(number_at(json_line(lines, step), "loss") < 1e-6);
        assert_true(number_at(json_line(lines, -1), "iou") == 1);
    }
}

// With its classes in another order and one ignored, the picture is right only where it is red.
static void scores_are_over_all_pixels(void **state) {
    (void)state;
    double counts[3] = {0};
    for (int at = 0; at < PICTURES * AREA; at++)
        counts[classes[at / AREA][at % AREA / WIDTH][at % WIDTH]]++;
    for (int windows = 0; windows < 2; windows++) {
        scratch_text("own.net", formatted("batch 2\ninput %s\nloss pixel_softmax ignore=127\n",
                                          windows ? "16x24x3 resize=window" : "45x70x3"));
        const json_t *scores =
            json_line(tensortally(0, "eval own.net --data grey --json").output, 0);
        assert_true(fabs(number_at(scores, "dice") - 1.0 / 3) < 1e-9);
        assert_true(fabs(number_at(scores, "accuracy") - counts[0] / (counts[0] + counts[2])) <
                    1e-9);
        assert_true(fabs(number_at(scores, "loss") -
                         (log(2 + exp(1)) - counts[0] / (counts[0] + counts[2]))) < 1e-6);
        assert_int_equal(integer_at(json_array_get(json_object_get(scores, "classes"), 1), "count"),
                         counts[2]);
    }
}

static void windows_and_bands_leave_no_seams(void **state) {
    (void)state;
    enum { SIDE = 256 };
    static uint8_t noise[SIDE * SIDE];
    uint64_t seed = 1;
    for (size_t at = 0; at < sizeof noise; at++)
        noise[at] = (uint8_t)draw_integer(&seed, 0, 255);
    scratch_picture("noise.pgm", SIDE, SIDE, 1, noise);
    const char *layers =
        "mean=0.5 std=0.01\nconv 32 pad=same\nrelu name=skip\nmaxpool\nconv 8 pad=same\nupsample "
        "name=up\nconcat from=up,skip\nconv 4 pad=same\nloss pixel_softmax\n";
    scratch_text("whole.net", formatted("batch 1\ninput 256x256x1 %s", layers));
    scratch_text("windows.net", formatted("batch 7\ninput 32x32x1 resize=window %s", layers));
    tensortally(0, "train whole.net --data synthetic --steps 0 --save seams.safetensors");
    const char *predict =
        "--weights seams.safetensors noise.pgm --mask-values 0,1,2,3 --json --masks";
    const json_t *shares = json_object_get(
        json_line(tensortally(0, "predict whole.net %s whole", predict).output, 0), "shares");
    assert_true(json_number_value(json_array_get(shares, 0)) > 0.01 &&
                json_number_value(json_array_get(shares, 0)) < 0.9);
    tensortally(0, "predict windows.net %s windows", predict);
    tensortally(0, "predict whole.net %s bands --pool-size 2MiB", predict);
    struct bitmap masks[3];
    for (int index = 0; index < 3; index++)
        assert_ok(picture_load(scratch_path((const char *[]){"whole/noise.png", "windows/noise.png",
                                                             "bands/noise.png"}[index]),
                               &masks[index]));
    int differences = 0;
    for (size_t at = 0; at < sizeof noise; at++)
        differences += masks[0].pixels[3 * at] != masks[1].pixels[3 * at] ||
                       masks[0].pixels[3 * at] != masks[2].pixels[3 * at];
    assert_in_range(differences, 0, 2); // a tie may round either way
    for (int index = 0; index < 3; index++)
        free(masks[index].pixels);
}

static void bands_of_a_mask_give_the_same_update(void **state) {
    (void)state;
    scratch_text("cut.net", "batch 2\noptimizer sgd lr=0.5\ninput 45x70x3\nrandom_flip\nconv 16 "
                            "pad=same\nbatchnorm\ntanh\nconv classes pad=same\nloss pixel_softmax "
                            "dice=1 weights=1,2,3\n");
    tensortally(0, "train cut.net --data grey --steps 2 --save uncut.safetensors");
    assert_contains(
        tensortally(0, "plan cut.net --data grey --pool-size 400KiB --threads 1").output, "bands");
    tensortally(0, "train cut.net --data grey --steps 2 --save cut.safetensors --pool-size 400KiB "
                   "--threads 1");
    assert_true(checkpoint_distance("cut.safetensors", "uncut.safetensors") < 1e-4);
}

static void masks_are_paired_by_a_shared_ending(void **state) {
    (void)state;
    // What follows the number in the picture's name and the mask's, and what comes before it.
    const char *const endings[][4] = {{"", "", "", ""},
                                      {"", "_mask", "", ""},
                                      {"_sat", "-GT1", "", ""},
                                      {"_0000", "", "", ""},
                                      {"", "", "img_", "mask_"}};
    double losses[COUNT_OF(endings)];
    for (size_t form = 0; form < COUNT_OF(endings); form++) {
        for (int number = 1; number <= 12; number++) {
            const uint8_t pixel[] = {(uint8_t)(20 * number)}, mask[] = {number % 3 ? 255 : 0};
            scratch_picture(formatted("e%zu/images/%s%02d%s.pgm", form, endings[form][2], number,
                                      endings[form][0]),
                            1, 1, 1, pixel);
            scratch_picture(formatted("e%zu/masks/%s%02d%s.pgm", form, endings[form][3], number,
                                      endings[form][1]),
                            1, 1, 1, mask);
        }
        scratch_text("dot.net", "batch 12\ninput 1x1x1\nconv 2 size=1\nloss pixel_softmax\n");
        losses[form] = number_at(
            json_line(tensortally(0, "train dot.net --data e%zu --json", form).output, 0), "loss");
        assert_true(losses[form] == losses[0]);
    }
    assert_int_equal(shell("cd $SCRATCH/e1 && mv masks/01_mask.pgm masks/011_mask.pgm").status, 0);
    assert_contains(tensortally(2, "train dot.net --data e1").errors, "01.pgm: has no mask");
    assert_int_equal(
        shell(
            "cd $SCRATCH/e2 && mv images all && mv masks some && cp all/01_sat.pgm all/13_sat.pgm")
            .status,
        0);
    struct outcome named =
        tensortally(0, "train dot.net --data e2 --pictures all --mask-folder e2/some --json");
    assert_true(number_at(json_line(named.output, 0), "loss") == losses[0]);
    assert_contains(named.errors, "left out 1 ");
    scratch_text("e1/rle.csv", "ImageId,EncodedPixels\n01.pgm,1 1\n");
    assert_contains(tensortally(2, "train dot.net --data e1/rle.csv").errors, "run lengths");
}

static double eval_loss(const char *data) {
    return number_at(
        json_line(tensortally(0, "eval dot.net --weights dot.safetensors %s --json", data).output,
                  0),
        "loss");
}

static void a_table_or_two_options_name_the_pictures_that_have_masks(void **state) {
    (void)state;
    const char *table = "file,patient\n";
    for (int number = 1; number <= 12; number++) {
        const uint8_t pixel[] = {(uint8_t)(20 * number)}, mask[] = {number % 3 ? 255 : 0};
        scratch_picture(formatted("listed/images/%d.pgm", number), 1, 1, 1, pixel);
        scratch_picture(formatted("listed/masks/%d_seg.pgm", number), 1, 1, 1, mask);
        table = formatted("%s%d,P%d\n", table, number, (number - 1) / 3);
    }
    scratch_text("dot.net", "batch 12\ninput 1x1x1\nconv 2 size=1\nloss pixel_softmax\n");
    scratch_text("listed.csv", table);
    const char *folders = "--pictures listed/images --mask-folder listed/masks";
    struct outcome run = tensortally(0,
                                     "train dot.net --data listed.csv %s --validation 0.25 "
                                     "--save dot.safetensors --predictions held.csv --json",
                                     folders);
    assert_contains(run.errors, "patient");
    double held = number_at(json_line(run.output, 1), "eval_loss");
    assert_true(eval_loss("--data held.csv") == held);
    assert_true(eval_loss(formatted("--data held.csv %s", folders)) == held);
    assert_true(eval_loss(folders) == eval_loss("--data listed"));
    assert_true(eval_loss(folders) != held);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_come_back_in_the_values_that_they_had),
        cmocka_unit_test(masks_and_their_values_are_not_lost),
        cmocka_unit_test(a_palette_is_kept),
        cmocka_unit_test(masks_are_paired_by_a_shared_ending),
        cmocka_unit_test(a_table_or_two_options_name_the_pictures_that_have_masks),
        cmocka_unit_test(strays_are_named_and_settled),
        cmocka_unit_test(thin_classes_are_not_strays),
        cmocka_unit_test(every_move_takes_the_mask_along),
        cmocka_unit_test(scores_are_over_all_pixels),
        cmocka_unit_test(windows_and_bands_leave_no_seams),
        cmocka_unit_test(bands_of_a_mask_give_the_same_update),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
