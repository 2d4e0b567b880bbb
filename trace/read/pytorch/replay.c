#include "trace/read/pytorch/profile.h"
#include "trace/schema.h"

// Past these limits a tensor only lacks a layer, an operator or a shape.
enum { MOST_THREADS = 1024, MOST_SPANS = 64, MOST_LINKS = 1 << 16, MOST_RESULTS = 8, NONE = -1 };

struct open_span {
    struct profile_entry entry;
    struct activity activity;
    int64_t output; // a layer's: the allocation that it seems to return
};

// An operator's latest allocations, by their serial numbers.
struct recent_results {
    int64_t serials[MOST_RESULTS];
    int64_t count;
};

struct profile_thread {
    int depth;
    struct open_span spans[MOST_SPANS];
    struct recent_results results, previous_results;
    const char *backward_layer;
};

struct profile_replay {
    struct torch_profile profile;
    struct map threads;    // by id
    struct backward_link { // from a backward function to the layer whose operator asked for it
        int64_t number;
        const char *layer;
    } links[MOST_LINKS];

    struct profile_entry entry; // the current one
    int64_t origin_ns, calls, passes;
    bool in_backward;
    int64_t step, step_ns, last_whole_step;
    int64_t optimizer_end_ns; // NONE outside optimizer.step()
    int64_t closure;          // the event with which a closure may have begun, or NONE
};

static struct profile_thread *thread_of(struct profile_replay *replay) {
    struct map_key id = INTEGER_KEY(replay->entry.thread);
    if (replay->threads.count == MOST_THREADS)
        return map_find(&replay->threads, id);
    return input_insert(replay->profile.input, &replay->threads, id, sizeof(struct profile_thread));
}

static struct activity activity_of(const struct profile_thread *thread) {
    return thread && thread->depth ? thread->spans[thread->depth - 1].activity
                                   : (struct activity){.phase = PHASE_UNKNOWN};
}

static struct queued_event event_at(const struct profile_replay *replay, struct activity activity) {
    if (replay->optimizer_end_ns != NONE && !phase_is_backward(activity.phase))
        activity.phase = PHASE_UPDATE;
    activity.pass = replay->passes;
    return (struct queued_event){.ns = replay->entry.ns - replay->origin_ns,
                                 .step = replay->step,
                                 .line = replay->entry.position,
                                 .during = activity};
}

static void end_step(struct profile_replay *replay, int64_t ns) {
    struct queued_event event = event_at(replay, activity_of(NULL));
    event.kind = EVENT_STEP;
    event.ns = ns - replay->origin_ns;
    event.duration_ns = ns - replay->step_ns;
    event.bytes = memory_in_use(&replay->profile);
    replay->step_ns = ns;
    replay->last_whole_step = replay->step;
    queue_add(&replay->profile, &event);
}

// Where the profiler was not told of steps, each of the optimizer's ends one.
static void leave_optimizer(struct profile_replay *replay) {
    int64_t ns = replay->optimizer_end_ns;
    replay->optimizer_end_ns = replay->closure = NONE;
    if (replay->profile.counts[ENTRY_STEP])
        return;
    end_step(replay, ns);
    replay->step++;
}

// Of all that a layer's last operator leaves behind, the largest is taken for its output.
static int64_t largest_result(const struct profile_replay *replay,
                              const struct recent_results *results) {
    int64_t largest = NONE, bytes = 0;
    for (int64_t i = 0; i < results->count && i < MOST_RESULTS; i++) {
        const struct queued_event *made = queue_find(&replay->profile, results->serials[i]);
        if (made && !made->is_freed && made->bytes > bytes) {
            largest = results->serials[i];
            bytes = made->bytes;
        }
    }
    return largest;
}

static void leave_span(struct profile_replay *replay, struct profile_thread *thread) {
    const struct open_span *span = &thread->spans[--thread->depth];
    struct open_span *parent = thread->depth ? &thread->spans[thread->depth - 1] : NULL;
    struct queued_event *output = queue_find(&replay->profile, span->output);
    if (output && !output->is_freed &&
        (span->entry.kind == ENTRY_MODULE || output->during.phase != PHASE_UPDATE))
        output->is_output = true;
    if (!parent || parent->activity.call || !parent->activity.layer)
        return;
    int64_t result =
        span->entry.kind == ENTRY_OPERATOR ? largest_result(replay, &thread->results) : NONE;
    if (result != NONE || output)
        parent->output = result;
}

