// A command is a constant descriptor, from which parsing, --help and the manual page all follow.
#pragma once

#include <stdbool.h>

#include "tensortally.h"

struct command {
    const char *name;
    const char *usage;   // what follows the name: "MODEL --data DATA"
    const char *summary; // one line, for the list of commands
    const char *details; // optional lines for --help
    const char *example; // whole command lines
    // The options of a first run, ending with NULL. If given, --help leaves the rest to --help-all.
    const char *const *first_options;
    enum { ONE_ARGUMENT, TWO_ARGUMENTS, TWO_OR_MORE_ARGUMENTS } arguments;
    bool takes_model;                         // as its first argument
    bool writes_page;                         // and so has no results for --json
    const struct command *const *subcommands; // ends with NULL; without any, it is a library's job
    tly_status (*prepare)(tly_job *job);      // optional: before the options are read
};

extern const struct command plan_command, train_command, eval_command, predict_command,
    convert_command, trace_command, report_command;

void command_prepare_process(void);
// TLY_FAILED if anything printed to standard output so far could not be written.
tly_status output_flush(void);
// If tly_error() is only that the reader of standard output has gone, as `head` does, this ends the
// process quietly, by SIGPIPE.
void end_if_pipe_closed(void);

// Parses argv[1...] and runs the command or one under it. `path` is what was typed to reach it.
tly_status command_run(const struct command *command, const char *path, int argc, char **argv);
// Runs a job whose options are set, and prints its results and progress.
tly_status command_run_job(tly_job *job, bool json, char **inputs, int input_count);
// `options` ends with one without a name.
void command_print_help(const struct command *command, const char *path, const tly_option *options,
                        bool all);
