// tensortally train
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/machine.h"
#include "cli/commands/commands.h"
#include "cli/commands/profile.h"
#include "cli/commands/report.h"
#include "cli/commands/resume.h"
#include "cli/commands/saving.h"
#include "cli/commands/scores.h"
#include "cli/failure.h"
#include "cli/paths.h"
#include "cli/terminal/interrupt.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress.h"
#include "formats/atomic_file.h"
#include "formats/checkpoint.h"

struct training {
    struct job job;
    json_t *resumed;              // the metadata of --resume
    struct scratch_trace scratch; // for a --report without a --trace
    struct progress progress;
    struct saving saving;
    int64_t step, last_step;
    double epoch_loss; // summed over epoch_steps
    int64_t epoch_steps;
    struct scores scores; // the latest evaluation
    double sgemm_gigaflops;
};

// A run that fails keeps its last whole step, unless those weights are what went wrong.
static tly_status rescue(struct training *training, tly_status status) {
    struct failure failure = failure_keep(status);
    // A step whose trace could not be written has been taken all the same.
    TRY(tly_session_statistic(training->job.session, "step", &training->step));
    if (training->step > training->progress.first_step && !strstr(failure.message, LOSS_NOT_FINITE))
        saving_rescue(&training->saving, training->step);
    saving_note(&training->saving);
    return failure_restore(&failure);
}

static tly_status take_step(struct training *training) {
    struct job *job = &training->job;
    double loss;
    int64_t began = machine_nanoseconds();
    TRY(job_train(job, training->step, &loss));
    double seconds = (double)(machine_nanoseconds() - began) / 1e9;
    int64_t images = order_step_rows(&job->loading.orders[0], training->step++);
    training->epoch_loss += loss;
    training->epoch_steps++;
    progress_step(&training->progress, training->step, images, loss, seconds);
    if (job->options.save_every && training->step % job->options.save_every == 0) {
        TRY(saving_write(&training->saving, training->step));
        if (training->step < training->last_step)
            TRY(saving_reserve(&training->saving));
    }
    if (!job->options.json)
        return TLY_OK;
    TRY(print_json(json_pack("{sIsfsf}", "step", (json_int_t)training->step, "loss", loss,
                             "seconds", seconds)));
    return output_flush();
}

// Leaves no scores if there is nothing to evaluate on, or if it was interrupted.
static tly_status evaluate(struct training *training) {
    scores_free(&training->scores);
    if (training->job.loading.order_count > 1)
        TRY(scores_gather(&training->job, 1, &training->scores));
    if (interrupted())
        scores_free(&training->scores);
    return TLY_OK;
}

static tly_status end_epoch(struct training *training, int64_t epoch) {
    const struct options *options = &training->job.options;
    FILE *stream = options->json ? stderr : stdout;
    TRY(evaluate(training));
    progress_clear(&training->progress);
    fprintf(stream, "epoch %" PRId64 "/%" PRId64 ": training loss %.4f", epoch,
            size_max(options->epochs, 1), training->epoch_loss / (double)training->epoch_steps);
    if (training->scores.count > 0)
        fprintf(stream, ", evaluation loss %.4f, %s %.4f", training->scores.loss,
                training->job.detects ? "mean average precision" : "accuracy",
                scores_accuracy(&training->scores));
    fputc('\n', stream);
    training->epoch_loss = 0;
    training->epoch_steps = 0;
    TRY(output_flush());
    progress_draw(&training->progress);
    return TLY_OK;
}

// The last weights are saved before they are evaluated, which can fail or take long.
static tly_status run_steps(struct training *training) {
    const struct options *options = &training->job.options;
    int64_t epoch_steps = order_steps(&training->job.loading.orders[0]),
            first_step = training->step;
    bool by_epochs = options->steps < 0;
    while (training->step < training->last_step && !interrupted()) {
        TRY(take_step(training));
        if (by_epochs && training->step % epoch_steps == 0 && training->step < training->last_step)
            TRY(end_epoch(training, training->step / epoch_steps));
    }
    if (training->step > first_step || !same_file(options->save, options->resume))
        TRY(saving_write(&training->saving, training->step));
    if (by_epochs && training->step == training->last_step && training->step > first_step)
        return end_epoch(training, training->step / epoch_steps);
    return evaluate(training);
}

static tly_status print_result_json(const struct training *training, int64_t tensor_peak) {
    const struct scores *scores = &training->scores;
    return print_json(json_pack("{sbsIsIsIso*so*so*}", "done", true, "steps",
                                (json_int_t)training->step, "tensor_peak_bytes",
                                (json_int_t)tensor_peak, "process_peak_bytes",
                                (json_int_t)machine_peak_resident_bytes(), "accuracy",
                                scores->count ? json_figure(scores_accuracy(scores)) : NULL,
                                "eval_loss", scores->count ? json_figure(scores->loss) : NULL,
                                "interrupted", interrupted() ? json_true() : NULL));
}

