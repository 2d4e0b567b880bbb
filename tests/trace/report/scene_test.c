#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/test.h"
#include "trace/report/scene.h"

static FILE *trace;
static struct scene *scene;

static int begin(void **state) {
    (void)state;
    scene = calloc(1, sizeof *scene);
    trace = fopen(scratch_path("trace.jsonl"), "w");
    assert_non_null(trace);
    fputs("{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":1}\n", trace);
    return 0;
}

static int end(void **state) {
    (void)state;
    scene_destroy(scene);
    return 0;
}

static void read_scene(void) {
    assert_int_equal(fclose(trace), 0);
    assert_int_equal(scene_read(scene, scratch_path("trace.jsonl")), TLY_OK);
}

static void allocate(int id, int bytes, const char *op, int step) {
    fprintf(trace,
            "{\"event\":\"alloc\",\"id\":%d,\"name\":\"t%d\",\"bytes\":%d,\"op\":\"%s\","
            "\"category\":\"activation\",\"phase\":\"forward\",\"step\":%d}\n",
            id, id, bytes, op, step);
}

static void operate(const char *op, int first_row) {
    fprintf(trace, "{\"event\":\"op\",\"op\":\"%s\",\"phase\":\"forward\",\"first_row\":%d}\n", op,
            first_row);
}

static void operate_on_second_tower(const char *op, int first_row) {
    fprintf(trace, "{\"event\":\"op\",\"op\":\"%s\",\"device\":\"cpu:1\",\"first_row\":%d}\n", op,
            first_row);
}

static void release(int id) {
    fprintf(trace, "{\"event\":\"free\",\"id\":%d}\n", id);
}

static void end_step(const char *mode, int step, int loss, int resident) {
    fprintf(trace,
            "{\"event\":\"step\",\"mode\":\"%s\",\"step\":%d,\"loss\":%d,\"resident_bytes\":%d}\n",
            mode, step, loss, resident);
}

// Each frame's total must be that of the tensors whose lives cover it, and the largest the peak.
static void assert_adds_up(int64_t peak) {
    const struct step_window *window = &scene->window;
    int64_t largest = 0;
    for (int i = 0; i < window->frame_count; i++) {
        int64_t sum = 0;
        for (const struct lifetime *life = window->lives; life < window->lives + window->life_count;
             life++)
            if (life->born <= i && (life->died == OUTSIDE || life->died >= i))
                sum += life->tensor->about.bytes;
        assert_int_equal(sum, window->frames[i].bytes[CATEGORY_ACTIVATION]);
        largest = sum > largest ? sum : largest;
    }
    assert_int_equal(largest, peak);
}

static void keeps_the_step_with_the_peak_and_what_outlives_it(void **state) {
    (void)state;
    allocate(100, 1000, "weights", 0);
    const int sizes[] = {10, 30, 20};
    for (int step = 1; step <= 3; step++) {
        allocate(step, sizes[step - 1], "layer", step);
        operate("layer", 0);
        release(step);
    }
    release(100);
    read_scene();
    assert_int_equal(scene->window.frame_count, 1);
    assert_int_equal(scene->window.life_count, 2);
    assert_string_equal(scene->window.lives[0].tensor->about.name, "t2");
    assert_adds_up(1030);
}

static void write_rounds(int rounds, int odd_round) {
    allocate(1, 500, "before", 1);
    operate("before", 0);
    for (int round = 0; round < rounds; round++) {
        int id = 2 + 2 * round;
        allocate(id, round == odd_round ? 70 : 10, "first", 1);
        operate("first", round);
        allocate(id + 1, 20, "second", 1);
        operate("second", round);
        release(id);
        release(id + 1);
    }
    operate("after", 0);
    release(1);
    read_scene();
}

