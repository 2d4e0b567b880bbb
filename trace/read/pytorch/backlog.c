// A tensor's category depends on who frees it, so events wait in a queue before they are emitted.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "trace/query/reason.h"
#include "trace/read/pytorch/replay.h"

enum { MOST_PENDING = 1 << 17 };

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static bool accumulates(const struct place *place) {
    return place->operator_name && strstr(place->operator_name, "::AccumulateGrad");
}

// An activation's gradient is used up within its pass; a weight's is handed over, or outlives it.
static enum category gradient_category(const struct backlog *backlog, const struct pending *made) {
    if (backlog->profile->lacks_addresses)
        return CATEGORY_GRADIENT;
    bool outlives =
        made->is_freed ? made->freed.phase != PHASE_BACKWARD && made->freed.phase != PHASE_RECOMPUTE
                       : made->place.pass != backlog->failed_pass;
    return outlives || accumulates(&made->freed) ? CATEGORY_WEIGHT_GRADIENT : CATEGORY_GRADIENT;
}

static enum category forward_category(const struct pending *made) {
    static const char *const constructors[] = {"aten::empty", "aten::zeros", "aten::ones", NULL};
    static const char *const feeds[] = {"aten::rand", "aten::randn", "aten::randint", NULL};
    const char *maker = made->place.operator_name;
    if (!maker)
        return CATEGORY_UNKNOWN;
    if (!made->is_freed && !made->place.pass && is_among(maker, constructors))
        return CATEGORY_WEIGHT;
    if (made->place.layer)
        return CATEGORY_ACTIVATION;
    if (is_among(maker, feeds) || (!made->on_cpu && !strcmp(maker, "aten::to")))
        return CATEGORY_INPUT;
    // backward() begins by making the loss's own gradient.
    return strcmp(maker, "aten::ones_like") ? CATEGORY_ACTIVATION : CATEGORY_GRADIENT;
}

static enum category category_of(const struct backlog *backlog, const struct pending *made) {
    if (made->stands_in || made->kind != EVENT_ALLOC)
        return CATEGORY_UNKNOWN;
    if (made->is_freed && made->place.call && made->freed.call == made->place.call)
        return CATEGORY_WORKSPACE;
    switch (made->place.phase) {
    case PHASE_LOAD:
        return CATEGORY_INPUT;
    case PHASE_BACKWARD:
        return gradient_category(backlog, made);
    case PHASE_UPDATE:
        return made->is_freed && made->freed.phase == PHASE_UPDATE ? CATEGORY_WORKSPACE
                                                                   : CATEGORY_OPTIMIZER;
    default:
        return forward_category(made);
    }
}

// As in our own traces, conv1.grad is the gradient of conv1's output, which conv1 uses up.
static void add_name(struct sentence *name, const struct backlog *backlog,
                     const struct pending *made, enum category category) {
    const char *layer = made->place.layer, *maker = made->place.operator_name;
    bool has_reader = made->freed.layer && made->freed.phase == PHASE_BACKWARD &&
                      !backlog->profile->lacks_addresses;
    if (category == CATEGORY_GRADIENT && has_reader)
        sentence_add(name, "%s.grad", made->freed.layer);
    else if (category == CATEGORY_OPTIMIZER)
        sentence_add(name, "(optimizer state)");
    else if (!layer)
        sentence_add(name, "%s", maker ? maker : "(outside any operator)");
    else if (made->is_output)
        sentence_add(name, "%s", layer);
    else if (category == CATEGORY_WORKSPACE || category == CATEGORY_WEIGHT_GRADIENT || !maker)
        sentence_add(name, "%s.%s", layer, category_names[category]);
    else
        sentence_add(name, "%s.%s", layer, maker);
}

static const char *reason_of(const struct backlog *backlog, const struct pending *made,
                             enum category category) {
    if (made->stands_in)
        return "it stands for the blocks that PyTorch counts but did not see allocated in this "
               "profile";
    if (category == CATEGORY_WORKSPACE && made->place.call == made->freed.call)
        return "it is scratch: the operator that made it frees it";
    if (backlog->profile->lacks_addresses)
        return "the profile has no addresses, so it cannot show which tensor of this size each "
               "free ends; the newest is assumed";
    if (category == CATEGORY_OPTIMIZER)
        return "the optimizer made it and keeps it from step to step";
    if (category == CATEGORY_WEIGHT_GRADIENT && !accumulates(&made->freed))
        return "it is a weight's gradient, which stays until the gradients are cleared";
    return NULL;
}

static void count_weights(struct backlog *backlog, const struct pending *made,
                          enum category category) {
    if (made->stands_in)
        backlog->stand_in_bytes = size_max(backlog->stand_in_bytes, made->bytes);
    if (category == CATEGORY_WEIGHT)
        backlog->weight_bytes += made->bytes;
    if (category != CATEGORY_WEIGHT_GRADIENT || accumulates(&made->place))
        return;
    if (backlog->pass != made->place.pass)
        backlog->pass_gradient_bytes = 0;
    backlog->pass = made->place.pass;
    backlog->pass_gradient_bytes += made->bytes;
    backlog->gradient_bytes = size_max(backlog->gradient_bytes, backlog->pass_gradient_bytes);
}

