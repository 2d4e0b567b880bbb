// What each release stored, and the programs of the last one, still give what they gave then.
#include "tests/support/test.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static glob_t releases;
static size_t last; // the release that has a program

// Runs a command in a release's folder, with $BUILT for the folder that make builds in.
static const char *run_in(size_t release, const char *command) {
    struct outcome outcome = shell("cd %s && BUILT=$(dirname \"$TENSORTALLY\") && "
                                   "PROGRAM=\"$BUILT/compat/program\" && %s",
                                   releases.gl_pathv[release], command);
    if (outcome.status != 0)
        fail_msg("%s: %s%s", command, outcome.output, outcome.errors);
    return outcome.output;
}

// Words must be equal. Numbers may differ as another CPU's order of sums makes them.
static void assert_alike(const char *text, const char *expected) {
    while (*expected) {
        char *end, *expected_end;
        double number = strtod(text, &end), expected_number = strtod(expected, &expected_end);
        if (expected_end > expected) {
            assert_true(end > text);
            assert_float_equal(number, expected_number, 2e-4);
            text = end, expected = expected_end;
        } else if (*text++ != *expected++) {
            fail_msg("'%.40s' should be '%.40s'", text - 1, expected - 1);
        }
    }
    assert_string_equal(text, "");
}

static void the_model_starts_and_the_checkpoint_resumes_as_before(void **state) {
    (void)state;
    for (size_t i = 0; i < releases.gl_pathc; i++) {
        assert_alike(run_in(i, "\"$PROGRAM\" model model.net $SCRATCH/checkpoint $SCRATCH/trace"),
                     run_in(i, "cat started.txt"));
        assert_alike(run_in(i, "\"$PROGRAM\" model model.net checkpoint.safetensors"),
                     run_in(i, "cat resumed.txt"));
    }
}

static void the_trace_gives_the_same_figures(void **state) {
    (void)state;
    for (size_t i = 0; i < releases.gl_pathc; i++) {
        run_in(i, "\"$TENSORTALLY\" trace check trace.jsonl");
        run_in(i, "\"$TENSORTALLY\" trace summary --json trace.jsonl | "
                  "jq --exit-status --slurpfile old summary.json 'contains($old[0])'");
    }
}

static void no_event_or_key_is_gone_from_a_new_trace(void **state) {
    (void)state;
    for (size_t i = 0; i < releases.gl_pathc; i++) {
        run_in(i, "\"$PROGRAM\" model model.net $SCRATCH/checkpoint $SCRATCH/trace");
        assert_string_equal(
            run_in(i, "jq -cn --slurpfile old trace.jsonl --slurpfile new $SCRATCH/trace "
                      "'def names: map(.event + \".\" + keys[]) | unique; "
                      "($old | names) - ($new | names)'"),
            "[]\n");
    }
}

static void sessions_and_jobs_serve_the_last_program(void **state) {
    (void)state;
    assert_alike(run_in(last, "\"$PROGRAM\" keys checkpoint.safetensors && "
                              "\"$PROGRAM\" jobs files $SCRATCH/job.safetensors"),
                 run_in(last, "cat program.txt"));
}

static void no_symbol_is_gone(void **state) {
    (void)state;
    const char *exported = run_in(last, "echo; nm --dynamic --defined-only --format=just-symbols "
                                        "\"$BUILT/libtensortally.so\"");
    char *symbols = (char *)run_in(last, "grep . symbols.txt");
    for (char *symbol = strtok(symbols, "\n"); symbol; symbol = strtok(NULL, "\n"))
        assert_contains(exported, formatted("\n%s\n", symbol));
}

// Runs each list of commands that matches, and compares with the .jsonl file beside it.
static void assert_as_recorded(const char *pattern) {
    glob_t lists;
    assert_int_equal(glob(pattern, 0, NULL, &lists), 0);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        struct outcome outcome =
            shell("list=%s && tests/compat/record.sh $list $(mktemp -up $SCRATCH) >$SCRATCH/today "
                  "&& jq -rn -Ltests/compat --slurpfile released ${list%%.sh}.jsonl "
                  "'include \"compare\"; compare($released)' $SCRATCH/today",
                  lists.gl_pathv[i]);
        if (outcome.status != 0 || *outcome.output)
            fail_msg("%s: %s%s", lists.gl_pathv[i], outcome.output, outcome.errors);
    }
    globfree(&lists);
}

static void stored_files_open_evaluate_and_resume_as_before(void **state) {
    (void)state;
    assert_as_recorded("tests/compat/*/stored.sh");
}

static void the_last_commands_give_what_they_gave(void **state) {
    (void)state;
    assert_as_recorded("tests/compat/*/commands.sh");
}

int main(void) {
    if (glob("tests/compat/*.*.*", 0, NULL, &releases) != 0)
        return 1;
    while (last + 1 < releases.gl_pathc &&
           access(formatted("%s/program.c", releases.gl_pathv[last]), F_OK) != 0)
        last++;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_starts_and_the_checkpoint_resumes_as_before),
        cmocka_unit_test(the_trace_gives_the_same_figures),
        cmocka_unit_test(no_event_or_key_is_gone_from_a_new_trace),
        cmocka_unit_test(stored_files_open_evaluate_and_resume_as_before),
        cmocka_unit_test(sessions_and_jobs_serve_the_last_program),
        cmocka_unit_test(no_symbol_is_gone),
        cmocka_unit_test(the_last_commands_give_what_they_gave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
