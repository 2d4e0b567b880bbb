// The weights that a job starts from.
#include <string.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "job/job.h"

const char *job_weights_path(const struct job *job) {
    return job->options.resume ? job->options.resume : job->options.weights;
}

tly_status job_check_weights(const struct job *job) {
    if (job->mode == TLY_INFER && !job->options.weights && graph_parameter_count(job->graph) > 0)
        return FAIL(TLY_INVALID, "%s has parameters, so it needs --weights FILE",
                    job->options.model);
    return TLY_OK;
}

tly_status job_load_weights(struct job *job) {
    if (!job_weights_path(job))
        return TLY_OK;
    const struct options *options = &job->options;
    struct left_out left_out = {0};
    const char *how = options->resume ? "resume=yes" : options->partial ? "partial=yes" : NULL;
    TRY(checkpoint_load(job->session, job_weights_path(job), how, &left_out));
    if (job->mode == TLY_INFER && *left_out.other_model)
        job_warn(job, "%s: %s", options->weights, left_out.other_model);
    if (left_out.count > 0)
        job_note(job, "%s: left out %d tensor%s:", options->weights, left_out.count,
                 plural(left_out.count));
    for (char *rest = left_out.lines; rest && *rest;)
        job_note(job, "  %s", strsep(&rest, "\n"));
    return TLY_OK;
}
