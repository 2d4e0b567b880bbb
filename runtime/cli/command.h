// A command is a constant descriptor, from which parsing, --help and the manual page all follow.
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "base/option.h"

enum { MOST_GROUPS = 8, MOST_OPTIONS = 96, ANY_NUMBER = INT32_MAX };

struct option_group {
    const char *title;
    const struct option_row *rows;
};

struct arguments {
    char **items;
    int count;
};

struct command {
    const char *name;
    const char *usage;   // what follows the name: "MODEL --data DATA"
    const char *summary; // one line, for the list of commands
    const char *details; // optional lines for --help
    const char *example; // whole command lines
    int least_arguments, most_arguments;
    struct option_group groups[MOST_GROUPS];
    size_t settings_size;
    // A failure's message is printed from tly_error(), and its status is the exit status.
    tly_status (*run)(const void *settings, struct arguments arguments);
    // Instead of `run`: the library's job of this name, which has options of its own.
    tly_status (*run_job)(tly_job *job, const void *settings, struct arguments arguments);
    const struct command *const *subcommands; // instead of `run`; ends with NULL
};

// Parses argv[1...] and runs the command or one under it. `path` is what was typed to reach it.
tly_status command_run(const struct command *command, const char *path, int argc, char **argv);
// `options` ends with one without a name.
void command_print_help(const struct command *command, const char *path, const tly_option *options);

#endif
