// The options of the commands that work on a model. Zero or NULL means "not given".
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/command.h"

struct options {
    const char *model, *data, *evaluation, *weights, *resume, *save, *report;
    const char *trace, *trace_steps;
    int64_t batch, classes;

    const char *policy, *pool, *pool_size, *kernels, *convolution;
    int64_t budget, devices, threads;
    struct texts device_settings;

    const char *optimizer, *freeze;
    double learning_rate; // negative if not given, like `steps` and `seed`
    double validation;
    int64_t steps, seed, epochs, save_every, cache;

    // For detectors.
    const char *names, *draw;
    double threshold, overlap, jitter;

    bool json, profile, poison, no_split, no_fusion, no_shuffle, skip_bad, partial;
};

#define OPTION_FIELD(field) offsetof(struct options, field)

// Each table serves a struct options, so a command's settings begin with one.
extern const struct option_row model_options[], memory_options[], kernel_options[],
    output_options[], training_options[];

static inline bool options_limit_pools(const struct options *options) {
    return options->pool_size || options->device_settings.count > 0;
}

#endif
