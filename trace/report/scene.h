// What the page shows of one trace, gathered in one pass and in bounded memory.
#ifndef TRACE_REPORT_SCENE_H
#define TRACE_REPORT_SCENE_H

#include "trace/advice/timeline.h"
#include "trace/query/reading.h"
#include "trace/report/history.h"
#include "trace/report/window.h"

// What the command knows and the trace does not say. Each may be zero.
struct scene_context {
    bool budget_given; // a trace's budget may only be the memory that was available
    int64_t pool_bytes, smallest_budget_bytes;
    const char *failure; // why the run stopped
    json_t *evaluation;  // as page/types.d.ts describes it
};

// Comes from calloc.
struct scene {
    // Optional, and the caller's to set, as is reading.summary.ledger.device.
    struct variant {
        const char *label, *precision, *optimizer; // what sets it apart from the other scenes
        bool fits;
        bool opens; // the page opens on it; the others are compressed
    } variant;
    struct scene_context context;

    struct reading reading;
    struct history history;
    json_t *layers;       // by name, in order
    struct window window; // the one with the peak
    json_t *plan;         // that the window ran, or NULL
    json_t *program;      // the peak by module, and advice; NULL for our own runs
    struct tensor *largest_unpaired;

    // While reading.
    struct window open;
    struct timeline timeline;
    const struct memory_use *memory; // that the windows show
    int64_t open_step, window_peak, whole_steps;
    json_t *plans[2]; // the latest for inference and for training
    bool has_runs, training, out_of_memory;
};

tly_status scene_read(struct scene *scene, const char *path);

// Or events can come straight from a session. Finishing is false if memory ran out at any point.
void scene_add(void *scene, const struct event *event);
bool scene_finish(struct scene *scene);

void scene_destroy(struct scene *scene); // NULL is allowed

#endif
