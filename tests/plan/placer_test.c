#include "tests/support/test.h"

#include <stdbool.h>
#include <string.h>

#include "base/arithmetic.h"
#include "plan/placer.h"

enum { MOST = 20000, EFFORT = 30000000 };
static struct placed_buffer buffers[MOST];

static bool live_together(const struct placed_buffer *a, const struct placed_buffer *b) {
    return a->first <= b->last && b->first <= a->last;
}

static int64_t live_peak(int count) {
    static int64_t change[MOST + 1];
    memset(change, 0, sizeof change);
    for (int i = 0; i < count; i++) {
        change[buffers[i].first] += buffers[i].bytes;
        change[buffers[i].last + 1] -= buffers[i].bytes;
    }
    int64_t live = 0, peak = 0;
    for (int time = 0; time < MOST; time++)
        peak = size_max(peak, live += change[time]);
    return peak;
}

// Places the buffers, checks the answer pair by pair, and returns the arena's size.
static int64_t placed(int count, int64_t effort) {
    int64_t arena = -1, top = 0;
    assert_ok(place(buffers, count, effort, &arena));
    for (const struct placed_buffer *a = buffers; a < buffers + count; a++) {
        assert_true(a->offset >= 0 && a->offset % 64 == 0);
        top = size_max(top, a->offset + a->bytes);
        for (const struct placed_buffer *b = buffers; b < a; b++)
            if (a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes)
                assert_false(live_together(a, b));
    }
    assert_int_equal(arena, top);
    return arena;
}

static void draw_buffers(uint64_t *seed, int count, int times, int sizes) {
    for (int i = 0; i < count; i++) {
        int first = (int)draw_integer(seed, 0, times);
        buffers[i] =
            (struct placed_buffer){first, first + (int)draw_integer(seed, 0, 4 + times / 8),
                                   64 * draw_integer(seed, 0, sizes), -1};
    }
}

static void answers_are_valid_repeatable_and_helped_by_effort(void **state) {
    (void)state;
    uint64_t seed = 1;
    int helped = 0;
    for (int count = 0; count < 120; count++) {
        draw_buffers(&seed, count, (int)draw_integer(&seed, 0, 100), 500);
        int64_t greedy = placed(count, 0), searched = placed(count, EFFORT / 30);
        assert_in_range(searched, live_peak(count), greedy);
        helped += searched < greedy;
        struct placed_buffer before[120];
        memcpy(before, buffers, sizeof before);
        placed(count, EFFORT / 30);
        for (int i = 0; i < count; i++)
            assert_int_equal(before[i].offset, buffers[i].offset);
    }
    assert_true(helped > 10);
}

// Drops the buffers in every order; one of the orders gives the smallest arena.
static int64_t smallest_arena(struct placed_buffer *all, int dropped, int count) {
    int64_t best = dropped == count ? 0 : TOO_LARGE;
    for (int i = dropped; i < count; i++) {
        struct placed_buffer next = all[i];
        all[i] = all[dropped];
        next.offset = 0;
        for (int j = 0; j < dropped; j++)
            if (live_together(&next, &all[j]))
                next.offset = size_max(next.offset, all[j].offset + all[j].bytes);
        all[dropped] = next;
        best = size_min(
            best, size_max(next.offset + next.bytes, smallest_arena(all, dropped + 1, count)));
        all[dropped] = all[i];
        all[i] = next;
    }
    return best;
}

static void small_problems_get_the_smallest_arena(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 300; round++) {
        draw_buffers(&seed, 7, 8, 12);
        int64_t arena = placed(7, EFFORT / 30);
        assert_int_equal(arena, smallest_arena(buffers, 0, 7));
    }
}

// Stacks random blocks without a gap until the skyline is level, so a perfect answer exists.
static int cut_rectangle(uint64_t *seed, int64_t ceiling) {
    enum { TIMES = 40 };
    int64_t heights[TIMES] = {0};
    for (int count = 0;; count++) {
        int first = 0;
        for (int time = 0; time < TIMES; time++)
            first = heights[time] < heights[first] ? time : first;
        if (heights[first] == ceiling)
            return count;
        int last = first, wanted = (int)draw_integer(seed, 1, 12);
        while (last + 1 < TIMES && last - first < wanted && heights[last + 1] == heights[first])
            last++;
        int64_t bytes = size_min(64 * draw_integer(seed, 1, 8), ceiling - heights[first]);
        buffers[count] = (struct placed_buffer){first, last, bytes, -1};
        for (int time = first; time <= last; time++)
            heights[time] += bytes;
    }
}

static void a_shuffled_jigsaw_is_put_back_together(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < 8; round++) {
        int count = cut_rectangle(&seed, 64 * 50);
        assert_true(placed(count, EFFORT) <= 64 * 52);
    }
}

// Each layer keeps its output for the way back, hands a gradient on, and has a workspace each way.
static int draw_training_step(uint64_t *seed, int layers) {
    int count = 0;
    for (int forward = 0; forward < layers; forward++) {
        int backward = 2 * layers - 1 - forward, readers = (int)draw_integer(seed, 1, 3);
        int64_t bytes = 64 * draw_integer(seed, 1, 4000);
        buffers[count++] = (struct placed_buffer){forward, backward, bytes, -1};
        buffers[count++] = (struct placed_buffer){backward - readers, backward, bytes, -1};
        buffers[count++] =
            (struct placed_buffer){forward, forward, 64 * draw_integer(seed, 0, 900), -1};
        buffers[count++] =
            (struct placed_buffer){backward, backward, 64 * draw_integer(seed, 0, 900), -1};
    }
    return count;
}

static void training_steps_stay_near_their_live_peak(void **state) {
    (void)state;
    uint64_t seed = 4;
    static const int depths[] = {3, 5, 8, 20, 50, 200, MOST / 4};
    for (size_t i = 0; i < COUNT_OF(depths); i++) {
        int count = draw_training_step(&seed, depths[i]);
        assert_true(placed(count, EFFORT) * 100 <= live_peak(count) * 101);
    }
}

static void sizes_too_large_to_add_saturate(void **state) {
    (void)state;
    struct placed_buffer huge[] = {{0, 1, TOO_LARGE / 2 + 1, 0}, {1, 2, TOO_LARGE / 2 + 1, 0}};
    int64_t arena;
    assert_ok(place(huge, 2, EFFORT, &arena));
    assert_int_equal(arena, TOO_LARGE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_are_valid_repeatable_and_helped_by_effort),
        cmocka_unit_test(small_problems_get_the_smallest_arena),
        cmocka_unit_test(a_shuffled_jigsaw_is_put_back_together),
        cmocka_unit_test(training_steps_stay_near_their_live_peak),
        cmocka_unit_test(sizes_too_large_to_add_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
