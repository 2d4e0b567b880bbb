// What the page shows of one trace, gathered in one pass and in bounded memory.
#pragma once

#include "trace/advice/timeline.h"
#include "trace/query/reading.h"
#include "trace/report/window.h"

// ---- history.c

enum { MOST_POINTS = 2000, MOST_SCORES = 16, MOST_SCORE_NAME = 47 };

struct run_curve {
    struct point {
        int64_t last_step, steps;
        double sum, largest; // the sum is NaN if a step had no value
    } points[MOST_POINTS];
    int count;
    int halvings; // a full point stands for 2 to this power of steps
};

// Begins as all zeros, and map_free(&scores) ends it.
struct history {
    struct run_curve loss, resident, live;
    bool trains;
    struct map scores; // curves, by name
};

// A step that is given again raises its point's largest value, and leaves the mean alone.
void curve_add(struct run_curve *curve, int64_t step, double value);

// Takes a STEP event. Once there are training steps, evaluations add only to the resident size.
void history_add(struct history *history, const struct event *event);

// One figure of the evaluation after `step`. False if memory ran out.
bool history_add_score(struct history *history, int64_t step, const char *name, double value);

// ---- scene.c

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
    json_t *layers;            // by name, in order
    struct step_window window; // the one with the peak
    json_t *plan;              // that the window ran, or NULL
    json_t *program;           // the peak by module, and advice; NULL for our own runs
    struct tensor *largest_unpaired;

    // While reading.
    struct step_window open;
    struct trace_timeline timeline;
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

// ---- page.c writes a scene at a time, so that only one need be in memory

// False means that memory ran out. A failed write shows in ferror(file).
bool page_begin(FILE *file, const char *title);
bool page_add(FILE *file, const struct scene *scene); // page/types.d.ts describes the JSON
void page_end(FILE *file);
