// A command is a constant descriptor, from which parsing, --help and the manual page all follow.
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdbool.h>
#include <stddef.h>

#include "tensortally.h"

enum { MOST_GROUPS = 8, MOST_OPTIONS = 64, MOST_REPEATS = 64, ANY_NUMBER = INT32_MAX };

// The comment gives the field's type.
enum option_type {
    OPTION_FLAG,    // bool
    OPTION_TEXT,    // const char *
    OPTION_TEXTS,   // struct texts: the option may be given again
    OPTION_INTEGER, // int64_t, from `least` to `most`
    OPTION_NUMBER,  // double, likewise
    OPTION_SIZE,    // int64_t, in bytes
    OPTION_CHOICE,  // int, the index in `words`
    OPTION_WORD,    // const char *, one of `words`
};

struct texts {
    const char *items[MOST_REPEATS];
    int count;
};

// A table ends with a row without a name.
struct option_row {   // NOLINT(clang-analyzer-optin.performance.Padding): ordered as rows read
    const char *name; // without the dashes
    enum option_type type;
    size_t offset;
    const char *value; // what --help calls the value, such as "FILE"; NULL for a flag
    const char *help;
    const char *fallback;     // read when the option is absent; NULL: the field stays zero
    double least, most;       // a `most` of 0 means no limit
    const char *const *words; // ends with NULL
    double absent; // a number's value when it is not given, where 0 is a value like any other
    char letter;   // the short form, if it has one
    bool required;
};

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
    const struct command *const *subcommands; // instead of `run`; ends with NULL
};

// Sets the row's field, as giving the option would.
tly_status option_read(const struct option_row *row, const char *text, void *field);

// Parses argv[1...] and runs the command or one under it. `path` is what was typed to reach it.
tly_status command_run(const struct command *command, const char *path, int argc, char **argv);
void command_print_help(const struct command *command, const char *path);

#endif
