// --predictions and --folds, checked by working the scores out again from the table's rows.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/command.h"

enum { PICTURES = 24 };
#define assert_near(one, other, tolerance) assert_float_equal((one), (other), tolerance)

static int set_up(void **state) {
    (void)state;
    scratch_pictures("pictures/dark", PICTURES / 2, 8, 126);
    scratch_pictures("pictures/light", PICTURES / 2, 8, 130);
    const char *table = "image,patient,=note,label,size,tags\n";
    for (int row = 0; row < PICTURES; row++)
        table = formatted("%spictures/%s/%d.pgm,P%d,@%d,%s,%d.1,%s\n", table,
                          row % 12 < 6 ? "dark" : "light", row % 6 + row / 12 * 6, row / 2, row,
                          row % 12 < 6 ? "no" : "yes", row, row % 3 ? "a|b" : "b");
    scratch_text("table.csv", table);
    scratch_text("m.net", "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense classes\n");
    tensortally(0, "train m.net --data pictures --save m.safetensors");
    return 0;
}

// The cell of a row, from 0, under a heading. No cell of these tables holds a comma.
static const char *cell(const char *name, int row, const char *heading) {
    char *rest = (char *)formatted("%s", file_contents(scratch_path(name), NULL));
    char *headings = strsep(&rest, "\n"), *line = NULL;
    for (int index = 0; index <= row; index++)
        line = strsep(&rest, "\n");
    for (char *found; (found = strsep(&headings, ",\r"));) {
        char *value = strsep(&line, ",");
        if (strcmp(found, heading) == 0)
            return formatted("%.*s", (int)strcspn(value + (*value == '"'), "\""),
                             value + (*value == '"'));
    }
    fail_msg("%s has no column %s", name, heading);
    return "";
}

static double number_in(const char *name, int row, const char *heading) {
    return strtod(cell(name, row, heading), NULL);
}

static int row_count(const char *name) {
    return line_count(file_contents(scratch_path(name), NULL)) - 1;
}

static void assert_rows_give(const char *name, const json_t *scores, const char *loss_key) {
    double right = 0, loss = 0, wins = 0, pairs = 0;
    int rows = row_count(name);
    const char *positive = formatted("%s", cell(name, 0, "truth"));
    const char *column = formatted("p_%s", positive);
    for (int row = 0; row < rows; row++) {
        const char *truth = cell(name, row, "truth");
        right += strcmp(truth, cell(name, row, "prediction")) == 0;
        loss += number_in(name, row, "loss");
        assert_near(number_in(name, row, "loss"),
                    -log(number_in(name, row, formatted("p_%s", truth))), 1e-5);
        for (int other = 0; strcmp(truth, positive) == 0 && other < rows; other++) {
            if (strcmp(cell(name, other, "truth"), positive) == 0)
                continue;
            wins += number_in(name, row, column) > number_in(name, other, column);
            pairs++;
        }
    }
    assert_near(right / rows, number_at(scores, "accuracy"), 1e-6);
    assert_near(loss / rows, number_at(scores, loss_key), 1e-5);
    assert_near(wins / pairs, number_at(scores, "auc"), 1e-6);
}

