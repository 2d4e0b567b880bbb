// The loss and the resident size over a run of any length, in a fixed number of points.
#ifndef TRACE_REPORT_HISTORY_H
#define TRACE_REPORT_HISTORY_H

#include "trace/event.h"

enum { MOST_POINTS = 2000 };

// Begins as all zeros.
struct history {
    struct point {
        int64_t last_step, steps;
        double loss_sum;        // NaN if a step had none
        int64_t resident_bytes; // the largest
    } points[MOST_POINTS];
    int count;
    int halvings; // a full point stands for 2 to this power of steps
    bool trains;
};

// Takes a STEP event. Once there are training steps, evaluations add only to the resident size.
void history_add(struct history *history, const struct event *event);

#endif
