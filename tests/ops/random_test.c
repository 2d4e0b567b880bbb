// Dropout and augmentation. Each test reads the draws off one run, checks that they are fair, and
// then holds every other way of running the layer to the same draws.
#include <math.h>

#include "tests/support/layer.h"

enum { ROWS = 200 };
static const struct shape image = {4, 5, 3};
static const int64_t image_size = 60;

static struct layer_result run(const struct layer *layer, uint64_t key) {
    return layer_run(layer, (struct layer_mode){processors, .random_key = key});
}

static void drop(const struct layer *layer, const void *seen, double *const *operands,
                 double *output) {
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = ((const float *)seen)[at] == 0 ? 0 : operands[0][at] / 0.7;
}

static void dropout_is_fair_and_repeats(void **state) {
    (void)state;
    uint64_t seed = 1;
    struct layer layer = layer_on(&seed, 20, (struct shape){7, 11, 13}, "dropout rate=0.3");
    struct layer_result first = run(&layer, 0), second = run(&layer, 1);
    int64_t size = shape_size(layer.node.shape), count = layer.output_count - size;
    double dropped = 0, with_neighbour = 0, with_next_image = 0, with_next_key = 0;
    for (int64_t at = 0; at < count; at++)
        if (first.output[at] == 0) {
            dropped++;
            with_neighbour += first.output[at + 1] == 0;
            with_next_image += first.output[at + size] == 0;
            with_next_key += second.output[at] == 0;
        }
    assert_true(fabs(dropped / (double)count - 0.3) < 0.015);
    assert_true(fabs(with_neighbour / dropped - 0.3) < 0.025);
    assert_true(fabs(with_next_image / dropped - 0.3) < 0.025);
    assert_true(fabs(with_next_key / dropped - 0.3) < 0.025);
    layer_check(layer, drop, first.output);
    layer_result_free(&first);
    layer_result_free(&second);
}

struct move {
    int down, across;
    bool mirrored;
};

// Where an output value comes from, or -1.
static int64_t source_of(const struct layer *layer, struct move move, int64_t at) {
    struct shape shape = layer->node.shape;
    int64_t pixel = at / shape.channels, row = at / shape_size(shape);
    int64_t y = pixel / shape.width % shape.height + move.down,
            x = pixel % shape.width + move.across;
    if (y < 0 || y >= image.height || x < 0 || x >= image.width)
        return -1;
    x = move.mirrored ? image.width - 1 - x : x;
    return ((row * image.height + y) * image.width + x) * image.channels + at % shape.channels;
}

static void move_rows(const struct layer *layer, const void *moves, double *const *operands,
                      double *output) {
    for (int64_t at = 0; at < layer->output_count; at++) {
        int64_t source =
            source_of(layer, ((const struct move *)moves)[at / shape_size(layer->node.shape)], at);
        output[at] = source < 0 ? 0 : operands[0][source];
    }
}

// Every row must have made one of these moves, and each move must be about as common.
static void check_moves(const char *line, bool inference, const struct move *allowed, int count) {
    uint64_t seed = 2;
    struct layer layer = layer_on(&seed, ROWS, image, line);
    layer.inference = inference;
    struct layer_result result = run(&layer, 0);
    struct move moves[ROWS] = {0};
    int64_t size = shape_size(layer.node.shape);
    for (const struct move *move = allowed; move < allowed + count; move++) {
        int made = 0;
        for (int64_t row = 0; row < ROWS; row++) {
            int64_t middle = row * size + size / 2, source = source_of(&layer, *move, middle);
            int64_t beside = source_of(&layer, *move, middle - image.channels);
            if (source >= 0 && result.output[middle] == layer.operands[0][source] &&
                result.output[middle - image.channels] ==
                    (beside < 0 ? 0 : layer.operands[0][beside])) {
                moves[row] = *move;
                made++;
            }
        }
        assert_true(2 * made * count > ROWS);
    }
    layer_result_free(&result);
    layer_check(layer, move_rows, moves);
}

static void crops_and_flips_move_pixels(void **state) {
    (void)state;
    struct move moves[12];
    for (int index = 0; index < 12; index++)
        moves[index] = (struct move){index / 3 - 1, index % 3 - 1, false};
    check_moves("random_crop 3x5 pad=1", false, moves, 12);
    check_moves("random_crop 2x3", true, &(struct move){1, 1, false}, 1);
    check_moves("random_flip", false, (struct move[]){{0, 0, false}, {0, 0, true}}, 2);
}

static void brighten(const struct layer *layer, const void *amounts, double *const *operands,
                     double *output) {
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = operands[0][at] + ((const double *)amounts)[at / image_size];
}

static void stretch(const struct layer *layer, const void *amounts, double *const *operands,
                    double *output) {
    for (int64_t at = 0; at < layer->output_count; at++) {
        int64_t row = at / image_size;
        double mean = 0;
        for (int64_t other = at % image.channels; other < image_size; other += image.channels)
            mean += operands[0][row * image_size + other] / (double)(image.height * image.width);
        output[at] = mean + (operands[0][at] - mean) * (1 + ((const double *)amounts)[row]);
    }
}

static void brightness_and_contrast_span_their_range(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int contrast = 0; contrast < 2; contrast++) {
        struct layer layer = layer_on(&seed, ROWS, image,
                                      contrast ? "random_contrast 0.4" : "random_brightness 0.4");
        for (int64_t row = 0; row < ROWS; row++) { // two values of one channel, a step of 1 apart
            layer.operands[0][row * image_size] = 0;
            layer.operands[0][row * image_size + image.channels] = 1;
        }
        struct layer_result result = run(&layer, 0);
        double amounts[ROWS], least = 0, most = 0;
        for (int64_t row = 0; row < ROWS; row++) {
            const float *output = result.output + row * image_size;
            amounts[row] = contrast ? output[image.channels] - output[0] - 1 : output[0];
            least = fmin(least, amounts[row]);
            most = fmax(most, amounts[row]);
        }
        assert_true(fabs(least + 0.38) < 0.0201);
        assert_true(fabs(most - 0.38) < 0.0201);
        layer_result_free(&result);
        layer_check(layer, contrast ? stretch : brighten, amounts);
    }
}

static void nothing_is_random_at_evaluation(void **state) {
    (void)state;
    const char *const lines[] = {"dropout", "random_crop pad=2", "random_flip", "random_brightness",
                                 "random_contrast"};
    uint64_t seed = 4;
    for (size_t index = 0; index < COUNT_OF(lines); index++) {
        struct layer layer = layer_on(&seed, 8, image, lines[index]);
        layer.inference = true;
        layer_check(layer, brighten, (double[8]){0});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dropout_is_fair_and_repeats),
        cmocka_unit_test(crops_and_flips_move_pixels),
        cmocka_unit_test(brightness_and_contrast_span_their_range),
        cmocka_unit_test(nothing_is_random_at_evaluation),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
