#include "cli/options.h"

#include "detection/jitter.h"
#include "plan/plan.h"

const struct option_row model_options[] = {
    {"batch", OPTION_INTEGER, OPTION_FIELD(batch), "N", .least = 1,
     .help = "images per step, instead of the model's; a true batch, with one subdivision"},
    {"classes", OPTION_INTEGER, OPTION_FIELD(classes), "N", .least = 1,
     .help = "the size of `dense classes`, when neither data nor weights give it"},
    {"names", OPTION_TEXT, OPTION_FIELD(names), "FILE", .help = "the classes' names, one a line"},
    {0},
};

const struct option_row memory_options[] = {
    {"policy", OPTION_WORD, OPTION_FIELD(policy), "POLICY",
     "how long tensors live; lean if not given", .words = policy_names},
    {"budget", OPTION_SIZE, OPTION_FIELD(budget), "SIZE", .least = 1,
     .help = "the most resident memory for the whole process, such as 512MiB, 6GB or 25%"},
    {"no-split", OPTION_FLAG, OPTION_FIELD(no_split),
     .help = "meet the budget only by moves that change no bit of the result"},
    {"devices", OPTION_INTEGER, OPTION_FIELD(devices), "N", .least = 1, .most = MOST_DEVICES,
     .help = "run N towers, each on a share of the batch"},
    {"pool", OPTION_WORD, OPTION_FIELD(pool), "KIND", "how each device's pool takes its memory",
     .words = (const char *const[]){"grow", "reserve", NULL}},
    {"pool-size", OPTION_TEXT, OPTION_FIELD(pool_size), "SIZE",
     .help = "the limit of each device's pool: a size, or a fraction of memory such as 0.12"},
    {"device", OPTION_TEXTS, OPTION_FIELD(device_settings), "SETTING",
     .help = "one device's pool, pool_size or threads, such as cpu:1.pool_size=64MiB; may be "
             "repeated"},
    {"poison", OPTION_FLAG, OPTION_FIELD(poison),
     .help = "fill freed tensors with NaN, so that a lifetime that is too short shows"},
    {0},
};

const struct option_row kernel_options[] = {
    {"threads", OPTION_INTEGER, OPTION_FIELD(threads), "N", .least = 1, .most = MOST_THREADS,
     .help = "threads to compute with, shared out among towers; one a core if not given"},
    {"kernels", OPTION_WORD, OPTION_FIELD(kernels), "SET", .words = instruction_set_names,
     .help = "an instruction set, instead of the best that runs here"},
    {"convolution", OPTION_WORD, OPTION_FIELD(convolution), "METHOD",
     .help = "im2col forces im2col+GEMM for every layer",
     .words = (const char *const[]){"auto", "im2col", NULL}},
    {"no-fusion", OPTION_FLAG, OPTION_FIELD(no_fusion), .help = "run each layer on its own"},
    {0},
};

const struct option_row output_options[] = {
    {"json", OPTION_FLAG, OPTION_FIELD(json), .help = "print results as JSON, an object a line"},
    {"trace", OPTION_TEXT, OPTION_FIELD(trace), "FILE",
     .help = "write every allocation, operation and free as JSON Lines"},
    {"trace-steps", OPTION_TEXT, OPTION_FIELD(trace_steps), "A-B",
     .help = "trace only these steps, or one step N"},
    {0},
};

const struct option_row training_options[] = {
    {"eval", OPTION_TEXT, OPTION_FIELD(evaluation), "DATA",
     .help = "data to evaluate on after each epoch and at the end"},
    {"validation", OPTION_NUMBER, OPTION_FIELD(validation), "SHARE", .most = 1,
     .help = "evaluate on a seeded share of the data, such as 0.2, and train on the rest"},
    {"skip-bad", OPTION_FLAG, OPTION_FIELD(skip_bad),
     .help = "skip and count unusable pictures instead of stopping"},
    {"steps", OPTION_INTEGER, OPTION_FIELD(steps), "N", .absent = -1,
     .help = "stop after step N, counted from the start of training"},
    {"epochs", OPTION_INTEGER, OPTION_FIELD(epochs), "N", .least = 1,
     .help = "stop after N passes over the data; one if neither this nor --steps is given"},
    {"optimizer", OPTION_WORD, OPTION_FIELD(optimizer), "NAME", "instead of the model's",
     .words = optimizer_names},
    {"lr", OPTION_NUMBER, OPTION_FIELD(learning_rate), "X", .absent = -1, .most = 1e38,
     .help = "the learning rate, instead of the model's"},
    {"seed", OPTION_INTEGER, OPTION_FIELD(seed), "N", .absent = -1,
     .help = "for new weights, shuffling, dropout and augmentation; 0 if not given"},
    {"no-shuffle", OPTION_FLAG, OPTION_FIELD(no_shuffle), .help = "read the data in its own order"},
    {"freeze", OPTION_TEXT, OPTION_FIELD(freeze), "LAYERS",
     .help = "layers that do not learn: names parted by commas, FIRST..LAST or ..LAST"},
    {"jitter", OPTION_NUMBER, OPTION_FIELD(jitter), "SHARE", .most = MOST_JITTER,
     .help = "for a detector: move each picture's edges by up to this share, and mirror half"},
    {"cache", OPTION_SIZE, OPTION_FIELD(cache), "SIZE", .fallback = "256MiB",
     .help = "the most memory for keeping decoded pictures between epochs"},
    {0},
};
