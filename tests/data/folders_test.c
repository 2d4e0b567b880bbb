#include <string.h>

#include "tests/data/datasets.h"

static struct dataset_request folder(const char *name) {
    return (struct dataset_request){.path = scratch_path(name), .shape = {1, 1, 1}};
}

// Each picture's shade, with a colon and the class after each example.
static const char *contents(struct dataset_request request) {
    struct dataset *dataset = prepared(request);
    const char *text = "";
    for (int64_t example = 0, row = 0; example < dataset->examples; example++) {
        for (char shade = 0; row < dataset_first_row(dataset, example + 1); row++) {
            read_into(dataset, row, &shade);
            text = formatted("%s%c", text, shade);
        }
        text = formatted("%s:%d ", text, dataset_label(dataset, example));
    }
    dataset_close(dataset);
    return text;
}

static void finds_pictures_as_people_keep_them(void **state) {
    (void)state;
    scratch_shade("kept/10/b \"é\" \xFF.JPG", 'b');
    scratch_shade("kept/10/a.png", 'a');
    scratch_shade("kept/10/a/deeper.Jpeg", 'c');
    scratch_shade("kept/2/no extension", 'd');
    scratch_shade("elsewhere/linked.png", 'e');
    scratch_text("kept/2/._resource.jpg", "junk");
    scratch_text("kept/2/notes.txt", "junk");
    scratch_text("kept/.git/object.jpg", "junk");
    assert_int_equal(
        shell("cd \"$SCRATCH/kept\" && ln -s . 2/self && ln -s ../.. 2/up && ln -s ../10 2/across "
              "&& ln -s ../2 10/back && ln -s ../elsewhere z && ln -s ../kept ../elsewhere/root")
            .status,
        0);
    assert_string_equal(contents(folder("kept")), "a:0 b:0 c:0 d:1 e:2 ");

    struct dataset *dataset = prepared(folder("kept"));
    assert_string_equal(dataset->class_names[2], "z");
    assert_int_equal(dataset->summary.other_files, 1);
    assert_string_equal(dataset_row_name(dataset, 0).text, scratch_path("kept/10/a.png"));
    dataset_close(dataset);
}

static void collect(void *context, const char *message) {
    *(const char **)context = formatted("%s%s\n", *(const char **)context, message);
}

static void reports_every_unusable_file(void **state) {
    (void)state;
    scratch_shade("mixed/a/good.png", 'a');
    scratch_shade("mixed/b/good.png", 'b');
    scratch_shade("mixed/loose.png", 'c');
    scratch_text("mixed/a/empty.jpg", "");
    scratch_text("mixed/b/scan.TIF", "II*");
    size_t size = 0;
    const char *jpeg = file_contents("tests/data/fixtures/large.jpg", &size);
    scratch_bytes("mixed/a/cut.jpg", jpeg, size - 100); // its header is sound

    const char *messages = "";
    struct dataset_request request = folder("mixed");
    request.on_unusable = collect;
    request.context = &messages;
    assert_data_refused(request, "4 files cannot be used");
    assert_contains(messages, "loose.png: is not in a class folder");
    assert_contains(messages, "empty.jpg: the file is empty");
    assert_contains(messages, "scan.TIF: the picture is damaged");
    assert_contains(messages, "cut.jpg: the picture is cut short");
    request.skip_unusable = true;
    assert_string_equal(contents(request), "a:0 b:1 ");
}

static void refuses_what_is_not_classes(void **state) {
    (void)state;
    scratch_shade("splits/train/cat/1.png", 1);
    scratch_shade("splits/Val/cat/1.png", 1);
    assert_data_refused(folder("splits"), "not classes");
    assert_data_refused(folder("splits/train/cat"), "no class folders");
    assert_data_refused(folder("splits/train/cat/1.png"), "is not data");
    assert_data_refused(folder("absent"), "No such file");
    scratch_text("splits/train/bat/notes.txt", "");
    struct dataset_request request = folder("splits/train");
    assert_data_refused(request, "'bat' has no usable pictures");
    request.classes = 1;
    assert_data_refused(request, "has 2 classes");
}

