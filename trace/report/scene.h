// What the page shows of one trace, gathered in one pass and in bounded memory.
#ifndef TRACE_REPORT_SCENE_H
#define TRACE_REPORT_SCENE_H

#include "trace/query/summary.h"
#include "trace/report/history.h"
#include "trace/report/window.h"

// Begins as all zeros.
struct scene {
    // Optional, and the caller's to set.
    struct variant {
        const char *label, *precision, *optimizer; // what sets it apart from the other scenes
        bool fits;
        bool opens; // the page opens on it; the others are compressed
    } variant;
    char note[512]; // a sentence for the top of the page

    struct trace_source source;
    struct summary summary;
    struct history history;
    json_t *layers;       // by name, in order
    struct window window; // the one with the peak
    json_t *plan;         // that the window ran, or NULL

    // While reading.
    struct window open;
    int64_t open_step, window_peak, whole_steps;
    json_t *plans[2]; // the latest for inference and for training
    bool has_runs, training;
};

// A failure's message is in scene->source.error. Call scene_free even then.
enum trace_status scene_read(struct scene *scene, const char *path);
void scene_free(struct scene *scene);

#endif