static void eval_lists_each_example_and_its_worst_mistakes(void **state) {
    (void)state;
    shell("mkdir $SCRATCH/out");
    const char *eval = "eval m.net --weights m.safetensors";
    const json_t *scores = json_line(
        tensortally(0, "%s --data pictures --predictions out/p.csv --json", eval).output, -1);
    assert_int_equal(row_count("out/p.csv"), PICTURES);
    assert_rows_give("out/p.csv", scores, "loss");
    double highest = 0;
    for (int row = 0; row < PICTURES; row++)
        highest = fmax(highest, number_in("out/p.csv", row, "loss"));
    const json_t *worst = json_object_get(scores, "worst");
    assert_int_equal(json_array_size(worst),
                     fmin(10, round(PICTURES * (1 - number_at(scores, "accuracy")))));
    assert_near(number_at(json_array_get(worst, 0), "loss"), highest, 1e-6);
    assert_contains(tensortally(0, "%s --data pictures", eval).output, "but was taken for");

    const json_t *again = json_line(
        tensortally(0, "%s --data out/p.csv --predictions again.csv --json", eval).output, -1);
    assert_near(number_at(again, "loss"), number_at(scores, "loss"), 1e-6);
    assert_string_equal(cell("again.csv", 3, "given_truth"), cell("again.csv", 3, "truth"));
    tensortally(2, "%s --data out/p.csv --predictions out/p.csv", eval);
    tensortally(2, "%s --data pictures --predictions table.csv", eval);

    tensortally(0, "predict m.net --weights m.safetensors pictures --predictions q.csv");
    assert_string_equal(cell("q.csv", 5, "p_dark"), cell("out/p.csv", 5, "p_dark"));
    assert_null(strstr(file_contents(scratch_path("q.csv"), NULL), "truth"));
}

static void training_lists_its_last_evaluation_with_the_tables_columns(void **state) {
    (void)state;
    const char *train = "train m.net --data table.csv --no-save --predictions t.csv --json";
    tensortally(2, "%s --target label", train);
    struct outcome run = tensortally(0, "%s --target label --validation 0.5", train);
    assert_rows_give("t.csv", json_line(run.output, -1), "eval_loss");
    assert_contains(file_contents(scratch_path("t.csv"), NULL), ",\"'@");

    tensortally(0, "%s --target size --loss mse --validation 0.5", train);
    assert_string_equal(cell("t.csv", 1, "truth"), cell("t.csv", 1, "size"));
    double error = number_in("t.csv", 1, "truth") - number_in("t.csv", 1, "prediction");
    assert_near(number_in("t.csv", 1, "loss"), error * error, 1e-3);

    tensortally(0, "%s --target tags --loss bce --validation 0.5", train);
    for (int row = 0; row < row_count("t.csv"); row++) {
        assert_string_equal(cell("t.csv", row, "truth"), cell("t.csv", row, "tags"));
        assert_int_equal(*cell("t.csv", row, "prediction") == 'a',
                         number_in("t.csv", row, "p_a") > 0.5);
    }
}

static void each_mask_has_its_dice(void **state) {
    (void)state;
    uint8_t picture[64] = {0}, mask[64] = {0};
    memset(picture, 255, 32);
    for (int index = 0; index < 4; index++) {
        picture[63] = (uint8_t)index;
        memset(mask, 255, index == 3 ? 40 : 32);
        scratch_picture(formatted("pairs/images/%d.pgm", index), 8, 8, 1, picture);
        scratch_picture(formatted("pairs/masks/%d.pgm", index), 8, 8, 1, mask);
    }
    scratch_text("mask.net", "batch 2\noptimizer adam lr=0.3\ninput 4x4x1\nconv classes size=1\n"
                             "loss pixel_softmax\n");
    tensortally(0,
                "train mask.net --data pairs --steps 60 --folds 2 --no-save --predictions d.csv");
    for (int row = 0; row < 4; row++)
        assert_near(number_in("d.csv", row, "dice"),
                    strstr(cell("d.csv", row, "file"), "3.pgm") ? (64.0 / 72 + 48.0 / 56) / 2 : 1,
                    1e-9);
}

