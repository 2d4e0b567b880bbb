#include "trace/report/scene.h"

#include <stdio.h>
#include <string.h>

enum { MOST_LAYERS = 10000 };

static bool is_training(const struct event_plan *plan) {
    return plan->mode && strcmp(plan->mode, "train") == 0;
}

static bool add_layer(struct scene *scene, const struct event_layer *layer) {
    if (json_object_size(scene->layers) == MOST_LAYERS)
        return true;
    json_t *inputs = json_array();
    bool listed = true;
    for (size_t i = 0; i < layer->input_count; i++)
        listed &= json_array_append_new(inputs, json_string(layer->inputs[i])) == 0;
    json_t *entry = json_pack("{ss ss* sI so s[III]}", "name", layer->name, "kind", layer->kind,
                              "parameters", (json_int_t)layer->parameters, "inputs", inputs,
                              "shape", (json_int_t)layer->shape[0], (json_int_t)layer->shape[1],
                              (json_int_t)layer->shape[2]);
    return json_object_set_new(scene->layers, layer->name, entry) == 0 && listed;
}

static bool add_plan(struct scene *scene, const struct event_plan *plan) {
    json_t **latest = &scene->plans[is_training(plan)];
    json_decref(*latest);
    *latest = json_pack(
        "{ss* ss* sb sI sI sI sI sI sI}", "mode", plan->mode, "policy", plan->policy, "dryRun",
        plan->dry_run, "batch", (json_int_t)plan->batch, "arena", (json_int_t)plan->arena_bytes,
        "overhead", (json_int_t)plan->overhead_bytes, "budget", (json_int_t)plan->budget_bytes,
        "flops", (json_int_t)plan->flops, "recomputedFlops", (json_int_t)plan->recomputed_flops);
    return *latest != NULL;
}

// The open window replaces the kept one if it has raised the peak.
static void end_window(struct scene *scene, int64_t peak) {
    window_close(&scene->open);
    if (peak > scene->window_peak) {
        window_free(&scene->window);
        scene->window = scene->open;
        scene->open = (struct window){0};
        scene->window_peak = peak;
        json_decref(scene->plan);
        scene->plan = json_incref(scene->plans[scene->training]);
    }
    window_free(&scene->open);
}

// Where a trace does not mark its runs, a step's number does. Other frameworks' numbers say too
// little: TensorFlow can give each operation its own.
static bool begins_step(const struct scene *scene, const struct event *event) {
    return !scene->has_runs && scene->source.format == FORMAT_NATIVE && event->kind != EVENT_FREE &&
           event->step > scene->open_step;
}

static bool add_to_window(struct scene *scene, const struct event *event, int64_t peak_before) {
    if (event->kind != EVENT_OP && !scene->summary.ledger.touched)
        return true;
    if (begins_step(scene, event)) {
        end_window(scene, peak_before);
        scene->open_step = event->step;
    } else if (window_is_full(&scene->open, event)) {
        scene->open.partial = true;
        end_window(scene, peak_before);
        scene->open.partial = true;
    }
    return window_add(&scene->open, event, &scene->summary.ledger);
}

static void follow_growth(struct scene *scene) {
    const struct growth *growth = &scene->summary.growth;
    if (growth->steps > scene->whole_steps)
        curve_add(&scene->history.live, growth->last_step, (double)growth->last_bytes);
    scene->whole_steps = growth->steps;
}

static bool visit(void *context, const struct event *event) {
    struct scene *scene = context;
    int64_t peak_before = scene->summary.ledger.marked_bytes;
    if (!summary_add(&scene->summary, event))
        return false;
    follow_growth(scene);
    switch (event->kind) {
    case EVENT_LAYER:
        return add_layer(scene, &event->layer);
    case EVENT_PLAN:
        return add_plan(scene, &event->plan);
    case EVENT_RUN: // sessions that run at the same time share a window
        if (scene->summary.open_runs <= 1)
            end_window(scene, peak_before);
        scene->has_runs = true;
        scene->training = is_training(&event->plan);
        return true;
    case EVENT_STEP:
        if (scene->summary.open_runs <= 0)
            end_window(scene, peak_before);
        history_add(&scene->history, event);
        return true;
    case EVENT_EVAL:
        return history_add_score(&scene->history, event->step, event->score.name,
                                 event->score.value);
    case EVENT_ALLOC:
    case EVENT_OP:
    case EVENT_FREE:
        return add_to_window(scene, event, peak_before);
    default:
        return true;
    }
}

static enum trace_status out_of_memory(struct scene *scene) {
    snprintf(scene->source.error, sizeof scene->source.error, "out of memory");
    return TRACE_NO_MEMORY;
}

enum trace_status scene_read(struct scene *scene, const char *path) {
    scene->layers = json_object();
    if (!scene->layers)
        return out_of_memory(scene);
    enum trace_status status = trace_read(path, visit, scene, &scene->source);
    if (status != TRACE_OK)
        return status;
    end_window(scene, scene->summary.ledger.marked_bytes);
    if (!summary_finish(&scene->summary, &scene->source))
        return out_of_memory(scene);
    follow_growth(scene);
    // Whatever lives through the window untouched is also live at the peak.
    window_include(&scene->window, scene->summary.at_peak);
    return TRACE_OK;
}

void scene_free(struct scene *scene) {
    window_free(&scene->open);
    window_free(&scene->window);
    history_free(&scene->history);
    summary_free(&scene->summary);
    json_decref(scene->layers);
    json_decref(scene->plan);
    json_decref(scene->plans[0]);
    json_decref(scene->plans[1]);
}
