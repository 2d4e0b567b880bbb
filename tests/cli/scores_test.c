// What `eval` prints, against sums taken the long way. The models have no weights, so a picture's
// one pixel is its scores.
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

enum { COUNT = 90, CLASSES = 3 };
static double scores[COUNT][CLASSES], targets[COUNT][CLASSES];

static int set_up(void **state) {
    (void)state;
    uint64_t seed = 3;
    const char *table = "file,kind,a,b,c,x,y,z\n";
    for (int row = 0; row < COUNT; row++) {
        uint8_t pixel[CLASSES];
        for (int class_index = 0; class_index < CLASSES; class_index++) {
            pixel[class_index] =
                (uint8_t)(draw_integer(&seed, 0, 3) * 60 + class_index); // so that many tie
            scores[row][class_index] = (pixel[class_index] / 255.0 - 0.4) / 0.25;
            targets[row][class_index] = 1000 + (double)draw_integer(&seed, 0, 16) / 4;
        }
        scratch_picture(formatted("%d.ppm", row), 1, 1, CLASSES, pixel);
        table = formatted("%s%d.ppm,%d,%d,%d,%d,%g,%g,%g\n", table, row, row % 7 % CLASSES,
                          row % 2 == 0, row % 3 == 0, row % 4 == 0, targets[row][0],
                          targets[row][1], targets[row][2]);
    }
    scratch_text("table.csv", table);
    return 0;
}

static const json_t *evaluate(const char *loss, const char *columns) {
    scratch_text("m.net", formatted("batch 8\ninput 1x1x3 mean=0.4 std=0.25\nloss %s\n", loss));
    return json_line(
        tensortally(0, "eval m.net --data table.csv --target %s --json", columns).output, 0);
}

static void assert_figure(const json_t *result, const char *key, double expected) {
    if (!(fabs(number_at(result, key) - expected) <= 1e-5 * fmax(1, fabs(expected))))
        fail_msg("%s is %.9g, not %.9g", key, number_at(result, key), expected);
}

static double area_by_pairs(const double *values, const bool *positive) {
    double wins = 0, pairs = 0;
    for (int one = 0; one < COUNT; one++)
        for (int other = 0; other < COUNT; other++)
            if (positive[one] && !positive[other])
                pairs++, wins += values[one] == values[other] ? 0.5 : values[one] > values[other];
    return wins / pairs;
}

static double probability(int row, int class_index) {
    return exp(scores[row][class_index]) /
           (exp(scores[row][0]) + exp(scores[row][1]) + exp(scores[row][2]));
}

static void classes(void **state) {
    (void)state;
    static const double weights[CLASSES] = {1, 2, 4};
    double auc = 0, f1 = 0, recall = 0, loss = 0, weight = 0;
    for (int class_index = 0; class_index < CLASSES; class_index++) {
        double values[COUNT], hits = 0, said = 0, count = 0;
        bool positive[COUNT];
        for (int row = 0; row < COUNT; row++) {
            // Pixels that differ by a shift have one probability, but for rounding.
            values[row] = round(probability(row, class_index) * 1e9);
            positive[row] = row % 7 % CLASSES == class_index;
            bool says = scores[row][class_index] ==
                        fmax(scores[row][0], fmax(scores[row][1], scores[row][2]));
            hits += says && positive[row], said += says, count += positive[row];
            loss -= weights[class_index] * log(probability(row, class_index)) *
                    (0.9 * positive[row] + 0.1 / CLASSES);
        }
        auc += area_by_pairs(values, positive) / CLASSES;
        f1 += 2 * hits / (said + count) / CLASSES;
        recall += hits / count / CLASSES;
        weight += weights[class_index] * count;
    }
    const json_t *result = evaluate("softmax smoothing=0.1 weights=1,2,4", "kind");
    assert_true(fabs(number_at(result, "auc") - auc) < 0.005);
    assert_figure(result, "f1", f1);
    assert_figure(result, "balanced_accuracy", recall);
    assert_figure(result, "loss", loss / weight);
    assert_contains(tensortally(0, "eval m.net --data table.csv --target kind").errors,
                    "no better than always giving the commonest");
}

