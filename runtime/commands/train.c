// tensortally train
#include <inttypes.h>
#include <sys/stat.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/machine.h"
#include "commands/job.h"
#include "commands/page.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "training/training.h"

static const struct layout layout[] = {
    {"{new_steps} step{new_steps:s} in {seconds}, {images_a_second:1} images/s",
     .when = "new_steps"},
    {"{.:cells}", .align = "lr", .each = "fold_table"},
    {"All held-out predictions together:", .when = "fold_table"},
    {.lines = scores_summary_layout, .when = "summary"},
    {"\tpredicted\tmeasured\n"
     "tensor peak\t{predicted_tensors:count} bytes\t{tensor_peak_bytes:count} bytes\n"
     "process peak\t{predicted_process_bytes}\t{process_peak_bytes}",
     .align = "lr"},
    {0},
};

static void make_result(const struct job *job, const struct training *training,
                        const struct scores *scores, int64_t tensor_peak, struct result *result) {
    const struct ranks *ranks = job->work.ranks;
    int64_t new_steps = job->work.settings.folds ? 0 : training->step - training->first_step;
    result->layout = layout;
    result->object =
        json_pack("{sb sI sI sI so*}", "done", true, "steps", (json_int_t)training->step,
                  "tensor_peak_bytes", (json_int_t)tensor_peak, "process_peak_bytes",
                  (json_int_t)machine_peak_resident_bytes(), "best", best_json(&training->best));
    training_put_figures(scores, &result->object);
    if (scores->figure_count > 0 && job->work.data.evaluates_trained)
        json_put(&result->object, "trained_on", json_integer((json_int_t)scores->totals.examples));
    if (training->saving.step >= 0)
        json_put(&result->object, "saved", json_name(job->work.settings.save));
    if (ranks->sum) {
        json_put(&result->object, "ranks", json_integer(ranks->count));
        json_put(&result->object, "step_exchanges", json_integer(training->exchanges));
        json_put(&result->object, "step_exchange_bytes", json_integer(training->summed_bytes));
    }
    if (runner_stopped(&job->runner))
        json_put(&result->object, "interrupted", json_true());

    result_add_detail(result, "new_steps", json_integer(new_steps));
    result_add_detail(result, "seconds", json_figure(training->seconds));
    result_add_detail(result, "images_a_second", json_figure(training->images / training->seconds));
    result_add_detail(result, "predicted_tensors", json_integer(job->footprint.tensor_peak_bytes));
    result_add_detail(result, "predicted_process_bytes",
                      json_integer(job->footprint.process_peak_bytes));
    if (scores->figure_count > 0)
        result_add_detail(result, "summary", scores_summary(scores));
}

static void note_ending(const struct job *job, const struct training *training) {
    const struct settings *settings = &job->work.settings;
    if (training->exchanges)
        console_note(job->work.console, "A step on %d ranks sums %s (%s bytes) in %s exchanges.",
                     job->work.ranks->count, text_of_bytes(training->summed_bytes).text,
                     text_of_count(training->summed_bytes).text,
                     text_of_count(training->exchanges).text);
    bool is_unfinished = training->step < training->last_step || settings->folds;
    if (runner_stopped(&job->runner) && settings->save && is_unfinished)
        console_note(job->work.console, "To carry on, run the same command with --resume %s%s.",
                     settings->save, settings->weights ? " in place of --init" : "");
}

// The data may have sized the head, and the settings may have shaped the layers, so the borrowed
// session gets this run's graph along with its weights. How it trains stays its own.
static tly_status return_borrowed_session(struct job *job, const struct training *training) {
    struct workload *work = &job->work;
    struct failure restored = failure_keep(best_restore(&training->best));
    session_release_arena(job->session);
    graph_restore_training(work->model.graph, session_graph(work->borrowed));
    session_take_graph(work->borrowed, work->model.graph);
    work->model.graph = NULL;
    struct left_out left_out;
    TRY(checkpoint_load_session(work->borrowed, job->session, (struct load_options){.head = true},
                                &left_out));
    TRY(weights_store_origin(work, session_metadata(work->borrowed)));
    TRY(history_pass_on(session_metadata(job->session), session_metadata(work->borrowed)));
    return failure_restore(&restored);
}

// What is kept over the folds, for each of which the job is opened again.
struct train_command {
    struct folds folds;
    struct result result;         // printed once the trace is complete
    bool is_finished;             // the last fold has ended, or the run was interrupted
    struct scratch_trace scratch; // for --report, if there is no --trace
    int64_t tensor_peak_bytes;    // over the folds
    bool began;
    json_t *evaluation; // for --report
};

