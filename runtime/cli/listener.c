// Runs one of the library's jobs. Its results go to standard output, and its messages to standard
// error. So does training's progress: a bar on a terminal, and otherwise a line now and then.
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/display.h"
#include "base/error.h"
#include "base/machine.h"
#include "cli/command.h"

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

#define SECONDS_BETWEEN_BARS 0.1
#define SECONDS_BETWEEN_LINES 2.0
#define SECONDS_BETWEEN_BATCH_LINES 15.0
enum { LEAST_BAR = 5, MOST_BAR = 30, USUAL_COLUMNS = 80 };

struct progress {
    bool json; // standard output tells of each step already
    int64_t first_step, last_step;
    bool silent, bar, drawn;
    double seconds, images;             // in all the steps so far
    double recent_loss, recent_seconds; // summed since it was last shown
    int64_t recent_steps;
    int64_t shown_step;
    char figures[1280];
    double pass_began, pass_shown; // in seconds, of a pass that only computes outputs
};

// Takes the bar away, so that something else can be printed. The next step draws it again.
static void progress_clear(struct progress *progress) {
    if (progress->drawn) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress->drawn = false;
}

// A line that wrapped could not be drawn over, so the bar takes only what the figures leave.
static void progress_draw(struct progress *progress) {
    progress->drawn = progress->bar;
    if (!progress->bar)
        return;
    double done = (double)progress->shown_step / (double)size_max(progress->last_step, 1);
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns =
        (int)size_max((window.ws_col ? window.ws_col : USUAL_COLUMNS) - 3, 0); // space for ^C
    int width = (int)size_min(columns - (int)strlen(progress->figures) - 3, MOST_BAR);
    fputc('\r', stderr);
    if (width >= LEAST_BAR) {
        fputc('[', stderr);
        for (int cell = 0; cell < width; cell++)
            fputc(cell < (int)(done * width) ? '#' : '.', stderr);
        fputs("] ", stderr);
    }
    fprintf(stderr, "%.*s\033[K", columns, progress->figures);
    fflush(stderr);
}

static void show(struct progress *progress, int64_t step) {
    double step_seconds = progress->seconds / (double)(step - progress->first_step);
    double left = step_seconds * (double)(progress->last_step - step);
    double speed = progress->images / progress->seconds;
    progress->shown_step = step;
    snprintf(progress->figures, sizeof progress->figures,
             "step %" PRId64 "/%" PRId64 "  loss %.4f  %.*f images/s  %s left  %s", step,
             progress->last_step, progress->recent_loss / (double)progress->recent_steps,
             speed < 100, speed, left < 1 ? "0 s" : text_of_duration(left).text,
             text_of_bytes(machine_resident_bytes()).text);
    progress_draw(progress);
    if (!progress->bar)
        print_note(stderr, "%s", progress->figures);
}

static void count_step(struct progress *progress, int64_t step, int64_t images, double loss,
                       double seconds) {
    progress->seconds += seconds;
    progress->images += (double)images;
    progress->recent_loss += loss;
    progress->recent_seconds += seconds;
    progress->recent_steps++;
    bool due =
        (progress->bar && !progress->drawn) ||
        progress->recent_seconds >= (progress->bar ? SECONDS_BETWEEN_BARS : SECONDS_BETWEEN_LINES);
    if (progress->silent ||
        !(due || step == progress->first_step + 1 || step == progress->last_step))
        return;
    show(progress, step);
    progress->recent_loss = progress->recent_seconds = 0;
    progress->recent_steps = 0;
}

static void begin(struct progress *progress, int64_t step, int64_t last_step) {
    defer_signals();
    progress->seconds = progress->images = 0; // each fold begins again
    progress->first_step = progress->shown_step = step;
    progress->last_step = last_step;
    progress->bar = isatty(STDERR_FILENO) && !(progress->json && isatty(STDOUT_FILENO));
    progress->silent = progress->json && !progress->bar;
    snprintf(progress->figures, sizeof progress->figures, "step %" PRId64 "/%" PRId64, step,
             last_step);
    progress_draw(progress);
}

// A pass that only computes outputs says how far it is once it has taken long.
static void count_batch(struct progress *progress, int64_t batch, int64_t last_batch) {
    double now = (double)machine_nanoseconds() / 1e9;
    if (batch == 1)
        progress->pass_began = progress->pass_shown = now;
    if (progress->json || now - progress->pass_shown < SECONDS_BETWEEN_BATCH_LINES)
        return;
    progress->pass_shown = now;
    double left = (now - progress->pass_began) * (double)(last_batch - batch) / (double)(batch - 1);
    progress_clear(progress);
    print_note(stderr, "batch %" PRId64 "/%" PRId64 "  %s left", batch, last_batch,
               text_of_duration(left).text);
}

// Takes a line of a job's TLY_PROGRESS.
static tly_status progress_read(struct progress *progress, const char *line, size_t size) {
    json_t *object = json_loadb(line, size, 0, NULL);
    json_int_t step, last_step, images;
    double loss, seconds;
    if (!object)
        return OUT_OF_MEMORY();
    if (json_unpack(object, "{sIsIsFsF}", "step", &step, "images", &images, "loss", &loss,
                    "seconds", &seconds) == 0)
        count_step(progress, step, images, loss, seconds);
    else if (json_unpack(object, "{sIsI}", "step", &step, "last_step", &last_step) == 0)
        begin(progress, step, last_step);
    else if (json_unpack(object, "{sIsI}", "batch", &step, "last_batch", &last_step) == 0)
        count_batch(progress, step, last_step);
    json_decref(object);
    return TLY_OK;
}

static tly_status print_output(void *context, tly_news kind, const char *text, size_t size) {
    struct progress *progress = context;
    if (kind == TLY_PROGRESS)
        return progress_read(progress, text, size);
    if (kind != TLY_RESULT || !progress->json)
        progress_clear(progress);
    if (kind == TLY_WARNING)
        fputs("warning: ", stderr);
    fwrite(text, 1, size, kind == TLY_RESULT ? stdout : stderr);
    return kind == TLY_RESULT ? output_flush() : TLY_OK;
}

tly_status command_run_job(tly_job *job, bool json, char **inputs, int input_count) {
    struct progress progress = {.json = json};
    TRY(tly_job_set(job, "results", json ? "json" : "text"));
    tly_job_listen(job, print_output, &progress);
    running = job;
    tly_status status = tly_job_run(job, (const char *const *)inputs, input_count);
    running = NULL;
    progress_clear(&progress);
    return status;
}
