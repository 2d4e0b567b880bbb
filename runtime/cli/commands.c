// The commands that run one of the library's jobs, and print what it tells.
#include "cli/commands.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/error.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress.h"

struct settings {
    bool json;
};

static const struct option_row json_options[] = {
    {"json", OPTION_FLAG, offsetof(struct settings, json),
     .help = "print results as JSON, an object a line"},
    {0},
};

static tly_job *_Atomic running; // any thread may take a signal

static void stop_running(int number) {
    (void)number;
    tly_job_stop(running);
}

// From here on, Ctrl-C, SIGTERM and SIGHUP let training finish its step and save.
static void defer_signals(void) {
    struct sigaction action = {.sa_handler = stop_running, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) // as under nohup
        sigaction(SIGHUP, &action, NULL);
}

static tly_status print_news(void *context, tly_news kind, const char *text, size_t size) {
    struct progress *progress = context;
    if (kind == TLY_PROGRESS) {
        bool had_begun = progress->begun;
        TRY(progress_read(progress, text, size));
        if (progress->begun && !had_begun)
            defer_signals();
        return TLY_OK;
    }
    if (kind != TLY_RESULT || !progress->json)
        progress_clear(progress);
    if (kind == TLY_WARNING)
        fputs("warning: ", stderr);
    fwrite(text, 1, size, kind == TLY_RESULT ? stdout : stderr);
    return kind == TLY_RESULT ? output_flush() : TLY_OK;
}

static tly_status run_job(tly_job *job, const void *settings, struct arguments arguments) {
    struct progress progress = {.json = ((const struct settings *)settings)->json};
    TRY(tly_job_set(job, "model", arguments.items[0]));
    TRY(tly_job_set(job, "format", progress.json ? "json" : "text"));
    tly_job_listen(job, print_news, &progress);
    running = job;
    tly_status status =
        tly_job_run(job, (const char *const *)arguments.items + 1, arguments.count - 1);
    running = NULL;
    progress_clear(&progress);
    return status;
}

#define WITH_JSON                                                                   \
    .groups = {{"Output", json_options}}, .settings_size = sizeof(struct settings), \
    .run_job = run_job

const struct command plan_command = {
    .name = "plan",
    .usage = "MODEL [OPTIONS]",
    .summary = "Say what memory a model needs, without running it.",
    .example = "tensortally plan resnet50.net --budget 1GiB --max-batch",
    .least_arguments = 1,
    .most_arguments = 1,
    WITH_JSON,
};

const struct command train_command = {
    .name = "train",
    .usage = "MODEL --data DATA [OPTIONS]",
    .summary = "Train a model, within a memory budget if one is given.",
    .example = "tensortally train photos.net --data pictures --validation 0.2 --epochs 20 \\\n"
               "    --budget 512MiB --save my.safetensors",
    .least_arguments = 1,
    .most_arguments = 1,
    WITH_JSON,
};

const struct command eval_command = {
    .name = "eval",
    .usage = "MODEL --weights FILE --data DATA [OPTIONS]",
    .summary = "Measure a trained model's loss and accuracy.",
    .example = "tensortally eval photos.net --weights my.safetensors --data held-out",
    .least_arguments = 1,
    .most_arguments = 1,
    WITH_JSON,
};

const struct command predict_command = {
    .name = "predict",
    .usage = "MODEL [--weights FILE] IMAGE|FOLDER|FILE.safetensors ... [OPTIONS]",
    .summary = "Run a model on pictures, and print its answers.",
    .example = "tensortally predict photos.net --weights my.safetensors cat.jpg holiday/",
    .least_arguments = 2,
    .most_arguments = ANY_NUMBER,
    WITH_JSON,
};

const struct command report_command = {
    .name = "report",
    .usage = "TRACE|MODEL -o FILE.html",
    .summary = "Write a page that shows where the memory goes.",
    .details = "The page is one file and works offline. A trace may also be TensorFlow's memory\n"
               "log or PyTorch's profile. A model is not run, so it need not fit: its page sets\n"
               "every policy beside --budget, or beside a budget near the smallest.",
    .example = "tensortally report fashion.net -o fashion.html\n"
               "tensortally report run.jsonl -o run.html",
    .least_arguments = 1,
    .most_arguments = 1,
    .settings_size = sizeof(struct settings),
    .run_job = run_job,
};
