// The options that shape a model, and `convert`, as users type them.
#include <stdbool.h>
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/onnx_file.h"

#define BODY                                                                                 \
    "input 8x8x1\nrandom_flip\nconv 4 name=stem\nbatchnorm name=norm\nrelu\navgpool global " \
    "name=features\n"

static int make_files(void **state) {
    (void)state;
    scratch_pictures("pictures/dark", 6, 10, 60);
    scratch_pictures("pictures/light", 6, 10, 190);
    scratch_text("model.net", BODY "dense 5 name=fc\n");
    scratch_onnx("model.onnx",
                 "input x 1,1,8,8\nweight stem.weight 4,1,3,3\nweight stem.bias 4\npositive "
                 "norm.weight 4\npositive v 4\nweight fc.weight 5,4\nweight fc.bias 5\n"
                 "Conv x,stem.weight,stem.bias c\nBatchNormalization c,norm.weight,v,v,v n\nRelu n "
                 "r\nGlobalAveragePool r p\nFlatten p features\n"
                 "Gemm features,fc.weight,fc.bias s transB=i1\nSoftmax s y\noutput y");
    return 0;
}

static const json_t *prediction(const char *model) {
    bool must_say = strstr(model, "model.onnx") && !strstr(model, "--weights");
    return json_line(
        tensortally(0, "predict %s pictures/light/0.pgm --json %s", model,
                    must_say && !strstr(model, "--normalize") ? "--normalize unit" : "")
            .output,
        0);
}

static double output_at(const json_t *line, size_t index) {
    assert_in_range(index, 0, json_array_size(json_object_get(line, "output")) - 1);
    return json_number_value(json_array_get(json_object_get(line, "output"), index));
}

static void assert_same_answer(const char *one, const char *other) {
    const json_t *left = prediction(one), *right = prediction(other);
    assert_true(
        json_equal(json_object_get(left, "class_name"), json_object_get(right, "class_name")) ||
        !json_object_get(left, "class_name"));
    for (size_t index = 0; index < json_array_size(json_object_get(right, "output")); index++)
        assert_float_equal(output_at(left, index), output_at(right, index), 1e-5);
}

static void a_checkpoint_remembers_what_shaped_its_model(void **state) {
    (void)state;
    static const char *const heads[] = {"--head replace", "--until features --head add"},
                             *const models[] = {"model.onnx", "model.net"};
    for (int way = 0; way < 4; way++) {
        const char *model = models[way / 2],
                   *tuned = formatted("%s --weights tuned.safetensors", model);
        const char *shaping =
            formatted("%s --input 9x10 --mean 0.4 --std 0.2 --resize crop --augment "
                      "'random_brightness 0.1; random_flip axis=y' --loss 'softmax smoothing=0.1'",
                      heads[way % 2]);
        const char *train = formatted("train %s --data pictures --batch 4 --lr 0.05", model);
        tensortally(0, "%s %s --steps 5 --save tuned.safetensors", train, shaping);
        tensortally(0, "%s --steps 30 --resume tuned.safetensors", train);
        tensortally(0, "%s %s --steps 30 --save unbroken.safetensors", train, shaping);
        assert_same_answer(tuned,
                           formatted("%s --weights unbroken.safetensors %s", model, shaping));
        assert_string_equal(json_string_value(json_object_get(prediction(tuned), "class_name")),
                            "light");
        assert_true(
            number_at(json_line(tensortally(0, "eval %s --data pictures --json", tuned).output, -1),
                      "accuracy") == 1);

        tensortally(0, "%s --init tuned.safetensors --steps 0 --save started.safetensors", train);
        assert_same_answer(tuned, formatted("%s --weights started.safetensors", model));
        tensortally(0, "convert %s -o out.onnx", tuned);
        assert_same_answer(tuned, "out.onnx");
        tensortally(0, "convert %s -o out.net", tuned);
        assert_same_answer(tuned, "out.net --weights out.safetensors");
        assert_same_answer(tuned, "out.net --weights out.onnx");
        const char *lines = file_contents(scratch_path("out.net"), NULL);
        assert_contains(
            lines, "input 9x10x1 mean=0.4 std=0.2 resize=crop name=input\nrandom_brightness 0.1 "
                   "name=random_brightness1\nrandom_flip axis=y name=random_flip1\nconv 4");
        assert_contains(lines, "loss softmax smoothing=0.1");
        tensortally(0, "convert %s -o bare.safetensors", tuned);
        assert_same_answer(tuned, formatted("%s --weights bare.safetensors", model));
        assert_int_equal(shell("grep -q adam_m $SCRATCH/bare.safetensors").status, 1);
    }
}