static void leave_ended_spans(struct profile_replay *replay, struct profile_thread *thread) {
    const struct profile_entry *now = &replay->entry;
    while (thread->depth) {
        const struct profile_entry *open = &thread->spans[thread->depth - 1].entry;
        int64_t left_ns = open->duration_ns - (now->ns - open->ns);
        if (left_ns > 0 || (left_ns == 0 && now->kind >= ENTRY_MEMORY))
            return;
        leave_span(replay, thread);
    }
}

// What the last operator made is likely among this one's inputs.
static void shape_inputs(struct profile_replay *replay, const struct recent_results *results) {
    const struct operator_shapes *shapes = replay->entry.shapes;
    for (int64_t i = 0; shapes && i < results->count && i < MOST_RESULTS; i++) {
        struct queued_event *made = queue_find(&replay->profile, results->serials[i]);
        if (made && !made->shape && !made->is_freed)
            made->shape = shapes_find(shapes, shapes->results, made);
    }
}

// A convolution's result often has the size of its first input, in another shape.
static void shape_result(struct queued_event *made, const struct profile_thread *thread) {
    for (int depth = thread->depth; !made->shape && depth-- > 0;) {
        const struct profile_entry *open = &thread->spans[depth].entry;
        bool convolves = strstr(open->name, "conv") || strstr(open->name, "Conv");
        made->shape = shapes_find(open->shapes, convolves, made);
    }
}

// Only a backward pass inside optimizer.step() shows that what went before it was a closure.
static void enter_backward(struct profile_replay *replay, struct profile_thread *thread,
                           struct activity *activity) {
    for (int64_t serial = replay->closure; serial != NONE && serial < replay->profile.end;
         serial++) {
        struct queued_event *event = queue_find(&replay->profile, serial);
        if (event && event->during.phase == PHASE_UPDATE)
            event->during.phase = PHASE_FORWARD;
    }
    replay->closure = NONE;
    replay->passes += !replay->in_backward;
    int64_t number = replay->entry.number;
    if (number >= 0) { // AccumulateGrad has none, and follows the function of its weight's layer
        const struct backward_link *link = &replay->links[number % MOST_LINKS];
        thread->backward_layer = link->number == number ? link->layer : NULL;
    }
    activity->layer = thread->backward_layer;
    activity->phase = PHASE_BACKWARD;
}

// An operator has a sequence number only while autograd records, and so never in an update.
static void enter_operator(struct profile_replay *replay, struct activity *activity) {
    int64_t number = replay->entry.number;
    if (activity->phase == PHASE_UNKNOWN)
        activity->phase = PHASE_FORWARD;
    if (number < 0 || activity->phase == PHASE_BACKWARD)
        return;
    replay->links[number % MOST_LINKS] = (struct backward_link){number, activity->layer};
    if (replay->optimizer_end_ns != NONE && replay->closure == NONE)
        replay->closure = replay->profile.end;
}

static void begin_call(struct profile_replay *replay, struct profile_thread *thread,
                       struct activity *activity) {
    activity->operator_name = replay->entry.name;
    activity->call = ++replay->calls;
    replay->in_backward = phase_is_backward(activity->phase);
    if (thread->results.count)
        thread->previous_results = thread->results;
    thread->results.count = 0;
    struct queued_event event = event_at(replay, *activity);
    event.kind = EVENT_OP;
    event.duration_ns = replay->entry.duration_ns;
    queue_add(&replay->profile, &event);
}

