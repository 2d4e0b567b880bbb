// From a folder of pictures to predictions: train, eval and predict.
#include <math.h>
#include <string.h>

#include "tests/support/command.h"

#define LAYERS "batch 8\noptimizer adam lr=0.02\ninput 8x8x1 mean=0.5\nconv 4\nleaky_relu\n"

static struct outcome trained;

static int train_a_model(void **state) {
    (void)state;
    scratch_text("small.net", LAYERS "dense classes\n");
    scratch_pictures("pictures/dark \"ones\"", 10, 8, 40);
    scratch_pictures("pictures/light", 10, 10, 210);
    trained = tensortally(0, "train small.net --data pictures --validation 0.2 --epochs 10 --json "
                             "--save small");
    return 0;
}

static void it_learns_and_prints_a_line_for_each_step(void **state) {
    (void)state;
    assert_contains(trained.errors, "20 images in 2 classes");
    assert_contains(trained.errors, "from 8x8 to 10x10");
    assert_int_equal(line_count(trained.output), 21);
    for (int line = 0; line < 20; line++)
        assert_int_equal(integer_at(json_line(trained.output, line), "step"), line + 1);
    assert_true(number_at(json_line(trained.output, 19), "loss") <
                number_at(json_line(trained.output, 0), "loss") / 4);
    const json_t *last = json_line(trained.output, -1);
    assert_int_equal(integer_at(last, "steps"), 20);
    assert_true(number_at(last, "accuracy") == 1);
    const json_t *again = json_line(
        tensortally(0, "eval small.net --weights small --data pictures --validation 0.2 --json")
            .output,
        0);
    assert_int_equal(integer_at(again, "count"), 4);
    assert_true(number_at(again, "loss") == number_at(last, "eval_loss"));
}

static void eval_gives_the_loss_that_training_would(void **state) {
    (void)state;
    tensortally(0, "train small.net --data pictures --steps 0 --save fresh");
    const char *step =
        tensortally(0, "train small.net --data pictures --init fresh --batch 20 --json").output;
    const char *scores =
        tensortally(0, "eval small.net --weights fresh --data pictures --json").output;
    assert_true(fabs(number_at(json_line(step, 0), "loss") -
                     number_at(json_line(scores, 0), "loss")) < 1e-5);
}

static void eval_matches_classes_by_name(void **state) {
    (void)state;
    scratch_pictures("test/light", 3, 8, 210);
    scratch_pictures("test/light", 1, 8, 40); // the first again, dark
    const char *json = tensortally(0, "eval small.net --weights small --data test --json").output;
    assert_true(fabs(number_at(json_line(json, 0), "accuracy") - 2.0 / 3) < 1e-6);
    assert_contains(json, "\"confusion\":[[0,0],[1,2]]");
    const char *text = tensortally(0, "eval small.net --weights small --data test").output;
    assert_contains(text, "light      3    0.6667");
    assert_contains(text, "Confusion matrix");
    scratch_pictures("test/grey", 1, 8, 128);
    assert_contains(tensortally(2, "eval small.net --weights small --data test").errors, "grey");
}

static void predict_names_the_class_of_any_file(void **state) {
    (void)state;
    scratch_pictures("odd \xff\033[1m", 1, 8, 40);
    const char *predict = "predict small.net --weights small odd*/0.pgm pictures/light";
    const char *lines = tensortally(0, "%s --json", predict).output;
    assert_int_equal(line_count(lines), 11);
    const json_t *first = json_line(lines, 0), *output = json_object_get(first, "output");
    assert_string_equal(json_string_value(json_object_get(first, "input")),
                        "odd \uFFFD\033[1m/0.pgm");
    assert_string_equal(json_string_value(json_object_get(first, "class_name")), "dark \"ones\"");
    double gap =
        json_number_value(json_array_get(output, 1)) - json_number_value(json_array_get(output, 0));
    assert_true(fabs(number_at(first, "probability") - 1 / (1 + exp(gap))) < 1e-6);
    assert_int_equal(integer_at(json_line(lines, -1), "class"), 1);
    assert_contains(tensortally(0, "%s", predict).output, "odd ?"
                                                          "?[1m/0.pgm: dark \"ones\" (");
}

