// tensortally eval
#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/commands/resume.h"
#include "cli/commands/scores.h"
#include "formats/checkpoint.h"

// Another seed's split would hold pictures that were trained on.
static tly_status recall_seed(struct options *options) {
    if (options->seed >= 0 || options->validation == 0 || !options->weights)
        return TLY_OK;
    json_t *metadata;
    TRY(checkpoint_metadata(options->weights, &metadata));
    const char *seed = json_string_value(json_object_get(metadata, "seed"));
    bool valid = !seed || text_to_integer(seed, &options->seed);
    json_decref(metadata);
    return valid ? TLY_OK : FAIL(TLY_INVALID, "%s: its seed is not a number", options->weights);
}

static tly_status evaluate(struct job *job, const struct options *options) {
    TRY(job_open(job, options, TLY_INFER));
    TRY(scores_check(job));
    TRY(job_start(job));
    if (options->validation > 0 && options->weights)
        TRY(resume_compare_split(job));
    struct scores scores;
    tly_status status = scores_gather(job, 0, &scores);
    if (status == TLY_OK)
        status = options->json ? scores_print_json(job, &scores) : scores_print(job, &scores);
    scores_free(&scores);
    return status;
}

static tly_status run_eval(const void *given, struct arguments arguments) {
    struct options options = *(const struct options *)given;
    options.model = arguments.items[0];
    TRY(recall_seed(&options));
    struct job job;
    return job_close(&job, evaluate(&job, &options));
}

static const struct option_row eval_options[] = {
    {"weights", OPTION_TEXT, OPTION_FIELD(weights), "FILE",
     .help = "a checkpoint, or other safetensors or Darknet weights"},
    {"data", OPTION_TEXT, OPTION_FIELD(data), "DATA", .required = true,
     .help = "labelled data; of a folder with training and test files, the test files"},
    {"validation", OPTION_NUMBER, OPTION_FIELD(validation), "SHARE", .most = 1,
     .help = "only the share that train set aside with the same --validation and --seed"},
    {"seed", OPTION_INTEGER, OPTION_FIELD(seed), "N", .absent = -1,
     .help = "of that split, if not the checkpoint's; or of synthetic data"},
    {"skip-bad", OPTION_FLAG, OPTION_FIELD(skip_bad),
     .help = "skip and count unusable pictures instead of stopping"},
    {0},
};

const struct command eval_command = {
    .name = "eval",
    .usage = "MODEL --weights FILE --data DATA [OPTIONS]",
    .summary = "Measure a trained model's loss and accuracy.",
    .example = "tensortally eval photos.net --weights my.safetensors --data held-out",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{NULL, eval_options},
               {NULL, model_options},
               {"Memory", memory_options},
               {"Kernels", kernel_options},
               {"Output", output_options}},
    .settings_size = sizeof(struct options),
    .run = run_eval,
};
