// The session's cache of plans, keyed by what is fed and fetched.
#include <stdlib.h>

#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"
#include "ops/loss.h"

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

static bool same_request(const struct plan_request *left, const struct plan_request *right) {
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

// Variables that other runs have made since may have taken the memory that it needs.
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

static bool is_held(const struct plan_limits *limits, const struct variable *variable) {
    for (const struct variable *held = limits->held; held < limits->held + limits->held_count;
         held++)
        if (held->node == variable->node && held->parameter == variable->parameter &&
            held->role == variable->role)
            return true;
    return false;
}

// Evaluation runs beside training's variables, and under a budget it should not raise the peak.
static tly_status compile_beside(const struct plan *training, bool stays_inside,
                                 const struct plan_request *request, struct plan_limits limits,
                                 struct plan **plan) {
    struct variable *held =
        calloc((size_t)(limits.held_count + training->variable_count) + 1, sizeof *held);
    if (!held)
        return OUT_OF_MEMORY();
    int count = 0;
    for (; count < limits.held_count; count++)
        held[count] = limits.held[count];
    for (int index = 0; index < training->variable_count; index++)
        if (limits.held_count == 0 || !is_held(&limits, &training->variables[index]))
            held[count++] = training->variables[index];
    limits.held = held;
    limits.held_count = count;

    struct plan_limits inside = limits;
    bool tries_inside = stays_inside && training->fits;
    if (tries_inside)
        inside.arena_bytes = training->peak_bytes;
    tly_status status = plan_compile(training->graph, &training->options, request, &inside, plan);
    if (status == TLY_OK && !(*plan)->fits && tries_inside) {
        plan_free(*plan);
        *plan = NULL;
        status = plan_compile(training->graph, &training->options, request, &limits, plan);
    }
    free(held);
    return status;
}

static tly_status compile(const tly_graph *graph, const struct session_settings *settings,
                          const struct plan_request *request, const struct plan *training,
                          struct plan_limits limits, struct plan **plan) {
    int64_t start = machine_nanoseconds();
    struct plan_options options = settings_plan_options(settings);
    const struct node *loss = graph_first(graph, "loss");
    if (options.towers > 1 && loss && ((const struct loss_settings *)loss->settings)->function)
        return FAIL(TLY_INVALID, "a loss function sees the whole batch, so it needs one device");
    options.prepares = true; // but not beside training, which changes the weights
    // An encoder whose outputs training is fed needs more than training does.
    bool stays_inside = settings->budget > 0 && training &&
                        training->request.feeds[0].node == request->feeds[0].node;
    TRY(training ? compile_beside(training, stays_inside, request, limits, plan)
                 : plan_compile(graph, &options, request, &limits, plan));
    (*plan)->compile_ns = machine_nanoseconds() - start;
    return TLY_OK;
}

tly_status plan_without_session(const tly_graph *graph, const struct session_settings *settings,
                                const struct plan_request *request, const struct plan *training,
                                struct plan **plan) {
    TRY(compile(graph, settings, request, training, settings_limits(settings), plan));
    return check_training(*plan, false);
}

// A new plan that fits replaces the old one for its request. Otherwise it takes an empty slot,
// or that of the plan least recently used.
static struct compiled_plan **slot_for(tly_session *session, const struct plan *plan) {
    struct compiled_plan **slots = session->plans, **best = slots;
    for (struct compiled_plan **slot = slots; slot < slots + MOST_CACHED_PLANS; slot++) {
        if (*slot && (!(*slot)->plan->fits ||
                      (plan->fits && same_request(&(*slot)->plan->request, &plan->request))))
            discard(session, slot);
        if (*best && (!*slot || (*slot)->last_used < (*best)->last_used))
            best = slot;
    }
    discard(session, best);
    return best;
}

// Takes the plan over, and makes it the session's last.
static tly_status add_plan(tly_session *session, struct plan *plan, struct plan_limits limits) {
    struct compiled_plan *compiled = malloc(sizeof *compiled);
    if (!compiled) {
        plan_free(plan);
        return OUT_OF_MEMORY();
    }
    *compiled = (struct compiled_plan){
        plan, limits, ++session->uses,
        .allocations = calloc((size_t)plan->buffer_count, sizeof *compiled->allocations),
        .nanoseconds = calloc((size_t)plan->instruction_count, sizeof *compiled->nanoseconds)};
    if (!compiled->allocations || !compiled->nanoseconds) {
        discard(session, &compiled);
        return OUT_OF_MEMORY();
    }
    *slot_for(session, plan) = compiled;
    session->last = compiled;
    session->compilations++;
    return TLY_OK;
}

tly_status session_adopt_plan(tly_session *session, struct plan *plan) {
    follow_graph(session);
    TRY(add_plan(session, plan, session_limits(session)));
    return plan->fits ? TLY_OK : refuse_plan(session, session->last);
}

tly_status find_plan(tly_session *session, const struct plan_request *request, bool exact) {
    follow_graph(session);
    session->last = NULL;
    for (int index = 0; index < MOST_CACHED_PLANS && !session->last; index++) {
        struct compiled_plan *compiled = session->plans[index];
        const struct plan_request *planned = compiled ? &compiled->plan->request : NULL;
        if (planned && same_request(planned, request) && planned->bags >= request->bags &&
            (exact ? planned->rows == request->rows : planned->rows >= request->rows) &&
            still_fits(session, compiled))
            session->last = compiled;
    }
    if (session->last) {
        session->last->last_used = ++session->uses;
        return TLY_OK;
    }
    struct plan_limits limits = session_limits(session);
    struct plan *plan = NULL;
    TRY(compile(session->graph, &session->settings, request,
                request->mode == TLY_INFER ? training_plan(session) : NULL, limits, &plan));
    return add_plan(session, plan, limits);
}

const struct plan *session_plan(const tly_session *session) {
    return session->last ? session->last->plan : NULL;
}

struct step_times session_profile(const tly_session *session) {
    const struct compiled_plan *best = session->last;
    for (int index = 0; index < MOST_CACHED_PLANS; index++) {
        const struct compiled_plan *compiled = session->plans[index];
        if (compiled && compiled->runs > 0 && compiled->plan->request.mode == TLY_TRAIN)
            best = compiled;
    }
    return best ? (struct step_times){best->plan, best->nanoseconds, best->runs}
                : (struct step_times){0};
}
