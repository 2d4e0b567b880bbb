// Holds the teaching trainer, demos/minimal.c, to the runtime.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/command.h"

enum { IMAGES = 10, STEPS = 7 }; // more than two epochs, each with a short last batch

#define MINIMAL "cd $SCRATCH && OPENBLAS_NUM_THREADS=1 $(dirname $TENSORTALLY)/minimal"

static const struct model {
    int height, width;
    const char *text;
} models[] = {
    {28, 28, NULL}, // fashion.net
    {9, 14,
     "batch 4\noptimizer sgd lr=0.3\ninput 9x14x1\nconv 3 size=4 pad=same\nrelu\nconv 5\n"
     "leaky_relu\nmaxpool size=3\ndense 6\nrelu\ndense 10\nloss softmax\n"},
    {8, 6,
     "\xEF\xBB\xBF# As Windows saves it\r\nBatch\t4\r\nOptimizer Adam LR = 0.02 \r\n\r\n"
     "INPUT 8X6X1\r\nmaxpool # before any weight\r\nrelu\r\nconv 2 size = 1\r\ndense 10\r\n"
     "loss softmax"},
};

static void write_data(int height, int width) {
    unsigned char images[16 + IMAGES * 28 * 28] = {
        [2] = 8, [3] = 3, [7] = IMAGES, [11] = (unsigned char)height, [15] = (unsigned char)width};
    unsigned char labels[8 + IMAGES] = {[2] = 8, [3] = 1, [7] = IMAGES};
    uint64_t seed = 1;
    for (int at = 0; at < IMAGES * height * width; at++)
        images[16 + at] = (unsigned char)draw_integer(&seed, 0, 255);
    for (int at = 0; at < IMAGES; at++)
        labels[8 + at] = (unsigned char)(at * 3 % 10);
    scratch_bytes("data/train-images-idx3-ubyte", images,
                  16 + IMAGES * (size_t)height * (size_t)width);
    scratch_bytes("data/train-labels-idx1-ubyte", labels, sizeof labels);
    assert_int_equal(shell("gzip -f $SCRATCH/data/*ubyte").status, 0);
}

// Leaves model.net, data/ and minimal.jsonl in the scratch folder, and returns what was printed.
static const char *train(const struct model *model) {
    write_data(model->height, model->width);
    scratch_text("model.net",
                 model->text ? model->text : file_contents("demos/models/fashion.net", NULL));
    struct outcome outcome = shell(MINIMAL " model.net data %d minimal.jsonl", STEPS);
    assert_string_equal(outcome.errors, "");
    assert_int_equal(outcome.status, 0);
    return outcome.output;
}