static void an_exported_file_says_how_its_pictures_are_read(void **state) {
    (void)state;
    tensortally(0, "convert model.onnx --normalize signed --resize crop --level 2 -o read.onnx");
    tensortally(0, "convert read.onnx -o read.net");
    assert_contains(file_contents(scratch_path("read.net"), NULL),
                    "input 8x8x1 mean=0.5 std=0.5 resize=crop level=2 name=input");
}

static void a_new_head_leaves_the_other_weights(void **state) {
    (void)state;
    tensortally(0, "convert model.onnx --normalize unit -o own.safetensors");
    for (int way = 0; way < 2; way++) {
        const char *model = way ? "model.net" : "model.onnx";
        tensortally(0,
                    "train %s %s --head replace --data pictures --steps 0 --save new.safetensors",
                    model, way ? "--init own.safetensors" : "--normalize unit");
        assert_same_answer("model.onnx --until features",
                           "model.net --weights own.safetensors --until features");
        tensortally(0, "convert %s --weights new.safetensors -o new.onnx", model);
        assert_same_answer("model.onnx --until relu1", "new.onnx --until relu1");
        assert_int_equal(json_array_size(json_object_get(prediction("new.onnx"), "output")), 2);
    }
}

static void a_head_for_classes_replaces_a_last_sigmoid(void **state) {
    (void)state;
    scratch_onnx(
        "yes.onnx",
        "input x 0,1,4,4\nweight w 16,1\nFlatten x f\nMatMul f,w s\nSigmoid s y\noutput y");
    tensortally(0, "convert yes.onnx --head replace --classes 3 -o classes.net");
    assert_contains(file_contents(scratch_path("classes.net"), NULL),
                    "loss softmax name=loss1 from=w\noutput w as=y");
    tensortally(0, "convert yes.onnx --head replace --classes 3 --loss bce -o labels.net");
    assert_contains(file_contents(scratch_path("labels.net"), NULL),
                    "loss bce name=loss1 from=w\noutput sigmoid1 as=y");
}

static void a_pretrained_model_asks_once_how_it_wants_its_pixels(void **state) {
    (void)state;
    tensortally(0, "plan model.onnx --data pictures");
    tensortally(0, "train model.onnx --data synthetic --steps 1 --save unsaid.safetensors");
    tensortally(0, "convert model.onnx -o silent.onnx");
    tensortally(0, "convert model.onnx -o silent.net");
    static const char *const asking[] = {"predict model.onnx pictures",
                                         "eval model.onnx --data pictures",
                                         "train model.onnx --data pictures",
                                         "predict model.onnx --weights unsaid.safetensors pictures",
                                         "predict silent.onnx pictures",
                                         "predict silent.net --weights silent.safetensors pictures",
                                         "convert model.onnx --normalize-inside -o inside.onnx"};
    for (size_t index = 0; index < sizeof asking / sizeof *asking; index++)
        assert_contains(tensortally(2, "%s", asking[index]).errors, "--normalize imagenet");
    prediction("model.onnx --weights unsaid.safetensors --normalize signed");

    const char *answered = "model.onnx --normalize signed";
    tensortally(0, "train %s --data pictures --steps 0 --save said.safetensors", answered);
    assert_same_answer(answered, "model.onnx --weights said.safetensors");
    assert_same_answer(answered, "silent.onnx --mean 0.5 --std 0.5");
    tensortally(0, "convert %s -o said.onnx", answered);
    assert_same_answer(answered, "said.onnx");
    tensortally(0, "convert %s --normalize-inside -o inside.onnx", answered);
    assert_same_answer(answered, "inside.onnx");
    assert_same_answer(answered, "inside.onnx --normalize unit");
}

