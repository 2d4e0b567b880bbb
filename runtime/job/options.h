// A job's options. One table gives their parsing, the command's help, manual page and completion,
// and what a checkpoint remembers.
#ifndef JOB_OPTIONS_H
#define JOB_OPTIONS_H

#include "job/option_row.h"
#include "trace/event.h"
#include "trace/query/query.h"

// Zero or NULL means "not given".
struct options {
    const char *model, *data, *evaluation, *weights, *resume, *save, *report;
    const char *trace, *trace_steps;
    const char *input, *mean, *deviation, *loss, *resize, *augment, *until, *head;
    int64_t batch, classes;

    const char *pictures, *picture_column, *target, *group, *mask_values, *masks, *held_out,
        *keep_best;
    int64_t patience, bags, neighbours;
    bool balance, class_folders;

    const char *policy, *pool, *pool_size, *kernels, *convolution, *precision;
    int64_t budget, devices, threads;
    struct texts device_settings;

    const char *optimizer, *freeze;
    double learning_rate; // negative if not given, like `steps` and `seed`
    double validation;
    int64_t steps, seed, epochs, save_every, cache;

    // For detectors.
    const char *names, *draw;
    double threshold, overlap, jitter;

    struct trace_query_options query;

    const char *mode, *results;
    bool max_batch, curve, exclude_host;
    bool profile, poison, no_split, no_fusion, no_shuffle, skip_bad, partial;
};

// A row's `uses`: the commands that take it, and what else goes by it.
enum {
    PLAN = 1 << 0,
    TRAIN = 1 << 1,
    EVAL = 1 << 2,
    PREDICT = 1 << 3,
    REPORT = 1 << 4,
    CONVERT = 1 << 5,
    SUMMARY = 1 << 6,
    LIVE = 1 << 7,
    TOP = 1 << 8,
    WHY = 1 << 9,
    DIFF = 1 << 10,
    CHECK = 1 << 11,
    EXPORT = 1 << 12,
    IMPORT = 1 << 13,
    QUERIES = SUMMARY | LIVE | TOP | WHY | DIFF | CHECK | EXPORT | IMPORT,

    HEADING = 1 << 16,  // no option: its help is the title of the rows below it
    UNLISTED = 1 << 17, // for programs: the command has no such flag
    SESSION = 1 << 18,  // passed on to tly_session_set; `no-KEY` as KEY=no
    KEPT = 1 << 19,     // a checkpoint remembers it, and --resume applies it
    ORDERS = 1 << 20,   // another value would lose a resumed run's place in its data
    ROUNDS = 1 << 21,   // another value changes a resumed run's bits
    SHAPES = 1 << 22,   // part of the model: whatever reads the checkpoint applies it
};

struct job_option {
    unsigned uses;
    struct option_row row;
};
extern const struct job_option job_options[]; // ends with one that is all zeros

static inline bool options_limit_pools(const struct options *options) {
    return options->pool_size || options->device_settings.count > 0;
}

#endif
