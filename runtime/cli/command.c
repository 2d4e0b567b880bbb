#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

enum { FIRST_LONG_CODE = 256, PATH_SIZE = 64, MOST_COMMANDS = 16 };

// A command's groups as one list, in the forms that getopt_long and text_suggest take.
struct parser {
    int count;
    const struct option_row *rows[MOST_OPTIONS];
    void *fields[MOST_OPTIONS];
    bool given[MOST_OPTIONS];
    const char *names[MOST_OPTIONS + 2];
    struct option options[MOST_OPTIONS + 2];
    char letters[2 * MOST_OPTIONS + 4];
};

static void parser_add(struct parser *parser, const struct option_row *row, char *fields) {
    int index = parser->count++;
    bool has_value = row->type != OPTION_FLAG;
    parser->rows[index] = row;
    parser->fields[index] = fields + row->offset;
    parser->names[index] = row->name;
    parser->options[index] =
        (struct option){row->name, has_value ? required_argument : no_argument, NULL,
                        row->letter ? row->letter : FIRST_LONG_CODE + index};
    if (row->type == OPTION_INTEGER)
        *(int64_t *)parser->fields[index] = (int64_t)row->absent;
    if (row->type == OPTION_NUMBER)
        *(double *)parser->fields[index] = row->absent;
    if (row->letter)
        sprintf(strchr(parser->letters, '\0'), "%c%s", row->letter, has_value ? ":" : "");
}

static void parser_prepare(struct parser *parser, const struct command *command, char *settings) {
    *parser = (struct parser){.letters = ":h"};
    for (int group = 0; group < MOST_GROUPS && command->groups[group].rows; group++)
        for (const struct option_row *row = command->groups[group].rows; row->name; row++)
            parser_add(parser, row, settings);
    parser->names[parser->count] = "help";
    parser->options[parser->count] = (struct option){"help", no_argument, NULL, 'h'};
}

static tly_status check_range(const struct option_row *row, double value, const char *text) {
    if (value < row->least)
        return FAIL(TLY_INVALID, "%s is less than %s", text, text_of_number(row->least).text);
    if (row->most != 0 && value > row->most)
        return FAIL(TLY_INVALID, "%s is more than %s", text, text_of_number(row->most).text);
    return TLY_OK;
}

static tly_status read_word(const struct option_row *row, const char *text, void *field) {
    int index = text_find_word(text, row->words);
    if (index < 0)
        return FAIL(TLY_INVALID, "unknown value '%s'; %s", text,
                    text_suggest(text, row->words).text);
    if (row->type == OPTION_CHOICE)
        *(int *)field = index;
    else
        *(const char **)field = row->words[index];
    return TLY_OK;
}

tly_status option_read(const struct option_row *row, const char *text, void *field) {
    struct texts *texts = field;
    if (row->type != OPTION_FLAG && !*text)
        return FAIL(TLY_INVALID, "the value is empty");
    switch (row->type) {
    case OPTION_FLAG:
        *(bool *)field = true;
        return TLY_OK;
    case OPTION_TEXT:
        *(const char **)field = text;
        return TLY_OK;
    case OPTION_TEXTS:
        if (texts->count == MOST_REPEATS)
            return FAIL(TLY_INVALID, "given more than %d times", MOST_REPEATS);
        texts->items[texts->count++] = text;
        return TLY_OK;
    case OPTION_INTEGER:
        if (!text_to_integer(text, field))
            return FAIL(TLY_INVALID, "'%s' is not a whole number", text);
        return check_range(row, (double)*(int64_t *)field, text);
    case OPTION_NUMBER:
        if (!text_to_number(text, field))
            return FAIL(TLY_INVALID, "'%s' is not a number", text);
        return check_range(row, *(double *)field, text);
    case OPTION_SIZE:
        TRY(text_to_size(text, field));
        return check_range(row, (double)*(int64_t *)field, text);
    default:
        return read_word(row, text, field);
    }
}

static tly_status parser_take(struct parser *parser, int index, const char *text) {
    parser->given[index] = true;
    if (option_read(parser->rows[index], text, parser->fields[index]) != TLY_OK)
        return FAIL(TLY_INVALID, "--%s: %s", parser->rows[index]->name, tly_error());
    return TLY_OK;
}

