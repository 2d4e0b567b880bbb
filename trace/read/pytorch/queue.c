// A tensor's category depends on who frees it, so events wait in a queue before they are emitted.
#include "base/display.h"
#include "trace/query/ledger.h"
#include "trace/read/pytorch/profile.h"
#include "trace/schema.h"

enum { MOST_QUEUED = 1 << 17 };

static bool accumulates(const struct activity *activity) {
    return activity->operator_name && strstr(activity->operator_name, "::AccumulateGrad");
}

// An activation's gradient is used up within its pass; a weight's is handed over, or outlives it.
static enum category gradient_category(const struct torch_profile *profile,
                                       const struct queued_event *made) {
    if (profile->lacks_addresses)
        return CATEGORY_GRADIENT;
    bool outlives = made->is_freed ? !phase_is_backward(made->freed.phase)
                                   : made->during.pass != profile->failed_pass;
    return outlives || accumulates(&made->freed) ? CATEGORY_WEIGHT_GRADIENT : CATEGORY_GRADIENT;
}

static enum category forward_category(const struct queued_event *made) {
    static const char *const constructors[] = {"aten::empty", "aten::zeros", "aten::ones", NULL};
    static const char *const feeds[] = {"aten::rand", "aten::randn", "aten::randint", NULL};
    const char *maker = made->during.operator_name;
    if (!maker)
        return CATEGORY_UNKNOWN;
    if (!made->is_freed && !made->during.pass && text_find_word(maker, constructors) >= 0)
        return CATEGORY_WEIGHT;
    if (made->during.layer)
        return CATEGORY_ACTIVATION;
    if (text_find_word(maker, feeds) >= 0 || (!made->on_cpu && !strcmp(maker, "aten::to")))
        return CATEGORY_INPUT;
    // backward() begins by making the loss's own gradient.
    return strcmp(maker, "aten::ones_like") ? CATEGORY_ACTIVATION : CATEGORY_GRADIENT;
}

static enum category category_of(const struct torch_profile *profile,
                                 const struct queued_event *made) {
    if (made->stands_in || made->kind != EVENT_ALLOC)
        return CATEGORY_UNKNOWN;
    if (made->is_freed && made->during.call && made->freed.call == made->during.call)
        return CATEGORY_WORKSPACE;
    switch (made->during.phase) {
    case PHASE_LOAD:
        return CATEGORY_INPUT;
    case PHASE_BACKWARD:
        return gradient_category(profile, made);
    case PHASE_UPDATE:
        return made->is_freed && made->freed.phase == PHASE_UPDATE ? CATEGORY_WORKSPACE
                                                                   : CATEGORY_OPTIMIZER;
    default:
        return forward_category(made);
    }
}

