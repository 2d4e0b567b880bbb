// The session's cache of plans, keyed by what is fed and fetched.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"

static void discard(tly_session *session, struct compiled_plan **slot) {
    struct compiled_plan *compiled = *slot;
    if (!compiled)
        return;
    if (session->resident == compiled)
        release_resident(session);
    if (session->last == compiled)
        session->last = NULL;
    plan_free(compiled->plan);
    free(compiled->allocations);
    free(compiled->nanoseconds);
    free(compiled);
    *slot = NULL;
}

void forget_plans(tly_session *session) {
    for (int index = 0; index < MOST_CACHED_PLANS; index++)
        discard(session, &session->plans[index]);
}

// New layers leave old plans as good as they were; new settings may not.
static void follow_graph(tly_session *session) {
    const tly_graph *graph = session->graph;
    if (graph->version - session->graph_version != graph->node_count - session->node_count)
        forget_plans(session);
    session->graph_version = graph->version;
    session->node_count = graph->node_count;
}

static bool same_question(const struct plan_request *left, const struct plan_request *right) {
    bool same = left->mode == right->mode && left->feed_count == right->feed_count &&
                left->fetch_count == right->fetch_count && !left->bags == !right->bags &&
                left->shared == right->shared;
    for (int index = 0; same && index < left->feed_count; index++)
        same = left->feeds[index].node == right->feeds[index].node &&
               left->feeds[index].type == right->feeds[index].type &&
               left->feeds[index].whole == right->feeds[index].whole;
    for (int index = 0; same && index < left->fetch_count; index++)
        same = left->fetches[index].node == right->fetches[index].node &&
               left->fetches[index].slot == right->fetches[index].slot &&
               left->fetches[index].parameter == right->fetches[index].parameter;
    return same;
}

void plan_needs(const tly_session *session, const struct plan *plan, int64_t bytes[MOST_DEVICES]) {
    for (int device = 0; device < MOST_DEVICES; device++)
        bytes[device] = session->allocator.devices[device].variable_bytes +
                        plan->devices[device].arena_bytes - plan->devices[device].variable_bytes;
    for (const struct variable *variable = plan->variables;
         variable < plan->variables + plan->variable_count; variable++)
        if (!holds_variable(session, variable))
            bytes[variable->device] += round_up(variable->bytes, ALIGNMENT);
}

// Variables that other runs have made since may have taken its room.
static bool still_fits(const tly_session *session, const struct compiled_plan *compiled) {
    int64_t bytes[MOST_DEVICES], total = compiled->plan->own_bytes;
    plan_needs(session, compiled->plan, bytes);
    for (int device = 0; device < MOST_DEVICES; device++) {
        if (bytes[device] > compiled->limits.device_bytes[device])
            return false;
        total += bytes[device];
    }
    return compiled->plan->fits && total <= compiled->limits.arena_bytes;
}

static const struct plan *training_plan(const tly_session *session) {
    for (int index = 0; index < MOST_CACHED_PLANS; index++) {
        const struct plan *plan = session->plans[index] ? session->plans[index]->plan : NULL;
        if (plan && plan->fits && plan->request.mode == TLY_TRAIN)
            return plan;
    }
    return NULL;
}

// Evaluation runs beside training's variables, and under a budget it should not raise the peak.
static tly_status compile_beside(const tly_session *session, const struct plan *training,
                                 const struct plan_request *request, struct plan_limits limits,
                                 struct plan **plan) {
    struct variable *held =
        calloc((size_t)(limits.held_count + training->variable_count) + 1, sizeof *held);
    if (!held)
        return OUT_OF_MEMORY();
    for (int index = 0; index < limits.held_count; index++)
        held[index] = limits.held[index];
    for (int index = 0; index < training->variable_count; index++)
        if (!holds_variable(session, &training->variables[index]))
            held[limits.held_count++] = training->variables[index];
    limits.held = held;

    struct plan_limits inside = limits;
    if (session->settings.budget)
        inside.arena_bytes = training->peak_bytes;
    tly_status status = plan_compile(session->graph, &training->options, request, &inside, plan);
    if (status == TLY_OK && !(*plan)->fits && session->settings.budget) {
        plan_free(*plan);
        *plan = NULL;
        status = plan_compile(session->graph, &training->options, request, &limits, plan);
    }
    free(held);
    return status;
}

static tly_status compile(tly_session *session, const struct plan_request *request,
                          struct compiled_plan *compiled) {
    int64_t start = machine_nanoseconds();
    const struct plan *training = request->mode == TLY_INFER ? training_plan(session) : NULL;
    struct plan_options options = session->settings.plan;
    options.prepares = true; // but not beside training, which changes the weights
    compiled->limits = session_limits(session);
    TRY(training
            ? compile_beside(session, training, request, compiled->limits, &compiled->plan)
            : plan_compile(session->graph, &options, request, &compiled->limits, &compiled->plan));
    const struct plan *plan = compiled->plan;
    compiled->allocations = calloc((size_t)plan->buffer_count, sizeof *compiled->allocations);
    compiled->nanoseconds = calloc((size_t)plan->instruction_count, sizeof *compiled->nanoseconds);
    if (!compiled->allocations || !compiled->nanoseconds)
        return OUT_OF_MEMORY();
    compiled->compile_ns = machine_nanoseconds() - start;
    session->compilations++;
    return TLY_OK;
}

// A new plan that fits replaces the old answer to its question. Otherwise it takes an empty slot,
// or that of the plan least recently used.
static struct compiled_plan **slot_for(tly_session *session, const struct plan *plan) {
    struct compiled_plan **slots = session->plans, **best = slots;
    for (struct compiled_plan **slot = slots; slot < slots + MOST_CACHED_PLANS; slot++) {
        if (*slot && (!(*slot)->plan->fits ||
                      (plan->fits && same_question(&(*slot)->plan->request, &plan->request))))
            discard(session, slot);
        if (*best && (!*slot || (*slot)->last_used < (*best)->last_used))
            best = slot;
    }
    discard(session, best);
    return best;
}

tly_status find_plan(tly_session *session, const struct plan_request *request, bool exact) {
    follow_graph(session);
    session->last = NULL;
    for (int index = 0; index < MOST_CACHED_PLANS && !session->last; index++) {
        struct compiled_plan *compiled = session->plans[index];
        const struct plan_request *answered = compiled ? &compiled->plan->request : NULL;
        if (answered && same_question(answered, request) && answered->bags >= request->bags &&
            (exact ? answered->rows == request->rows : answered->rows >= request->rows) &&
            still_fits(session, compiled))
            session->last = compiled;
    }
    if (!session->last) {
        struct compiled_plan *compiled = calloc(1, sizeof *compiled);
        tly_status status = compiled ? compile(session, request, compiled) : OUT_OF_MEMORY();
        if (status != TLY_OK) {
            discard(session, &compiled);
            return status;
        }
        *slot_for(session, compiled->plan) = compiled;
        session->last = compiled;
    }
    session->last->last_used = ++session->uses;
    return TLY_OK;
}

const struct plan *session_plan(const tly_session *session) {
    return session->last ? session->last->plan : NULL;
}

struct profile session_profile(const tly_session *session) {
    const struct compiled_plan *best = session->last;
    for (int index = 0; index < MOST_CACHED_PLANS; index++) {
        const struct compiled_plan *compiled = session->plans[index];
        if (compiled && compiled->runs > 0 && compiled->plan->request.mode == TLY_TRAIN)
            best = compiled;
    }
    return best ? (struct profile){best->plan, best->nanoseconds, best->runs} : (struct profile){0};
}
