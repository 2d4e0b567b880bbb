// IDX, CIFAR-10, safetensors and synthetic.
#include <string.h>

#include "tests/data/datasets.h"

static const uint8_t idx_images[] = {0, 0, 8, 3, 0, 0, 0, 3, 0, 0, 0,
                                     1, 0, 0, 0, 2, 1, 3, 5, 7, 9, 11};
static const uint8_t idx_labels[] = {0, 0, 8, 1, 0, 0, 0, 3, 2, 0, 4};

static struct dataset_request idx_folder(const char *name) {
    scratch_bytes(formatted("%s/train-images-idx3-ubyte", name), idx_images, sizeof idx_images);
    scratch_bytes(formatted("%s/train-labels-idx1-ubyte", name), idx_labels, sizeof idx_labels);
    return (struct dataset_request){.path = scratch_path(name), .shape = {1, 2, 1}};
}

static void idx_is_the_same_gzipped_or_not(void **state) {
    (void)state;
    struct dataset_request request = idx_folder("idx");
    uint64_t plain = fingerprint_of(request);
    assert_int_equal(
        shell("cd \"$SCRATCH/idx\" && gzip * && cp train-images* t10k-images-idx3-ubyte.gz").status,
        0);
    struct dataset *dataset = prepared(request);
    assert_true(dataset->fingerprint == plain && dataset->has_test_files);
    assert_string_equal(dataset_describe(dataset).text, "3 images in 5 classes");
    uint8_t row[3];
    read_into(dataset, 1, row);
    assert_memory_equal(row, "\5\7", 2);
    assert_int_equal(dataset_label(dataset, 2), 4);
    dataset_close(dataset);

    request.purpose = FOR_EVALUATION;
    assert_data_refused(request, "t10k-labels-idx1-ubyte: No such file");

    request.path = scratch_path("idx/train-images-idx3-ubyte.gz");
    request.shape = (struct shape){1, 1, 3};
    dataset = prepared(request);
    read_into(dataset, 2, row);
    assert_memory_equal(row, "\12\12\12", 3);
    dataset_close(dataset);
    request.resize = INPUT_REFUSE;
    assert_data_refused(request, "resize=refuse");
}

static void bad_idx_is_named(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"truncate -s -1 *images*", "images-idx3-ubyte: the file is cut short"},
        {"truncate -s -1 *labels*", "labels-idx1-ubyte: the file is cut short"},
        {"truncate -s +1 *labels*", "longer than its header"},
        {"gzip *images* && truncate -s -12 *.gz", "ubyte.gz: the file is cut short"},
        {"gzip *images* && truncate -s -8 *.gz && truncate -s +8 *.gz", "damaged"},
        {"echo '<html>' > train-images-idx3-ubyte", "not an IDX file"},
        {"cp *labels* *images*", "does not hold images"},
        {"printf '\\0\\0\\10\\1\\0\\0\\0\\1\\0' > train-labels-idx1-ubyte", "has 1 labels, but"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct dataset_request request = idx_folder(formatted("bad%zu", index));
        assert_int_equal(shell("cd '%s' && %s", request.path, cases[index][0]).status, 0);
        assert_data_refused(request, cases[index][1]);
    }
    struct dataset_request request = idx_folder("few");
    request.classes = 4;
    assert_data_refused(request, "labels-idx1-ubyte: record 2 (counting from 0) has label 4");
}

static void cifar_planes_become_pixels(void **state) {
    (void)state;
    enum { AREA = 32 * 32 };
    uint8_t records[2][1 + 3 * AREA] = {{0}, {1}};
    scratch_bytes("cifar/data_batch_1.bin", records, sizeof records);
    for (int channel = 0; channel < 3; channel++)
        records[1][1 + channel * AREA + 33] = (uint8_t)(10 + channel);
    scratch_bytes("cifar/data_batch_2.bin", records, sizeof records);
    scratch_bytes("cifar/test_batch.bin", records, sizeof records - 1);
    scratch_text("cifar/batches.meta.txt", "ship\r\ntruck \r\n\r\n");

    struct dataset_request request = {.path = scratch_path("cifar"), .shape = {32, 32, 3}};
    struct dataset *dataset = prepared(request);
    assert_int_equal(dataset->rows, 4);
    assert_string_equal(dataset->class_names[dataset_label(dataset, 3)], "truck");
    uint8_t pixels[AREA][3];
    read_into(dataset, 3, pixels);
    assert_memory_equal(pixels[33], "\12\13\14", 3);
    dataset_close(dataset);
    request.purpose = FOR_EVALUATION;
    assert_data_refused(request, "test_batch.bin: is cut short");
    records[1][0] = 200;
    scratch_bytes("cifar/test_batch.bin", records, sizeof records);
    assert_data_refused(request, "test_batch.bin: record 1 (counting from 0) has label 200");
}

