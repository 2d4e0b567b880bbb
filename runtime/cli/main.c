#include <string.h>

#include "base/display.h"
#include "base/machine.h"
#include "cli/command.h"

static const struct command *const commands[] = {
    &plan_command,    &train_command, &eval_command,   &predict_command,
    &convert_command, &trace_command, &report_command, NULL};

static const struct command tensortally = {
    .usage = "COMMAND [ARGUMENTS] [OPTIONS]",
    .summary = "Train convolutional networks on a CPU, and account for every byte.",
    .details = "Each command has a --help. --version names the kernels in use.\n"
               "Exit status: 0 done, 1 the run failed, 2 wrong usage or a bad input file,\n"
               "3 it does not fit in memory.",
    .example = "tensortally plan fashion.net\n"
               "tensortally train photos.net --data pictures --budget 1GiB --save my.safetensors",
    .subcommands = commands,
};

static tly_status print_version(void) {
    printf("tensortally %s\nkernels: %s (this machine runs %s)\n", tly_version(),
           tly_kernels("best"), tly_kernels("all"));
    printf("OpenBLAS kernels: %s\ncores: %d\n", tly_kernels("blas"), machine_cores());
    return TLY_OK;
}

int main(int argc, char **argv) {
    command_prepare_process();
    tly_status status = argc > 1 && strcmp(argv[1], "--version") == 0
                            ? print_version()
                            : command_run(&tensortally, "tensortally", argc, argv);
    if (status == TLY_OK)
        status = output_flush();
    fflush(stdout);
    if (status != TLY_OK) {
        end_if_pipe_closed();
        print_note(stderr, "tensortally: %s", tly_error());
    }
    return (int)status;
}
