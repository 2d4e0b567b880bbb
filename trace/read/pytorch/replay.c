#include "trace/read/pytorch/replay.h"

#include <stdlib.h>
#include <string.h>

// Past these limits a tensor only lacks a layer, an operator or a shape.
enum { MOST_THREADS = 1024, MOST_SPANS = 64, MOST_LINKS = 1 << 16, MOST_RESULTS = 8, NONE = -1 };

struct open_span {
    struct profile_entry entry;
    struct place place;
    int64_t output; // a layer's: the allocation that it seems to return
};

// An operator's latest allocations, by their serial numbers.
struct results {
    int64_t serials[MOST_RESULTS];
    int64_t count;
};

struct thread {
    int depth;
    struct open_span spans[MOST_SPANS];
    struct results results, previous_results;
    const char *backward_layer;
};

struct replay {
    struct profile profile;
    struct backlog backlog;
    struct memory memory;
    struct map threads; // by id
    struct link {       // from a backward function to the layer whose operator asked for it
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

static struct thread *thread_of(struct replay *replay) {
    struct map_key id = INTEGER_KEY(replay->entry.thread);
    struct thread *thread = map_find(&replay->threads, id);
    if (thread || replay->threads.count == MOST_THREADS)
        return thread;
    if (!(thread = map_insert(&replay->threads, id, sizeof *thread, NULL)))
        input_out_of_memory(replay->profile.input);
    return thread;
}

static struct place place_of(const struct thread *thread) {
    return thread && thread->depth ? thread->spans[thread->depth - 1].place
                                   : (struct place){.phase = PHASE_UNKNOWN};
}

static struct pending event_at(const struct replay *replay, struct place place) {
    bool is_backward = place.phase == PHASE_BACKWARD || place.phase == PHASE_RECOMPUTE;
    if (replay->optimizer_end_ns != NONE && !is_backward)
        place.phase = PHASE_UPDATE;
    place.pass = replay->passes;
    return (struct pending){.ns = replay->entry.ns - replay->origin_ns,
                            .step = replay->step,
                            .line = replay->entry.position,
                            .place = place};
}

static bool end_step(struct replay *replay, int64_t ns) {
    struct pending event = event_at(replay, place_of(NULL));
    event.kind = EVENT_STEP;
    event.ns = ns - replay->origin_ns;
    event.duration_ns = ns - replay->step_ns;
    event.bytes = memory_in_use(&replay->memory);
    replay->step_ns = ns;
    replay->last_whole_step = replay->step;
    return backlog_add(&replay->backlog, &event);
}

// Where the profiler was not told of steps, each of the optimizer's ends one.
static bool leave_optimizer(struct replay *replay) {
    int64_t ns = replay->optimizer_end_ns;
    replay->optimizer_end_ns = replay->closure = NONE;
    if (replay->profile.counts[ENTRY_STEP])
        return true;
    bool added = end_step(replay, ns);
    replay->step++;
    return added;
}

// Of all that a layer's last operator leaves behind, the largest is taken for its output.
static int64_t largest_result(const struct replay *replay, const struct results *results) {
    int64_t largest = NONE, bytes = 0;
    for (int64_t i = 0; i < results->count && i < MOST_RESULTS; i++) {
        const struct pending *made = backlog_find(&replay->backlog, results->serials[i]);
        if (made && !made->is_freed && made->bytes > bytes) {
            largest = results->serials[i];
            bytes = made->bytes;
        }
    }
    return largest;
}

static void leave_span(struct replay *replay, struct thread *thread) {
    const struct open_span *span = &thread->spans[--thread->depth];
    struct open_span *parent = thread->depth ? &thread->spans[thread->depth - 1] : NULL;
    struct pending *output = backlog_find(&replay->backlog, span->output);
    if (output && !output->is_freed &&
        (span->entry.kind == ENTRY_MODULE || output->place.phase != PHASE_UPDATE))
        output->is_output = true;
    if (!parent || parent->place.call || !parent->place.layer)
        return;
    int64_t result =
        span->entry.kind == ENTRY_OPERATOR ? largest_result(replay, &thread->results) : NONE;
    if (result != NONE || output)
        parent->output = result;
}

static void leave_ended_spans(struct replay *replay, struct thread *thread) {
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
static void shape_inputs(struct replay *replay, const struct results *results) {
    const struct shapes *shapes = replay->entry.shapes;
    for (int64_t i = 0; shapes && i < results->count && i < MOST_RESULTS; i++) {
        struct pending *made = backlog_find(&replay->backlog, results->serials[i]);
        if (made && !made->shape && !made->is_freed)
            made->shape = shapes_find(shapes, shapes->results, made->bytes, !made->on_cpu);
    }
}

// A convolution's result often has the size of its first input, in another shape.
static void shape_result(struct pending *made, const struct thread *thread) {
    for (int depth = thread->depth; !made->shape && depth-- > 0;) {
        const struct profile_entry *open = &thread->spans[depth].entry;
        bool convolves = strstr(open->name, "conv") || strstr(open->name, "Conv");
        made->shape = shapes_find(open->shapes, convolves, made->bytes, !made->on_cpu);
    }
}

// Only a backward pass inside optimizer.step() shows that what went before it was a closure.
static void enter_backward(struct replay *replay, struct thread *thread, struct place *place) {
    for (int64_t serial = replay->closure; serial != NONE && serial < replay->backlog.end;
         serial++) {
        struct pending *event = backlog_find(&replay->backlog, serial);
        if (event && event->place.phase == PHASE_UPDATE)
            event->place.phase = PHASE_FORWARD;
    }
    replay->closure = NONE;
    replay->passes += !replay->in_backward;
    int64_t number = replay->entry.number;
    if (number >= 0) { // AccumulateGrad has none, and follows the function of its weight's layer
        const struct link *link = &replay->links[number % MOST_LINKS];
        thread->backward_layer = link->number == number ? link->layer : NULL;
    }
    place->layer = thread->backward_layer;
    place->phase = PHASE_BACKWARD;
}

// Operators have a number while gradients are being recorded, as they are not in an update.
static void enter_operator(struct replay *replay, struct place *place) {
    int64_t number = replay->entry.number;
    if (place->phase == PHASE_UNKNOWN)
        place->phase = PHASE_FORWARD;
    if (number < 0 || place->phase == PHASE_BACKWARD)
        return;
    replay->links[number % MOST_LINKS] = (struct link){number, place->layer};
    if (replay->optimizer_end_ns != NONE && replay->closure == NONE)
        replay->closure = replay->backlog.end;
}

static bool begin_call(struct replay *replay, struct thread *thread, struct place *place) {
    place->operator_name = replay->entry.name;
    place->call = ++replay->calls;
    replay->in_backward = place->phase == PHASE_BACKWARD || place->phase == PHASE_RECOMPUTE;
    if (thread->results.count)
        thread->previous_results = thread->results;
    thread->results.count = 0;
    struct pending event = event_at(replay, *place);
    event.kind = EVENT_OP;
    event.duration_ns = replay->entry.duration_ns;
    return backlog_add(&replay->backlog, &event);
}

static bool enter_span(struct replay *replay, struct thread *thread) {
    const struct profile_entry *entry = &replay->entry;
    struct place place = place_of(thread);
    if (entry->kind == ENTRY_BACKWARD) {
        enter_backward(replay, thread, &place);
    } else if (entry->kind == ENTRY_OPERATOR) {
        enter_operator(replay, &place);
    } else if (entry->kind == ENTRY_MODULE) {
        bool replays = place.phase == PHASE_BACKWARD || place.phase == PHASE_RECOMPUTE;
        enum phase phase = place.phase == PHASE_LOAD ? PHASE_LOAD : PHASE_FORWARD;
        place = (struct place){.phase = replays ? PHASE_RECOMPUTE : phase, .layer = entry->name};
    } else if (entry->kind != ENTRY_LABEL) {
        place = (struct place){.phase = entry->kind == ENTRY_LOADER ? PHASE_LOAD : PHASE_UPDATE};
    } else if (!place.call) {
        place.layer = entry->name;
    }
    bool calls = entry->kind == ENTRY_BACKWARD || (entry->kind == ENTRY_OPERATOR && !place.call);
    if (calls && !begin_call(replay, thread, &place))
        return false;
    shape_inputs(replay, &thread->previous_results);
    if (thread->depth < MOST_SPANS)
        thread->spans[thread->depth++] = (struct open_span){*entry, place, NONE};
    return true;
}

static bool replay_memory(struct replay *replay, struct thread *thread) {
    const struct profile_entry *entry = &replay->entry;
    struct pending now = event_at(replay, place_of(thread));
    if (!memory_replay(&replay->memory, &replay->backlog, entry, &now))
        return false;
    if (thread && entry->bytes > 0) {
        int64_t serial = replay->backlog.end - 1;
        shape_result(backlog_find(&replay->backlog, serial), thread);
        if (now.place.call)
            thread->results.serials[thread->results.count++ % MOST_RESULTS] = serial;
    }
    return true;
}

static bool replay_entry(struct replay *replay) {
    const struct profile_entry *entry = &replay->entry;
    if (replay->optimizer_end_ns != NONE && entry->ns >= replay->optimizer_end_ns &&
        !leave_optimizer(replay))
        return false;
    if (entry->kind == ENTRY_STEP) {
        if (replay->step_ns != NONE && !end_step(replay, entry->ns))
            return false;
        replay->step = entry->number;
        replay->step_ns = entry->ns;
        return true;
    }
    if (entry->kind == ENTRY_OPTIMIZER) { // one optimizer may wrap another
        if (replay->optimizer_end_ns == NONE)
            replay->optimizer_end_ns = entry->ns + entry->duration_ns;
        return true;
    }
    struct thread *thread = thread_of(replay);
    if (replay->profile.input->status)
        return false;
    if (thread)
        leave_ended_spans(replay, thread);
    if (entry->kind >= ENTRY_MEMORY)
        return replay_memory(replay, thread);
    return !thread || enter_span(replay, thread);
}

static bool finish(struct replay *replay) {
    for (struct thread *thread = map_first(&replay->threads); thread; thread = map_next(thread))
        while (thread->depth)
            leave_span(replay, thread);
    int64_t ns = size_max(replay->optimizer_end_ns, replay->entry.ns);
    if (replay->optimizer_end_ns != NONE && !leave_optimizer(replay))
        return false;
    // A last profiler.step() begins a step in which nothing happens.
    bool is_open = replay->profile.counts[ENTRY_STEP] && replay->entry.kind != ENTRY_STEP;
    return (!is_open || end_step(replay, ns)) &&
           backlog_finish(&replay->backlog, ns - replay->origin_ns, replay->last_whole_step);
}

static bool replay_all(struct replay *replay) {
    struct profile *profile = &replay->profile;
    bool has_steps = profile->counts[ENTRY_STEP];
    replay->step = !has_steps && profile->counts[ENTRY_OPTIMIZER];
    replay->optimizer_end_ns = replay->closure = NONE;
    for (struct profile_entry entry; entries_take(&profile->entries, &entry);) {
        if (!replay->entry.position) {
            replay->origin_ns = entry.ns;
            replay->step_ns = has_steps ? NONE : entry.ns;
        }
        replay->entry = entry;
        if (!replay_entry(replay))
            return false;
    }
    return !profile->input->status && finish(replay);
}

void read_pytorch(struct input *input) {
    struct replay *replay = calloc(1, sizeof *replay);
    if (!replay) {
        input_out_of_memory(input);
        return;
    }
    replay->profile.input = input;
    replay->backlog.profile = &replay->profile;
    if (profile_load(&replay->profile))
        replay_all(replay);
    map_free(&replay->threads);
    free(replay->backlog.ring);
    memory_free(&replay->memory);
    profile_free(&replay->profile);
    free(replay);
}
