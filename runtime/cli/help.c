// --help and --help-all. The manual page and the shell completion are made from the latter.
#include <stdio.h>
#include <string.h>

#include "base/text.h"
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

static void print_arguments(const tly_option *options) {
    printf("\nArguments:\n");
    print_wrapped("a .net, .onnx or Darknet .cfg file, or the name of an example such as "
                  "fashion.net, photos.net, cells.net or resnet50.net",
                  printf("  MODEL"));
    while (options->name && strcmp(options->name, "data") != 0)
        options++;
    if (options->name)
        print_wrapped("a folder with a subfolder of pictures for each class, or with images/ and "
                      "masks/; a .csv table of pictures and labels; IDX, CIFAR or .safetensors "
                      "files; or the word synthetic, for random data",
                      printf("  DATA"));
}

static void print_first_options(const char *const *names, const tly_option *options) {
    printf("\nOptions:\n");
    int others = 0;
    for (; options->name; options++) {
        if (text_find_word(options->name, names) >= 0)
            print_option(options);
        else
            others++;
    }
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "list these and %d more options", others);
    print_option(&(tly_option){"help-all", .help = text});
}

static void print_all_options(const tly_option *options) {
    const char *title = "";
    for (; options->name; options++) {
        const char *group = options->group ? options->group : *title ? title : "Options";
        if (strcmp(group, title) != 0)
            printf("\n%s:\n", group);
        title = group;
        print_option(options);
    }
}

void command_print_help(const struct command *command, const char *path, const tly_option *options,
                        bool all) {
    printf("usage: %s %s\n\n%s\n", path, command->usage, command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    if (command->subcommands) {
        printf("\nCommands:\n");
        for (const struct command *const *each = command->subcommands; *each; each++)
            print_wrapped((*each)->summary, printf("  %s", (*each)->name));
    }
    if (command->takes_model)
        print_arguments(options);
    if (all || !command->first_options)
        print_all_options(options);
    else
        print_first_options(command->first_options, options);
    printf("\nExample:\n");
    print_indented(command->example);
}
