#include "base/output.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "tests/support/test.h"

static void free_names_empty_files_pipes_and_devices_may_be_written(void **state) {
    (void)state;
    assert_int_equal(mkfifo(scratch_path("pipe"), 0600), 0);
    const char *paths[] = {scratch_path("new"), scratch_text("empty", ""), scratch_path("pipe"),
                           "/dev/null"};
    for (int index = 0; index < 4; index++)
        assert_ok(output_check(paths[index], OUTPUT_TRACE, false, NULL));
}

static void a_table_is_ours_only_as_we_wrote_it(void **state) {
    (void)state;
    const char *ours = scratch_text("ours.csv", "file,label" TABLE_HEADER_END "\"a.png\",\"b\"\n");
    assert_ok(output_check(ours, OUTPUT_TABLE, false, NULL));
    assert_status(output_check(ours, OUTPUT_PAGE, false, NULL), TLY_INVALID);
    const char *theirs[] = {"file,label\na.png,b\n", "file,label\r\na.png,b\r\n",
                            "file,label\n\"a.png\",\"b\"\n", "\"file\"\r\n\"a.png\"\r\n", "x"};
    for (int index = 0; index < 5; index++) {
        const char *path = scratch_text("theirs.csv", theirs[index]);
        for (enum output_kind kind = OUTPUT_WEIGHTS; kind <= OUTPUT_TABLE; kind++) {
            assert_status(output_check(path, kind, false, NULL), TLY_INVALID);
            assert_contains(tly_error(), "--overwrite");
            assert_ok(output_check(path, kind, true, NULL));
        }
    }
}

static void an_input_is_never_written_by_any_name(void **state) {
    (void)state;
    const char *path = scratch_text("model.net", NET_MARK "input 1x1x1\n");
    assert_int_equal(link(path, scratch_path("hard.net")), 0);
    assert_int_equal(symlink(path, scratch_path("soft.net")), 0);
    struct hash_set inputs = {0};
    assert_ok(output_check(path, OUTPUT_NET, false, &inputs));
    assert_ok(hash_set_add(&inputs, &(uint64_t){output_identity(path)}, 1));
    assert_status(output_check(scratch_path("hard.net"), OUTPUT_NET, true, &inputs), TLY_INVALID);
    assert_status(output_check(scratch_path("soft.net"), OUTPUT_NET, true, &inputs), TLY_INVALID);
    assert_contains(tly_error(), "is an input");
    hash_set_free(&inputs);
}

static tly_status write_text(void *text, FILE *stream, const char *path) {
    return text && fputs(text, stream) >= 0 ? TLY_OK : FAIL(TLY_FAILED, "%s: failed", path);
}

static void earlier_files_are_kept_and_a_failure_changes_nothing(void **state) {
    (void)state;
    const char *path = scratch_text("kept.d/a.best.safetensors", "first");
    char earlier[PATH_MAX];
    assert_ok(output_write(path, write_text, "second", true, earlier));
    assert_string_equal(earlier, scratch_path("kept.d/a.best.earlier-1.safetensors"));
    assert_status(output_write(path, write_text, NULL, true, earlier), TLY_FAILED);
    assert_int_equal(symlink(path, scratch_path("latest")), 0);
    assert_ok(output_write(scratch_path("latest"), write_text, "third", true, earlier));
    assert_string_equal(shell("cd $SCRATCH/kept.d && grep . $(LC_ALL=C ls -A)").output,
                        "a.best.earlier-1.safetensors:first\n"
                        "a.best.earlier-2.safetensors:second\n"
                        "a.best.safetensors:third\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(free_names_empty_files_pipes_and_devices_may_be_written),
        cmocka_unit_test(a_table_is_ours_only_as_we_wrote_it),
        cmocka_unit_test(an_input_is_never_written_by_any_name),
        cmocka_unit_test(earlier_files_are_kept_and_a_failure_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
