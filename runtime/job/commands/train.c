// tensortally train
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/failure.h"
#include "base/json_build.h"
#include "base/machine.h"
#include "base/paths.h"
#include "formats/checkpoint.h"
#include "job/best.h"
#include "job/commands/commands.h"
#include "job/page.h"
#include "job/profile.h"
#include "job/resume.h"
#include "job/saving.h"

struct training {
    struct job *job;
    json_t *resumed;              // the metadata of --resume
    struct scratch_trace scratch; // for a --report without a --trace
    struct saving saving;
    int64_t first_step, step, last_step;
    double seconds, images; // in all the steps so far
    double epoch_loss;      // summed over epoch_steps
    int64_t epoch_steps;
    struct scores scores; // the latest evaluation
    double sgemm_gigaflops;
    int64_t summed_bytes, exchanges; // over ranks, in the latest step
};

// No picture holds such a value, so it is the data that spoilt a step, and not the weights.
#define ABSURD_INPUT 1e9F

// A run that fails keeps its last whole step, unless those weights are what went wrong.
static tly_status rescue(struct training *training, tly_status status) {
    const struct job *job = training->job;
    const struct order *order = &job->loading.orders[0];
    struct mishap mishap = session_mishap(job->session);
    bool bad_input = mishap.happened && !(mishap.largest_input < ABSURD_INPUT);
    if (bad_input && mishap.row < order_step_rows(order, training->step))
        error_set(
            "%s; %s holds %g", tly_error(),
            dataset_row_name(order->dataset, order_row(order, training->step, mishap.row)).text,
            mishap.largest_input);
    struct failure failure = failure_keep(status);
    // A step whose trace could not be written has been taken all the same.
    TRY(tly_session_statistic(job->session, "step", &training->step));
    bool diverged = training->scores.diverged || (mishap.happened && !bad_input);
    if (training->step > training->first_step && !diverged)
        saving_rescue(&training->saving, training->step);
    saving_note(&training->saving);
    return failure_restore(&failure);
}

// Leaves no scores if there is nothing to evaluate on, or if it was interrupted.
static tly_status evaluate(struct training *training) {
    struct job *job = training->job;
    scores_free(&training->scores);
    if (job->loading.order_count > 1)
        TRY(scores_gather(job, 1, &training->scores));
    const char *key;
    json_t *figure;
    json_object_foreach(training->scores.figures, key, figure) {
        if (json_is_real(figure))
            TRY(session_trace_score(job->session, key, json_real_value(figure)));
    }
    return training->scores.figures ? best_judge(&training->scores, training->step) : TLY_OK;
}

static tly_status print_epoch(struct training *training, int64_t epoch_steps) {
    struct job *job = training->job;
    const struct scores *scores = &training->scores;
    FILE *stream = job->json ? job->notes : job->results;
    fprintf(stream, "epoch %" PRId64 "/%" PRId64 ": training loss %.4f",
            training->step / epoch_steps, divide_up(training->last_step, epoch_steps),
            training->epoch_loss / (double)training->epoch_steps);
    if (scores->figures) {
        fprintf(stream, ", evaluation loss %.4f, ", scores_figure(scores, "loss"));
        scores_print_figure(scores, scores->scorer->headline, stream);
        const char *key = best_key(&job->options);
        if (key && strcmp(key, "loss") != 0 && strcmp(key, scores->scorer->headline) != 0) {
            fputs(", ", stream);
            scores_print_figure(scores, key, stream);
        }
    }
    fputc('\n', stream);
    training->epoch_loss = 0;
    training->epoch_steps = 0;
    return job_flush(job);
}

static tly_status print_step_json(const struct training *training, double loss, double seconds,
                                  bool evaluated) {
    const struct job *job = training->job;
    TRY(print_json_part(job->results, "{",
                        json_pack("{sIsfsf}", "step", (json_int_t)training->step, "loss", loss,
                                  "seconds", seconds)));
    if (evaluated && training->scores.figures) {
        fputs(",\"eval\":", job->results);
        TRY(scores_print_json(&training->scores));
    }
    fputs("}\n", job->results);
    return job_flush(job);
}

// The last weights are saved before they are evaluated, which can fail or take long.
static tly_status save_and_evaluate(struct training *training, bool ends_epoch) {
    const struct options *options = &training->job->options;
    bool is_last = training->step == training->last_step;
    if (is_last || (options->save_every && training->step % options->save_every == 0))
        TRY(saving_write(&training->saving, training->step));
    if (!is_last && training->saving.step == training->step)
        TRY(saving_reserve(&training->saving));
    return is_last || ends_epoch ? evaluate(training) : TLY_OK;
}

