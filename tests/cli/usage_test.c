// Help, wrong usage, the manual page and completion.
#include <string.h>

#include "tests/support/command.h"

static const char *const commands[] = {"plan", "train", "eval", "predict"};

static void every_command_has_help_with_an_example(void **state) {
    (void)state;
    const char *list = tensortally(0, "--help").output;
    for (size_t index = 0; index < sizeof commands / sizeof *commands; index++) {
        assert_contains(list, formatted("\n  %s ", commands[index]));
        const char *help = tensortally(0, "%s --help", commands[index]).output;
        assert_contains(help, formatted("Example:\n  tensortally %s ", commands[index]));
        assert_string_equal(tensortally(0, "help %s", commands[index]).output, help);
    }
}

static void help_is_short_and_help_all_has_the_rest(void **state) {
    (void)state;
    const char *help = tensortally(0, "train --help").output;
    assert_contains(help, "\n  MODEL ");
    assert_contains(help, "\n  DATA ");
    assert_contains(help, "\n  --budget SIZE ");
    assert_contains(help, "\n  --help-all ");
    assert_null(strstr(help, "--poison"));
    assert_string_equal(shell("$TENSORTALLY train --help | grep -c '^  --'").output, "13\n");
    assert_contains(tensortally(0, "train --help-all").output, "\n  --poison ");
}

static void the_version_names_the_kernels_whatever_the_environment(void **state) {
    (void)state;
    const char *version = tensortally(0, "--version").output;
    assert_contains(version, "tensortally " TLY_VERSION "\nkernels: ");
    if (strstr(version, "avx2"))
        assert_string_equal(shell("OPENBLAS_CORETYPE=Prescott $TENSORTALLY --version").output,
                            version);
}

static void wrong_usage_exits_2_and_says_what_is_wrong(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "a command is needed"},
        {"trian", "'train'"},
        {"plan", "an argument is missing"},
        {"plan a.net b.net", "'b.net'"},
        {"plan a.net --buget 1GiB", "'budget'"},
        {"plan a.net -budget 1GiB", "two dashes"},
        {"plan a.net --budget", "--budget needs a value"},
        {"plan a.net --budget lots", "--budget"},
        {"plan a.net --json=yes", "takes no value"},
        {"plan a.net --policy last_use", "'last-use'"},
        {"plan a.net --batch 0", "less than 1"},
        {"plan a.net --batch 1.5", "whole number"},
        {"plan a.net --threads 1000", "from 1 to 64"},
        {"plan missing.net", "missing.net"},
        {"train a.net", "--data DATA is needed"},
        {"train a.net --data synthetic --lr -1", "--lr"},
        {"train a.net --data synthetic --steps 1 --epochs 1", "not both"},
        {"train a.net --data synthetic --save-every 1", "needs --save"},
        {"train $MODELS/fashion.net --data synthetic --save a --trace a", "written over"},
        {"plan $MODELS/fashion.net --freeze ..conv9", "conv9"},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        struct outcome outcome = tensortally(2, "%s", cases[index][0]);
        assert_contains(outcome.errors, cases[index][1]);
        assert_string_equal(outcome.output, "");
    }
}

static void plan_takes_every_option_of_train(void **state) {
    (void)state;
    struct outcome missing =
        shell("$TENSORTALLY train --help-all | grep -o '^  --[a-z-]*' |"
              "while read -r option; do"
              "  $TENSORTALLY plan --help-all | grep -qwe $option || echo $option; done");
    assert_string_equal(missing.output, "");
}

static void a_full_standard_output_exits_1(void **state) {
    (void)state;
    assert_contains(tensortally(1, "plan $MODELS/fashion.net >/dev/full").errors, "No space left");
    assert_contains(tensortally(1, "--help >/dev/full").errors, "standard output");
}

static void the_docs_name_every_option(void **state) {
    (void)state;
    struct outcome missing =
        shell("for command in plan train eval predict; do $TENSORTALLY $command --help-all; done |"
              "grep -o '^  --[a-z-]*' | sort -u | tee $SCRATCH/options |"
              "while read -r option; do"
              "  grep -q -e \"\\`$option[ \\`]\" docs/commands.md || echo $option; done");
    assert_contains(file_contents(scratch_path("options"), NULL), "--budget");
    assert_string_equal(missing.output, "");
}

static void the_manual_page_has_every_command(void **state) {
    (void)state;
    struct outcome page = shell("sh runtime/cli/manual.sh $TENSORTALLY");
    assert_int_equal(page.status, 0);
    assert_contains(page.output, ".SH PREDICT\n");
    assert_contains(page.output, ".SH TRACE SUMMARY\n");
    assert_contains(page.output, ".TP\n\\fB\\&\\-\\-budget SIZE\\fR\n");
    assert_contains(page.output, ".TP\n\\fB\\&\\-\\-poison\\fR\n");
}

static const char *completions(const char *words) {
    return shell("bash -c '. runtime/cli/tensortally.bash; COMP_WORDS=($TENSORTALLY %s);"
                 "COMP_CWORD=$((${#COMP_WORDS[@]} - 1));"
                 "_tensortally $TENSORTALLY \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\";"
                 "echo ${COMPREPLY[*]}'",
                 words)
        .output;
}

static void the_shell_completes_commands_options_and_choices(void **state) {
    (void)state;
    assert_string_equal(completions("p"), "plan predict\n");
    assert_string_equal(completions("trace su"), "summary\n");
    assert_string_equal(completions("train a.net --sav"), "--save --save-every\n");
    assert_string_equal(completions("plan --policy l"), "last-use lean\n");
    assert_string_equal(completions("plan --trace \"\""), "\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_has_help_with_an_example),
        cmocka_unit_test(help_is_short_and_help_all_has_the_rest),
        cmocka_unit_test(the_version_names_the_kernels_whatever_the_environment),
        cmocka_unit_test(wrong_usage_exits_2_and_says_what_is_wrong),
        cmocka_unit_test(plan_takes_every_option_of_train),
        cmocka_unit_test(a_full_standard_output_exits_1),
        cmocka_unit_test(the_docs_name_every_option),
        cmocka_unit_test(the_manual_page_has_every_command),
        cmocka_unit_test(the_shell_completes_commands_options_and_choices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
