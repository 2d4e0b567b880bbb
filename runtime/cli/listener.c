// Runs one of the library's jobs, and prints what it tells.
#include <signal.h>
#include <stdatomic.h>

#include "base/error.h"
#include "cli/command.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress.h"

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

tly_status command_run_job(tly_job *job, bool json, char **inputs, int input_count) {
    struct progress progress = {.json = json};
    TRY(tly_job_set(job, "results", json ? "json" : "text"));
    tly_job_listen(job, print_news, &progress);
    running = job;
    tly_status status = tly_job_run(job, (const char *const *)inputs, input_count);
    running = NULL;
    progress_clear(&progress);
    return status;
}
