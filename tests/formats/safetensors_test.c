#include "formats/safetensors.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "formats/checkpoint.h"
#include "tests/support/test.h"

static const char *file_of(const char *header, const void *values, size_t bytes) {
    char all[1024] = {0};
    uint64_t length = strlen(header);
    memcpy(all, &length, sizeof length);
    snprintf(all + sizeof length, sizeof all - sizeof length, "%s", header);
    if (values)
        memcpy(all + sizeof length + length, values, bytes);
    return scratch_bytes("file.safetensors", all, sizeof length + length + bytes);
}

#define TENSOR(name, type, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void converts_every_floating_type(void **state) {
    (void)state;
    struct {
        double doubles[2];
        uint16_t halves[5], brains[3];
    } stored = {{0.1, -3}, {0x3C00, 0xC100, 0x0001, 0x7BFF, 0xFC00}, {0x3F80, 0xC020, 0x3E00}};
    const char *header = "{" TENSOR("b", "BF16", "3", "26,32") "," TENSOR(
        "h", "F16", "5", "16,26") "," TENSOR("d", "F64", "2", "0,16") "}";
    const float expected[] = {0.1F, -3, 1, -2.5F, 0x1p-24F, 65504, -INFINITY, 1, -2.5F, 0.125F};
    struct safetensors file;
    assert_ok(safetensors_open(file_of(header, &stored, sizeof stored), &file));
    float values[COUNT_OF(expected)];
    assert_ok(safetensors_read_floats(&file, &file.tensors[0], 0, 2, values));
    assert_ok(safetensors_read_floats(&file, &file.tensors[1], 0, 5, values + 2));
    assert_ok(safetensors_read_floats(&file, &file.tensors[2], 0, 3, values + 7));
    assert_memory_equal(values, expected, sizeof expected);
    safetensors_close(&file);
}

static void reads_back_what_it_wrote(void **state) {
    (void)state;
    enum { COUNT = 3000 };
    int32_t numbers[COUNT];
    for (int index = 0; index < COUNT; index++)
        numbers[index] = 7 - index;
    const struct stored_tensor tensors[] = {
        {.name = "none", .type = STORED_F32, .rank = 2, .shape = {4, 0}},
        {.name = "scalar \"é\"", .type = STORED_F32},
        {.name = "numbers", .type = STORED_I32, .rank = 2, .shape = {3, COUNT / 3}},
    };
    const char *path = scratch_path("written.safetensors");
    json_t *metadata = json_pack("{s:s}", "step", "7");
    FILE *stream = fopen(path, "wb");
    assert_ok(safetensors_write_header(stream, path, tensors, COUNT_OF(tensors), metadata));
    assert_int_equal(ftell(stream) % 8, 0);
    fwrite(&(float){1.5F}, sizeof(float), 1, stream);
    fwrite(numbers, sizeof numbers, 1, stream);
    fclose(stream);

    struct safetensors file;
    assert_ok(safetensors_open(path, &file));
    assert_true(json_equal(file.metadata, metadata));
    float scalar = 0;
    assert_ok(
        safetensors_read_floats(&file, safetensors_find(&file, tensors[1].name), 0, 1, &scalar));
    assert_true(scalar == 1.5F);
    float read[COUNT];
    assert_ok(
        safetensors_read_floats(&file, safetensors_find(&file, "numbers"), 5, COUNT - 5, read));
    for (int index = 5; index < COUNT; index++)
        assert_true(read[index - 5] == (float)numbers[index]);
    assert_null(safetensors_find(&file, "absent"));
    safetensors_close(&file);
    json_decref(metadata);
}

// The format's own library opens each of these.
static void opens_unusual_headers(void **state) {
    (void)state;
#define VALUE TENSOR("a", "F32", "1", "0,4")
    static const struct {
        const char *header;
        size_t bytes;
    } cases[] = {
        {" {" VALUE "}", 4},
        {"\n\t\r {" VALUE "}\n", 4},
        {"{" VALUE "," VALUE "}", 4},
        {"{\"__metadata__\":{\"b\\u0000\":\"\\u0000\",\"c\":\"\",\"c\":\"\"}," VALUE "}", 4},
        {"{" VALUE "," TENSOR("b", "F8_E4M3FNUZ", "2", "4,6") "}", 6},
        {"{" VALUE "," TENSOR("b", "F8_E5M2FNUZ", "2", "4,6") "}", 6},
        {"{" VALUE "," TENSOR("b", "U8", "1,1,1,1,1,1,1,1,2,2", "4,8") "}", 8},
    };
    struct safetensors file;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        float value = 0;
        const char *path = file_of(cases[index].header, (float[2]){1.5F}, cases[index].bytes);
        assert_int_equal(checkpoint_header_bytes(path), strlen(cases[index].header));
        assert_ok(safetensors_open(path, &file));
        assert_ok(safetensors_read_floats(&file, safetensors_find(&file, "a"), 0, 1, &value));
        assert_true(value == 1.5F);
        safetensors_close(&file);
    }
    assert_ok(safetensors_open(file_of("{\"__metadata__\":{\"b\":\"\\\\u0000 \\u0000\"}}", NULL, 0),
                               &file));
    assert_string_equal(json_string_value(json_object_get(file.metadata, "b")), "\\u0000 \uFFFD");
    safetensors_close(&file);
}

static void refuses_bad_headers(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t bytes;
        const char *cause;
    } cases[] = {
        {"[]", 0, "not a safetensors file"},
        {"{\"a\":", 0, "not valid JSON"},
        {"{\"a\":1}", 0, "needs a dtype"},
        {"{\"__metadata__\":{\"step\":7}}", 0, "not a string"},
        {"{" TENSOR("a", "F31", "1", "0,4") "}", 4, "unknown dtype"},
        {"{" TENSOR("a", "F32", "-1", "0,4") "}", 4, "not a count"},
        {"{" TENSOR("a", "F32", "2", "0,4") "}", 4, "does not fill"},
        {"{" TENSOR("a", "F32", "4294967296,4294967296", "0,0") "}", 0, "does not fill"},
        {"{" TENSOR("a", "U8\\u0000", "1", "0,1") "}", 1, "unknown dtype"},
        {"{" TENSOR("a", "F32", "1", "0,4") "}", 3, "cut short"},
        {"{" TENSOR("a", "F32", "1", "0,4") "}", 5, "too long"},
        {"{" TENSOR("a", "F32", "1", "4,8") "}", 8, "gap"},
        {"{" TENSOR("a", "F32", "1", "0,4") "," TENSOR("b", "F32", "1", "2,6") "}", 6, "overlaps"},
        {"{" TENSOR("a", "F32", "1", "0,4") "," TENSOR("a", "F32", "1", "4,8") "}", 8, "gap"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct safetensors file;
        assert_status(
            safetensors_open(file_of(cases[index].header, NULL, cases[index].bytes), &file),
            TLY_INVALID);
        assert_contains(tly_error(), "file.safetensors: ");
        assert_contains(tly_error(), cases[index].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(converts_every_floating_type),
        cmocka_unit_test(reads_back_what_it_wrote),
        cmocka_unit_test(opens_unusual_headers),
        cmocka_unit_test(refuses_bad_headers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
