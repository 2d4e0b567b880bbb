// CUDA memory snapshots, which tests/trace/snapshots.py writes with Python's own pickle module.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/test.h"
#include "trace/file.h"

// Sizes in MiB, without those that are zero.
#define IN_MIB " | map_values(select(. > 0) / 1048576)"

static int write_snapshots(void **state) {
    (void)state;
    return shell("python3 -B tests/trace/snapshots.py $SCRATCH").status;
}

static const char *summary(const char *name, const char *filter) {
    struct outcome outcome =
        shell("$TENSORTALLY trace summary $SCRATCH/%s.pickle --json | jq -jcS '%s'", name, filter);
    assert_string_equal(outcome.errors, "");
    return outcome.output;
}

static void the_peak_includes_what_is_older_than_the_history(void **state) {
    (void)state;
    for (int protocol = 2; protocol <= 5; protocol++)
        assert_string_equal(
            summary(formatted("ring-%d", protocol),
                    "[.tensor_peak_bytes, .live_at_end_bytes, .reserved_bytes]"),
            file_contents(scratch_path(formatted("ring-%d.expected", protocol)), NULL));
    assert_string_equal(
        summary("old", "[.tensor_peak_bytes, .reserved_bytes, .live_at_end[0].source]"),
        "[1000,4096,\"net/model.py:12\"]");
    assert_contains(summary("old", ".notes[0]"), "no history, so its peak is unknown");
}

static void stacks_give_phases_categories_modules_and_steps(void **state) {
    (void)state;
    static const char *const alike[] = {"train", "reordered", "windows", "requested", NULL};
    for (const char *const *name = alike; *name; name++) {
        assert_string_equal(summary(*name, ".peak_by_category" IN_MIB),
                            "{\"activation\":48,\"gradient\":16,\"input\":1,\"optimizer\":8,"
                            "\"weight\":4,\"weight_gradient\":4}");
        assert_string_equal(summary(*name, "[.peak.phase, .peak.step, .steps, .growth.grows]"),
                            "[\"backward\",2,3,false]");
    }
    struct outcome live = shell("$TENSORTALLY trace live $SCRATCH/train.pickle --json | jq -jc "
                                "'[.tensors[] | select(.category == \"activation\") | "
                                "[.layer, .source, .operator]]'");
    assert_string_equal(live.output,
                        "[[\"model:50\",\"net/model.py:12\",\"aten::exp\"],"
                        "[\"model:50.model:11\",\"net/model.py:11\",\"aten::addmm\"]]");
    assert_string_equal(summary("leak", ".growth.grows"), "true");
}

static void devices_with_equal_addresses_stay_apart(void **state) {
    (void)state;
    assert_string_equal(summary("devices", ".device_peaks" IN_MIB),
                        "{\"cuda:0\":81,\"cuda:1\":200}");
}

static bool keep_refusal(void *refusal, const struct event *event) {
    if (event->kind == EVENT_REFUSED)
        *(struct event_tensor *)refusal = event->tensor;
    return true;
}

static void running_out_of_memory_shows_what_was_reserved(void **state) {
    (void)state;
    struct event_tensor refusal = {0};
    struct trace_source source;
    assert_int_equal(trace_read(scratch_path("oom.pickle"), keep_refusal, &refusal, &source),
                     TLY_OK);
    assert_int_equal(refusal.bytes, 30 << 20);
    assert_int_equal(refusal.reserved_bytes, 100 << 20);
    assert_int_equal(refusal.device_free_bytes, 2 << 20);
    assert_string_equal(summary("oom", "[.in_use_at_refusal_bytes, .last_refused.source]"),
                        "[52428800,\"net/model.py:12\"]");
    const char *text = shell("$TENSORTALLY trace summary $SCRATCH/oom.pickle").output;
    assert_ptr_equal(strstr(text, "Out of memory: "), text);
    assert_contains(text, "Fragmentation is the cause: the allocator held 50.0 MiB unused");
}

static void reserved_memory_follows_an_expandable_segment(void **state) {
    (void)state;
    assert_string_equal(summary("expandable", "[.tensor_peak_bytes, .peak_reserved_bytes, "
                                              ".reserved_bytes, .fragmented_bytes]" IN_MIB),
                        "[100,600,400,500]");
}

static void every_command_opens_one_from_a_file_or_a_pipe(void **state) {
    (void)state;
    struct outcome outcome = shell(
        "cd $SCRATCH && t=$TENSORTALLY && $t trace top train.pickle && $t trace check train.pickle "
        "&& $t trace diff train.pickle leak.pickle && $t trace export train.pickle -o train.json "
        "&& "
        "$t report train.pickle -o train.html 2> said && $t trace summary train.pickle > direct && "
        "gzip < train.pickle > zipped && $t trace summary zipped | cmp - direct && "
        "cat zipped | $t trace summary - | cmp - direct");
    assert_string_equal(outcome.errors, "");
    assert_int_equal(outcome.status, 0);
}

static void other_pickles_are_refused_and_nothing_is_run(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"code", "not plain data"},
                                           {"other", "neither \"segments\""},
                                           {"circle", "contains itself"},
                                           {"bomb", "more events and blocks than it has bytes"},
                                           {"long", "string over the limit of 16 MiB"},
                                           {"far", "device past the limit of 256"},
                                           {"sizeless", "no usable size"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct outcome outcome =
            shell("cd $SCRATCH && $TENSORTALLY trace summary %s.pickle", cases[i][0]);
        assert_int_equal(outcome.status, 2);
        assert_contains(outcome.errors, cases[i][1]);
    }
    assert_int_not_equal(access(scratch_path("ran"), F_OK), 0);
}

static void a_file_that_is_cut_anywhere_is_refused(void **state) {
    (void)state;
    size_t size;
    const char *whole = file_contents(scratch_path("old.pickle"), &size);
    for (size_t length = 2; length < size; length++) {
        struct trace_source source;
        struct event_tensor unused;
        assert_int_equal(
            trace_read(scratch_bytes("cut", whole, length), keep_refusal, &unused, &source),
            TLY_INVALID);
        assert_contains(tly_error(), "cut short");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_peak_includes_what_is_older_than_the_history),
        cmocka_unit_test(stacks_give_phases_categories_modules_and_steps),
        cmocka_unit_test(devices_with_equal_addresses_stay_apart),
        cmocka_unit_test(running_out_of_memory_shows_what_was_reserved),
        cmocka_unit_test(reserved_memory_follows_an_expandable_segment),
        cmocka_unit_test(every_command_opens_one_from_a_file_or_a_pipe),
        cmocka_unit_test(other_pickles_are_refused_and_nothing_is_run),
        cmocka_unit_test(a_file_that_is_cut_anywhere_is_refused),
    };
    return cmocka_run_group_tests(tests, write_snapshots, NULL);
}
