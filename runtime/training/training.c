#include "training/training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "base/machine.h"
#include "execution/session.h"

// No picture holds such a value, so the data is to blame for a failure, and not the weights.
#define ABSURD_INPUT 1e9F

// ---- Evaluating

tly_status evaluation_add(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table) {
    int64_t steps = order_steps(&runner->loading->orders[order]);
    scores->first_position = (int64_t)scores->totals.examples;
    for (int64_t step = 0; step < steps && !runner_stopped(runner); step++) {
        TRY(runner_infer(runner, order, step, scores->task->score_pixels, scores));
        TRY(scores_add_step(scores, runner_example(runner, order, step), table));
    }
    return TLY_OK;
}

tly_status evaluation_run(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table) {
    TRY(scores_begin(scores, runner->model, &runner->loading->orders[order], runner->ranks,
                     runner->console));
    if (table && scores->task->tabulate && runner->ranks->count == 1)
        scores->worst = json_array();
    TRY(evaluation_add(runner, order, scores, table));
    return runner_stopped(runner) ? TLY_OK : scores_finish(scores, runner->ranks);
}

// ---- Training

tly_status training_check(const struct workload *work) {
    if (work->data.loading.order_count > 1)
        TRY(scores_check(&work->model, work->settings.keep_best));
    else if (work->settings.predictions)
        return FAIL(TLY_INVALID, "--predictions lists the examples that are evaluated, so it needs "
                                 "--validation, --eval or --folds");
    if (work->model.graph->optimizer.learning_rate == 0)
        return FAIL(TLY_INVALID,
                    "the learning rate is zero, so nothing would be learnt; give --lr");
    TRY(schedule_check_step(&work->model.graph->schedule, workload_last_step(work)));
    TRY(best_check(work));
    return saving_check(work);
}

static int64_t steps_in_epoch(const struct training *training) {
    return order_steps(&training->work->data.loading.orders[0]);
}

// Leaves no figures if there is nothing to evaluate on, or if it was interrupted.
static tly_status evaluate(struct training *training) {
    struct scores *scores = &training->scores;
    scores_free(scores);
    if (training->work->data.loading.order_count == 1)
        return TLY_OK;
    TRY(evaluation_run(training->runner, 1, scores, NULL));
    for (const struct figure *figure = scores->figures;
         figure < scores->figures + scores->figure_count; figure++)
        if (isfinite(figure->value))
            TRY(session_trace_score(training->runner->session, figure->key, figure->value));
    return scores->figure_count > 0 ? best_judge(&training->best, scores, training->step) : TLY_OK;
}

// The last weights are saved before they are evaluated, which can fail or take long.
static tly_status save_and_evaluate(struct training *training, bool ends_epoch) {
    bool is_last = training->step == training->last_step;
    if (is_last || saving_is_due(&training->saving, training->step, machine_nanoseconds()))
        TRY(saving_write(&training->saving, training->step));
    if (!is_last && training->saving.step == training->step)
        TRY(saving_reserve(&training->saving));
    return is_last || ends_epoch ? evaluate(training) : TLY_OK;
}

static tly_status print_epoch(struct training *training) {
    static const struct layout layout[] = {
        {.text = "epoch {epoch:integer}/{epochs:integer}: training loss {loss:4}[, evaluation "
                 "{figures}]"},
        {0}};
    const struct scores *scores = &training->scores;
    struct console *console = training->work->console;
    json_t *line =
        json_pack("{sI sI sf}", "epoch", (json_int_t)(training->step / steps_in_epoch(training)),
                  "epochs", (json_int_t)divide_up(training->last_step, steps_in_epoch(training)),
                  "loss", training->epoch_loss / (double)training->epoch_steps);
    if (scores->figure_count > 0) {
        const char *headline = scores->model->task->headline, *key = training->best.key;
        json_t *figures = json_pack("[ss]", scores_describe_figure(scores, "loss").text,
                                    scores_describe_figure(scores, headline).text);
        if (key && strcmp(key, "loss") != 0 && strcmp(key, headline) != 0)
            json_push(&figures, json_string(scores_describe_figure(scores, key).text));
        json_put(&line, "figures", figures);
    }
    training->epoch_loss = 0;
    training->epoch_steps = 0;
    TRY(render(console_text_stream(console), line, layout));
    return console_flush(console);
}

// Programs get a result for each step; people see the progress instead.
static tly_status print_step(const struct training *training, double loss, double seconds,
                             bool was_evaluated) {
    if (!training->work->console->json)
        return TLY_OK;
    struct result step = {.object = json_pack("{sI sf sf}", "step", (json_int_t)training->step,
                                              "loss", loss, "seconds", seconds)};
    struct result scores;
    if (was_evaluated && training->scores.figure_count > 0) {
        scores = scores_result(&training->scores, true);
        step.part_key = "eval";
        step.part = &scores;
    }
    return console_result(training->work->console, &step);
}

// The examples go into the history first, since a step that fails may have changed the weights.
static tly_status train_and_record(struct training *training, const struct order *whole,
                                   double *loss) {
    struct provenance *provenance = session_provenance(training->runner->session);
    for (int64_t at = 0; training->recorded && at < order_step_examples(whole, training->step);
         at++) {
        int64_t example = order_example(whole, training->step, at);
        if (!training->recorded[example])
            TRY(dataset_add_example(whole->dataset, example, &provenance->trained));
        training->recorded[example] = true;
    }
    bool was_incomplete = provenance->incomplete;
    tly_status status = runner_train(training->runner, training->step, loss);
    provenance->incomplete = was_incomplete;
    return status;
}

