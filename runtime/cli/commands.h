// The commands, which main.c lists.
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/command.h"

extern const struct command plan_command, train_command, eval_command, predict_command,
    convert_command, trace_command, report_command;

#endif
