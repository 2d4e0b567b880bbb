#include "trace/report/window.h"

#include <stdlib.h>
#include <string.h>

#include "base/display.h"

// Both arrays are allocated at their limit, so that tensors can point into them. Only the pages
// that are used become resident.
static bool allocate_arrays(struct step_window *window) {
    if (!window->frames) {
        *window = (struct step_window){.frames = malloc(MOST_FRAMES * sizeof *window->frames),
                                       .lives = malloc(MOST_LIVES * sizeof *window->lives),
                                       .partial = window->partial};
    }
    return window->frames && window->lives;
}

// NULL if there is no tensor, or the window is full.
static struct lifetime *life_of(struct step_window *window, struct tensor *tensor) {
    if (!tensor)
        return NULL;
    if (!tensor->user && window->life_count < MOST_LIVES) {
        tensor->user = &window->lives[window->life_count];
        window->lives[window->life_count++] =
            (struct lifetime){tensor_keep(tensor), OUTSIDE, OUTSIDE};
    }
    window->partial |= !tensor->user;
    return tensor->user;
}

static bool begins_frame(const struct step_window *window, const struct event *event) {
    if (event->kind == EVENT_FREE)
        return false;
    if (!window->gathering)
        return true;
    const struct frame *last = &window->frames[window->frame_count - 1];
    return last->phase != event->phase ||
           (event->phase != PHASE_SETUP && strcmp(last->op, event->op) != 0);
}

bool window_is_full(const struct step_window *window, const struct event *event) {
    return (window->frame_count == MOST_FRAMES || window->life_count == MOST_LIVES) &&
           begins_frame(window, event);
}

static void free_frame(struct frame *frame) {
    free(frame->op);
    free(frame->details);
}

// Whether the round before the last frame only did again what the one before it did.
static bool round_repeats(const struct step_window *window) {
    const struct frame *frames = window->frames;
    int end = window->frame_count - 1, length = end - window->round;
    if (length == 0 || length != window->round - window->previous_round ||
        window->round_frees_older)
        return false;
    for (int i = window->round; i < end; i++) {
        const struct frame *frame = &frames[i], *before = &frames[i - length];
        if (frame->phase != before->phase || strcmp(frame->op, before->op) != 0 ||
            memcmp(frame->bytes, before->bytes, sizeof frame->bytes) != 0)
            return false;
    }
    for (int i = frames[window->round].first_life; i < frames[end].first_life; i++)
        if (window->lives[i].died == OUTSIDE)
            return false;
    return true;
}

// Counts that round instead of keeping it, and moves the last frame into its place.
static void fold_round(struct step_window *window) {
    struct frame *last = &window->frames[window->frame_count - 1];
    struct frame *first = &window->frames[window->round];
    struct frame *kept = &window->frames[window->previous_round];
    kept->repeat_length = (int)(last - first);
    kept->repeat_times += kept->repeat_times ? 1 : 2;

    int count = first->first_life;
    for (int i = count; i < last->first_life; i++)
        tensor_release(window->lives[i].tensor);
    for (int i = last->first_life; i < window->life_count; i++, count++) {
        window->lives[count] = (struct lifetime){window->lives[i].tensor, window->round, OUTSIDE};
        window->lives[count].tensor->user = &window->lives[count];
    }
    window->life_count = count;

    for (struct frame *frame = first; frame < last; frame++) {
        kept[frame - first].recomputed_flops += frame->recomputed_flops;
        free_frame(frame);
    }
    last->first_life = first->first_life;
    *first = *last;
    window->frame_count = window->round + 1;
}

// Under a budget the same operations may run thousands of times, a few images or lines at a time.
static void begin_round(struct step_window *window, const struct event_operation *operation) {
    if (round_repeats(window)) {
        fold_round(window);
    } else {
        window->previous_round = window->round;
        window->round = window->frame_count - 1;
    }
    window->round_row = operation->first_row;
    window->round_band = operation->band;
    window->round_frees_older = false;
}

