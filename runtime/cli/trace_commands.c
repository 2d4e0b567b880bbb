// What `tensortally trace` can ask.
#include "cli/command.h"

static const struct command summary_command = {
    .name = "summary",
    .usage = "FILE [--depth N]",
    .summary = "The peak and what it is made of, whether memory grows, and what to change.",
    .example = "tensortally trace summary run.jsonl\n"
               "tensortally trace summary train.log.gz --json",
};

static const struct command advise_command = {
    .name = "advise",
    .usage = "FILE [--budget SIZE]",
    .summary = "The changes to a PyTorch program that lower its peak most, with the peak of each.",
    .example = "tensortally trace advise run.jsonl --budget 2GiB",
};

static const struct command log_command = {
    .name = "log",
    .usage = "FILE [--step N]",
    .summary = "The allocations and frees in order, with the bytes that are live after each.",
    .example = "tensortally trace log run.jsonl --step 1",
};

static const struct command live_command = {
    .name = "live",
    .usage = "FILE [--step N] [--op NAME] [--phase PHASE] [--time TIME]",
    .summary = "What is alive at the peak, or at a given step, operation or time.",
    .example = "tensortally trace live run.jsonl\n"
               "tensortally trace live run.jsonl --step 2 --op conv2 --phase backward",
};

static const struct command top_command = {
    .name = "top",
    .usage = "FILE [--by bytes|lifetime]",
    .summary = "The largest tensors, by bytes or by bytes times lifetime.",
    .details = "A tensor that every step allocates again is listed once.",
    .example = "tensortally trace top run.jsonl\n"
               "tensortally trace top run.jsonl --by lifetime --category activation -n 5",
};

static const struct command why_command = {
    .name = "why",
    .usage = "FILE NAME",
    .summary = "Who makes a tensor, which steps need it, and so why it lives as long as it does.",
    .details = "FILE and NAME may come in either order.",
    .example = "tensortally trace why run.jsonl maxpool1\n"
               "tensortally trace why run.jsonl conv2.weight.grad --step 3",
    .arguments = TWO_ARGUMENTS,
};

static const struct command diff_command = {
    .name = "diff",
    .usage = "A B",
    .summary = "What changed between two runs, largest first.",
    .details = "Tensors are matched by name, and compared by size and by their part in the peak.",
    .example = "tensortally trace diff last-use.jsonl lean.jsonl",
    .arguments = TWO_ARGUMENTS,
};

static const struct command check_command = {
    .name = "check",
    .usage = "FILE",
    .summary = "Find leaks, double frees, frees of unknown ids and overlapping addresses.",
    .details = "Each fault is listed with its line. Exit status 1 means that there are some.",
    .example = "tensortally trace check run.jsonl",
};

static const struct command export_command = {
    .name = "export",
    .usage = "FILE [-o OUTPUT] [--format chrome|csv]",
    .summary = "Write JSON for Perfetto and chrome://tracing, or CSV with a row for each tensor.",
    .example = "tensortally trace export run.jsonl -o run.json\n"
               "tensortally trace export run.jsonl -o tensors.csv",
};

static const struct command import_command = {
    .name = "import",
    .usage = "FILE [-o OUTPUT]",
    .summary = "Turn a TensorFlow memory log or a PyTorch profile into a trace.",
    .details =
        "The other commands read these files directly; a trace is handier for jq and pandas.",
    .example = "tensortally trace import train.log -o train.jsonl\n"
               "tensortally trace import profile.json.gz -o torch.jsonl",
};

const struct command trace_command = {
    .name = "trace",
    .usage = "COMMAND FILE [OPTIONS]",
    .summary = "Inspect a trace, a CUDA memory snapshot, a PyTorch profile or a TensorFlow log.",
    .details = "A file's content decides its format. It may be gzipped, and - is standard input.",
    .example = "tensortally trace summary run.jsonl\n"
               "tensortally trace why run.jsonl conv1",
    .subcommands =
        (const struct command *const[]){&summary_command, &advise_command, &log_command,
                                        &live_command, &top_command, &why_command, &diff_command,
                                        &check_command, &export_command, &import_command, NULL},
};
