// tensortally eval
#include "base/error.h"
#include "job/commands/commands.h"
#include "job/resume.h"
#include "job/scores.h"

tly_status run_eval(struct job *job) {
    const struct options *options = &job->options;
    TRY(job_open(job, TLY_INFER));
    TRY(scores_check(job, NULL));
    TRY(job_start(job));
    if (options->validation > 0 && options->weights)
        TRY(resume_compare_split(job));
    struct scores scores;
    tly_status status = scores_gather(job, 0, &scores);
    if (status == TLY_OK && scores.figures) {
        status = job->json ? scores_print_json(&scores) : scores_print(&scores);
        fputs(job->json ? "\n" : "", job->results);
        scores_warn_if_trivial(&scores);
    }
    scores_free(&scores);
    return status;
}
