// Each picture's hash, and classes that are called by numbers.
#include <string.h>

#include "tests/data/datasets.h"

static struct dataset_request request_for(const char *name) {
    return (struct dataset_request){.path = scratch_path(name), .shape = {1, 1, 1}};
}

static void a_hash_follows_the_bytes_past_unusable_files(void **state) {
    (void)state;
    scratch_shade("hashed/a/0.pgm", 1);
    scratch_text("hashed/a/1.pgm", "P5 2 2 255 x");
    scratch_shade("hashed/a/2.pgm", 2);
    scratch_shade("hashed/b/copy.pgm", 1);
    struct dataset_request request = request_for("hashed");
    request.skip_unusable = true;
    struct dataset *dataset = prepared(request);
    assert_int_equal(dataset->examples, 3);
    assert_int_equal(dataset->hashes[0], dataset->hashes[2]);
    assert_int_not_equal(dataset->hashes[0], dataset->hashes[1]);
    dataset_close(dataset);
}

// Records straddle the pieces in which the file is read. Their labels are not hashed.
static void records_hash_alike_wherever_they_lie(void **state) {
    (void)state;
    enum { COUNT = 40, RECORD = 3073 };
    static uint8_t bytes[COUNT][RECORD];
    for (int record = 0; record < COUNT; record++) {
        uint64_t seed = (uint64_t)(record % 7) << 32;
        bytes[record][0] = (uint8_t)(record % 10);
        for (int at = 1; at < RECORD; at++)
            bytes[record][at] = (uint8_t)draw_integer(&seed, 0, 255);
    }
    struct dataset *dataset = prepared((struct dataset_request){
        .path = scratch_bytes("data_batch_1.bin", bytes, sizeof bytes), .shape = {32, 32, 3}});
    for (int one = 0; one < COUNT; one++)
        for (int other = 0; other < COUNT; other++)
            assert_int_equal(dataset->hashes[one] == dataset->hashes[other], one % 7 == other % 7);
    dataset_close(dataset);
}

static void assert_labels(struct dataset_request request, const char *expected) {
    struct dataset *dataset = prepared(request);
    const char *labels = "";
    for (int64_t example = 0; example < dataset->examples; example++)
        labels = formatted("%s%d ", labels, dataset_label(dataset, example));
    assert_string_equal(labels, expected);
    dataset_close(dataset);
}

static void numbered_folders_go_by_value(void **state) {
    (void)state;
    scratch_shade("numbered/03/0.pgm", 0);
    scratch_shade("numbered/10/0.pgm", 0);
    scratch_shade("numbered/2/0.pgm", 0);
    struct dataset_request request = request_for("numbered");
    assert_labels(request, "1 2 0 ");
    request.classes = 12;
    assert_labels(request, "3 10 2 ");
    request.classes = request.earlier_name_count = 3;
    request.earlier_names = (const char *[]){"03", "10", "2"};
    assert_labels(request, "0 1 2 ");
    request.class_name_count = 3;
    request.class_names = (const char *[]){"10", "2", "3"};
    assert_labels(request, "2 0 1 ");
}

static void the_labels_of_arrays_match_numbered_classes(void **state) {
    (void)state;
    scratch_bytes("a-images-idx3-ubyte", "\0\0\10\3\0\0\0\3\0\0\0\1\0\0\0\1xyz", 19);
    scratch_bytes("a-labels-idx1-ubyte", "\0\0\10\1\0\0\0\3\1\2\12", 11);
    struct dataset_request request = request_for("a-images-idx3-ubyte");
    request.classes = request.class_name_count = 3;
    request.class_names = (const char *[]){"1", "10", "2"};
    assert_labels(request, "0 2 1 ");
    request.class_names = (const char *[]){"0", "1", "2"};
    assert_data_refused(request, "label 10");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hash_follows_the_bytes_past_unusable_files),
        cmocka_unit_test(records_hash_alike_wherever_they_lie),
        cmocka_unit_test(numbered_folders_go_by_value),
        cmocka_unit_test(the_labels_of_arrays_match_numbered_classes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