static tly_status take_step(struct training *training) {
    struct job *job = training->job;
    struct order whole = order_whole(&job->loading.orders[0]);
    double loss;
    int64_t began = machine_nanoseconds(), bytes = job->ranks->bytes,
            exchanges = job->ranks->exchanges;
    TRY(job_train(job, training->step, &loss));
    double seconds = (double)(machine_nanoseconds() - began) / 1e9;
    int64_t images = order_step_rows(&whole, training->step++);
    training->summed_bytes = job->ranks->bytes - bytes,
    training->exchanges = job->ranks->exchanges - exchanges;
    training->epoch_loss += loss;
    training->epoch_steps++;
    training->seconds += seconds;
    training->images += (double)images;
    TRY(job_progress(job, json_pack("{sIsIsIsfsf}", "step", (json_int_t)training->step, "last_step",
                                    (json_int_t)training->last_step, "images", (json_int_t)images,
                                    "loss", loss, "seconds", seconds)));
    bool by_epochs = job->options.steps < 0 || best_key(&job->options);
    bool ends_epoch = by_epochs && training->step % order_steps(&whole) == 0;
    tly_status status = save_and_evaluate(training, ends_epoch);
    struct failure failure = failure_keep(status);
    if (job->json) // the step was taken, whatever came after it
        TRY(print_step_json(training, loss, seconds,
                            status == TLY_OK &&
                                (ends_epoch || training->step == training->last_step)));
    TRY(failure_restore(&failure));
    return ends_epoch ? print_epoch(training, order_steps(&whole)) : TLY_OK;
}

static tly_status run_steps(struct training *training) {
    struct job *job = training->job;
    const struct options *options = &job->options;
    if (options->resume && best_is_owed(job, training->step))
        TRY(evaluate(training));
    while (training->step < training->last_step && !job_stopped(job) &&
           !best_has_lost_patience(job))
        TRY(take_step(training));
    if (training->step > training->first_step || !same_file(options->save, options->resume))
        TRY(saving_write(&training->saving, training->step));
    if (job_stopped(job) && training->step < training->last_step)
        scores_free(&training->scores);
    else if (training->step == training->first_step && !training->scores.figures)
        TRY(evaluate(training));
    return TLY_OK;
}

static tly_status print_result_json(const struct training *training, int64_t tensor_peak,
                                    json_t *best) {
    struct job *job = training->job;
    json_t *result =
        json_pack("{sbsIsIsIso*}", "done", true, "steps", (json_int_t)training->step,
                  "tensor_peak_bytes", (json_int_t)tensor_peak, "process_peak_bytes",
                  (json_int_t)machine_peak_resident_bytes(), "best", json_incref(best));
    const char *key;
    json_t *figure;
    json_object_foreach(training->scores.figures, key, figure) {
        if (strcmp(key, "count") != 0)
            json_put(&result, strcmp(key, "loss") == 0 ? "eval_loss" : key, json_incref(figure));
    }
    if (job->ranks->sum) {
        json_put(&result, "ranks", json_integer(job->ranks->count));
        json_put(&result, "step_exchanges", json_integer(training->exchanges));
        json_put(&result, "step_exchange_bytes", json_integer(training->summed_bytes));
    }
    if (job_stopped(job))
        json_put(&result, "interrupted", json_true());
    return job_print_json(job, result);
}

static tly_status print_result(const struct training *training, int64_t tensor_peak) {
    struct job *job = training->job;
    const struct footprint *footprint = &job->footprint;
    int64_t steps = training->step - training->first_step;
    if (steps > 0)
        fprintf(job->results, "%s step%s in %s, %.1f images/s\n", text_of_count(steps).text,
                plural(steps), text_of_duration(training->seconds).text,
                training->images / training->seconds);
    if (training->scores.figures)
        scores_print_summary(&training->scores);
    struct table table = {.alignment = "lr"};
    table_row(&table, "\tpredicted\tmeasured");
    table_row(&table, "tensor peak\t%s bytes\t%s bytes",
              text_of_count(footprint->tensor_peak_bytes).text, text_of_count(tensor_peak).text);
    table_row(&table, "process peak\t%s\t%s", text_of_bytes(footprint->process_peak_bytes).text,
              text_of_bytes(machine_peak_resident_bytes()).text);
    return table_print(&table, job->results);
}