static void matches_classes_by_name(void **state) {
    (void)state;
    scratch_shade("named/ant/1.png", 'a');
    scratch_shade("named/cat/1.png", 'c');
    struct dataset_request request = folder("named");
    request.class_names = (const char *[]){"cat", "bee", "ant"};
    request.class_name_count = 3;
    assert_string_equal(contents(request), "a:2 c:0 ");
    request.class_name_count = 2;
    assert_data_refused(request, "'ant' is not one of");

    scratch_shade("latin/caf\xE9/1.png", 'l');
    request.path = scratch_path("latin");
    request.class_names = (const char *[]){"caf", "caf\uFFFD"};
    assert_string_equal(contents(request), "l:1 ");
    scratch_shade("latin/caf\xEA/1.png", 'm');
    request.class_names = (const char *[]){"caf\uFFFD", "caf\uFFFD"};
    assert_string_equal(contents(request), "l:0 m:1 ");

    scratch_shade("mac/O\u0308dem/1.png", 'o');
    request.path = scratch_path("mac");
    request.class_names = (const char *[]){"other", "\u00F6dem"};
    assert_string_equal(contents(request), "o:1 ");
}

static void groups_bags(void **state) {
    (void)state;
    const char *first = scratch_shade("bags/x/one/1.png", 'a');
    const char *second = scratch_shade("bags/x/one/2.png", 'b');
    scratch_shade("bags/x/one/more/1.png", 'c');
    scratch_shade("bags/y/one/1.png", 'd');
    struct dataset_request request = folder("bags");
    request.bags = true;
    assert_string_equal(contents(request), "abc:0 d:1 ");
    request.purpose = FOR_PREDICTION;
    assert_string_equal(contents(request), "ab:0 c:0 d:0 ");

    request.path = second;
    request.more_paths = (const char *[]){first, scratch_path("bags/y/")};
    request.more_path_count = 2;
    assert_string_equal(contents(request), "ba:0 d:0 ");
    struct dataset *dataset = prepared(request);
    assert_string_equal(dataset_example_name(dataset, 1).text, scratch_path("bags/y/one"));
    dataset_close(dataset);
}

static void the_fingerprint_follows_contents_not_place(void **state) {
    (void)state;
    const char *const places[] = {"here", "there"};
    for (int index = 0; index < 2; index++) {
        scratch_shade(formatted("%s/a/1.png", places[index]), 1);
        scratch_shade(formatted("%s/b/1.png", places[index]), 2);
    }
    assert_true(fingerprint_of(folder("here")) == fingerprint_of(folder("there")));
    scratch_shade("there/a/1.png", 2);
    scratch_shade("there/b/1.png", 1);
    assert_true(fingerprint_of(folder("here")) != fingerprint_of(folder("there")));
}

static tly_status label_by_name(const void *context, const char *picture_path, float *row) {
    (void)context;
    *row = (float)strrchr(picture_path, '/')[1];
    return TLY_OK;
}

static void a_labeller_takes_a_list(void **state) {
    (void)state;
    scratch_shade("listed/images/p.png", 1);
    const char *whole_path = scratch_shade("listed/q.png", 2);
    scratch_text("listed/list.txt", formatted("%s\r\n\r\nimages/p.png \r\n", whole_path));
    struct dataset_request request = folder("listed/list.txt");
    request.labels = (struct wanted_labels){LABEL_FILES, 1,
                                            .labeller = &(struct labeller){.read = label_by_name}};
    struct dataset *dataset = prepared(request);
    assert_int_equal(dataset->rows, 2);
    float label = 0;
    assert_ok(dataset_read_label(dataset, 1, &label));
    assert_true(label == 'p');
    dataset_close(dataset);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_pictures_as_people_keep_them),
        cmocka_unit_test(reports_every_unusable_file),
        cmocka_unit_test(refuses_what_is_not_classes),
        cmocka_unit_test(matches_classes_by_name),
        cmocka_unit_test(groups_bags),
        cmocka_unit_test(the_fingerprint_follows_contents_not_place),
        cmocka_unit_test(a_labeller_takes_a_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
