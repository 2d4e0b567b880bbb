#include "trace/report/scene.h"

#include <stdlib.h>
#include <string.h>

#include "trace/advice/advice.h"

enum { MOST_LAYERS = 10000, MOST_DEPTH = 8 };

static bool is_training(const struct event_plan *plan) {
    return plan->mode && strcmp(plan->mode, "train") == 0;
}

static bool add_layer(struct scene *scene, const struct event_layer *layer) {
    if (json_object_size(scene->layers) == MOST_LAYERS)
        return true;
    if (!scene->layers)
        scene->layers = json_object();
    json_t *inputs = json_array();
    for (size_t i = 0; i < layer->input_count; i++)
        json_push(&inputs, json_name(layer->inputs[i]));
    json_t *entry = json_pack("{so ss* sI so s[III]}", "name", json_name(layer->name), "kind",
                              layer->kind, "parameters", (json_int_t)layer->parameters, "inputs",
                              inputs, "shape", (json_int_t)layer->shape[0],
                              (json_int_t)layer->shape[1], (json_int_t)layer->shape[2]);
    return json_object_set_new_nocheck(scene->layers, layer->name, entry) == 0;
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
        scene->open = (struct step_window){0};
        scene->window_peak = peak;
        json_decref(scene->plan);
        scene->plan = json_incref(scene->plans[scene->training]);
    }
    window_free(&scene->open);
}

// Where a trace does not mark its runs, a step's number does. Other frameworks' numbers say too
// little: TensorFlow can give each operation its own.
static bool begins_step(const struct scene *scene, const struct event *event) {
    return !scene->has_runs && scene->reading.source.format == FORMAT_NATIVE &&
           event->kind != EVENT_FREE && event->step > scene->open_step;
}

static bool add_to_window(struct scene *scene, const struct event *event, int64_t peak_before) {
    const struct ledger *ledger = &scene->reading.summary.ledger;
    if (event->kind != EVENT_OP && (!ledger->touched || ledger->touched->memory != ledger->memory))
        return true;
    if (scene->memory && scene->memory != ledger->memory) { // another device has taken the lead
        end_window(scene, 0);
        scene->window_peak = 0;
    }
    scene->memory = ledger->memory;
    if (begins_step(scene, event)) {
        end_window(scene, peak_before);
        scene->open_step = event->step;
    } else if (window_is_full(&scene->open, event)) {
        scene->open.partial = true;
        end_window(scene, peak_before);
        scene->open.partial = true;
    }
    return window_add(&scene->open, event, ledger);
}

static void follow_unpaired(struct scene *scene, struct tensor *tensor) {
    if (scene->largest_unpaired && scene->largest_unpaired->about.bytes >= tensor->about.bytes)
        return;
    tensor_release(scene->largest_unpaired);
    scene->largest_unpaired = tensor_keep(tensor);
}

static void follow_growth(struct scene *scene) {
    const struct growth *growth = &scene->reading.summary.growth;
    if (growth->steps > scene->whole_steps)
        curve_add(&scene->history.live, growth->last_step, (double)growth->last_bytes);
    scene->whole_steps = growth->steps;
}

static bool visit(void *context, const struct event *event) {
    struct scene *scene = context;
    struct summary *summary = &scene->reading.summary;
    int64_t peak_before = summary->ledger.marked_bytes;
    if (!summary_add(summary, event) || !timeline_add(&scene->timeline, &summary->ledger, event))
        return false;
    follow_growth(scene);
    switch (event->kind) {
    case EVENT_LAYER:
        return add_layer(scene, &event->layer);
    case EVENT_PLAN:
        return add_plan(scene, &event->plan);
    case EVENT_RUN: // sessions that run at the same time share a window
        if (summary->open_runs <= 1)
            end_window(scene, peak_before);
        scene->has_runs = true;
        scene->training = is_training(&event->plan);
        return true;
    case EVENT_STEP:
        if (summary->open_runs <= 0)
            end_window(scene, peak_before);
        history_add(&scene->history, event);
        return true;
    case EVENT_EVAL:
        return history_add_score(&scene->history, event->step, event->score.name,
                                 event->score.value);
    case EVENT_UNPAIRED_ALLOC:
        follow_unpaired(scene, summary->ledger.touched);
        return true;
    case EVENT_ALLOC:
    case EVENT_OP:
    case EVENT_FREE:
        return add_to_window(scene, event, peak_before);
    default:
        return true;
    }
}

void scene_add(void *context, const struct event *event) {
    struct scene *scene = context;
    struct event numbered = *event; // as a reader would give it
    numbered.line = ++scene->reading.source.events;
    numbered.op = event->op ? event->op : "";
    scene->out_of_memory = scene->out_of_memory || !visit(scene, &numbered);
}

// The peak by module, at each depth that makes a difference.
static json_t *json_modules(const struct summary *summary) {
    json_t *modules = json_array();
    for (size_t depth = 1; modules && json_array_size(modules) == depth - 1 && depth <= MOST_DEPTH;
         depth++) {
        json_t *groups = json_object();
        put_peak_groups(&groups, summary, depth < MOST_DEPTH ? (int64_t)depth : 0);
        json_t *blocks = json_object_get(groups, "peak_by_block");
        if (!json_equal(blocks, json_array_get(modules, depth - 2)))
            json_push(&modules, json_incref(blocks));
        json_decref(groups);
    }
    return modules;
}

bool scene_finish(struct scene *scene) {
    struct summary *summary = &scene->reading.summary;
    end_window(scene, summary->ledger.marked_bytes);
    if (scene->out_of_memory || !summary_finish(summary, &scene->reading.source))
        return false;
    follow_growth(scene);
    // Whatever lives through the window untouched is also live at the peak.
    window_include(&scene->window, summary->at_peak);
    bool is_pytorch =
        scene->reading.source.format != FORMAT_TENSORFLOW && !scene->timeline.is_planned;
    if (!is_pytorch || !summary->ledger.marked_bytes)
        return true;
    scene->program = json_pack("{so so}", "modules", json_modules(summary), "advice",
                               json_advice(&scene->timeline, summary, 0));
    return scene->program != NULL;
}

tly_status scene_read(struct scene *scene, const char *path) {
    TRY(trace_read(path, visit, scene, &scene->reading.source));
    return scene_finish(scene) ? TLY_OK : OUT_OF_MEMORY();
}

void scene_destroy(struct scene *scene) {
    if (!scene)
        return;
    tensor_release(scene->largest_unpaired);
    timeline_free(&scene->timeline);
    json_decref(scene->program);
    window_free(&scene->open);
    window_free(&scene->window);
    map_free(&scene->history.scores);
    summary_free(&scene->reading.summary);
    json_decref(scene->layers);
    json_decref(scene->plan);
    json_decref(scene->plans[0]);
    json_decref(scene->plans[1]);
    free(scene);
}
