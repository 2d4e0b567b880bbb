// The options of the commands that work on a model. Zero or NULL means "not given".
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/command.h"

struct options {
    const char *model;
    bool json;

    // model_options
    int64_t batch, classes;
    // memory_options
    const char *policy, *pool;
    int64_t budget, pool_size, devices;
    struct texts device_settings;
    bool no_split, poison;
    // kernel_options
    int64_t threads;
    const char *kernels, *convolution;
    bool no_fusion;
    // trace_options
    const char *trace, *trace_steps;
    // training_options
    const char *optimizer, *evaluation, *freeze;
    double learning_rate; // negative if not given, like `steps` and `seed`
    double validation;
    int64_t steps, seed, epochs, cache;
    bool no_shuffle, skip_bad;

    // In the tables of the commands that have them.
    const char *data, *weights, *resume, *save, *report;
    int64_t save_every;
    bool partial, profile;
    // For detectors.
    const char *names, *draw;
    double threshold, overlap;
};

#define OPTION_FIELD(field) offsetof(struct options, field)

// Each table serves a struct options, so a command's settings begin with one.
extern const struct option_row model_options[], memory_options[], kernel_options[], trace_options[],
    training_options[];

#endif
