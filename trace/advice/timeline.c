#include "trace/advice/timeline.h"

#include <limits.h>

// In spans, operations and operands. An excerpt ends with a step if it can.
enum { USUAL_LENGTH = 100000, MOST_LENGTH = 400000, MOST_MODULES = 65536 };

static void excerpt_free(struct excerpt *excerpt) {
    free(excerpt->spans.items);
    free(excerpt->operations.items);
    free(excerpt->operands.items);
    map_free(&excerpt->texts);
    *excerpt = (struct excerpt){0};
}

static bool copy_text(struct map *texts, const char **copy, const char *text) {
    *copy = text ? map_intern(texts, text) : NULL;
    return *copy || !text;
}

static bool add_span(struct excerpt *excerpt, struct tensor *tensor) {
    const struct event_tensor *about = &tensor->about;
    struct lifespan span = {
        (double)about->bytes, excerpt->time,      INT_MAX,
        about->category,      tensor->made.phase, about->rank > 0 ? about->shape[0] : 0,
        tensor->memory,       .last_use = -1,     .is_f32 = !strcmp(about->dtype, "f32"),
        .held = true};
    tensor->span = (int)excerpt->spans.count;
    return copy_text(&excerpt->texts, &span.source, about->source) &&
           copy_text(&excerpt->texts, &span.variable, about->variable) &&
           ARRAY_PUSH(&excerpt->spans, span);
}

// The new excerpt begins with all that is alive.
static bool begin_excerpt(struct trace_timeline *timeline, const struct ledger *ledger) {
    if (timeline->open.has_peak) {
        excerpt_free(&timeline->kept);
        timeline->kept = timeline->open;
        timeline->open = (struct excerpt){0};
    }
    excerpt_free(&timeline->open);
    for (struct tensor **entry = map_first(&ledger->live); entry; entry = map_next(entry))
        if (!add_span(&timeline->open, *entry))
            return false;
    return true;
}

static void advance(struct trace_timeline *timeline, bool ends_moment) {
    timeline->open.time += 2 * timeline->time_passes;
    timeline->time_passes = ends_moment;
}

static bool is_longer(const struct excerpt *excerpt, const struct ledger *ledger, size_t length) {
    return excerpt->spans.count + excerpt->operations.count + excerpt->operands.count >
           length + 2 * ledger->live.count;
}

static bool add_alloc(struct trace_timeline *timeline, const struct ledger *ledger, int64_t step) {
    struct excerpt *open = &timeline->open;
    advance(timeline, false);
    bool ends = is_longer(open, ledger, step == timeline->step ? MOST_LENGTH : USUAL_LENGTH);
    bool ok = ends ? begin_excerpt(timeline, ledger) : add_span(open, ledger->touched);
    timeline->step = step;
    open->has_peak |= ledger->marked_allocations == ledger->allocations;
    return ok;
}

// Autograd lets a tensor go within the backward function that uses it last.
static void add_free(struct trace_timeline *timeline, const struct tensor *tensor, int64_t step) {
    struct excerpt *open = &timeline->open;
    struct lifespan *span = &open->spans.items[tensor->span];
    span->died = open->time;
    span->brief = step <= tensor->made.step + 1;
    timeline->time_passes = true;
    if (span->last_use < 0)
        return;
    const struct timed_operation *use = &open->operations.items[span->last_use],
                                 *now = &open->operations.items[open->operations.count - 1];
    span->held = use->module != now->module || use->phase != now->phase;
}

static struct module *module_named(struct trace_timeline *timeline, const char *name) {
    bool fits =
        timeline->modules.count < MOST_MODULES || map_find(&timeline->modules, text_key(name));
    return map_insert(&timeline->modules, text_key(fits ? name : ""), sizeof(struct module), NULL);
}

static bool add_operands(struct excerpt *excerpt, const struct ledger *ledger,
                         const struct event_access *accesses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor = ledger_find(ledger, accesses[i].id);
        if (!tensor)
            continue;
        if (!ARRAY_PUSH(&excerpt->operands, tensor->span))
            return false;
        excerpt->spans.items[tensor->span].last_use = (int)excerpt->operations.count;
    }
    return true;
}

static bool add_operation(struct trace_timeline *timeline, const struct ledger *ledger,
                          const struct event *event) {
    struct excerpt *open = &timeline->open;
    if (is_longer(open, ledger, MOST_LENGTH) && !begin_excerpt(timeline, ledger))
        return false;
    advance(timeline, true);
    size_t first = open->operands.count;
    struct timed_operation added = {open->time, PHASE_UPDATE, NULL, "", first, first, first};
    if (event->kind == EVENT_STEP)
        return ARRAY_PUSH(&open->operations, added);
    const struct event_operation *operation = &event->operation;
    const char *action = operation->action ? operation->action : "", *colon = strrchr(action, ':');
    added.phase = event->phase;
    added.module = module_named(timeline, event->op);
    if (!added.module || !copy_text(&open->texts, &added.action, colon ? colon + 1 : action) ||
        !add_operands(open, ledger, operation->reads, operation->read_count))
        return false;
    added.module->upcasts |= !strcmp(added.action, "_safe_softmax");
    added.writes = open->operands.count;
    if (!add_operands(open, ledger, operation->writes, operation->write_count))
        return false;
    added.end = open->operands.count;
    return ARRAY_PUSH(&open->operations, added);
}

bool timeline_add(void *context, const struct ledger *ledger, const struct event *event) {
    struct trace_timeline *timeline = context;
    struct event_module *optimizer = &timeline->optimizer;
    timeline->is_planned |= event->kind == EVENT_PLAN || event->kind == EVENT_RUN;
    if (timeline->is_planned)
        return true;
    if (event->kind == EVENT_ALLOC && ledger->touched)
        return add_alloc(timeline, ledger, event->step);
    if (event->kind == EVENT_OP || event->kind == EVENT_STEP)
        return add_operation(timeline, ledger, event);
    if (event->kind == EVENT_FREE && ledger->touched)
        add_free(timeline, ledger->touched, event->step);
    if (event->kind == EVENT_MODULE) {
        struct module *module = module_named(timeline, event->module.name);
        if (module) {
            module->called = !event->module.root;
            module->changes_input |= event->module.stateful;
        }
        timeline->has_stateful_modules |= event->module.stateful;
        return module;
    }
    if (event->kind != EVENT_OPTIMIZER || optimizer->kind)
        return true;
    *optimizer = event->module;
    return copy_text(&timeline->texts, &optimizer->kind, event->module.kind) &&
           copy_text(&timeline->texts, &optimizer->source, event->module.source);
}

void timeline_free(struct trace_timeline *timeline) {
    excerpt_free(&timeline->open);
    excerpt_free(&timeline->kept);
    map_free(&timeline->modules);
    map_free(&timeline->texts);
}
