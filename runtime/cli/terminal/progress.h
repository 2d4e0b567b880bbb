// Training's progress on standard error: a bar on a terminal, and otherwise a line now and then.
#ifndef CLI_TERMINAL_PROGRESS_H
#define CLI_TERMINAL_PROGRESS_H

#include <stdbool.h>

#include "tensortally.h"

struct progress {
    bool json; // standard output tells of each step already
    int64_t first_step, last_step;
    bool begun, silent, bar, drawn;
    double seconds, images;             // in all the steps so far
    double recent_loss, recent_seconds; // summed since it was last shown
    int64_t recent_steps;
    int64_t shown_step;
    char figures[1280];
};

// Takes a line of a job's TLY_PROGRESS.
tly_status progress_read(struct progress *progress, const char *line, size_t size);
// Takes the bar away, so that something else can be printed. The next step draws it again.
void progress_clear(struct progress *progress);

#endif
