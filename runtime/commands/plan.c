// tensortally plan
#include "base/error.h"
#include "budget/advice.h"
#include "commands/page.h"
#include "commands/plan_result.h"
#include "execution/session.h"

static tly_status add_largest_batch(const struct scenario *scenario,
                                    const struct estimate *estimate, struct result *result) {
    struct batch_range range;
    TRY(advice_find_batch(scenario, estimate, TOO_LARGE, &range));
    json_put(&result->object, "max_batch", json_integer(range.fits));
    result_add_detail(result, "fitting_batch", json_integer(range.fits));
    result_add_detail(result, "may_fit_more", json_boolean(range.fits == LARGEST_BATCH));
    return TLY_OK;
}

// People read the plan before its refusal, and programs get the refusal's figures with the plan.
static tly_status print_plan(const struct scenario *scenario, const struct estimate *estimate,
                             struct console *console, struct result *result) {
    bool fits = estimate->footprint.fits;
    advice_note_limit(scenario, estimate, console);
    TRY(plan_result(scenario, estimate, result));
    if (fits && scenario->settings.max_batch)
        TRY(add_largest_batch(scenario, estimate, result));
    if (!console->json)
        TRY(console_result(console, result));
    TRY(fits ? advice_suggest_freezing(scenario, estimate, console)
             : advice_explain_refusal(scenario, estimate, console, &result->object));
    return console->json ? console_result(console, result) : TLY_OK;
}

static tly_status show(struct job *job, const struct scenario *scenario,
                       struct estimate *estimate) {
    struct result result = {0};
    tly_status status = print_plan(scenario, estimate, job->work.console, &result);
    result_release(&result);
    TRY(status);
    struct settings *settings = &job->work.settings;
    if (!estimate->footprint.fits && output_identity(settings->trace)) {
        console_note(job->work.console, "Left the earlier %s as it was.", settings->trace);
        settings->trace = NULL;
    }
    struct failure failure = failure_keep(
        estimate->footprint.fits ? estimate_open_session(estimate, settings->trace, &job->session)
                                 : job_refuse(job, estimate));
    if (settings->trace && (failure.status == TLY_OK || failure.status == TLY_NO_MEMORY))
        TRY(session_dry_run(job->session, NULL, NULL));
    TRY(job_close_session(job));
    return failure_restore(&failure);
}

tly_status run_plan(struct job *job) {
    struct workload *work = &job->work;
    const struct workload unopened = *work;
    TRY(job_open(job));
    if (!work->settings.data)
        console_note(work->console, "No --data: planning for synthetic data.");
    struct scenario scenario = job_scenario(job);
    struct estimate estimate;
    tly_status status = estimate_run(&scenario, &estimate);
    bool has_plan = status == TLY_OK;
    if (has_plan)
        status = show(job, &scenario, &estimate);
    else if (status == TLY_NO_MEMORY && work->console->json)
        console_result(work->console, &(struct result){.object = plan_outline(work->model.graph)});
    estimate_free(&estimate);
    if (!has_plan || !work->settings.report)
        return status;
    struct failure failure = failure_keep(job_close(job, status));
    job->work = unopened;
    TRY(report_model(job));
    return failure_restore(&failure);
}
