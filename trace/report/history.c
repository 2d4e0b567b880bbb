// A run's curves, each in a fixed number of points whatever the run's length.
#include <math.h>

#include "trace/report/scene.h"

static void merge(struct point *point, struct point later) {
    point->last_step = later.last_step;
    point->steps += later.steps;
    point->sum += later.sum;
    point->largest = fmax(point->largest, later.largest);
}

static void halve(struct run_curve *curve) {
    curve->count /= 2;
    curve->halvings++;
    for (int i = 0; i < curve->count; i++) {
        curve->points[i] = curve->points[2 * i];
        merge(&curve->points[i], curve->points[2 * i + 1]);
    }
}

static int64_t last_step(const struct run_curve *curve) {
    return curve->count > 0 ? curve->points[curve->count - 1].last_step : 0;
}

void curve_add(struct run_curve *curve, int64_t step, double value) {
    struct point *last = curve->count > 0 ? &curve->points[curve->count - 1] : NULL;
    struct point point = {step, 1, value, value};
    if (last && last->last_step == step) {
        last->largest = fmax(last->largest, value);
    } else if (last && last->steps < (int64_t)1 << curve->halvings) {
        merge(last, point);
    } else {
        if (curve->count == MOST_POINTS)
            halve(curve);
        curve->points[curve->count++] = point;
    }
}

void history_add(struct history *history, const struct event *event) {
    struct run_curve *loss = &history->loss, *resident = &history->resident;
    bool trains = event->usage.mode && strcmp(event->usage.mode, "train") == 0;
    if (trains && !history->trains) {
        loss->count = loss->halvings = resident->count = resident->halvings = 0;
        history->trains = true;
    }
    // Runs that do not train are counted, unless they follow a step that does.
    int64_t step = trains ? event->step : last_step(loss) + !history->trains;
    curve_add(loss, step, event->usage.loss);
    if (event->usage.resident_bytes > 0)
        curve_add(resident, step, (double)event->usage.resident_bytes);
}

bool history_add_score(struct history *history, int64_t step, const char *name, double value) {
    struct run_curve *curve = map_find(&history->scores, text_key(name));
    if (!curve && (history->scores.count == MOST_SCORES || strlen(name) > MOST_SCORE_NAME))
        return true;
    curve = map_insert(&history->scores, text_key(name), sizeof *curve, NULL);
    if (curve)
        curve_add(curve, step, value);
    return curve;
}
