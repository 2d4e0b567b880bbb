#include "tasks/boxes/boxes.h"
#include "tests/support/test.h"

static struct labelled_box labels[MOST_BOXES];

static void boxes_are_read_clipped_or_skipped(void **state) {
    (void)state;
    int64_t skipped = 0;
    const char *text = "\xEF\xBB\xBF"
                       "2 0.5 0.25 0.5 0.125\r\n\r\n1 .5 .5 0 .2\r\n 0.0\t.875 5e-1 .5 1 ";
    assert_ok(labels_read(scratch_text("a.txt", text), 3, labels, &skipped));
    const struct labelled_box expected[] = {{2, {0.5F, 0.25F, 0.5F, 0.125F}},
                                            {0, {0.8125F, 0.5F, 0.375F, 1}}};
    assert_int_equal(labelled_box_count(labels), 2);
    assert_memory_equal(labels, expected, sizeof expected);
    assert_int_equal(skipped, 1);
}

static void bad_labels_name_their_file_and_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"3 .5 .5 .1 .1", "class 3 is not one of the model's, which go from 0 to 2"},
        {"-1 .5 .5 .1 .1", "class -1"},
        {"0.5 .5 .5 .1 .1", "class 0.5"},
        {"0 320 240 10 10", "outside the picture: its x"},
        {"0 .5 .5 .1 -.1", "outside the picture: its height"},
        {"0 .5 .5 .1", "five numbers"},
        {"0 .5 .5 .1 .1 .9", "five numbers"},
        {"0 0,5 0,5 0,1 0,1", "'0,5' is not a number"},
        {"0 nan .5 .1 .1", "'nan' is not a number"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = scratch_text("b.txt", formatted("0 .5 .5 .1 .1\n%s\n", cases[i][0]));
        assert_status(labels_read(path, 3, labels, &(int64_t){0}), TLY_INVALID);
        assert_contains(tly_error(), "b.txt:2: ");
        assert_contains(tly_error(), cases[i][1]);
    }
    const char *crowd = "";
    for (int i = 0; i <= MOST_BOXES; i++)
        crowd = formatted("%s0 .5 .5 1 1\n", crowd);
    assert_status(labels_read(scratch_text("c.txt", crowd), 3, labels, &(int64_t){0}), TLY_INVALID);
    assert_contains(tly_error(), "c.txt:513: a picture may have at most 512 boxes");
}

static void label_files_are_found_where_people_keep_them(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"one/images/a.b.JPG", "one/labels/a.b.txt"},
        {"voc/JPEGImages/a.jpg", "voc/labels/a.txt"},
        {"images/set/images/train/a.png", "images/set/labels/train/a.txt"},
        {"images/beside/a.jpeg", "images/beside/a.txt"},
    };
    struct box_labels source;
    box_labels_start(&source, 4);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scratch_text(cases[i][1], formatted("%zu .5 .5 1 1", i));
        assert_ok(source.labeller.read(&source, scratch_path(cases[i][0]), (float *)labels));
        assert_int_equal((size_t)labels[0].class_index, i);
    }
    assert_status(source.labeller.read(&source, scratch_path("lone.jpg"), (float *)labels),
                  TLY_INVALID);
    assert_contains(tly_error(), "lone.jpg: it has no label file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boxes_are_read_clipped_or_skipped),
        cmocka_unit_test(bad_labels_name_their_file_and_line),
        cmocka_unit_test(label_files_are_found_where_people_keep_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