static void yes_or_no(void **state) {
    (void)state;
    double auc = 0, f1 = 0, loss = 0;
    for (int class_index = 0; class_index < CLASSES; class_index++) {
        double values[COUNT], hits = 0, both = 0;
        bool positive[COUNT];
        for (int row = 0; row < COUNT; row++) {
            values[row] = scores[row][class_index];
            positive[row] = row % (class_index + 2) == 0;
            hits += positive[row] && values[row] > 0, both += positive[row] + (values[row] > 0);
            loss += log1p(exp(positive[row] ? -values[row] : values[row])) / (COUNT * CLASSES);
        }
        auc += area_by_pairs(values, positive) / CLASSES;
        f1 += 2 * hits / both / CLASSES;
    }
    const json_t *result = evaluate("bce", "a,b,c");
    assert_figure(result, "auc", auc);
    assert_figure(result, "f1", f1);
    assert_figure(result, "loss", loss);
}

// Pixels 0 and 1 become 1 and 1 + 2^-23.
static void adjacent_floats_do_not_tie(void **state) {
    (void)state;
    scratch_text("close.net", "input 1x1x1 mean=-32896 std=32896\nloss bce\n");
    scratch_picture("no.pgm", 1, 1, 1, (uint8_t[]){0});
    scratch_picture("yes.pgm", 1, 1, 1, (uint8_t[]){1});
    scratch_text("close.csv", "file,label\nno.pgm,0\nyes.pgm,1\n");
    const char *result = tensortally(0, "eval close.net --data close.csv --json").output;
    assert_figure(json_line(result, 0), "auc", 1);
}

static void numbers(void **state) {
    (void)state;
    double mae = 0, rmse = 0, r2 = 0, loss = 0;
    for (int class_index = 0; class_index < CLASSES; class_index++) {
        double mean = 0, squares = 0, spread = 0;
        for (int row = 0; row < COUNT; row++)
            mean += targets[row][class_index] / COUNT;
        for (int row = 0; row < COUNT; row++) {
            mae += fabs(scores[row][class_index] - targets[row][class_index]) / (COUNT * CLASSES);
            squares += pow(scores[row][class_index] - targets[row][class_index], 2);
            spread += pow(targets[row][class_index] - mean, 2);
        }
        rmse += sqrt(squares / COUNT) / CLASSES, r2 += (1 - squares / spread) / CLASSES,
            loss += squares / (COUNT * CLASSES);
    }
    const json_t *result = evaluate("mse", "x,y,z");
    assert_figure(result, "mae", mae);
    assert_figure(result, "rmse", rmse);
    assert_figure(result, "r2", r2);
    assert_figure(result, "loss", loss);
    assert_figure(evaluate("sse", "x,y,z"), "loss", loss * CLASSES / 2);
}

// Those scores go through a file, and the overhead does not grow with the classes' count of them.
static void many_scores_need_little_memory(void **state) {
    (void)state;
    scratch_text("many.net", "batch 500\ninput 1x1x150\nloss softmax\n");
    const json_t *result =
        json_line(tensortally(0, "eval many.net --data synthetic --json").output, 0);
    assert_true(fabs(number_at(result, "auc") - 0.5) < 0.02);
    const json_t *plan = json_line(tensortally(0, "plan many.net --mode infer --json").output, 0);
    if (!SANITIZED)
        tensortally(0, "eval many.net --data synthetic --budget %lld",
                    (long long)integer_at(plan, "process_peak_bytes"));
    struct outcome without =
        shell("cd $SCRATCH && TMPDIR=/nowhere $TENSORTALLY eval many.net --data synthetic --json");
    assert_contains(without.errors, "there will be no auc");
    assert_contains(without.output, "\"auc\":null");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes),
        cmocka_unit_test(yes_or_no),
        cmocka_unit_test(adjacent_floats_do_not_tie),
        cmocka_unit_test(numbers),
        cmocka_unit_test(many_scores_need_little_memory),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