static void each_normalization_gives_its_range(void **state) {
    (void)state;
    scratch_bytes("two.ppm", "P6 2 1 255\n\0\0\0\xFF\xFF\xFF", 17);
    scratch_text("same.net", "input 1x2x3\nscale 1\n");
    static const struct {
        const char *word;
        double black, white; // in the last channel
    } cases[] = {{"imagenet", -0.406 / 0.225, 0.594 / 0.225},
                 {"unit", 0, 1},
                 {"signed", -1, 1},
                 {"bytes", 0, 255}};
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        const json_t *line = json_line(
            tensortally(0, "predict same.net two.ppm --json --normalize %s", cases[index].word)
                .output,
            0);
        assert_float_equal(output_at(line, 4), cases[index].black, 1e-5);
        assert_float_equal(output_at(line, 5), cases[index].white, 1e-5);
    }
}

static void mistakes_are_named(void **state) {
    (void)state;
    scratch_text("sized.net", BODY "dense classes\n");
    static const char *const cases[][2] = {
        {"plan model.net --input 8x8x1", "--input"},
        {"plan model.net --input 2x2",
         "as the options shape it, model.net:3: stem: a 3x3 window does not fit"},
        {"plan model.onnx --mean 1,2", "mean has 2 numbers"},
        {"plan model.onnx --mean 1 --normalize unit", "not both"},
        {"plan model.net --loss sofmax", "--loss: "},
        {"plan model.net --augment 'conv 3'", "conv is no augmentation"},
        {"plan model.net --until feature", "did you mean 'features'"},
        {"plan model.net --until norm --head replace", "--head add appends one"},
        {"plan sized.net --head add", "sized for the data's classes already"},
        {"predict model.onnx --head replace pictures", "needs --weights"},
        {"train model.onnx --data pictures --save tuned.onnx", "`convert` that"},
        {"convert model.net -o out.onnx", "needs --weights"},
        {"convert model.onnx -o out.pt", "must end in .onnx, .net or .safetensors"},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        assert_contains(tensortally(2, "%s", cases[index][0]).errors, cases[index][1]);
}

static void convert_never_writes_over_an_input(void **state) {
    (void)state;
    tensortally(0, "convert model.onnx -o kept.safetensors");
    scratch_bytes("data.safetensors", (float[4]){1}, 16);
    scratch_onnx("split.onnx",
                 "input x 1,4\noutside w 4,1 data.safetensors\nMatMul x,w y\noutput y");
    static const char *const cases[] = {"model.onnx -o ./model.onnx", "model.net -o model.net",
                                        "model.net --weights kept.safetensors -o kept.net",
                                        "split.onnx -o data.net"};
    const char *before = shell("cd $SCRATCH && cat model.* kept.* data.* | cksum").output;
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        assert_contains(tensortally(2, "convert %s", cases[index]).errors, "is an input");
    assert_string_equal(shell("cd $SCRATCH && cat model.* kept.* data.* | cksum").output, before);
}

static void outputs_are_printed_in_the_file_s_order(void **state) {
    (void)state;
    scratch_onnx("last.onnx",
                 "input x 0,1,10,10\nfloats k 2\nMul x,k twice\nConcat x,twice first "
                 "axis=i1\nTranspose first last perm=I0,2,3,1\noutput last\noutput first");
    const json_t *line = prediction("last.onnx"),
                 *first = json_object_get(json_object_get(line, "other_outputs"), "first");
    assert_int_equal(json_array_size(first), 200);
    for (size_t at = 0; at < 200; at++)
        assert_true(output_at(line, at) ==
                    json_number_value(json_array_get(first, at % 2 * 100 + at / 2)));
    assert_float_equal(output_at(line, 1), (2 * output_at(line, 0)), 1e-6);
}

static void a_folded_model_is_told_of(void **state) {
    (void)state;
    scratch_onnx("folded.onnx",
                 "producer pytorch\ninput x 1,1,10,10\nweight onnx::Conv_1 2,1,3,3\nweight "
                 "onnx::Conv_2 2\nConv x,onnx::Conv_1,onnx::Conv_2 y\noutput y");
    assert_contains(tensortally(0, "plan folded.onnx").errors, "do_constant_folding=False");
    assert_null(strstr(tensortally(0, "predict folded.onnx pictures --normalize unit").errors,
                       "folded into"));
    assert_null(strstr(tensortally(0, "plan model.onnx").errors, "folded into"));
}

static void a_file_whose_exporter_lost_a_bias_is_refused(void **state) {
    (void)state;
    scratch_onnx(
        "slip.onnx",
        "input x 1,1,10,10\nweight a.weight 1,1,3,3\nweight b.weight 2,1,3,3\nweight x_bias "
        "2\nConv x,a.weight,x_bias a\nConv x,b.weight,x_bias b\nAdd a,b y\noutput y");
    assert_contains(tensortally(2, "convert slip.onnx -o slip.net").errors,
                    "its bias 'x_bias' is another layer's too");
}

static void frozen_layers_must_be_loaded(void **state) {
    (void)state;
    scratch_text(
        "other.net",
        "input 8x8x1\nconv 4 name=stem\nbatchnorm name=stem.norm\navgpool global\ndense classes\n");
    const char *train = "train other.net --data pictures --init model.onnx --partial";
    const char *errors = tensortally(2, "%s --freeze ..stem.norm", train).errors;
    assert_contains(errors, "loaded 2 of the model's 8 tensors");
    assert_contains(errors, "stem.norm.running_var is missing from the file; the nearest of its "
                            "shape is norm.running_var");
    assert_contains(errors, "no weights for stem.norm, which would stay frozen");
    tensortally(0, "%s --freeze stem..stem", train);
    tensortally(0, "train other.net --data pictures --freeze ..stem.norm");
}

static void a_kind_of_layer_can_be_frozen(void **state) {
    (void)state;
    scratch_text("kinds.net",
                 "input 8x8x1\nconv 4\nbatchnorm\nconv 4 name=dense\nbatchnorm\ndense 2\n");
    const char *plan = "plan kinds.net --json --freeze";
    assert_string_equal(
        shell("cd $SCRATCH && $TENSORTALLY %s batchnorm,dense | jq .peak_by_category", plan).output,
        shell("cd $SCRATCH && $TENSORTALLY %s batchnorm1,batchnorm2,dense..dense | jq "
              ".peak_by_category",
              plan)
            .output);
    assert_string_not_equal(
        shell("cd $SCRATCH && $TENSORTALLY %s batchnorm | jq .peak_by_category", plan).output,
        shell("cd $SCRATCH && $TENSORTALLY %s batchnorm1 | jq .peak_by_category", plan).output);
}

static void slips_in_a_model_file_are_caught_early(void **state) {
    (void)state;
    scratch_text("first.net", "input 3x256x256\nconv 8\n");
    assert_contains(tensortally(0, "plan first.net").errors,
                    "first.net:1: input 3x256x256 looks channels-first");
    scratch_text("row.net", "input 1x100x16\ndense 8\n");
    assert_null(strstr(tensortally(0, "plan row.net").errors, "channels-first"));
    scratch_text("latin.net", "input 8x8x1\ndense 10 name=entr\xE9"
                              "e\n");
    struct outcome outcome =
        tensortally(2, "train latin.net --data synthetic --steps 1 --save x.safetensors --json");
    assert_contains(outcome.errors, "latin.net:2: ");
    assert_string_equal(outcome.output, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_remembers_what_shaped_its_model),
        cmocka_unit_test(an_exported_file_says_how_its_pictures_are_read),
        cmocka_unit_test(a_new_head_leaves_the_other_weights),
        cmocka_unit_test(a_head_for_classes_replaces_a_last_sigmoid),
        cmocka_unit_test(a_pretrained_model_asks_once_how_it_wants_its_pixels),
        cmocka_unit_test(each_normalization_gives_its_range),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(convert_never_writes_over_an_input),
        cmocka_unit_test(outputs_are_printed_in_the_file_s_order),
        cmocka_unit_test(a_folded_model_is_told_of),
        cmocka_unit_test(a_file_whose_exporter_lost_a_bias_is_refused),
        cmocka_unit_test(frozen_layers_must_be_loaded),
        cmocka_unit_test(a_kind_of_layer_can_be_frozen),
        cmocka_unit_test(slips_in_a_model_file_are_caught_early),
    };
    return cmocka_run_group_tests(tests, make_files, NULL);
}
