#include "tests/support/test.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"

static void sizes_carry_units(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t bytes;
    } cases[] = {{"4096", 4096},          {"512MiB", 536870912},
                 {"6GB", 6000000000},     {"1.5GiB", 1610612736},
                 {"1.5 gib", 1610612736}, {"2kb", 2000},
                 {"0.1GB", 100000000},    {"9007199254740993", 9007199254740993}};
    int64_t bytes;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        assert_ok(text_to_size(cases[index].text, &bytes));
        assert_int_equal(bytes, cases[index].bytes);
    }
    assert_ok(text_to_size("25%", &bytes));
    assert_in_range(bytes, machine_memory_limit() / 4, machine_memory_limit() / 4 + 1);
    static const char *const wrong[] = {"",    "GB",  "-1",   "6G",  "1,5GB",
                                        "nan", "inf", "101%", "1e30"};
    for (size_t index = 0; index < COUNT_OF(wrong); index++)
        assert_status(text_to_size(wrong[index], &bytes), TLY_INVALID);
}

static void numbers_read_back_the_same(void **state) {
    (void)state;
    assert_string_equal(text_of_number(0.1).text, "0.1");
    uint64_t seed = 1;
    for (int trial = 0; trial < 1000; trial++) {
        double value = (double)draw_float(&seed) / 3e7, back;
        assert_true(text_to_number(text_of_number(value).text, &back));
        assert_true(back == value);
    }
}

static void the_nearest_word_is_suggested(void **state) {
    (void)state;
    static const char *const words[] = {"conv",       "concat", "dense",     "relu",
                                        "leaky_relu", "batch",  "batchnorm", NULL};
    static const char *const cases[][2] = {{"cnov", "'conv'"},
                                           {"Convolution", "'conv'"},
                                           {"leakyrelu", "'leaky_relu'"},
                                           {"batch_norm", "'batchnorm'"},
                                           {"dens", "'dense'"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_contains(text_suggest(cases[index][0], words).text, cases[index][1]);
}

static void a_far_word_gets_the_choices_instead(void **state) {
    (void)state;
    static const char *const words[] = {"conv", "batch", "output", "filters", NULL};
    static const char *const far[] = {"conv_transpose", "tanh", "multiply", "dilation", "x", ""};
    for (size_t index = 0; index < COUNT_OF(far); index++)
        assert_string_equal(text_suggest(far[index], words).text,
                            "the choices are conv, batch, output, filters");
    const char *many[101] = {0};
    for (int index = 0; index < 100; index++)
        many[index] = formatted("conv%d", index);
    assert_string_equal(text_suggest("head", many).text, "no known one is like it");
}

static tly_status collect(void *context, char *line, int number) {
    const char **seen = context;
    *seen = formatted("%s%d:%s|", *seen, number, line);
    return strcmp(line, "bad") == 0 ? FAIL(TLY_INVALID, "no good") : TLY_OK;
}

static void lines_lose_their_bom_and_endings(void **state) {
    (void)state;
    const char *seen = "";
    assert_ok(text_read_lines(scratch_text("lines", "\xEF\xBB\xBFone\r\n\ntwo\rthree"), 99, collect,
                              &seen));
    assert_string_equal(seen, "1:one|2:|3:two|4:three|");
    assert_status(text_read_lines(scratch_text("lines", "good\nbad\n"), 99, collect, &seen),
                  TLY_INVALID);
    assert_contains(tly_error(), "lines:2: no good");
    assert_status(text_read_lines(scratch_bytes("wide", "\xFF\xFEi\0n\0", 6), 99, collect, &seen),
                  TLY_INVALID);
    assert_contains(tly_error(), "UTF-16");
    assert_status(text_read_lines("/dev/zero", 10000, collect, &seen), TLY_INVALID);
    assert_contains(tly_error(), "limit of 10000 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(sizes_carry_units),
                                       cmocka_unit_test(numbers_read_back_the_same),
                                       cmocka_unit_test(the_nearest_word_is_suggested),
                                       cmocka_unit_test(a_far_word_gets_the_choices_instead),
                                       cmocka_unit_test(lines_lose_their_bom_and_endings)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
