// tensortally eval
#include "base/error.h"
#include "formats/checkpoint.h"
#include "job/commands/commands.h"
#include "job/resume.h"
#include "job/scores.h"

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

tly_status run_eval(struct job *job) {
    const struct options *options = &job->options;
    TRY(recall_seed(&job->options));
    TRY(job_open(job, TLY_INFER));
    TRY(scores_check(job));
    TRY(job_start(job));
    if (options->validation > 0 && options->weights)
        TRY(resume_compare_split(job));
    struct scores scores;
    tly_status status = scores_gather(job, 0, &scores);
    if (status == TLY_OK && !job_stopped(job))
        status = job->json ? scores_print_json(job, &scores) : scores_print(job, &scores);
    scores_free(&scores);
    return status;
}
