// Runs the commands of docs/lesson.md and holds its figures to what they print.
#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/test.h"

// Columns may be aligned differently from one run to the next.
static const char *squeezed(const char *text) {
    char *copy = (char *)formatted("%s", text), *end = copy;
    for (; *text; text++)
        if (*text != ' ' || (end > copy && end[-1] != ' '))
            *end++ = *text;
    *end = '\0';
    return copy;
}

static const char *run(const char *command) {
    struct outcome outcome =
        shell("cd $SCRATCH && PATH=$(dirname $TENSORTALLY):$PATH && %s", command);
    if (outcome.status != 0)
        fail_msg("%s: %s", command, outcome.errors);
    return squeezed(outcome.output);
}

// Reads "1,638,400" or "20.75" and moves past it.
static double take_number(const char **text) {
    double value = 0, scale = 1;
    bool fraction = false;
    for (; isdigit((unsigned char)**text) ||
           ((**text == ',' || **text == '.') && isdigit((unsigned char)(*text)[1]));
         ++*text) {
        if (isdigit((unsigned char)**text)) {
            value = value * 10 + (**text - '0');
            scale *= fraction ? 10 : 1;
        }
        fraction |= **text == '.';
    }
    return value / scale;
}

static bool take(const char **text, const char *word) {
    bool found = strncmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

// Checks each "2 × 3 × 4 = 24" and "2 + 0.5 = 2.5" in a line, and returns how many there were.
static int check_arithmetic(const char *line) {
    int count = 0;
    while (*(line += strcspn(line, "0123456789"))) {
        double result = take_number(&line);
        int terms = 1;
        for (; take(&line, " × "); terms++)
            result *= take_number(&line);
        for (; take(&line, " + "); terms++)
            result += take_number(&line);
        if (terms > 1 && take(&line, " = ")) {
            assert_true(fabs(take_number(&line) - result) < 1e-6);
            count++;
        }
    }
    return count;
}

static double number_after(const char *text, const char *words) {
    assert_contains(text, words);
    text = strstr(text, words) + strlen(words);
    return take_number(&text);
}

// The lesson promises 10%. Its own examples should do better than that.
static void assert_near(double mebibytes, double bytes) {
    if (fabs(mebibytes * 1024 * 1024 / bytes - 1) > 0.05)
        fail_msg("the lesson has %g MiB for %.0f bytes", mebibytes, bytes);
}

// A figure in bold must have been printed. Returns how many there were.
static int check_bold_figures(char *line, const char *printed) {
    int count = 0;
    for (char *end; (line = strstr(line, "**")) && (end = strstr(line + 2, "**")); line = end + 2) {
        if (isdigit((unsigned char)line[2])) {
            assert_contains(printed, formatted("%.*s", (int)(end - line - 2), line + 2));
            count++;
        }
    }
    return count;
}

// A `text` block quotes the `sh` block before it, and a part's prose quotes any of that part's.
// An "Estimate:" is of the peak that the next command plans.
static void the_lesson_quotes_what_its_commands_print(void **state) {
    (void)state;
    char *rest = (char *)formatted("%s", file_contents("docs/lesson.md", NULL));
    const char *fence = NULL, *block_output = "", *part_output = "";
    int commands = 0, quotations = 0, figures = 0, sums = 0, estimates = 0;
    double estimate = 0;
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, "```", 3) == 0) {
            fence = fence ? NULL : line + 3;
            block_output = fence && strcmp(fence, "sh") == 0 ? "" : block_output;
        } else if (!fence) {
            part_output = strncmp(line, "## ", 3) == 0 ? "" : part_output;
            estimate = strncmp(line, "Estimate:", 9) == 0 ? number_after(line, " = ") : estimate;
            sums += check_arithmetic(line);
            figures += check_bold_figures(line, part_output);
        } else if (strcmp(fence, "sh") == 0) {
            const char *output = run(line);
            block_output = formatted("%s%s", block_output, output);
            part_output = formatted("%s%s", part_output, output);
            commands++;
            if (estimate > 0) {
                assert_near(estimate, number_after(output, "The tensor peak, "));
                estimate = 0;
                estimates++;
            }
        } else if (strcmp(fence, "text") == 0) {
            assert_contains(block_output, squeezed(line));
            quotations++;
        }
    }
    assert_true(commands > 0 && quotations > 0 && figures > 0 && sums > 0);
    assert_int_equal(estimates, 5);
}

static void the_walk_backward_is_the_plans(void **state) {
    (void)state;
    run("tensortally plan demos/lesson/residual.net --policy last-use --threads 1 --trace walk");
    const char *row = strstr(file_contents("docs/lesson.md", NULL), "| backward step |");
    assert_non_null(row);
    int rows = 0;
    for (const char *end = strstr(row, "\n\n"); (row = strstr(row + 1, "\n| `")) && row < end;
         rows++) {
        char layer[32], total[32];
        assert_int_equal(sscanf(row, " | `%31[^`]` |%*[^|]|%*[^|]| %31s", layer, total), 2);
        const char *live =
            run(formatted("tensortally trace live walk --op %s --phase backward", layer));
        assert_near(strtod(total, NULL), number_after(live, "("));
    }
    assert_true(rows > 0);
}

static int link_demos(void **state) {
    (void)state;
    return shell("ln -s $PWD/demos $SCRATCH/demos").status;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lesson_quotes_what_its_commands_print),
        cmocka_unit_test(the_walk_backward_is_the_plans),
    };
    return cmocka_run_group_tests(tests, link_demos, NULL);
}
