// Runs the commands of docs/lesson.md and holds its figures to what they print.
#include <ctype.h>
#include <stdbool.h>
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

// Reads "1,638,400" and moves past it.
static int64_t take_number(const char **text) {
    int64_t value = 0;
    for (; isdigit((unsigned char)**text) || (**text == ',' && isdigit((unsigned char)(*text)[1]));
         ++*text)
        value = **text == ',' ? value : value * 10 + (**text - '0');
    return value;
}

static bool take(const char **text, const char *word) {
    bool found = strncmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

// Checks each "2 × 3 × 4 = 24" in a line, and returns how many there were.
static int check_products(const char *line) {
    int count = 0;
    while (*(line += strcspn(line, "0123456789"))) {
        int64_t product = take_number(&line);
        int factors = 1;
        for (; take(&line, " × "); factors++)
            product *= take_number(&line);
        if (factors > 1 && take(&line, " = ")) {
            take(&line, "**");
            assert_int_equal(take_number(&line), product);
            count++;
        }
    }
    return count;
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
static void the_lesson_quotes_what_its_commands_print(void **state) {
    (void)state;
    assert_int_equal(shell("ln -s $PWD/demos $SCRATCH/demos").status, 0);
    char *rest = (char *)formatted("%s", file_contents("docs/lesson.md", NULL));
    const char *fence = NULL, *block_output = "", *part_output = "";
    int commands = 0, quotations = 0, figures = 0, products = 0;
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, "```", 3) == 0) {
            fence = fence ? NULL : line + 3;
            block_output = fence && strcmp(fence, "sh") == 0 ? "" : block_output;
        } else if (!fence) {
            part_output = strncmp(line, "## ", 3) == 0 ? "" : part_output;
            products += check_products(line);
            figures += check_bold_figures(line, part_output);
        } else if (strcmp(fence, "sh") == 0) {
            const char *output = run(line);
            block_output = formatted("%s%s", block_output, output);
            part_output = formatted("%s%s", part_output, output);
            commands++;
        } else if (strcmp(fence, "text") == 0) {
            assert_contains(block_output, squeezed(line));
            quotations++;
        }
    }
    assert_true(commands > 0 && quotations > 0 && figures > 0 && products > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_lesson_quotes_what_its_commands_print)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