static tly_status conclude(struct job *job, struct train_command *command,
                           struct training *training) {
    const struct settings *settings = &job->work.settings;
    const struct scores *pooled = &command->folds.pooled;
    if (settings->folds && !runner_stopped(&job->runner))
        TRY(folds_add(&command->folds, training, &job->table));
    if (!settings->folds && settings->predictions && !runner_stopped(&job->runner)) {
        // The last evaluation is repeated, since it was not known to be the last when it ran.
        scores_free(&training->scores);
        TRY(evaluation_run(&job->runner, 1, &training->scores, &job->table));
    }
    note_ending(job, training);
    int64_t peak;
    TRY(tly_session_statistic(job->session, "tensor_peak_bytes", &peak));
    command->tensor_peak_bytes = size_max(command->tensor_peak_bytes, peak);
    command->is_finished =
        !settings->folds || pooled->figure_count > 0 || runner_stopped(&job->runner);
    if (!command->is_finished)
        return TLY_OK;
    if (!runner_stopped(&job->runner))
        TRY(prediction_table_write(&job->table, job->work.console));
    const struct scores *scores = settings->folds ? pooled : &training->scores;
    command->evaluation = settings->report ? report_evaluation(scores) : NULL;
    make_result(job, training, scores, command->tensor_peak_bytes, &command->result);
    if (pooled->figure_count > 0)
        folds_summarize(&command->folds, &command->result);
    return TLY_OK;
}

// Cross-validation makes no one model, so it leaves a borrowed session as it was.
static tly_status train(struct job *job, struct train_command *command) {
    struct workload *work = &job->work;
    bool profiles = work->settings.session.profile;
    bool returns_session = work->borrowed && !work->settings.folds;
    double sgemm_gigaflops = 0;
    if (profiles)
        TRY(profile_measure_sgemm(&sgemm_gigaflops));
    TRY(job_start(job));
    TRY(resume_record(work, job->session));
    TRY(best_check_examples(work));
    if (work->settings.folds)
        TRY(folds_check(&command->folds, work));
    TRY(job_accept(job));
    saving_claim_name(work);
    if (returns_session)
        session_release_all(work->borrowed); // the job's session has its weights until the end

    struct training training;
    command->began = true;
    tly_status status = training_run(&training, work, &job->runner);
    if (status == TLY_OK && profiles)
        status = profile_print(job->session, sgemm_gigaflops, console_text_stream(work->console));
    if (status == TLY_OK)
        status = conclude(job, command, &training);
    struct failure failure = failure_keep(status);
    tly_status returned = returns_session ? return_borrowed_session(job, &training) : TLY_OK;
    training_free(&training);
    return status == TLY_OK ? returned : failure_restore(&failure);
}

static tly_status prepare_page(struct job *job, struct scratch_trace *scratch) {
    struct settings *settings = &job->work.settings;
    struct stat trace;
    if (settings->trace && stat(settings->trace, &trace) == 0 && !S_ISREG(trace.st_mode))
        return FAIL(TLY_INVALID,
                    "--report reads the trace back, so --trace %s must be a regular file",
                    settings->trace);
    if (!settings->trace) {
        TRY(scratch_trace_open(scratch));
        settings->trace = scratch->path;
    }
    return ranks_is_first(job->work.ranks) ? atomic_file_try(settings->report) : TLY_OK;
}

static tly_status open_and_train(struct job *job, struct train_command *command) {
    struct workload *work = &job->work;
    if (work->settings.resume && work->settings.weights)
        return FAIL(TLY_INVALID, "give --init or --resume, not both");
    if (work->settings.partial && !work->settings.weights && !work->borrowed)
        return FAIL(TLY_INVALID, "--partial goes with --init FILE");
    TRY(saving_choose_name(work));
    TRY(job_open(job));
    TRY(training_check(work));
    return train(job, command);
}

static tly_status cross_validate(struct job *job, struct train_command *command) {
    const struct workload unopened = job->work;
    for (int64_t fold = 1; !command->is_finished; fold++) {
        TRY(job_close(job, TLY_OK));
        job->work = unopened;
        job->work.settings = folds_settings(&command->folds, fold);
        console_note(unopened.console, "Fold %" PRId64 " of %" PRId64 ":", fold,
                     unopened.settings.folds);
        TRY(open_and_train(job, command));
    }
    return TLY_OK;
}

static tly_status train_and_print(struct job *job, struct train_command *command) {
    if (job->work.settings.report)
        TRY(prepare_page(job, &command->scratch));
    TRY(folds_begin(&command->folds, &job->work));
    TRY(job->work.settings.folds ? cross_validate(job, command) : open_and_train(job, command));
    TRY(job_close_session(job));
    return console_result(job->work.console, &command->result);
}

// A run that fails on the way still has a page, since its curves show what went wrong.
static tly_status write_page(const struct settings *settings, const struct train_command *command,
                             tly_status status, struct console *console) {
    struct failure failure = failure_keep(status);
    struct scene_context context = report_context(&settings->session);
    context.failure = status == TLY_OK ? NULL : failure.message;
    context.evaluation = command->evaluation;
    tly_status written = report_trace(settings->trace, context, settings, NULL);
    if (status != TLY_OK && written == TLY_OK)
        console_note(console, "%s shows the run until it stopped.", settings->report);
    return status == TLY_OK ? written : failure_restore(&failure);
}

tly_status run_train(struct job *job) {
    struct train_command command = {0};
    tly_status status = train_and_print(job, &command);
    result_release(&command.result);
    // The page is written after the run's memory has been given back.
    struct settings settings = job->work.settings;
    struct console *console = job->work.console;
    bool writes_page = command.began && settings.report && ranks_is_first(job->work.ranks);
    status = job_close(job, status);
    if (writes_page)
        status = write_page(&settings, &command, status, console);
    folds_free(&command.folds);
    json_decref(command.evaluation);
    scratch_trace_close(&command.scratch, settings.report);
    return status;
}