static int parser_find(const struct parser *parser, int code) {
    for (int index = 0; index < parser->count; index++)
        if (parser->options[index].val == code)
            return index;
    return -1;
}

static tly_status refuse_option(const struct parser *parser, int code, const char *word) {
    int index = parser_find(parser, optopt);
    if (index >= 0)
        return FAIL(TLY_INVALID, "--%s %s", parser->names[index],
                    code == ':' ? "needs a value" : "takes no value");
    if (optopt)
        return FAIL(TLY_INVALID, "unknown option '-%c'; long options begin with two dashes",
                    optopt);
    char name[PATH_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    return FAIL(TLY_INVALID, "unknown option '--%s'; %s", name,
                text_suggest(name, parser->names).text);
}

static tly_status parser_read(struct parser *parser, int argc, char **argv, bool *wants_help) {
    for (int code; (code = getopt_long(argc, argv, parser->letters, parser->options, NULL)) >= 0;) {
        *wants_help = code == 'h';
        if (*wants_help)
            return TLY_OK;
        int index = parser_find(parser, code);
        if (index < 0)
            return refuse_option(parser, code, argv[optind - 1]);
        TRY(parser_take(parser, index, optarg));
    }
    for (int index = 0; index < parser->count; index++) {
        const struct option_row *row = parser->rows[index];
        if (!parser->given[index] && row->required && row->letter)
            return FAIL(TLY_INVALID, "-%c %s (or --%s) is needed", row->letter, row->value,
                        row->name);
        if (!parser->given[index] && row->required)
            return FAIL(TLY_INVALID, "--%s %s is needed", row->name, row->value);
        if (!parser->given[index] && row->fallback)
            TRY(parser_take(parser, index, row->fallback));
    }
    return TLY_OK;
}

static tly_status check_arguments(const struct command *command, struct arguments arguments) {
    if (arguments.count < command->least_arguments)
        return FAIL(TLY_INVALID, "an argument is missing");
    if (arguments.count > command->most_arguments)
        return FAIL(TLY_INVALID, "unexpected argument '%s'",
                    arguments.items[command->most_arguments]);
    return TLY_OK;
}

static tly_status run_with_settings(const struct command *command, const char *path, int argc,
                                    char **argv, void *settings) {
    struct parser parser;
    bool wants_help = false;
    parser_prepare(&parser, command, settings);
    tly_status status = parser_read(&parser, argc, argv, &wants_help);
    if (wants_help) {
        command_print_help(command, path);
        return TLY_OK;
    }
    struct arguments arguments = {argv + optind, argc - optind};
    if (status != TLY_OK || check_arguments(command, arguments) != TLY_OK)
        return FAIL(TLY_INVALID, "%s\nusage: %s %s\n'%s --help' lists the options.", tly_error(),
                    path, command->usage, path);
    return command->run(settings, arguments);
}

static tly_status run_subcommand(const struct command *command, const char *path, int argc,
                                 char **argv) {
    if (argc < 2)
        return FAIL(TLY_INVALID, "a command is needed; '%s --help' lists them", path);
    if (text_find_word(argv[1], (const char *const[]){"--help", "-h", "help", NULL}) >= 0) {
        if (argc > 2)
            return run_subcommand(command, path, 3, (char *[]){argv[0], argv[2], "--help", NULL});
        command_print_help(command, path);
        return TLY_OK;
    }
    const char *names[MOST_COMMANDS + 1] = {0};
    for (int index = 0; command->subcommands[index]; index++)
        names[index] = command->subcommands[index]->name;
    int index = text_find_word(argv[1], names);
    if (index < 0)
        return FAIL(TLY_INVALID, "unknown command '%s'; %s", argv[1],
                    text_suggest(argv[1], names).text);
    char longer_path[PATH_SIZE];
    snprintf(longer_path, sizeof longer_path, "%s %s", path, names[index]);
    return command_run(command->subcommands[index], longer_path, argc - 1, argv + 1);
}

tly_status command_run(const struct command *command, const char *path, int argc, char **argv) {
    if (command->subcommands)
        return run_subcommand(command, path, argc, argv);
    void *settings = calloc(1, command->settings_size + 1);
    if (!settings)
        return OUT_OF_MEMORY();
    tly_status status = run_with_settings(command, path, argc, argv, settings);
    free(settings);
    return status;
}
