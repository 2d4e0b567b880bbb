// Overlap, suppression and average precision, on cases worked out by hand.
#include <math.h>

#include "tasks/boxes/boxes.h"
#include "tests/support/test.h"

static struct detections list;

static struct box square_at(float x) {
    return (struct box){x, 0.5F, 0.2F, 0.2F};
}

static void offer(float x, int32_t class_index, float probability) {
    detections_offer(&list, (struct detection){square_at(x), class_index, probability});
}

static int empty_list(void **state) {
    (void)state;
    list.count = 0;
    list.threshold = 0.1F;
    return 0;
}

static void overlap_is_intersection_over_union(void **state) {
    (void)state;
    assert_float_equal(box_overlap(square_at(0.3F), square_at(0.3F)), 1, 1e-6);
    assert_float_equal(box_overlap(square_at(0.3F), square_at(0.4F)), 1.0 / 3, 1e-6);
    assert_true(box_overlap(square_at(0.3F), square_at(0.6F)) == 0);
    assert_true(box_overlap(square_at(0.3F), (struct box){0.3F, 0.5F, -0.2F, -0.2F}) == 0);
}

static void suppression_works_within_a_class_and_only_by_kept_boxes(void **state) {
    (void)state;
    offer(0.40F, 0, 0.7F); // overlaps only the next, which is dropped
    offer(0.35F, 0, 0.8F);
    offer(0.30F, 0, 0.9F);
    offer(0.30F, 1, 0.6F);
    offer(0.80F, 0, 0.1F);
    offer(NAN, 0, 0.95F);
    detections_suppress(&list, 0.45F);
    assert_int_equal(list.count, 3);
    assert_true(list.items[0].probability == 0.9F && list.items[1].probability == 0.7F);
    assert_int_equal(list.items[2].class_index, 1);
}

static void a_flood_of_boxes_leaves_the_likeliest(void **state) {
    (void)state;
    enum { OFFERED = 3 * MOST_CANDIDATES };
    for (int i = 0; i < OFFERED; i++) {
        int rank = (int)((int64_t)i * 7919 % OFFERED);
        offer(0.5F, rank, 1 - (float)rank / OFFERED);
    }
    detections_suppress(&list, 0.45F);
    assert_int_equal(list.count, MOST_BOXES);
    for (int i = 0; i < list.count; i++)
        assert_int_equal(list.items[i].class_index, i);
}

static void average_precision_follows_the_envelope(void **state) {
    struct guess items[6];
    struct guesses guesses = {items, 0};
    struct class_score by_class[3] = {0};
    struct labelled_box labels[MOST_BOXES] = {{0, square_at(0.2F)}, {0, square_at(0.7F)}};
    offer(0.21F, 0, 0.9F); // right
    offer(0.19F, 0, 0.8F); // the same object again
    offer(0.70F, 0, 0.5F); // right
    offer(0.70F, 2, 0.4F); // a class without labels
    precision_add(&guesses, &list, labels, by_class);
    empty_list(state);
    labels[2] = (struct labelled_box){1, square_at(0.45F)};
    offer(0.30F, 0, 0.7F); // overlaps by a third
    offer(0.70F, 0, 0.6F); // right
    precision_add(&guesses, &list, labels, by_class);
    precision_finish(&guesses, by_class, 3);

    // Right at ranks 1, 4 and 5, of 4 labels: precisions 1, 2/4 raised to 3/5, and 3/5.
    assert_int_equal(by_class[0].count, 4);
    assert_float_equal(by_class[0].auc, (1 + 0.6 + 0.6) / 4, 1e-6);
    assert_true(by_class[1].auc == 0);
    struct scores scores = {.classes = 3, .by_class = by_class};
    assert_float_equal(box_task.accuracy(&scores), 0.55 / 2, 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overlap_is_intersection_over_union),
        cmocka_unit_test_setup(suppression_works_within_a_class_and_only_by_kept_boxes, empty_list),
        cmocka_unit_test_setup(a_flood_of_boxes_leaves_the_likeliest, empty_list),
        cmocka_unit_test_setup(average_precision_follows_the_envelope, empty_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
