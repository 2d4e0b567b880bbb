// --help. The manual page and the shell completion are read off this text.
#include <stdio.h>
#include <string.h>

#include "cli/command.h"

enum { HELP_COLUMN = 26, HELP_WIDTH = 80, TEXT_SIZE = 512 };

// Prints `text` in the right-hand column, the cursor being at `column`.
static void print_wrapped(const char *text, int column) {
    if (column > HELP_COLUMN - 2)
        column = printf("\n") - 1;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column >= HELP_COLUMN && column + 1 + length > HELP_WIDTH)
            column = printf("\n") - 1;
        column +=
            printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void append(char text[TEXT_SIZE], const char *before, const char *word, const char *after) {
    size_t length = strlen(text);
    snprintf(text + length, TEXT_SIZE - length, "%s%s%s", before, word, after);
}

static void print_option(const tly_option *row) {
    int column =
        row->letter ? printf("  -%c, --%s", row->letter, row->name) : printf("  --%s", row->name);
    if (row->value)
        column += printf(" %s", row->value);
    char text[TEXT_SIZE] = "";
    append(text, "", row->help, "");
    for (int index = 0; row->words && row->words[index]; index++)
        append(text, index ? ", " : " [", row->words[index], row->words[index + 1] ? "" : "]");
    if (row->fallback)
        append(text, " (default ", row->fallback, ")");
    print_wrapped(text, column);
}

static void print_indented(const char *lines) {
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        printf("  %.*s\n", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

void command_print_help(const struct command *command, const char *path,
                        const tly_option *options) {
    printf("usage: %s %s\n\n%s\n", path, command->usage, command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    if (command->subcommands) {
        printf("\nCommands:\n");
        for (const struct command *const *each = command->subcommands; *each; each++)
            print_wrapped((*each)->summary, printf("  %s", (*each)->name));
    }
    const char *title = "";
    for (const tly_option *option = options; option->name; option++) {
        const char *group = option->group ? option->group : *title ? title : "Options";
        if (strcmp(group, title) != 0)
            printf("\n%s:\n", group);
        title = group;
        print_option(option);
    }
    printf("\nExample:\n");
    print_indented(command->example);
}
