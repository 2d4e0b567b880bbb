#include "commands/job.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/machine.h"
#include "budget/estimate.h"
#include "execution/session.h"
#include "training/training.h"

// Each rank has its own: run.jsonl.gz becomes run.3.jsonl.gz.
static struct data_name trace_path(const struct workload *work) {
    const char *path = work->settings.trace, *end = strchr(path, '\0');
    if (!work->ranks->sum || output_is_stream(path))
        return name_format("%s", path);
    if (text_ends_with(path, ".gz"))
        end -= strlen(".gz");
    const char *dot = memrchr(basename(path), '.', (size_t)(end - basename(path)));
    if (dot)
        end = dot;
    return name_format("%.*s.%d%s", (int)(end - path), path, work->ranks->rank, end);
}

static tly_status open_model(struct job *job) {
    const struct settings *settings = &job->work.settings;
    if (settings->steps >= 0 && settings->epochs)
        return FAIL(TLY_INVALID, "give --steps or --epochs, not both");
    if (settings->validation > 0 && settings->evaluation)
        return FAIL(TLY_INVALID, "give --eval or --validation, not both");
    if (settings->folds && (settings->validation > 0 || settings->evaluation))
        return FAIL(TLY_INVALID,
                    "--folds holds out each part in turn; leave out --validation and --eval");
    if (settings->session.all_devices.pool == POOL_RESERVE &&
        !settings_limit_pools(&settings->session) && !settings->resume)
        return FAIL(TLY_INVALID, "--pool reserve needs --pool-size");
    return workload_open_model(&job->work);
}

tly_status job_open(struct job *job) {
    TRY(open_model(job));
    job->forbids_huge_pages = job->work.settings.session.budget > 0;
    if (job->forbids_huge_pages)
        huge_pages_forbid(true);
    TRY(agree_on_model(&job->work));
    TRY(workload_open_data(&job->work));
    if (job->work.settings.trace) {
        job->own_trace = trace_path(&job->work);
        job->work.settings.trace = job->own_trace.text;
    }
    TRY(workload_check_outputs(&job->work, (struct output_file){0}));
    return prediction_table_open(&job->table, &job->work.model, &job->work.settings,
                                 job->work.ranks);
}

tly_status job_open_without_data(struct job *job) {
    struct workload *work = &job->work;
    struct session_settings settings = work->settings.session;
    settings.hold = HOLD_ALL;
    TRY(open_model(job));
    TRY(workload_check_outputs(work, (struct output_file){0}));
    TRY(workload_find_classes(work, false));
    TRY(settings_check_kernels(&settings));
    TRY(tly_session_open(work->model.graph, &job->session));
    session_configure(job->session, &settings);
    if (work->settings.trace)
        TRY(tly_session_set(job->session, "trace", work->settings.trace));
    return weights_load(work, job->session);
}

struct scenario job_scenario(const struct job *job) {
    return (struct scenario){&job->work.model, &job->work.data, job->work.settings,
                             .host = job->host};
}

tly_status job_refuse(struct job *job, struct estimate *estimate) {
    const struct footprint *footprint = &estimate->footprint;
    tly_status status = estimate_open_session(estimate, job->work.settings.trace, &job->session);
    if (status != TLY_OK && (status != TLY_NO_MEMORY || footprint_outgrows_pool(footprint)))
        return status;
    int64_t needed = footprint_outgrows_pool(footprint) ? footprint->process_peak_bytes
                                                        : footprint->smallest_budget_bytes;
    return FAIL(TLY_NO_MEMORY, "%s does not fit: it needs %s (%s bytes), and %s is %s (%s bytes)",
                job->work.settings.model, text_of_bytes(needed).text, text_of_count(needed).text,
                footprint->limit_name, text_of_bytes(footprint->limit_bytes).text,
                text_of_count(footprint->limit_bytes).text);
}

// No budget would help a model that cannot be trained, so this comes before any refusal.
static tly_status check_learning(const struct job *job, const struct plan *plan) {
    const struct workload *work = &job->work;
    const struct dataset *dataset = work->data.sets[0];
    if (dataset->class_names && dataset->classes == 1 && task_label_classes(&work->model) == 1)
        return FAIL(TLY_INVALID, "%s: has one class, and a classifier needs at least two%s",
                    work->settings.data,
                    dataset->masks.classes ? "; a mask's transparency is not read" : "");
    const char *frozen = work->settings.freeze;
    if (frozen && text_same_word(frozen, "body") && !work->weights.name &&
        graph_named(work->model.graph, frozen) < 0)
        return FAIL(TLY_INVALID,
                    "--freeze body would keep random weights; give trained ones with --init FILE");
    if (!plan)
        return TLY_OK;
    TRY(plan_check_kernels(plan));
    bool learns = false;
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++)
        learns |= each->kind == INSTRUCTION_UPDATE || each->kind == INSTRUCTION_SLICED_UPDATE;
    if (!learns)
        return FAIL(TLY_INVALID, "nothing can learn: the loss depends on no parameter that is not "
                                 "frozen; freeze less, or give --head new");
    return TLY_OK;
}