// As in our own traces, conv1.grad is the gradient of conv1's output, which conv1 uses up.
static void add_name(struct sentence *name, const struct torch_profile *profile,
                     const struct queued_event *made, enum category category) {
    const char *layer = made->during.layer, *maker = made->during.operator_name;
    bool has_reader =
        made->freed.layer && made->freed.phase == PHASE_BACKWARD && !profile->lacks_addresses;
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

static const char *reason_of(const struct torch_profile *profile, const struct queued_event *made,
                             enum category category) {
    if (made->stands_in)
        return "it stands for the blocks that PyTorch counts but did not see allocated in this "
               "profile";
    if (category == CATEGORY_WORKSPACE && made->during.call == made->freed.call)
        return "it is scratch: the operator that made it frees it";
    if (profile->lacks_addresses)
        return "the profile has no addresses, so it cannot show which tensor of this size each "
               "free ends; the newest is assumed";
    if (category == CATEGORY_OPTIMIZER)
        return "the optimizer made it and keeps it from step to step";
    if (category == CATEGORY_WEIGHT_GRADIENT && !accumulates(&made->freed))
        return "it is a weight's gradient, which stays until the gradients are cleared";
    return NULL;
}

static void count_weights(struct torch_profile *profile, const struct queued_event *made,
                          enum category category) {
    if (made->stands_in)
        profile->stand_in_bytes = size_max(profile->stand_in_bytes, made->bytes);
    if (category == CATEGORY_WEIGHT)
        profile->weight_bytes += made->bytes;
    if (category != CATEGORY_WEIGHT_GRADIENT || accumulates(&made->during))
        return;
    if (profile->pass != made->during.pass)
        profile->pass_gradient_bytes = 0;
    profile->pass = made->during.pass;
    profile->pass_gradient_bytes += made->bytes;
    profile->gradient_bytes = size_max(profile->gradient_bytes, profile->pass_gradient_bytes);
}

static void describe_tensor(const struct torch_profile *profile, const struct queued_event *made,
                            struct event_tensor *tensor, struct sentence *name) {
    enum category category = tensor->category = category_of(profile, made);
    tensor->id = made->id;
    tensor->device = made->device;
    tensor->bytes = made->bytes;
    tensor->offset = made->offset;
    if (made->shape) {
        tensor->dtype = made->shape->dtype;
        tensor->rank = (int)made->shape->rank;
        memcpy(tensor->shape, made->shape->sizes, sizeof tensor->shape);
    }
    *name->text = '\0';
    tensor->name = made->stands_in ? STAND_IN_NAME : name->text;
    if (made->kind != EVENT_FREE)
        add_name(name, profile, made, category);
    if (made->kind == EVENT_ALLOC)
        tensor->why = reason_of(profile, made, category);
    if (category == CATEGORY_ACTIVATION && made->freed.phase == PHASE_BACKWARD && !tensor->why)
        tensor->kept_for = made->freed.layer ? made->freed.layer : made->freed.operator_name;
}

static void emit_oldest(struct torch_profile *profile) {
    const struct queued_event *made = &profile->ring[profile->first++ % MOST_QUEUED];
    const struct activity *during = &made->during;
    profile->input->ns = made->ns;
    profile->input->step = made->step;
    struct event event = input_event(profile->input, made->kind);
    if (during->layer || during->operator_name)
        event.op = during->layer ? during->layer : during->operator_name;
    event.operator_name = made->stands_in ? NULL : during->operator_name;
    event.phase = during->phase;
    event.line = made->line;
    struct sentence name;
    if (event.kind == EVENT_OP) {
        event.operation.action = during->layer ? during->operator_name : NULL;
        event.operation.duration_ns = made->duration_ns;
    } else if (event.kind == EVENT_STEP) {
        event.usage.in_use_bytes = made->bytes;
        event.usage.duration_ns = made->duration_ns;
    } else {
        describe_tensor(profile, made, &event.tensor, &name);
    }
    input_emit(profile->input, event);
    if (event.kind == EVENT_ALLOC)
        count_weights(profile, made, event.tensor.category);
}

void queue_add(struct torch_profile *profile, const struct queued_event *event) {
    if (!profile->ring)
        input_check_memory(profile->input, (profile->ring = calloc(MOST_QUEUED, sizeof *event)));
    if (profile->end - profile->first == MOST_QUEUED)
        emit_oldest(profile);
    if (event->kind == EVENT_REFUSED && event->during.phase == PHASE_BACKWARD)
        profile->failed_pass = event->during.pass;
    profile->ring[profile->end++ % MOST_QUEUED] = *event;
}

struct queued_event *queue_find(const struct torch_profile *profile, int64_t serial) {
    bool is_held = serial >= profile->first && serial < profile->end;
    return is_held ? &profile->ring[serial % MOST_QUEUED] : NULL;
}

static void note_missing_weights(const struct torch_profile *profile) {
    struct sentence note = {"The peak leaves out "};
    int64_t unseen = profile->gradient_bytes - profile->weight_bytes;
    if (unseen > profile->stand_in_bytes)
        sentence_add(
            &note,
            "the weights, which were made before profiling: %s bytes, going by their gradients.",
            text_of_count(unseen).text);
    else if (!profile->weight_bytes && !profile->stand_in_bytes)
        sentence_add(&note, "whatever was made before profiling, such as the weights.");
    else
        return;
    input_emit_note(profile->input, note.text);
}

static void note_inferences(const struct torch_profile *profile) {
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
    input_emit_note(profile->input, note.text);
}

void queue_finish(struct torch_profile *profile, int64_t ns, int64_t last_whole_step) {
    struct input *input = profile->input;
    while (profile->first < profile->end)
        emit_oldest(profile);
    input->ns = ns;
    input->step = 0;
    input->line = profile->events;
    if (profile->lacks_addresses)
        input_emit_note(input, "This profile's events have no addresses. The curve and the peak "
                               "are exact, but which tensor a free ends cannot be known: the "
                               "newest of its size is assumed, so lifetimes and what the peak is "
                               "made of are guesses. A newer PyTorch records addresses.");
    note_missing_weights(profile);
    note_inferences(profile);
    input->step = last_whole_step;
    input_emit(input, input_event(input, EVENT_STOP));
}