static tly_status finish(struct training *training) {
    struct job *job = training->job;
    const struct options *options = &job->options;
    if (job_stopped(job))
        job_note(job, "Interrupted after step %" PRId64 ".", training->step);
    saving_note(&training->saving);
    best_note(job);
    if (training->scores.figures)
        scores_warn_if_trivial(&training->scores);
    if (training->exchanges)
        job_note(job, "A step on %d ranks sums %s (%s bytes) in %s exchanges.", job->ranks->count,
                 text_of_bytes(training->summed_bytes).text,
                 text_of_count(training->summed_bytes).text,
                 text_of_count(training->exchanges).text);
    if (job_stopped(job) && options->save && training->step < training->last_step)
        job_note(job, "To carry on, run the same command with --resume %s%s.", options->save,
                 options->weights ? " in place of --init" : "");
    if (options->profile)
        TRY(profile_print(job, training->sgemm_gigaflops, job->json ? job->notes : job->results));
    int64_t tensor_peak;
    TRY(tly_session_statistic(job->session, "tensor_peak_bytes", &tensor_peak));
    json_t *best = best_json(job);
    tly_status status = job_close_session(job);
    if (status == TLY_OK)
        status = job->json ? print_result_json(training, tensor_peak, best)
                           : print_result(training, tensor_peak);
    json_decref(best);
    return status;
}

static tly_status settle_options(struct training *training, struct options *options) {
    if (options->resume && options->weights)
        return FAIL(TLY_INVALID, "give --init or --resume, not both");
    if (options->partial && !options->weights)
        return FAIL(TLY_INVALID, "--partial goes with --init FILE");
    if (options->resume)
        TRY(resume_recall(options, &training->resumed));
    if (!options->save)
        options->save = options->resume;
    if (same_file(options->save, options->resume) && !checkpoint_keeps_format(options->resume))
        return FAIL(TLY_INVALID,
                    "%s would be written over in another format; give --save NAME.weights for "
                    "Darknet's, or --save NAME.safetensors",
                    options->resume);
    if (options->save_every && !options->save)
        return FAIL(TLY_INVALID, "--save-every needs --save FILE");
    struct stat trace;
    if (options->report && options->trace && stat(options->trace, &trace) == 0 &&
        !S_ISREG(trace.st_mode))
        return FAIL(TLY_INVALID,
                    "--report reads the trace back, so --trace %s must be a regular file",
                    options->trace);
    if (!options->report || options->trace)
        return TLY_OK;
    TRY(scratch_trace_open(&training->scratch));
    options->trace = training->scratch.path;
    return TLY_OK;
}

static tly_status train(struct training *training) {
    struct job *job = training->job;
    struct options *options = &job->options;
    TRY(settle_options(training, options));
    TRY(job_open(job, TLY_TRAIN));
    if (job->loading.order_count > 1)
        TRY(scores_check(job, options->keep_best));
    TRY(best_check(job));
    if (options->report && job_leads(job))
        TRY(atomic_file_try(options->report));
    TRY(saving_try_path(&training->saving));
    if (options->profile)
        TRY(profile_measure_sgemm(&training->sgemm_gigaflops));
    TRY(job_start(job));
    TRY(resume_record(job, training->resumed));
    TRY(best_begin(job));
    TRY(tly_session_statistic(job->session, "step", &training->step));
    training->last_step = job_last_step(job);
    if (training->step < training->last_step)
        TRY(saving_reserve(&training->saving));
    if (options->resume && training->step < training->last_step)
        job_note(job, "Resuming after step %" PRId64 " of %" PRId64 ".", training->step,
                 training->last_step);
    else if (options->resume)
        job_note(job,
                 "Nothing to do: the checkpoint is at step %" PRId64
                 ", and this run ends at step %" PRId64 ". --steps or --epochs asks for more.",
                 training->step, training->last_step);
    training->first_step = training->step;
    TRY(job_progress(job, json_pack("{sIsI}", "step", (json_int_t)training->step, "last_step",
                                    (json_int_t)training->last_step)));
    tly_status status = run_steps(training);
    return status == TLY_OK ? finish(training) : rescue(training, status);
}

tly_status run_train(struct job *job) {
    const struct options *options = &job->options;
    struct training training = {job, .saving = saving_for(job)};
    tly_status status = job_close(job, train(&training));
    saving_release(&training.saving);
    scores_free(&training.scores);
    if (status == TLY_OK && options->report && job_leads(job))
        status = report_trace(options->trace, options->model, options->report);
    scratch_trace_close(&training.scratch, options->report);
    json_decref(training.resumed);
    return status;
}
