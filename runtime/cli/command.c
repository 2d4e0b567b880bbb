#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

enum { HELP = 'h', HELP_ALL = 255, FIRST_LONG_CODE = 256 }; // what getopt_long returns
enum { MOST_OPTIONS = 96, PATH_SIZE = 64, MOST_COMMANDS = 16 };

// A command's options as one list, in the forms that getopt_long and text_suggest take.
struct option_parser {
    tly_job *job;
    bool json;
    int help; // HELP or HELP_ALL, if either was asked for
    int count;
    tly_option described[MOST_OPTIONS + 1];
    bool given[MOST_OPTIONS];
    const char *names[MOST_OPTIONS + 3];
    struct option options[MOST_OPTIONS + 3];
    char letters[2 * MOST_OPTIONS + 4];
};

static void parser_add(struct option_parser *parser, tly_option option) {
    int index = parser->count++;
    parser->described[index] = option;
    parser->names[index] = option.name;
    parser->options[index] =
        (struct option){option.name, option.value ? required_argument : no_argument, NULL,
                        option.letter ? option.letter : FIRST_LONG_CODE + index};
    if (option.letter)
        sprintf(strchr(parser->letters, '\0'), "%c%s", option.letter, option.value ? ":" : "");
}

static void parser_prepare(struct option_parser *parser, const struct command *command) {
    tly_option option;
    while (tly_job_option(parser->job, parser->count, &option))
        parser_add(parser, option);
    if (!command->writes_page)
        parser_add(parser, (tly_option){"json", .help = "print results as JSON, an object a line",
                                        .group = "Output"});
    parser->names[parser->count] = "help";
    parser->options[parser->count] = (struct option){"help", no_argument, NULL, HELP};
    parser->names[parser->count + 1] = "help-all";
    parser->options[parser->count + 1] = (struct option){"help-all", no_argument, NULL, HELP_ALL};
}

static tly_status parser_take(struct option_parser *parser, int index, const char *text) {
    parser->given[index] = true;
    if (strcmp(parser->names[index], "json") != 0)
        return tly_job_set(parser->job, parser->names[index], text);
    parser->json = true;
    return TLY_OK;
}

static int parser_find(const struct option_parser *parser, int code) {
    for (int index = 0; index < parser->count; index++)
        if (parser->options[index].val == code)
            return index;
    return -1;
}

static tly_status refuse_option(const struct option_parser *parser, int code, const char *word) {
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

static tly_status parser_read(struct option_parser *parser, int argc, char **argv) {
    for (int code; (code = getopt_long(argc, argv, parser->letters, parser->options, NULL)) >= 0;) {
        if (code == HELP || code == HELP_ALL) {
            parser->help = code;
            return TLY_OK;
        }
        int index = parser_find(parser, code);
        if (index < 0)
            return refuse_option(parser, code, argv[optind - 1]);
        TRY(parser_take(parser, index, optarg));
    }
    for (int index = 0; index < parser->count; index++) {
        const tly_option *row = &parser->described[index];
        if (!parser->given[index] && row->required && row->letter)
            return FAIL(TLY_INVALID, "-%c %s (or --%s) is needed", row->letter, row->value,
                        row->name);
    }
    return TLY_OK;
}

static tly_status check_arguments(const struct command *command, char **arguments, int count) {
    int needed = command->arguments == ONE_ARGUMENT ? 1 : 2;
    if (count < needed)
        return FAIL(TLY_INVALID, "an argument is missing");
    if (count > needed && command->arguments != TWO_OR_MORE_ARGUMENTS)
        return FAIL(TLY_INVALID, "unexpected argument '%s'", arguments[needed]);
    return TLY_OK;
}

static tly_status parse_and_run(const struct command *command, const char *path, int argc,
                                char **argv, struct option_parser *parser) {
    TRY(tly_job_create(strchr(path, ' ') + 1, &parser->job));
    if (command->prepare)
        TRY(command->prepare(parser->job));
    parser_prepare(parser, command);
    tly_status status = parser_read(parser, argc, argv);
    if (parser->help) {
        command_print_help(command, path, parser->described, parser->help == HELP_ALL);
        return TLY_OK;
    }
    if (status != TLY_OK || check_arguments(command, argv + optind, argc - optind) != TLY_OK)
        return FAIL(TLY_INVALID, "%s\nusage: %s %s\n'%s --help' lists the options.", tly_error(),
                    path, command->usage, path);
    if (command->takes_model)
        TRY(tly_job_set(parser->job, "model", argv[optind++]));
    return command_run_job(parser->job, parser->json, argv + optind, argc - optind);
}

static tly_status run_subcommand(const struct command *command, const char *path, int argc,
                                 char **argv) {
    if (argc < 2)
        return FAIL(TLY_INVALID, "a command is needed; '%s --help' lists them", path);
    if (text_find_word(argv[1],
                       (const char *const[]){"--help", "--help-all", "-h", "help", NULL}) >= 0) {
        if (argc > 2)
            return run_subcommand(command, path, 3, (char *[]){argv[0], argv[2], "--help", NULL});
        command_print_help(command, path, &(tly_option){0}, true);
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
    struct option_parser parser = {.letters = ":h"};
    tly_status status = parse_and_run(command, path, argc, argv, &parser);
    tly_job_free(parser.job);
    return status;
}