// Gives the job a session with the estimate's plans, or says why they do not fit.
static tly_status accept_or_refuse(struct job *job, const struct scenario *scenario,
                                   struct estimate *estimate, json_t **refusal) {
    struct console *console = job->work.console;
    tly_status status = estimate_run(scenario, estimate);
    if (scenario->settings.mode == TLY_TRAIN)
        TRY(check_learning(job, status == TLY_OK ? estimate->plans[0] : NULL));
    if (status == TLY_NO_MEMORY || (status == TLY_OK && !estimate->footprint.fits))
        *refusal = json_pack("{sb}", "fits", false);
    TRY(status);
    if (!estimate->footprint.fits) {
        TRY(advice_explain_refusal(scenario, estimate, console, refusal));
        return job_refuse(job, estimate);
    }
    const struct plan *plan = estimate->plans[0];
    advice_note_limit(scenario, estimate, console);
    if (plan->recomputed_flops > 2 * plan->flops && scenario->settings.mode == TLY_TRAIN)
        console_note(console,
                     "The budget costs %.0f%% extra FLOPs; `plan` with the same options says what "
                     "would cost less.",
                     100 * plan->recomputed_flops / plan->flops);
    job->footprint = estimate->footprint;
    return estimate_open_session(estimate, job->work.settings.trace, &job->session);
}

static tly_status plan_for_this_machine(struct job *job) {
    struct console *console = job->work.console;
    struct scenario scenario = job_scenario(job);
    scenario.host.runs_here = true;
    TRY(agree_on_machine(job->work.ranks, &scenario));
    struct estimate estimate;
    json_t *refusal = NULL;
    tly_status status = accept_or_refuse(job, &scenario, &estimate, &refusal);
    estimate_free(&estimate);
    if (refusal && console->json)
        TRY(console_result(console, &(struct result){.object = refusal}));
    else
        json_decref(refusal);
    return status;
}

tly_status job_start(struct job *job) {
    struct workload *work = &job->work;
    if (work->settings.mode == TLY_INFER)
        TRY(weights_require(work));
    TRY(task_check_output(&work->model));
    TRY(normalization_check_data(work));
    const char *trace = work->settings.trace;
    if (output_identity(trace) && output_move_aside(trace, job->earlier_trace) != TLY_OK)
        *job->earlier_trace = '\0'; // it has passed the check, so it may simply be replaced
    TRY(plan_for_this_machine(job));
    TRY(workload_read_data(work, job->footprint.loader_bytes,
                           settings_threads(session_settings(job->session))));
    TRY(weights_load(work, job->session));
    TRY(history_arrange_orders(work, job->session));
    TRY(workload_check_orders(work));
    TRY(agree_on_run(work, session_plan(job->session)));
    return job_open_runner(job);
}

tly_status job_accept(struct job *job) {
    struct workload *work = &job->work;
    TRY(workload_list_held_out(work));
    if (*job->earlier_trace)
        unlink(job->earlier_trace);
    *job->earlier_trace = '\0';
    job->features.model = &work->model;
    job->features.data = &work->data;
    if (!work->data.loading.without_pictures || job->features.is_computed)
        return TLY_OK;
    return features_compute(&job->features, job->runner, job->footprint.loader_bytes,
                            job->footprint.feature_bytes > 0);
}

tly_status job_open_runner(struct job *job) {
    struct workload *work = &job->work;
    job->runner =
        (struct runner){&work->model,  &work->data.loading, &work->settings,           work->ranks,
                        work->console, job->session,        .features = &job->features};
    return runner_open(&job->runner, job->footprint.loader_bytes);
}

tly_status job_close_session(struct job *job) {
    tly_session *session = job->session;
    job->session = NULL;
    return tly_session_close(session);
}

tly_status job_close(struct job *job, tly_status status) {
    struct failure failure = failure_keep(status);
    tly_status closed = job_close_session(job);
    if (*job->earlier_trace)
        output_move_back(job->own_trace.text, job->earlier_trace);
    *job->earlier_trace = '\0';
    runner_close(&job->runner);
    workload_close(&job->work);
    if (job->forbids_huge_pages)
        huge_pages_forbid(false);
    job->forbids_huge_pages = false;
    return status == TLY_OK ? closed : failure_restore(&failure);
}