static void its_losses_are_the_runtimes(void **state) {
    (void)state;
    for (size_t model = 0; model < sizeof models / sizeof *models; model++) {
        char *line = (char *)train(&models[model]);
        assert_int_equal(line_count(line), STEPS);
        struct outcome runtime = tensortally(
            0, "train model.net --data data --steps %d --no-shuffle --threads 1 --json", STEPS);
        for (int step = 1; step <= STEPS; step++) {
            assert_int_equal(strtol(line, &line, 10), step);
            double expected = number_at(json_line(runtime.output, step - 1), "loss");
            assert_true(fabs(strtod(line, &line) - expected) < 1e-4);
        }
    }
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

// For each activation of the first step: its bytes, and the step that it waits for.
static json_t *lifetimes(const char *name) {
    const char *trace = file_contents(scratch_path(name), NULL);
    json_t *found = json_object();
    for (int line = 0; strcmp(text_at(json_line(trace, line), "event"), "step") != 0; line++) {
        const json_t *event = json_line(trace, line);
        const char *tensor = text_at(event, "name");
        if (strchr(tensor, '.') || strcmp(tensor, "loss1") == 0)
            continue;
        if (strcmp(text_at(event, "event"), "alloc") == 0)
            json_object_set_new(found, tensor, json_pack("[O]", json_object_get(event, "bytes")));
        if (strcmp(text_at(event, "event"), "free") == 0)
            json_array_append_new(
                json_object_get(found, tensor),
                json_sprintf("%s %s", text_at(event, "op"), text_at(event, "phase")));
    }
    return found;
}

static void it_keeps_what_last_use_keeps(void **state) {
    (void)state;
    for (size_t model = 0; model < sizeof models / sizeof *models; model++) {
        train(&models[model]);
        tensortally(0, "plan model.net --policy last-use --trace plan.jsonl");
        json_t *ours = lifetimes("minimal.jsonl"), *planned = lifetimes("plan.jsonl");
        assert_true(json_object_size(planned) >= 5);
        if (!json_equal(ours, planned))
            fail_msg("%s\n%s", json_dumps(ours, 0), json_dumps(planned, 0));
        json_decref(ours);
        json_decref(planned);
    }
}

static void trace_and_report_explain_its_log(void **state) {
    (void)state;
    train(&models[0]);
    tensortally(0, "trace check minimal.jsonl");
    const json_t *ours = json_line(tensortally(0, "trace summary minimal.jsonl --json").output, 0);
    const json_t *planned =
        json_line(tensortally(0, "plan model.net --policy last-use --json").output, 0);
    // All but the loss's own four bytes, which the runtime holds for its caller.
    assert_int_equal(integer_at(ours, "tensor_peak_bytes") + 4,
                     integer_at(planned, "tensor_peak_bytes"));
    const char *reason = "maxpool1's backward step needs its input and its output";
    assert_contains(tensortally(0, "trace why minimal.jsonl conv1").output, reason);
    tensortally(0, "report minimal.jsonl -o page.html");
    assert_contains(file_contents(scratch_path("page.html"), NULL), reason);
}

static void assert_refused(const char *arguments, const char *message) {
    struct outcome outcome = shell(MINIMAL " %s", arguments);
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, message);
}

static void it_refuses_what_it_cannot_train(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"input 8x6x1\nbatchnorm", "bad.net:2: \"batchnorm\" is beyond"},
        {"input 8x6x1\nconv 4 stride=2", "bad.net:2: \"stride=2\" is beyond"},
        {"input 8x6x1\nrelu6", "bad.net:2: \"relu6\" is beyond"},
        {"optimizer adamw", "bad.net:1: \"adamw\" is beyond"},
        {"input 8x6x1\nconv 0", "bad.net:2: expected a number"},
        {"input 8x6x1\nconv 4 size=7", "bad.net:2: a window of 7 does not fit in 8x6"},
        {"dense 10", "bad.net:1: a model is a chain"},
        {"input 9999x9999x9999", "input has more than"},
        {"input 8x6x1\ndense 10", "does not end with loss softmax"},
        {"input 6x8x1\ndense 10\nloss softmax", "the images are 8x6x1"},
        {"input 8x6x1\ndense 3\nloss softmax", "a label is 3"},
        {"optimizer sgd lr=1e30\ninput 8x6x1\ndense 10\nloss softmax", "is not finite"},
    };
    train(&models[2]);
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        scratch_text("bad.net", cases[at][0]);
        assert_refused("bad.net data 3 bad.jsonl", cases[at][1]);
    }
    assert_refused("model.net data many bad.jsonl", "usage");
    assert_refused("model.net nowhere 3 bad.jsonl", "cannot open nowhere/train-images");
    assert_int_equal(shell("truncate -s 200 $SCRATCH/data/train-images*").status, 0);
    assert_refused("model.net data 3 bad.jsonl", "images is cut short");
}

static void it_is_short_enough_to_read(void **state) {
    (void)state;
    assert_in_range(line_count(file_contents("demos/minimal.c", NULL)), 1, 650);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_losses_are_the_runtimes),
        cmocka_unit_test(it_keeps_what_last_use_keeps),
        cmocka_unit_test(trace_and_report_explain_its_log),
        cmocka_unit_test(it_refuses_what_it_cannot_train),
        cmocka_unit_test(it_is_short_enough_to_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
