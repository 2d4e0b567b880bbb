// Training's progress on standard error: a bar on a terminal, and otherwise a line now and then.
#ifndef CLI_TERMINAL_PROGRESS_H
#define CLI_TERMINAL_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    int64_t first_step, last_step;
    bool silent, bar;
    double seconds, images;             // in all the steps so far
    double recent_loss, recent_seconds; // summed since it was last shown
    int64_t recent_steps;
    int64_t shown_step;
    char figures[1280];
};

// Steps after `first_step` are to come. With `json`, standard output tells of each one already.
struct progress progress_begin(int64_t first_step, int64_t last_step, bool json);
void progress_step(struct progress *progress, int64_t step, int64_t images, double loss,
                   double seconds);
// The bar is taken away before anything else is printed, and drawn again afterwards.
void progress_clear(const struct progress *progress);
void progress_draw(const struct progress *progress);

#endif
