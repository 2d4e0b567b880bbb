// What the command does with files. tests/page/ checks what the page shows.
#include <string.h>

#include "tests/support/test.h"

static const char *const model = "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense 3\n";

static const char *page(void) {
    return file_contents(scratch_path("page.html"), NULL);
}

static void run_in_scratch(const char *command) {
    struct outcome outcome = shell("cd $SCRATCH && %s", command);
    if (outcome.status != 0)
        fail_msg("%s: %s", command, outcome.errors);
}

static void shows_a_model_that_could_never_fit(void **state) {
    (void)state;
    struct outcome outcome = shell("$TENSORTALLY plan demos/models/patches-stride1.net "
                                   "--budget 1GiB --report $SCRATCH/page.html");
    assert_int_equal(outcome.status, 3);
    assert_contains(page(), "\"label\":\"last-use\"");
    assert_contains(page(), "\"fits\":false,\"opens\":true");
}

static void shows_inference_alone_for_a_model_that_cannot_be_trained(void **state) {
    (void)state;
    scratch_text("score.net", "input 8x8x1\ndense 1\nloss softmax\n");
    run_in_scratch("$TENSORTALLY report score.net -o page.html");
    assert_contains(page(), "\"mode\":\"infer\"");
    assert_null(strstr(page(), "\"mode\":\"train\""));
}

static void offers_other_batches_unless_the_model_is_very_deep(void **state) {
    (void)state;
    scratch_text("model.net", model);
    run_in_scratch("$TENSORTALLY report model.net -o page.html");
    assert_contains(page(), "\"batch\":8,");
    run_in_scratch("yes tanh | head -n 1000 >>model.net");
    run_in_scratch("$TENSORTALLY report model.net --budget 1GiB -o page.html");
    assert_contains(page(), "\"batch\":4,");
    assert_null(strstr(page(), "\"batch\":8,"));
}

static void reads_a_gzipped_trace_from_a_pipe(void **state) {
    (void)state;
    scratch_text("model.net", model);
    run_in_scratch("$TENSORTALLY plan model.net --trace trace");
    run_in_scratch("gzip <trace | $TENSORTALLY report - -o page.html");
    assert_contains(page(), "\"name\":\"conv1.weight\"");
}

static void a_run_needs_no_trace_of_its_own(void **state) {
    (void)state;
    scratch_text("caf\xe9.net", model);
    run_in_scratch("$TENSORTALLY train caf\xe9.net --data synthetic --steps 2 --report page.html");
    assert_contains(page(), "\"title\":\"caf\xef\xbf\xbd.net\"");
    assert_contains(page(), "\"loss\":[[1,");
}

static void a_failure_names_its_cause_and_loses_nothing(void **state) {
    (void)state;
    scratch_text("page.html", "<title>tensortally</title> of an earlier run");
    scratch_text("model.net", model);
    scratch_text("notes.txt", "hello\n");
    scratch_text("typo.net", "input 8x8x1\ncnov 4\n");
    scratch_text("bad.jsonl",
                 "{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":1}\n"
                 "{\"event\":\n{\"event\":\"run\"}\n");
    const struct {
        const char *arguments, *message;
        int status;
    } cases[] = {
        {"absent.jsonl -o page.html", "absent.jsonl", 2},
        {"typo.net -o page.html", "typo.net:2:", 2},
        {"notes.txt -o page.html", "As a model: notes.txt:1:", 2},
        {"bad.jsonl -o page.html", "bad.jsonl:2:", 2},
        {"model.net", "--output", 2},
        {"page.html -o ./page.html", "is an input", 2},
        {"model.net -o absent/page.html", "absent/page.html", 1},
        {"model.net -o /dev/full", "/dev/full", 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct outcome outcome = shell("cd $SCRATCH && $TENSORTALLY report %s", cases[i].arguments);
        assert_contains(outcome.errors, cases[i].message);
        assert_int_equal(outcome.status, cases[i].status);
        assert_string_equal(page(), "<title>tensortally</title> of an earlier run");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shows_a_model_that_could_never_fit),
        cmocka_unit_test(shows_inference_alone_for_a_model_that_cannot_be_trained),
        cmocka_unit_test(offers_other_batches_unless_the_model_is_very_deep),
        cmocka_unit_test(reads_a_gzipped_trace_from_a_pipe),
        cmocka_unit_test(a_run_needs_no_trace_of_its_own),
        cmocka_unit_test(a_failure_names_its_cause_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
