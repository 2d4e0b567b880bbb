// tensortally eval
#include "base/error.h"
#include "commands/job.h"
#include "training/evaluation.h"
#include "training/resume.h"

tly_status run_eval(struct job *job) {
    struct workload *work = &job->work;
    TRY(job_open(job));
    TRY(scores_check(&work->model, NULL));
    TRY(job_start(job));
    if (work->settings.validation > 0 && work->weights.is_given)
        TRY(resume_compare_split(work, job->session));
    struct scores scores;
    tly_status status = evaluation_run(&job->runner, 0, &scores);
    if (status == TLY_OK && scores.figure_count > 0) {
        struct result result = scores_result(&scores, work->console->json);
        status = console_result(work->console, &result);
        scores_warn_if_no_better_than_guessing(&scores, work->console);
    }
    scores_free(&scores);
    return status;
}