static void output_is_in_channel_row_column_order(void **state) {
    (void)state;
    scratch_text("bare.net", "input 1x2x3\nrelu\n");
    scratch_bytes("two.ppm", "P6\n2 1\n255\n\xff\0\0\0\0\xff", 17);
    assert_contains(tensortally(0, "predict bare.net two.ppm --json").output,
                    "\"output\":[1,0,0,0,0,1]");
}

static void write_logits(const char *name, const float logits[3]) {
    struct {
        uint64_t header_size;
        char header[136];
        int64_t label;
        float logits[3];
    } file = {sizeof file.header, "", 0, {logits[0], logits[1], logits[2]}};
    const char *header =
        "{\"labels\":{\"dtype\":\"I64\",\"shape\":[1],\"data_offsets\":[0,8]},"
        "\"images\":{\"dtype\":\"F32\",\"shape\":[1,3,1,1],\"data_offsets\":[8,20]}}";
    memcpy(file.header, formatted("%-136s", header), sizeof file.header);
    scratch_bytes(name, &file, sizeof file - sizeof(float)); // without the struct's padding
}

static void large_logits_give_a_finite_loss_and_probability(void **state) {
    (void)state;
    scratch_text("logits.net", "input 1x1x3\nloss softmax\n");
    write_logits("far.safetensors", (float[]){-431, 279, 427});
    write_logits("tied.safetensors", (float[]){1e8F, 1e8F, 0});
    const char *eval = "eval logits.net --json --data";
    assert_true(
        number_at(json_line(tensortally(0, "%s far.safetensors", eval).output, 0), "loss") == 858);
    assert_true(
        fabs(number_at(json_line(tensortally(0, "%s tied.safetensors", eval).output, 0), "loss") -
             M_LN2) < 1e-8);
    const char *lines =
        tensortally(
            0, "predict logits.net far.safetensors pictures/light/0.pgm tied.safetensors --json")
            .output;
    assert_int_equal(line_count(lines), 3);
    assert_int_equal(integer_at(json_line(lines, 0), "class"), 2);
    assert_true(number_at(json_line(lines, 2), "probability") == 0.5);
}

static void a_bag_has_one_answer_and_a_weight_for_each_image(void **state) {
    (void)state;
    scratch_text("bag.net", LAYERS "dense 6\nbag attention hidden=4\ndense classes\n");
    scratch_pictures("bags/dark/a", 3, 8, 40);
    scratch_pictures("bags/light/b", 11, 8, 210);
    const char *steps =
        tensortally(0, "train bag.net --data bags --eval bags --save bag --json").output;
    assert_int_equal(integer_at(json_line(steps, -1), "steps"), 2);
    const char *lines = tensortally(0, "predict bag.net --weights bag bags --json").output;
    assert_int_equal(line_count(lines), 2);
    const json_t *weights = json_object_get(json_line(lines, 1), "attention");
    assert_int_equal(json_array_size(weights), 11);
    double sum = 0;
    for (size_t index = 0; index < 11; index++)
        sum += json_number_value(json_array_get(weights, index));
    assert_true(fabs(sum - 1) < 1e-5);
}

static void fine_tuning_replaces_the_head_and_leaves_frozen_layers_alone(void **state) {
    (void)state;
    for (int index = 0; index < 3; index++)
        scratch_pictures(formatted("three/%d", index), 4, 8, 40 + 80 * index);
    const char *train = "train small.net --data three --init small";
    assert_contains(tensortally(2, "%s", train).errors, "dense1.weight");
    assert_contains(tensortally(0, "%s --partial --freeze ..conv1 --save tuned", train).errors,
                    "dense1.weight");
    scratch_text("trunk.net", LAYERS "dense classes\noutput conv1\n");
    const char *before = tensortally(0, "predict trunk.net --weights small three/0 --json").output;
    const char *after = tensortally(0, "predict trunk.net --weights tuned three/0 --json").output;
    assert_true(json_equal(json_object_get(json_line(before, 0), "output"),
                           json_object_get(json_line(after, 0), "output")));
    const char *plan = "plan small.net --data three --json";
    assert_true(integer_at(json_line(tensortally(0, "%s --freeze conv1", plan).output, 0),
                           "tensor_peak_bytes") <
                integer_at(json_line(tensortally(0, "%s", plan).output, 0), "tensor_peak_bytes"));
}

