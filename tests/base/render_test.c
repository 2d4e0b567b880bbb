#include "tests/support/test.h"

#include <stdlib.h>

#include "base/render.h"

static void assert_rendered(const char *result, const struct layout *layout, const char *expected) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    assert_int_equal(render(stream, json_loads(result, 0, NULL), layout), TLY_OK);
    fclose(stream);
    assert_string_equal(text, expected);
    free(text);
}

static void without_a_layout_it_prints_one_line_of_json(void **state) {
    (void)state;
    assert_rendered("{\"a\": [1, null]}", NULL, "{\"a\":[1,null]}\n");
    assert_int_equal(render(stdout, NULL, (struct layout[]){{0}}), TLY_NO_MEMORY);
}

static void values_are_formatted_by_their_key_or_by_name(void **state) {
    (void)state;
    const struct layout layout[] = {
        {.text = "{peak_bytes} {peak_bytes:count} {peak_bytes:integer} {peak_bytes:change}"},
        {.text = "{n} file{n:s}, {at.ns}, {seconds}, {share:percent} {share:3} {share}"},
        {.text = "{n/peak_bytes} {shape} {names} \\[\\{"},
        {0}};
    assert_rendered("{\"peak_bytes\": 2048, \"n\": 512, \"at\": {\"ns\": 12500000}, \"seconds\": 2,"
                    "\"share\": 0.5, \"shape\": [1000, 3], \"names\": [\"a\", \"b\"]}",
                    layout,
                    "2.00 KiB 2,048 2048 +2.00 KiB\n512 files, 12.5 ms, 2.0 s, 50.0% 0.500 0.5\n"
                    "25.0% 1000x3 a, b [{\n");
}

static void what_lacks_a_value_is_left_out(void **state) {
    (void)state;
    const struct layout layout[] = {{.text = "{absent}"},
                                    {.text = "{none} {zero}"},
                                    {.text = "{zero/zero}"},
                                    {.text = "a[ {none}][{?zero}b|{!zero}c[{zero}]|d]"},
                                    {.text = "set", .when = "zero"},
                                    {.text = "not set", .when = "!zero"},
                                    {0}};
    assert_rendered("{\"none\": null, \"zero\": 0}", layout, "ac0\nnot set\n");
}

static void lists_become_tables_that_a_name_cannot_upset(void **state) {
    (void)state;
    const struct layout layout[] = {
        {.text = "Title\nname\tsize", .align = "lr"},
        {.each = "by",
         .text = "{@}\t{.:bytes}\t{./all}",
         .limit = 1,
         .rest = "{count} more\t{bytes}"},
        {.each = "list", .lines = (struct layout[]){{.text = "{name} of {all}"}, {0}}},
        {0}};
    assert_rendered(
        "{\"all\": 10, \"by\": {\"a\\tb\\u001f{all}\": 5, \"c\": 3, \"d\": 2},"
        "\"list\": [{\"name\": \"\\u001b[2J\\n\"}]}",
        layout, "Title\nname       size\na?b?{all}   5 B  50.0%\n2 more      5 B\n?[2J? of 10\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_layout_it_prints_one_line_of_json),
        cmocka_unit_test(values_are_formatted_by_their_key_or_by_name),
        cmocka_unit_test(what_lacks_a_value_is_left_out),
        cmocka_unit_test(lists_become_tables_that_a_name_cannot_upset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
