// The settings of jobs and sessions. One table gives their parsing, the command's help, its manual
// page and completion, and which of them a checkpoint stores.
//
// Settings own no memory, so a copy is a safe way to ask "what if". A setting that was not given is
// zero or NULL, or NOT_GIVEN where zero is a value like any other.
#pragma once

#include "base/text.h"
#include "plan/plan.h"
#include "trace/query/query.h"

enum { NOT_GIVEN = -1 };
#define NO_SEED INT64_MIN // a session's seed may be negative

// The values of the choices, in the order of their words.
enum { PRECISION_F32, PRECISION_BF16 };
enum { CONVOLUTION_AUTO, CONVOLUTION_IM2COL };
enum { POOL_GROW, POOL_RESERVE };
enum { HOLD_NEEDED, HOLD_ALL };
enum { HEAD_REPLACE, HEAD_ADD, HEAD_NEW, HEAD_ATTENTION };
enum { RESULTS_JSON, RESULTS_TEXT };
extern const char *const precision_names[];

struct device_settings {
    int64_t threads, pool_bytes;
    int pool;
};

// The part that a session keeps.
struct session_settings {
    int policy, precision, kernels, convolution, hold;
    int64_t budget, overhead, towers;
    struct device_settings all_devices, device[MOST_DEVICES]; // a device's own come first
    bool no_split, no_fusion;

    int64_t seed;
    double learning_rate;
    int64_t run_steps;        // for a schedule that follows the run's length
    struct span traced_steps; // empty for all
    bool profile, poison, overwrite;
};

struct settings {
    struct session_settings session; // first, so that its rows serve with or without the rest

    const char *model, *data, *evaluation, *weights, *resume, *save, *output, *report, *trace;
    const char *const *inputs; // the arguments of `predict` and of the trace commands
    int input_count;
    int mode; // a tly_mode

    // The model.
    const char *input, *mean, *deviation, *loss, *resize, *level, *augment, *until, *names;
    int head, normalize;
    int64_t batch, classes;

    // Labels.
    const char *pictures, *picture_column, *target, *group, *mask_values;
    const char *encoding, *label_values, *tag_separator, *mask_folder, *pixel_range;
    int64_t page;
    bool class_folders, skip_bad;

    // Training.
    const char *optimizer, *schedule, *freeze, *keep_best, *fold_init;
    double validation, jitter;
    int64_t steps, epochs, patience, folds, fold, bags, save_every, cache;
    bool balance, no_shuffle, no_feature_cache, partial, no_save;

    // What is shown and written.
    const char *draw, *masks, *held_out, *predictions;
    double threshold, overlap;
    bool max_batch, curve, normalize_inside;
    struct trace_query_options query;

    // For programs.
    int64_t neighbours;
    int results;
    bool exclude_host, fresh;
};

// ---- The table

// A row's `uses`: who takes it, and what else goes by it.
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
    LOG = 1 << 14,
    ADVISE = 1 << 15,
    QUERIES = SUMMARY | LIVE | TOP | WHY | DIFF | CHECK | EXPORT | IMPORT | LOG | ADVISE,
    SESSION = 1 << 16, // tly_session_set

    HEADING = 1 << 17,        // no setting: its help is the title of the rows below it
    UNLISTED = 1 << 18,       // for programs: the command has no such option
    PER_DEVICE = 1 << 19,     // it may also be given for one device, as cpu:1.NAME
    KEEPS_PLANS = 1 << 20,    // a session's plans stay valid when it changes
    STORED = 1 << 21,         // a checkpoint stores it, and --resume applies it
    ORDERS_DATA = 1 << 22,    // another value would lose a resumed run's place in its data
    CHANGES_RESULT = 1 << 23, // another value gives a resumed run other weights
    SHAPES_MODEL = 1 << 24,   // whatever loads the checkpoint applies it
};

// The comment gives the field's type.
enum setting_type {
    SETTING_FLAG,         // bool
    SETTING_NEGATED_FLAG, // bool, which "no" sets
    SETTING_TEXT,         // const char *
    SETTING_CHOICE,       // int, the index in `words`
    SETTING_INTEGER,      // int64_t, from `least` to `most`
    SETTING_NUMBER,       // double, likewise
    SETTING_SIZE,         // int64_t, in bytes
    SETTING_LIMIT,        // int64_t: a size, or "none" for 0
    SETTING_POOL_LIMIT,   // the same, or a fraction of the memory
    SETTING_STEPS,        // struct span, from "N", "A-B" or "A-"
    SETTING_DEVICE,       // no field: "cpu:1.NAME=VALUE" sets another row
};

struct setting { // NOLINT(clang-analyzer-optin.performance.Padding): in the order that rows read
    unsigned uses;
    const char *name; // without the dashes
    enum setting_type type;
    size_t offset;
    const char *value; // what --help calls the value, such as "FILE"; NULL for a flag
    const char *help;
    const char *fallback;     // read when the setting is not given
    double least, most;       // a `most` of 0 means no limit
    const char *const *words; // ends with NULL; for a text, the only values allowed
    double absent;            // a number's value when it is not given
    char letter;              // the short form, if it has one
    bool required;
};
extern const struct setting setting_table[]; // ends with a row whose `uses` is 0

// The settings that `user`, such as TRAIN, starts with.
struct settings settings_default(unsigned user);
// Finds `key` among the rows that `user` takes. `device` is NONE unless the key starts "cpu:N.".
tly_status setting_find(unsigned user, const char *key, const struct setting **row, int *device);
// Sets the row's field, which may keep `text`. A flag's text is "yes", "no", or NULL for "yes".
tly_status setting_read(const struct setting *row, int device, const char *text,
                        struct settings *settings);
// The value as it would be typed, in `buffer` if need be; NULL if it was not given.
const char *setting_text(const struct setting *row, const struct settings *settings,
                         struct short_text *buffer);

// Takes "cpu:N." off the front of a key and returns N; or NONE.
int device_prefix(const char **key);

// ---- What follows from a session's settings, with the defaults filled in

int settings_threads(const struct session_settings *settings); // in all
uint64_t settings_seed(const struct session_settings *settings);
struct device_settings settings_of_device(const struct session_settings *settings, int device);
bool settings_limit_pools(const struct session_settings *settings);
struct plan_options settings_plan_options(const struct session_settings *settings);
tly_status settings_check_kernels(const struct session_settings *settings); // they must run here