static int rounds_told(void) {
    int rounds = 0;
    for (int i = 0; i < scene->window.frame_count; i++) {
        const struct frame *frame = &scene->window.frames[i];
        if (frame->op[0] == 'f')
            rounds += frame->repeat_times ? frame->repeat_times : 1;
    }
    return rounds;
}

static void folds_rounds_that_repeat(void **state) {
    (void)state;
    write_rounds(MOST_FRAMES, -1);
    assert_int_equal(scene->window.frame_count, 6);
    assert_int_equal(rounds_told(), MOST_FRAMES);
    assert_false(scene->window.partial);
    assert_adds_up(530);
}

static void keeps_a_round_that_differs(void **state) {
    (void)state;
    write_rounds(50, 20);
    assert_int_equal(scene->window.frame_count, 10);
    assert_int_equal(rounds_told(), 50);
    assert_adds_up(590);
}

static void folds_the_towers_of_a_round_together(void **state) {
    (void)state;
    for (int round = 0; round < 10; round++) {
        allocate(round + 1, 10, "first", 1);
        operate("first", 2 * round);
        operate_on_second_tower("second", 2 * round + 1);
        release(round + 1);
    }
    read_scene();
    assert_int_equal(scene->window.frame_count, 4);
    assert_int_equal(rounds_told(), 10);
}

static void folds_bands_and_keeps_their_arithmetic(void **state) {
    (void)state;
    for (int band = 1; band <= 10; band++) {
        allocate(band, 10, "first", 1);
        fprintf(trace,
                "{\"event\":\"op\",\"op\":\"first\",\"phase\":\"forward\",\"band\":%d,"
                "\"bands\":10,\"recomputed_flops\":%d}\n",
                band, band);
        release(band);
    }
    read_scene();
    assert_int_equal(scene->window.frame_count, 2);
    assert_int_equal(rounds_told(), 10);
    assert_int_equal((int)scene->window.frames[0].recomputed_flops, 45);
    assert_int_equal((int)scene->window.frames[1].recomputed_flops, 10);
}

static void shows_the_part_of_a_long_step_that_has_the_peak(void **state) {
    (void)state;
    for (int id = 1; id <= 3 * MOST_FRAMES; id++) {
        allocate(id, id == MOST_FRAMES + 5 ? 99 : 1, "layer", 1);
        release(id);
    }
    read_scene();
    assert_true(scene->window.partial);
    assert_int_equal(scene->window.frame_count, MOST_FRAMES);
    assert_int_equal(scene->window.frames[4].bytes[CATEGORY_ACTIVATION], 99);
    assert_int_equal(scene->reading.summary.allocations, 3 * MOST_FRAMES);
}

static void averages_a_long_run_and_leaves_out_evaluation_losses(void **state) {
    (void)state;
    end_step("infer", 0, 777, 1);
    for (int step = 1; step <= 3 * MOST_POINTS; step++)
        end_step("train", step, step, 100);
    end_step("infer", 3 * MOST_POINTS, 777, 900);
    read_scene();
    const struct run_curve *loss = &scene->history.loss, *resident = &scene->history.resident;
    assert_int_equal(loss->count, 3 * MOST_POINTS / 4);
    for (int i = 0; i < loss->count; i++) {
        const struct point *point = &loss->points[i];
        assert_int_equal(point->last_step, 4 * i + 4);
        assert_true(fabs(point->sum / (double)point->steps - (4 * i + 2.5)) < 1e-9);
        assert_int_equal((int)resident->points[i].largest, i == loss->count - 1 ? 900 : 100);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
        TEST(keeps_the_step_with_the_peak_and_what_outlives_it),
        TEST(folds_rounds_that_repeat),
        TEST(keeps_a_round_that_differs),
        TEST(folds_the_towers_of_a_round_together),
        TEST(folds_bands_and_keeps_their_arithmetic),
        TEST(shows_the_part_of_a_long_step_that_has_the_peak),
        TEST(averages_a_long_run_and_leaves_out_evaluation_losses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
