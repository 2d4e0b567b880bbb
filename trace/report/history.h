// A run's curves, each in a fixed number of points whatever the run's length.
#ifndef TRACE_REPORT_HISTORY_H
#define TRACE_REPORT_HISTORY_H

#include "trace/event.h"

enum { MOST_POINTS = 2000, MOST_SCORES = 16 };

struct curve {
    struct point {
        int64_t last_step, steps;
        double sum, largest; // the sum is NaN if a step had no value
    } points[MOST_POINTS];
    int count;
    int halvings; // a full point stands for 2 to this power of steps
};

// Begins as all zeros.
struct history {
    struct curve loss, resident, live;
    bool trains;
    struct score {
        char name[48];
        struct curve curve;
    } * scores[MOST_SCORES];
    int score_count;
};

// A step that is given again raises its point's largest value, and leaves the mean alone.
void curve_add(struct curve *curve, int64_t step, double value);

// Takes a STEP event. Once there are training steps, evaluations add only to the resident size.
void history_add(struct history *history, const struct event *event);

// One figure of the evaluation after `step`. False if memory ran out.
bool history_add_score(struct history *history, int64_t step, const char *name, double value);

void history_free(struct history *history);

#endif