static void folds_hold_each_group_out_once(void **state) {
    (void)state;
    const char *train = "train m.net --data table.csv --target label --epochs 2 --folds 3";
    const json_t *result =
        json_line(tensortally(0, "%s --predictions f.csv --json", train).output, -1);
    assert_int_equal(row_count("f.csv"), PICTURES);
    assert_rows_give("f.csv", result, "eval_loss");
    for (int row = 0; row < PICTURES; row++)
        for (int other = 0; other < row; other++) {
            assert_string_not_equal(cell("f.csv", row, "image"), cell("f.csv", other, "image"));
            if (strcmp(cell("f.csv", row, "patient"), cell("f.csv", other, "patient")) == 0)
                assert_string_equal(cell("f.csv", row, "fold"), cell("f.csv", other, "fold"));
        }
    double sum = 0, squares = 0;
    for (size_t fold = 0; fold < 3; fold++) {
        const json_t *scores = json_array_get(json_object_get(result, "folds"), fold);
        assert_int_equal(integer_at(scores, "count"), PICTURES / 3);
        sum += number_at(scores, "eval_loss");
        squares += pow(number_at(scores, "eval_loss"), 2);
        struct outcome run = tensortally(0, "eval m.net --data table.csv --json --weights %s",
                                         json_string_value(json_object_get(scores, "saved")));
        const json_t *unseen = json_object_get(json_line(run.output, -1), "unseen");
        assert_near(number_at(unseen, "loss"), number_at(scores, "eval_loss"), 1e-6);
    }
    assert_near(number_at(json_object_get(result, "mean"), "eval_loss"), sum / 3, 1e-6);
    assert_near(number_at(json_object_get(result, "std"), "eval_loss"),
                sqrt((squares - sum * sum / 3) / 2), 1e-5);
    assert_contains(tensortally(0, "%s --no-save", train).output, "standard deviation");
    assert_contains(tensortally(2, "%s --keep-best loss", train).errors, "flatter");
    assert_contains(tensortally(2, "%s --folds 13 --group patient", train).errors, "fewer --folds");
}

static tly_status stop_in_second_fold(void *job, tly_news kind, const char *text, size_t size) {
    static int starts;
    if (kind == TLY_PROGRESS && memmem(text, size, "\"step\":3,", 9) && ++starts == 2)
        tly_job_stop(job);
    return TLY_OK;
}

static void folds_resume_where_they_stopped(void **state) {
    (void)state;
    const char *train = "train m.net --data pictures --epochs 2 --folds 3 --json";
    tensortally(0, "train m.net --data synthetic --classes 2 --steps 1 --save start.safetensors");
    const char *start = "--init start.safetensors --freeze conv";
    struct outcome whole = tensortally(0, "%s %s --lr 0.02 --save whole.safetensors", train, start);
    tensortally(0, "%s %s --lr 0.5 --save part.safetensors", train,
                start); // an earlier run's files
    const char *const options[][2] = {{"model", scratch_path("m.net")},
                                      {"data", scratch_path("pictures")},
                                      {"epochs", "2"},
                                      {"folds", "3"},
                                      {"lr", "0.02"},
                                      {"freeze", "conv"},
                                      {"init", scratch_path("start.safetensors")},
                                      {"save", scratch_path("part.safetensors")}};
    tly_job *job;
    assert_ok(tly_job_create("train", &job));
    for (size_t index = 0; index < sizeof options / sizeof *options; index++)
        assert_ok(tly_job_set(job, options[index][0], options[index][1]));
    tly_job_listen(job, stop_in_second_fold, job);
    assert_ok(tly_job_run(job, NULL, 0));
    tly_job_free(job);
    assert_int_not_equal(shell("test -e $SCRATCH/part.fold-3.safetensors").status, 0);

    struct outcome resumed = tensortally(0, "%s --resume part.safetensors", train);
    assert_int_equal(line_count(resumed.output), 5 + 8 + 1);
    assert_true(number_at(json_line(resumed.output, -1), "eval_loss") ==
                number_at(json_line(whole.output, -1), "eval_loss"));
    assert_true(checkpoint_distance("part.fold-3.safetensors", "whole.fold-3.safetensors") == 0);
    const char *note = strstr(whole.errors, "frozen layers run once");
    assert_true(note && !strstr(note + 1, "frozen layers run once"));
    assert_int_equal(
        line_count(tensortally(0, "%s --resume part.fold-2.safetensors", train).output), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eval_lists_each_example_and_its_worst_mistakes),
        cmocka_unit_test(training_lists_its_last_evaluation_with_the_tables_columns),
        cmocka_unit_test(each_mask_has_its_dice),
        cmocka_unit_test(folds_hold_each_group_out_once),
        cmocka_unit_test(folds_resume_where_they_stopped),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
