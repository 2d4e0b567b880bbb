#include "cli/terminal/progress.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "cli/terminal/output.h"

#define SECONDS_BETWEEN_BARS 0.1
#define SECONDS_BETWEEN_LINES 2.0
enum { LEAST_BAR = 5, MOST_BAR = 30, USUAL_COLUMNS = 80 };

void progress_clear(struct progress *progress) {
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
    progress->begun = true;
    progress->first_step = progress->shown_step = step;
    progress->last_step = last_step;
    progress->bar = isatty(STDERR_FILENO) && !(progress->json && isatty(STDOUT_FILENO));
    progress->silent = progress->json && !progress->bar;
    snprintf(progress->figures, sizeof progress->figures, "step %" PRId64 "/%" PRId64, step,
             last_step);
    progress_draw(progress);
}

tly_status progress_read(struct progress *progress, const char *line, size_t size) {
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
    json_decref(object);
    return TLY_OK;
}