static void cifar_100_gives_its_fine_labels(void **state) {
    (void)state;
    enum { AREA = 32 * 32 };
    uint8_t records[2][2 + 3 * AREA] = {{19, 29}, {11, 99}};
    records[1][2] = 7;
    records[1][2 + 3 * AREA - 1] = 9;
    scratch_bytes("hundred/test.bin", records, sizeof records[0]);
    const char *paths[] = {scratch_bytes("hundred/train.bin", records, sizeof records),
                           scratch_path("hundred")};
    for (int index = 0; index < 2; index++) {
        struct dataset *dataset =
            prepared((struct dataset_request){.path = paths[index], .shape = {32, 32, 3}});
        assert_string_equal(dataset_describe(dataset).text, "2 images in 100 classes");
        assert_int_equal(dataset_label(dataset, 0), 29);
        assert_int_equal(dataset->has_test_files, index);
        uint8_t pixels[AREA][3];
        read_into(dataset, 1, pixels);
        assert_true(pixels[0][0] == 7 && pixels[AREA - 1][2] == 9);
        dataset_close(dataset);
    }
}

static void safetensors_has_bytes_floats_and_bags(void **state) {
    (void)state;
    struct dataset_request request = {.path = "tests/data/fixtures/bags.safetensors",
                                      .shape = {2, 2, 3}};
    assert_data_refused(request, "no bag layer");
    request.bags = true;
    struct dataset *dataset = prepared(request);
    assert_string_equal(dataset_describe(dataset).text, "3 images in 2 bags in 3 classes");
    assert_int_equal(dataset->largest_example, 2);
    assert_int_equal(dataset_first_row(dataset, 1), 2);
    uint8_t bytes[12];
    read_into(dataset, 1, bytes);
    assert_memory_equal(bytes, ((uint8_t[]){12, 16, 20, 13, 17, 21, 14, 18, 22, 15, 19, 23}), 12);
    dataset_close(dataset);

    request.path = "tests/data/fixtures/floats.safetensors";
    assert_data_refused(request, "no 'bags'");
    request.bags = false;
    dataset = prepared(request);
    assert_int_equal(dataset->type, TLY_F32);
    float floats[12];
    read_into(dataset, 1, floats);
    for (int index = 0; index < 12; index++)
        assert_true(floats[index] == (float)bytes[index] / 4 - 2);
    dataset_close(dataset);
    request.shape.width = 4;
    assert_data_refused(request, "floats are not resized");
}

static void synthetic_is_seeded_and_any_size(void **state) {
    (void)state;
    struct dataset_request request = {
        .path = "synthetic", .shape = {3, 3, 3}, .batch = 50, .classes = 4};
    uint8_t rows[3][27];
    for (int index = 0; index < 3; index++) {
        request.seed = (uint64_t)index / 2;
        struct dataset *dataset = prepared(request);
        read_into(dataset, 7, rows[index]);
        int64_t counts[4];
        dataset_count_classes(dataset, counts);
        for (int class_index = 0; class_index < 4; class_index++)
            assert_in_range(counts[class_index], 90, 160);
        dataset_close(dataset);
    }
    assert_memory_equal(rows[0], rows[1], 27);
    assert_memory_not_equal(rows[0] + 24, rows[2] + 24, 3);

    request.shape = (struct shape){2000000000, 2000000000, 3};
    request.batch = 4000000000;
    request.bags = true;
    struct dataset *dataset = prepared(request);
    assert_int_equal(dataset->largest_example, request.batch);
    assert_int_equal(dataset->index_bytes + dataset->decoder_bytes, 0);
    dataset_close(dataset);
}

// [N, C, H, W] in the file, and channels last in a row.
static void features_are_read_in_any_order(void **state) {
    (void)state;
    enum { ROWS = 6, CHANNELS = 1500 };
    for (int width = 1; width <= 3; width += 2) {
        int count = ROWS * CHANNELS * width;
        const char *header = formatted(
            "{\"images\":{\"dtype\":\"F32\",\"shape\":[%d,%d,1,%d],\"data_offsets\":[0,%d]}}", ROWS,
            CHANNELS, width, 4 * count);
        FILE *file = fopen(scratch_text("features.safetensors", ""), "wb");
        fwrite(&(uint64_t){strlen(header)}, 8, 1, file);
        fputs(header, file);
        for (int at = 0; at < count; at++)
            fwrite(&(float){(float)at}, 4, 1, file);
        fclose(file);
        struct dataset *dataset =
            prepared((struct dataset_request){.path = scratch_path("features.safetensors"),
                                              .purpose = FOR_PREDICTION,
                                              .shape = {1, width, CHANNELS},
                                              .bags = true});
        struct cursor cursor = {0};
        assert_ok(work_buffer_reserve(cursor_bytes(dataset), &cursor.buffer));
        for (int turn = 0; turn < ROWS; turn++) {
            int row = (turn + 2) % ROWS;
            float values[CHANNELS * 3];
            assert_ok(dataset_read(dataset, PART_IMAGE, dataset_piece(dataset, row),
                                   (struct span){0, 1}, &cursor, values));
            for (int at = 0; at < CHANNELS * width; at++)
                assert_int_equal(values[at],
                                 (row * CHANNELS + at % CHANNELS) * width + at / CHANNELS);
        }
        work_buffer_release(&cursor.buffer);
        dataset_close(dataset);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idx_is_the_same_gzipped_or_not),
        cmocka_unit_test(bad_idx_is_named),
        cmocka_unit_test(cifar_planes_become_pixels),
        cmocka_unit_test(cifar_100_gives_its_fine_labels),
        cmocka_unit_test(features_are_read_in_any_order),
        cmocka_unit_test(safetensors_has_bytes_floats_and_bags),
        cmocka_unit_test(synthetic_is_seeded_and_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