static json_t *access_list(struct step_window *window, const struct ledger *ledger,
                           const struct event_access *accesses, size_t count) {
    json_t *list = json_array();
    for (const struct event_access *access = accesses; count > 0; access++, count--) {
        struct tensor *tensor = ledger_find(ledger, access->id);
        const struct lifetime *life =
            tensor && tensor->memory == ledger->memory ? life_of(window, tensor) : NULL;
        if (life)
            json_push(&list,
                      json_pack("[ioo*]", (int)(life - window->lives), json_name(access->name),
                                access->why ? json_name(access->why) : NULL));
    }
    return list;
}

static bool add_operation(struct step_window *window, const struct event_operation *operation,
                          const struct ledger *ledger) {
    const char *device = operation->device ? operation->device : "";
    if (!window->leading_device)
        window->leading_device = strdup(device);
    if (!window->leading_device)
        return false;
    if ((operation->first_row != window->round_row || operation->band != window->round_band) &&
        strcmp(device, window->leading_device) == 0)
        begin_round(window, operation);
    json_t *fused = json_array();
    for (size_t i = 0; i < operation->layer_count; i++)
        json_push(&fused, json_name(operation->layers[i]));
    json_t *reads = access_list(window, ledger, operation->reads, operation->read_count);
    json_t *writes = access_list(window, ledger, operation->writes, operation->write_count);
    json_t *details =
        json_pack("{ss* ss sI so so so}", "action", operation->action, "device", device, "rows",
                  (json_int_t)operation->rows, "fused", fused, "reads", reads, "writes", writes);
    if (operation->bands > 1)
        json_put(&details, "band",
                 json_pack("[II]", (json_int_t)operation->band, (json_int_t)operation->bands));
    struct frame *frame = &window->frames[window->frame_count - 1];
    frame->recomputed_flops = (double)operation->recomputed_flops;
    frame->details = json_dumps(details, JSON_COMPACT | JSON_EMBED);
    json_decref(details);
    return frame->details != NULL;
}

static void add_free(struct step_window *window, struct tensor *tensor) {
    window->gathering = false;
    struct lifetime *life = window->frame_count > 0 ? life_of(window, tensor) : NULL;
    if (!life)
        return;
    life->died = window->frame_count - 1;
    window->round_frees_older |= life->born < window->round;
}

bool window_add(struct step_window *window, const struct event *event,
                const struct ledger *ledger) {
    if (event->kind == EVENT_FREE) {
        add_free(window, ledger->touched);
        return true;
    }
    if (begins_frame(window, event)) {
        char *op = allocate_arrays(window) ? strdup(event->op) : NULL;
        if (!op)
            return false;
        window->frames[window->frame_count++] =
            (struct frame){.op = op, .phase = event->phase, .first_life = window->life_count};
    }
    struct frame *frame = &window->frames[window->frame_count - 1];
    memcpy(frame->bytes, ledger->category_bytes, sizeof frame->bytes);
    window->gathering = event->kind == EVENT_ALLOC;
    if (event->kind == EVENT_OP)
        return add_operation(window, &event->operation, ledger);
    struct lifetime *life = life_of(window, ledger->touched);
    if (life)
        life->born = window->frame_count - 1;
    return true;
}

void window_close(struct step_window *window) {
    for (int i = 0; i < window->life_count; i++)
        window->lives[i].tensor->user = NULL;
}

void window_include(struct step_window *window, struct tensor_list tensors) {
    for (int i = 0; i < window->life_count; i++)
        window->lives[i].tensor->user = &window->lives[i];
    for (size_t i = 0; i < tensors.count; i++)
        life_of(window, tensors.tensors[i]);
    window_close(window);
}

void window_free(struct step_window *window) {
    for (int i = 0; i < window->frame_count; i++)
        free_frame(&window->frames[i]);
    for (int i = 0; i < window->life_count; i++)
        tensor_release(window->lives[i].tensor);
    free(window->leading_device);
    free(window->frames);
    free(window->lives);
    *window = (struct step_window){0};
}
