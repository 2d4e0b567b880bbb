#include "cli/terminal/progress.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/machine.h"
#include "cli/terminal/output.h"

#define SECONDS_BETWEEN_BARS 0.1
#define SECONDS_BETWEEN_LINES 2.0
enum { LEAST_BAR = 5, MOST_BAR = 30, USUAL_COLUMNS = 80 };

struct progress progress_begin(int64_t first_step, int64_t last_step, bool json) {
    bool bar = isatty(STDERR_FILENO) && !(json && isatty(STDOUT_FILENO));
    struct progress progress = {first_step, last_step, .silent = json && !bar, .bar = bar,
                                .shown_step = first_step};
    snprintf(progress.figures, sizeof progress.figures, "step %" PRId64 "/%" PRId64, first_step,
             last_step);
    progress_draw(&progress);
    return progress;
}

void progress_clear(const struct progress *progress) {
    if (progress->bar) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
}

// A line that wrapped could not be drawn over, so the bar takes only what the figures leave.
void progress_draw(const struct progress *progress) {
    if (!progress->bar)
        return;
    double done = (double)progress->shown_step / (double)size_max(progress->last_step, 1);
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns =
        (int)size_max((window.ws_col ? window.ws_col : USUAL_COLUMNS) - 3, 0); // room for ^C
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
        note("%s", progress->figures);
}

void progress_step(struct progress *progress, int64_t step, int64_t images, double loss,
                   double seconds) {
    progress->seconds += seconds;
    progress->images += (double)images;
    progress->recent_loss += loss;
    progress->recent_seconds += seconds;
    progress->recent_steps++;
    bool due =
        progress->recent_seconds >= (progress->bar ? SECONDS_BETWEEN_BARS : SECONDS_BETWEEN_LINES);
    if (progress->silent ||
        !(due || step == progress->first_step + 1 || step == progress->last_step))
        return;
    show(progress, step);
    progress->recent_loss = progress->recent_seconds = 0;
    progress->recent_steps = 0;
}