static tly_status print_result(const struct training *training, int64_t tensor_peak) {
    const struct footprint *footprint = &training->job.footprint;
    const struct progress *progress = &training->progress;
    int64_t steps = training->step - progress->first_step;
    if (steps > 0)
        printf("%s step%s in %s, %.1f images/s\n", text_of_count(steps).text, plural(steps),
               text_of_duration(progress->seconds).text, progress->images / progress->seconds);
    if (training->scores.count > 0)
        printf("%s\n", scores_summary(&training->scores).text);
    struct table table = {.alignment = "lr"};
    table_row(&table, "\tpredicted\tmeasured");
    table_row(&table, "tensor peak\t%s bytes\t%s bytes",
              text_of_count(footprint->tensor_peak_bytes).text, text_of_count(tensor_peak).text);
    table_row(&table, "process peak\t%s\t%s", text_of_bytes(footprint->process_peak_bytes).text,
              text_of_bytes(machine_peak_resident_bytes()).text);
    return table_print(&table, stdout);
}

static tly_status finish(struct training *training) {
    const struct options *options = &training->job.options;
    if (interrupted())
        note("Interrupted after step %" PRId64 ".", training->step);
    saving_note(&training->saving);
    if (interrupted() && options->save && training->step < training->last_step)
        note("To carry on, run the same command with --resume %s%s.", options->save,
             options->weights ? " in place of --init" : "");
    if (options->profile)
        TRY(profile_print(&training->job, training->sgemm_gigaflops,
                          options->json ? stderr : stdout));
    int64_t tensor_peak;
    TRY(tly_session_statistic(training->job.session, "tensor_peak_bytes", &tensor_peak));
    TRY(job_close_session(&training->job));
    return options->json ? print_result_json(training, tensor_peak)
                         : print_result(training, tensor_peak);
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

static tly_status train(struct training *training, struct options *options) {
    struct job *job = &training->job;
    TRY(settle_options(training, options));
    TRY(job_open(job, options, TLY_TRAIN));
    if (job->loading.order_count > 1)
        TRY(scores_check(job));
    if (options->report)
        TRY(atomic_file_try(options->report));
    TRY(saving_try_path(&training->saving));
    if (options->profile)
        TRY(profile_measure_sgemm(&training->sgemm_gigaflops));
    TRY(job_start(job));
    TRY(resume_record(job, training->resumed));
    TRY(tly_session_statistic(job->session, "step", &training->step));
    training->last_step = job_last_step(job);
    if (training->step < training->last_step)
        TRY(saving_reserve(&training->saving));
    if (options->resume && training->step < training->last_step)
        note("Resuming after step %" PRId64 " of %" PRId64 ".", training->step,
             training->last_step);
    else if (options->resume)
        note("Nothing to do: the checkpoint is at step %" PRId64
             ", and this run ends at step %" PRId64 ". --steps or --epochs asks for more.",
             training->step, training->last_step);
    training->progress = progress_begin(training->step, training->last_step, options->json);
    interrupt_defer();
    tly_status status = run_steps(training);
    progress_clear(&training->progress);
    return status == TLY_OK ? finish(training) : rescue(training, status);
}

static tly_status run_train(const void *given, struct arguments arguments) {
    struct options options = *(const struct options *)given;
    options.model = arguments.items[0];
    struct training training = {.saving = saving_for(&training.job)};
    tly_status status = job_close(&training.job, train(&training, &options));
    saving_release(&training.saving);
    scores_free(&training.scores);
    if (status == TLY_OK && options.report)
        status = report_trace(options.trace, options.model, options.report);
    scratch_trace_close(&training.scratch);
    json_decref(training.resumed);
    return status;
}

static const struct option_row train_options[] = {
    {"data", OPTION_TEXT, OPTION_FIELD(data), "DATA", .required = true,
     .help = "a folder of class/image, IDX or CIFAR-10 files, a .safetensors file, or synthetic"},
    {0},
};

static const struct option_row weight_options[] = {
    {"init", OPTION_TEXT, OPTION_FIELD(weights), "FILE", .help = "start from these weights"},
    {"partial", OPTION_FLAG, OPTION_FIELD(partial),
     .help = "let --init leave out what is missing, left over or of another shape, such as a head"},
    {"save", OPTION_TEXT, OPTION_FIELD(save), "FILE",
     .help = "write a checkpoint at the end, and on Ctrl-C or SIGTERM"},
    {"save-every", OPTION_INTEGER, OPTION_FIELD(save_every), "STEPS", .least = 1,
     .help = "also write it this often"},
    {"resume", OPTION_TEXT, OPTION_FIELD(resume), "FILE",
     .help = "carry on from this checkpoint, and save to it unless --save is given"},
    {0},
};

static const struct option_row result_options[] = {
    {"report", OPTION_TEXT, OPTION_FIELD(report), "FILE",
     .help = "write a page that shows the run's memory and loss"},
    {"profile", OPTION_FLAG, OPTION_FIELD(profile),
     .help = "print time and GFLOP/s for each operation and phase"},
    {0},
};

const struct command train_command = {
    .name = "train",
    .usage = "MODEL --data DATA [OPTIONS]",
    .summary = "Train a model, within a memory budget if one is given.",
    .example = "tensortally train photos.net --data pictures --validation 0.2 --epochs 20 \\\n"
               "    --budget 512MiB --save my.safetensors",
    .least_arguments = 1,
    .most_arguments = 1,
    .groups = {{NULL, train_options},
               {NULL, training_options},
               {NULL, model_options},
               {"Weights", weight_options},
               {"Memory", memory_options},
               {"Kernels", kernel_options},
               {"Output", output_options},
               {NULL, result_options}},
    .settings_size = sizeof(struct options),
    .run = run_train,
};