static tly_status take_step(struct training *training) {
    const struct workload *work = training->work;
    struct order whole = order_whole(&work->data.loading.orders[0]);
    struct ranks before = *work->ranks;
    int64_t began = machine_nanoseconds();
    double loss;
    TRY(train_and_record(training, &whole, &loss));
    double seconds = (double)(machine_nanoseconds() - began) / 1e9;
    int64_t images = order_step_rows(&whole, training->step++);
    training->summed_bytes = work->ranks->bytes - before.bytes;
    training->exchanges = work->ranks->exchanges - before.exchanges;
    training->epoch_loss += loss;
    training->epoch_steps++;
    training->seconds += seconds;
    training->images += (double)images;
    TRY(console_progress(work->console,
                         json_pack("{sI sI sI sf sf}", "step", (json_int_t)training->step,
                                   "last_step", (json_int_t)training->last_step, "images",
                                   (json_int_t)images, "loss", loss, "seconds", seconds)));

    bool counts_epochs = work->settings.steps < 0 || training->best.key;
    bool ends_epoch = counts_epochs && training->step % steps_in_epoch(training) == 0;
    struct failure failure = failure_keep(save_and_evaluate(training, ends_epoch));
    bool was_evaluated =
        failure.status == TLY_OK && (ends_epoch || training->step == training->last_step);
    TRY(print_step(training, loss, seconds, was_evaluated)); // it was taken, whatever came after
    TRY(failure_restore(&failure));
    return ends_epoch ? print_epoch(training) : TLY_OK;
}

static tly_status take_steps(struct training *training) {
    const struct settings *settings = &training->work->settings;
    if (settings->resume && best_awaits_score(&training->best, training->step))
        TRY(evaluate(training));
    while (training->step < training->last_step && !runner_stopped(training->runner) &&
           !best_has_lost_patience(&training->best))
        TRY(take_step(training));
    if (training->step > training->first_step || !same_file(settings->save, settings->resume))
        TRY(saving_write(&training->saving, training->step));
    if (runner_stopped(training->runner) && training->step < training->last_step)
        scores_free(&training->scores);
    else if (training->step == training->first_step && training->scores.figure_count == 0)
        TRY(evaluate(training));
    return TLY_OK;
}

static tly_status save_after_failure(struct training *training, tly_status status) {
    tly_session *session = training->runner->session;
    const struct order *order = &training->work->data.loading.orders[0];
    struct divergence divergence = session_divergence(session);
    bool has_bad_input = divergence.happened && !(divergence.largest_input < ABSURD_INPUT);
    if (has_bad_input && divergence.row < order_step_rows(order, training->step))
        error_set(
            "%s; %s holds %g", tly_error(),
            dataset_row_name(order->dataset, order_row(order, training->step, divergence.row)).text,
            divergence.largest_input);
    struct failure failure = failure_keep(status);
    // A step whose trace could not be written has been taken all the same.
    TRY(tly_session_statistic(session, "step", &training->step));
    bool diverged = training->scores.diverged || (divergence.happened && !has_bad_input);
    if (training->step > training->first_step && !diverged)
        saving_rescue(&training->saving, training->step);
    saving_note(&training->saving);
    return failure_restore(&failure);
}

static void note_resuming(const struct training *training) {
    if (training->step < training->last_step)
        console_note(training->work->console, "Resuming after step %" PRId64 " of %" PRId64 ".",
                     training->step, training->last_step);
    else
        console_note(training->work->console,
                     "Nothing to do: the checkpoint is at step %" PRId64
                     ", and this run ends at step %" PRId64 ". --steps or --epochs asks for more.",
                     training->step, training->last_step);
}

tly_status training_run(struct training *training, const struct workload *work,
                        struct runner *runner) {
    *training = (struct training){work, runner, saving_for(work, runner->session),
                                  .last_step = workload_last_step(work)};
    TRY(tly_session_statistic(runner->session, "step", &training->step));
    training->first_step = training->step;
    TRY(tly_session_set(runner->session, "run-steps", text_of_integer(training->last_step).text));
    const struct dataset *dataset = work->data.sets[0];
    if (dataset->hashes && !(training->recorded = calloc((size_t)dataset->examples, sizeof(bool))))
        return OUT_OF_MEMORY();
    TRY(best_begin(&training->best, work, runner->session));
    if (training->step < training->last_step)
        TRY(saving_reserve(&training->saving));
    if (work->settings.resume)
        note_resuming(training);
    TRY(console_progress(work->console, json_pack("{sI sI}", "step", (json_int_t)training->step,
                                                  "last_step", (json_int_t)training->last_step)));
    tly_status status = take_steps(training);
    if (status != TLY_OK)
        return save_after_failure(training, status);
    if (runner_stopped(runner))
        console_note(work->console, "Interrupted after step %" PRId64 ".", training->step);
    saving_note(&training->saving);
    best_note(&training->best);
    scores_warn_if_no_better_than_guessing(&training->scores, work->console);
    return TLY_OK;
}

const char *training_figure_key(const struct figure *figure) {
    return strcmp(figure->key, "loss") == 0 ? "eval_loss" : figure->key;
}

void training_put_figures(const struct scores *scores, json_t **object) {
    for (int index = 0; index < scores->figure_count; index++)
        json_put(object, training_figure_key(&scores->figures[index]),
                 json_figure(scores->figures[index].value));
}

void training_free(struct training *training) {
    saving_end(&training->saving);
    free(training->recorded);
    best_free(&training->best);
    scores_free(&training->scores);
}