static void enter_span(struct profile_replay *replay, struct profile_thread *thread) {
    const struct profile_entry *entry = &replay->entry;
    struct activity activity = activity_of(thread);
    if (entry->kind == ENTRY_BACKWARD) {
        enter_backward(replay, thread, &activity);
    } else if (entry->kind == ENTRY_OPERATOR) {
        enter_operator(replay, &activity);
    } else if (entry->kind == ENTRY_MODULE) {
        bool replays = phase_is_backward(activity.phase);
        enum phase phase = activity.phase == PHASE_LOAD ? PHASE_LOAD : PHASE_FORWARD;
        activity =
            (struct activity){.phase = replays ? PHASE_RECOMPUTE : phase, .layer = entry->name};
    } else if (entry->kind != ENTRY_LABEL) {
        activity =
            (struct activity){.phase = entry->kind == ENTRY_LOADER ? PHASE_LOAD : PHASE_UPDATE};
    } else if (!activity.call) {
        activity.layer = entry->name;
    }
    if (entry->kind == ENTRY_BACKWARD || (entry->kind == ENTRY_OPERATOR && !activity.call))
        begin_call(replay, thread, &activity);
    shape_inputs(replay, &thread->previous_results);
    if (thread->depth < MOST_SPANS)
        thread->spans[thread->depth++] = (struct open_span){*entry, activity, NONE};
}

static void replay_memory(struct profile_replay *replay, struct profile_thread *thread) {
    struct queued_event now = event_at(replay, activity_of(thread));
    memory_replay(&replay->profile, &replay->entry, now);
    if (!thread || replay->entry.bytes <= 0)
        return;
    int64_t serial = replay->profile.end - 1;
    shape_result(queue_find(&replay->profile, serial), thread);
    if (now.during.call)
        thread->results.serials[thread->results.count++ % MOST_RESULTS] = serial;
}

static void replay_entry(struct profile_replay *replay) {
    const struct profile_entry *entry = &replay->entry;
    if (replay->optimizer_end_ns != NONE && entry->ns >= replay->optimizer_end_ns)
        leave_optimizer(replay);
    if (entry->kind == ENTRY_STEP) {
        if (replay->step_ns != NONE)
            end_step(replay, entry->ns);
        replay->step = entry->number;
        replay->step_ns = entry->ns;
        return;
    }
    if (entry->kind == ENTRY_OPTIMIZER) { // one optimizer may wrap another
        if (replay->optimizer_end_ns == NONE)
            replay->optimizer_end_ns = entry->ns + entry->duration_ns;
        return;
    }
    struct profile_thread *thread = thread_of(replay);
    if (thread)
        leave_ended_spans(replay, thread);
    if (entry->kind >= ENTRY_MEMORY)
        replay_memory(replay, thread);
    else if (thread)
        enter_span(replay, thread);
}

static void finish(struct profile_replay *replay) {
    for (struct profile_thread *each = map_first(&replay->threads); each; each = map_next(each))
        while (each->depth)
            leave_span(replay, each);
    int64_t ns = size_max(replay->optimizer_end_ns, replay->entry.ns);
    if (replay->optimizer_end_ns != NONE)
        leave_optimizer(replay);
    // A last profiler.step() begins a step in which nothing happens.
    if (replay->profile.counts[ENTRY_STEP] && replay->entry.kind != ENTRY_STEP)
        end_step(replay, ns);
    queue_finish(&replay->profile, ns - replay->origin_ns, replay->last_whole_step);
}

static void free_replay(void *state) {
    struct profile_replay *replay = state;
    map_free(&replay->threads);
    map_free(&replay->profile.names.map);
    map_free(&replay->profile.shapes.map);
    parser_free(replay->profile.parser);
    sort_free(&replay->profile);
    memory_free(&replay->profile);
    free(replay->profile.ring);
}

void read_pytorch(struct input *input) {
    struct profile_replay *replay = input_state(input, sizeof *replay, free_replay);
    struct torch_profile *profile = &replay->profile;
    profile->input = input;
    profile_load(profile);
    sort_take(profile, &replay->entry);
    bool has_steps = profile->counts[ENTRY_STEP];
    replay->origin_ns = replay->entry.ns;
    replay->step_ns = has_steps ? NONE : replay->origin_ns;
    replay->step = !has_steps && profile->counts[ENTRY_OPTIMIZER];
    replay->optimizer_end_ns = replay->closure = NONE;
    do
        replay_entry(replay);
    while (sort_take(profile, &replay->entry));
    finish(replay);
}