static void bad_pictures_stop_the_run_or_are_counted(void **state) {
    (void)state;
    scratch_pictures("mixed/a", 2, 8, 40);
    scratch_pictures("mixed/b", 2, 8, 210);
    scratch_text("mixed/a/page.jpg", "<html></html>");
    scratch_text("mixed/b/empty.png", "");
    const char *errors = tensortally(2, "train small.net --data mixed").errors;
    assert_contains(errors, "page.jpg");
    assert_contains(errors, "empty.png");
    assert_contains(tensortally(0, "train small.net --data mixed --skip-bad").errors, "skipped 2");
    assert_contains(tensortally(2, "predict small.net --weights small mixed/a/page.jpg").errors,
                    "page.jpg");
}

static void what_would_be_silently_wrong_is_refused(void **state) {
    (void)state;
    static const char *const models[][2] = {
        {"dense 1\nloss softmax\n", "one output"},
        {"dense 2\nsoftmax\nloss softmax\n", "softmax"},
        {"dense 2\nsigmoid\n", "sigmoid"},
        {"bag mean\nbatchnorm\ndense 2\n", "wrong.net:7"},
    };
    for (size_t index = 0; index < sizeof models / sizeof *models; index++) {
        scratch_text("wrong.net", formatted(LAYERS "%s", models[index][0]));
        assert_contains(tensortally(2, "train wrong.net --data synthetic").errors,
                        models[index][1]);
    }
    assert_contains(tensortally(2, "predict small.net pictures").errors, "--weights");
    assert_contains(tensortally(2, "eval small.net --data pictures").errors, "--weights");
    scratch_text("longer.net", LAYERS "dense 2\ndense 2\n");
    assert_contains(tensortally(2, "train longer.net --data pictures --init small").errors,
                    "dense2");
    scratch_text("shorter.net", LAYERS "avgpool global\n");
    assert_contains(tensortally(2, "train shorter.net --data pictures --init small").errors,
                    "dense1");
    scratch_pictures("split/train/a", 1, 8, 40);
    scratch_pictures("split/val/a", 1, 8, 40);
    assert_contains(tensortally(2, "train small.net --data split").errors, "train");
    assert_contains(tensortally(0, "train shorter.net --data pictures").errors,
                    "4 outputs, but the data has only 2 classes");
}

static void piped_progress_is_plain_and_the_profile_names_each_layer(void **state) {
    (void)state;
    struct outcome outcome = tensortally(0, "train small.net --data pictures --profile");
    assert_contains(outcome.errors, "\nstep 3/3  loss ");
    assert_null(strpbrk(outcome.errors, "\r\033"));
    assert_contains(outcome.output, "\nconv1+leaky_relu1 ");
    assert_contains(outcome.output, "sgemm");
    assert_contains(outcome.output, "predicted");
}

static void eval_takes_the_split_of_the_checkpoint(void **state) {
    (void)state;
    tensortally(
        0, "train small.net --data pictures --validation 0.3 --seed 5 --steps 1 --save seeded");
    const char *eval = "eval small.net --weights seeded --data pictures --validation 0.3 --json";
    const char *scores = tensortally(0, "%s", eval).output;
    assert_string_equal(scores, tensortally(0, "%s --seed 5", eval).output);
    assert_string_not_equal(scores, tensortally(0, "%s --seed 0", eval).output);
    for (int seed = 0; seed < 3; seed++) {
        const char *other = tensortally(0, "%s --seed %d --validation 0.4", eval, seed).output;
        assert_int_equal(integer_at(json_line(other, -1), "trained_on"), 0);
    }
}

static void a_split_is_summed_up_and_loses_no_class(void **state) {
    (void)state;
    assert_contains(trained.errors, "16 to train on, 4 set aside");
    assert_null(strstr(trained.errors, "warning"));
    scratch_pictures("single/a", 1, 8, 40);
    assert_contains(tensortally(2, "train small.net --data single").errors, "has one class");
    scratch_pictures("single/b", 1, 8, 210);
    scratch_text("single/b/notes.txt", "");
    assert_contains(tensortally(2, "train small.net --data single --validation 0.5").errors,
                    "one of each class stays");
    assert_contains(tensortally(0, "train small.net --data single").errors, "such as notes.txt");
}