static bool emit_tensor(struct backlog *backlog, const struct pending *made, struct event *event) {
    struct sentence name;
    *name.text = '\0';
    enum category category = category_of(backlog, made);
    struct event_tensor *tensor = &event->tensor;
    *tensor = (struct event_tensor){.id = made->id,
                                    .name = name.text,
                                    .dtype = made->shape ? made->shape->dtype : "",
                                    .device = made->device,
                                    .rank = made->shape ? (int)made->shape->rank : -1,
                                    .bytes = made->bytes,
                                    .offset = made->offset,
                                    .category = category};
    if (made->shape)
        memcpy(tensor->shape, made->shape->sizes, sizeof tensor->shape);
    if (made->stands_in) {
        tensor->name = STAND_IN_NAME;
        event->operator_name = NULL;
    } else if (made->kind != EVENT_FREE) {
        add_name(&name, backlog, made, category);
    }
    if (made->kind == EVENT_ALLOC)
        tensor->why = reason_of(backlog, made, category);
    if (category == CATEGORY_ACTIVATION && made->freed.phase == PHASE_BACKWARD && !tensor->why)
        tensor->kept_for = made->freed.layer ? made->freed.layer : made->freed.operator_name;
    if (!input_emit(backlog->profile->input, event))
        return false;
    if (made->kind == EVENT_ALLOC)
        count_weights(backlog, made, category);
    return true;
}

static bool emit_oldest(struct backlog *backlog) {
    const struct pending *oldest = &backlog->ring[backlog->first++ % MOST_PENDING];
    const struct place *place = &oldest->place;
    const char *op = place->layer ? place->layer : place->operator_name;
    struct event event = {.kind = oldest->kind,
                          .ns = oldest->ns,
                          .step = oldest->step,
                          .op = op ? op : "",
                          .operator_name = place->operator_name,
                          .phase = place->phase,
                          .line = oldest->line};
    if (event.kind == EVENT_OP)
        event.operation =
            (struct event_operation){.action = place->layer ? place->operator_name : NULL,
                                     .duration_ns = oldest->duration_ns};
    else if (event.kind == EVENT_STEP)
        event.usage = (struct event_usage){
            .loss = NAN, .in_use_bytes = oldest->bytes, .duration_ns = oldest->duration_ns};
    else
        return emit_tensor(backlog, oldest, &event);
    return input_emit(backlog->profile->input, &event);
}

bool backlog_add(struct backlog *backlog, const struct pending *event) {
    if (!backlog->ring && !(backlog->ring = calloc(MOST_PENDING, sizeof *backlog->ring)))
        return input_out_of_memory(backlog->profile->input);
    if (backlog->end - backlog->first == MOST_PENDING && !emit_oldest(backlog))
        return false;
    if (event->kind == EVENT_REFUSED && event->place.phase == PHASE_BACKWARD)
        backlog->failed_pass = event->place.pass;
    backlog->ring[backlog->end++ % MOST_PENDING] = *event;
    return true;
}

struct pending *backlog_find(const struct backlog *backlog, int64_t serial) {
    bool is_held = serial >= backlog->first && serial < backlog->end;
    return is_held ? &backlog->ring[serial % MOST_PENDING] : NULL;
}

static struct sentence missing_weights(const struct backlog *backlog) {
    struct sentence note = {""};
    int64_t weights = backlog->gradient_bytes, seen = backlog->weight_bytes;
    if (weights - seen > backlog->stand_in_bytes)
        sentence_add(&note,
                     "The peak leaves out the weights, which were made before profiling: %s bytes, "
                     "going by their gradients.",
                     text_of_count(weights - seen).text);
    else if (!seen && !backlog->stand_in_bytes)
        sentence_add(&note, "The peak leaves out whatever was made before profiling, such as the "
                            "weights.");
    return note;
}

static struct sentence inferences(const struct profile *profile) {
    struct sentence note = {"Categories are inferred from who made and who freed each tensor"};
    if (profile->has_shapes)
        sentence_add(&note, ", shapes from its size and the operators' inputs");
    if (!profile->counts[ENTRY_STEP] && profile->counts[ENTRY_OPTIMIZER])
        sentence_add(&note, ", steps from the optimizer's");
    sentence_add(&note, ".");
    if (!profile->counts[ENTRY_MODULE])
        sentence_add(&note, " For layers, profile with with_stack=True.");
    if (!profile->has_shapes)
        sentence_add(&note, " For shapes, profile with record_shapes=True.");
    return note;
}

bool backlog_finish(struct backlog *backlog, int64_t ns, int64_t last_whole_step) {
    const struct profile *profile = backlog->profile;
    while (backlog->first < backlog->end)
        if (!emit_oldest(backlog))
            return false;
    const struct sentence weights = missing_weights(backlog), inferred = inferences(profile);
    const char *const notes[] = {
        profile->lacks_addresses
            ? "This profile's events have no addresses. The curve and the peak are exact, but "
              "which tensor a free ends cannot be known: the newest of its size is assumed, so "
              "lifetimes "
              "and what the peak is made of are guesses. A newer PyTorch records addresses."
            : "",
        weights.text, inferred.text};
    struct event event = {
        .kind = EVENT_NOTE, .ns = ns, .op = "", .phase = PHASE_UNKNOWN, .line = profile->events};
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        event.note = (struct event_note){.text = notes[i]};
        if (*notes[i] && !input_emit(profile->input, &event))
            return false;
    }
    event.kind = EVENT_STOP;
    event.step = last_whole_step;
    return input_emit(profile->input, &event);
}
