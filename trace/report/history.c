#include "trace/report/history.h"

#include <string.h>

static void merge(struct point *point, struct point later) {
    point->last_step = later.last_step;
    point->steps += later.steps;
    point->loss_sum += later.loss_sum;
    if (later.resident_bytes > point->resident_bytes)
        point->resident_bytes = later.resident_bytes;
}

static void halve(struct history *history) {
    history->count /= 2;
    history->halvings++;
    for (int i = 0; i < history->count; i++) {
        history->points[i] = history->points[2 * i];
        merge(&history->points[i], history->points[2 * i + 1]);
    }
}

void history_add(struct history *history, const struct event *event) {
    bool trains = event->usage.mode && strcmp(event->usage.mode, "train") == 0;
    if (trains && !history->trains) {
        history->count = history->halvings = 0;
        history->trains = true;
    }
    struct point *last = history->count > 0 ? &history->points[history->count - 1] : NULL;
    int64_t last_step = last ? last->last_step : 0;
    struct point point = {trains ? event->step : last_step + 1, 1, event->usage.loss,
                          event->usage.resident_bytes};
    if (last && trains != history->trains) {
        merge(last, (struct point){last_step, .resident_bytes = point.resident_bytes});
    } else if (last && last->steps < (int64_t)1 << history->halvings) {
        merge(last, point);
    } else {
        if (history->count == MOST_POINTS)
            halve(history);
        history->points[history->count++] = point;
    }
}