static void names_that_do_not_fit_the_weights_are_pointed_out(void **state) {
    (void)state;
    const char *predict = "predict small.net --weights small pictures/light --names given";
    scratch_text("given", "dunkel\nlight\n");
    assert_null(strstr(tensortally(0, "%s", predict).errors, "warning"));
    scratch_text("given", "light\ndark \"ones\"\n");
    assert_contains(tensortally(2, "%s", predict).errors, "'light' class 0, but it was class 1");
    scratch_text("given", "a\nb\nc\n");
    assert_contains(tensortally(0, "%s", predict).errors, "3 names, but the model has 2 classes");

    scratch_pictures("renamed/light", 2, 8, 210);
    scratch_pictures("renamed/night", 2, 8, 40);
    assert_contains(tensortally(0, "train small.net --data renamed --init small").errors,
                    "it is now 'light'");
    assert_null(
        strstr(tensortally(0, "train small.net --data pictures --init small").errors, "warning"));
}

static void doubtful_weights_and_folders_are_pointed_out(void **state) {
    (void)state;
    scratch_text("relu.net", "batch 2\ninput 8x8x1\nconv 2\nrelu\ndense 2\n");
    scratch_text("leaky.net", "batch 2\ninput 8x8x1\nconv 2\nleaky_relu\ndense 2\n");
    const char *train = "train relu.net --data synthetic --steps 1";
    assert_null(strstr(tensortally(0, "%s --save nameless", train).errors, "nothing can learn"));
    assert_contains(tensortally(2, "%s --freeze conv1..", train).errors, "nothing can learn");
    assert_contains(tensortally(2, "%s --freeze relu1", train).errors, "no layer with parameters");
    assert_contains(tensortally(2, "predict leaky.net --weights nameless pictures").errors,
                    "another model");
    assert_null(
        strstr(tensortally(0, "predict relu.net --weights nameless pictures --batch 3").errors,
               "another model"));

    scratch_pictures("lone/light", 2, 8, 190);
    scratch_pictures("lone/__MACOSX", 1, 8, 190);
    scratch_text("names", "dark\nlight\n");
    const char *eval = "eval relu.net --weights nameless --data lone --json";
    assert_contains(tensortally(2, "%s", eval).errors, "1 of the model's 2 classes");
    assert_contains(tensortally(0, "%s --names names", eval).output, "\"confusion\":[[0,0],");
}

static void an_output_that_is_not_a_number_has_no_class(void **state) {
    (void)state;
    write_logits("nan.safetensors", (float[]){0, NAN, 0});
    assert_contains(tensortally(1, "predict logits.net nan.safetensors").errors, "nan.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_learns_and_prints_a_line_for_each_step),
        cmocka_unit_test(eval_gives_the_loss_that_training_would),
        cmocka_unit_test(eval_matches_classes_by_name),
        cmocka_unit_test(predict_names_the_class_of_any_file),
        cmocka_unit_test(output_is_in_channel_row_column_order),
        cmocka_unit_test(large_logits_give_a_finite_loss_and_probability),
        cmocka_unit_test(a_bag_has_one_answer_and_a_weight_for_each_image),
        cmocka_unit_test(fine_tuning_replaces_the_head_and_leaves_frozen_layers_alone),
        cmocka_unit_test(bad_pictures_stop_the_run_or_are_counted),
        cmocka_unit_test(what_would_be_silently_wrong_is_refused),
        cmocka_unit_test(piped_progress_is_plain_and_the_profile_names_each_layer),
        cmocka_unit_test(eval_takes_the_split_of_the_checkpoint),
        cmocka_unit_test(a_split_is_summed_up_and_loses_no_class),
        cmocka_unit_test(names_that_do_not_fit_the_weights_are_pointed_out),
        cmocka_unit_test(doubtful_weights_and_folders_are_pointed_out),
        cmocka_unit_test(an_output_that_is_not_a_number_has_no_class),
    };
    return cmocka_run_group_tests(tests, train_a_model, NULL);
}
