// Runs the passes, and picks the fastest plan that fits.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "plan/compiler.h"

const char *const policy_names[] = {"keep-all", "last-use", "lean", NULL};

// Below this total, no sum of live bytes can overflow, so the passes need no more checks.
#define MOST_BYTES (INT64_C(1) << 60)

static tly_status too_large(const struct plan *plan, int node) {
    return graph_blame(
        plan->graph, &plan->nodes[node],
        FAIL(TLY_NO_MEMORY, "it does not fit: its tensors come to more than 2^60 bytes"));
}

static tly_status check_sizes(const struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    int64_t total = 0;
    for (int index = 0; index < plan->node_count; index++) {
        const struct node *node = &plan->nodes[index];
        int64_t floats = size_add(size_multiply(shape_size(node->shape), plan->pass_rows),
                                  node_parameter_count(node, node->owner));
        // A value, its gradient and what goes with them; or a weight, its gradient and its slots.
        total = size_add(total, size_multiply(floats, 4 * sizeof(float)));
        if (total > MOST_BYTES)
            return too_large(plan, index);
    }
    return TLY_OK;
}

static void match_held_variables(struct compiler *compiler, const struct plan_limits *limits) {
    const struct plan *plan = compiler->plan;
    uint16_t *used = REGION_ARRAY(compiler->scratch, uint16_t, plan->graph->node_count);
    _Static_assert(MOST_PARAMETERS * ROLE_COUNT <= 16, "a bit for each of a node's variables");
    for (const struct variable *own = plan->variables; own < plan->variables + plan->variable_count;
         own++)
        used[own->node] |= (uint16_t)(1 << (own->parameter * ROLE_COUNT + (int)own->role));
    compiler->uses_held = REGION_ARRAY(compiler->scratch, bool, limits->held_count);
    for (int index = 0; index < limits->held_count; index++) {
        const struct variable *held = &limits->held[index];
        compiler->uses_held[index] =
            used[held->node] >> (held->parameter * ROLE_COUNT + (int)held->role) & 1;
    }
}

tly_status prepare(struct compiler *compiler, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    const tly_graph *graph = plan->graph;
    plan->pass_rows = plan->request.rows;
    if (graph->subdivisions > 1 && graph_first(graph, "bag"))
        return graph_blame(graph, graph_first(graph, "bag"),
                           FAIL(TLY_INVALID, "a bag cannot be cut into subdivisions"));
    if (graph->subdivisions > 1)
        plan->pass_rows = size_min(plan->pass_rows, graph->batch / graph->subdivisions);
    compiler->chunk_rows[compiler->chunk_count++] = plan->pass_rows;

    TRY(prune(compiler));
    TRY(check_sizes(compiler));
    if (plan->options.policy == POLICY_LEAN && !plan->options.no_fusion)
        TRY(fuse(compiler));
    assign_devices(compiler);
    TRY(lower(compiler));
    set_prices(compiler, false, 1);
    for (int task = 0; task < compiler->task_count; task++)
        if (compiler->prices[false][0][task].workspace_bytes > MOST_BYTES / MOST_DEVICES)
            return too_large(plan, compiler->tasks[task].instruction.node);
    match_held_variables(compiler, limits);
    return TLY_OK;
}

static struct timeline make_room(const struct compiler *compiler, int stretch) {
    struct timeline timeline = timeline_create(compiler, stretch);
    compiler->plan->buffers = REGION_ARRAY(compiler->scratch, struct buffer,
                                           timeline.most_uses * compiler->plan->options.towers);
    return timeline;
}

// Only lean adapts, and not to a batch so large that stepping through it is no answer either.
static bool can_adapt(const struct plan *plan) {
    return plan->options.policy == POLICY_LEAN && plan->pass_rows <= MOST_FITTED_ROWS;
}

// The plain plan, then those of the frontier that save enough to be worth placing.
static struct candidate *list_candidates(struct compiler *compiler, struct timeline *timeline,
                                         int *count) {
    struct candidate plain = {plain_choices(compiler), 0, 0};
    int found = 0;
    *timeline = make_room(compiler, can_adapt(compiler->plan) ? SEARCH_STRETCH : 1);
    const struct candidate *frontier =
        can_adapt(compiler->plan) ? search(compiler, timeline, &found) : NULL;
    schedule(compiler, &plain.choices, timeline);
    find_lifetimes(compiler, &plain.choices, timeline);
    plain.peak_bytes = timeline->peak_bytes;

    struct candidate *candidates = REGION_ARRAY(compiler->scratch, struct candidate, found + 1);
    candidates[0] = plain;
    *count = 1;
    for (int index = 0; index < found; index++) {
        int64_t before = candidates[*count - 1].peak_bytes;
        if (frontier[index].peak_bytes < before - (index + 1 < found ? before / 200 : 0))
            candidates[(*count)++] = frontier[index];
    }
    return candidates;
}

static bool within(const struct plan *plan, const struct plan_limits *limits) {
    for (int device = 0; device < plan->device_count; device++)
        if (plan->devices[device].arena_bytes > limits->device_bytes[device])
            return false;
    return plan->arena_bytes <= limits->arena_bytes;
}

// Sets `fits`. Placing is slow, so the lower bound is tried first.
static tly_status try_choices(const struct compiler *compiler, const struct choices *choices,
                              struct timeline *timeline, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    lay_out(compiler, choices, timeline, limits);
    if (within(plan, limits))
        TRY(place_buffers(plan));
    plan->fits = within(plan, limits);
    return TLY_OK;
}

static tly_status find_smallest(const struct compiler *compiler, const struct candidate *candidates,
                                int count, struct timeline *timeline, struct plan_limits limits) {
    struct plan *plan = compiler->plan;
    limits.arena_bytes = TOO_LARGE;
    for (int device = 0; device < MOST_DEVICES; device++)
        limits.device_bytes[device] = TOO_LARGE;
    for (int index = count - 1; index >= 0; index--) {
        TRY(try_choices(compiler, &candidates[index].choices, timeline, &limits));
        if (plan->fits)
            limits.arena_bytes = plan->smallest_arena_bytes = plan->arena_bytes;
    }
    plan->fits = false;
    return TLY_OK;
}

static tly_status fit(struct compiler *compiler, void *context) {
    const struct plan_limits *limits = context;
    struct plan *plan = compiler->plan;
    TRY(prepare(compiler, limits));
    struct timeline timeline = make_room(compiler, 1);
    struct choices choices = plain_choices(compiler);
    TRY(try_choices(compiler, &choices, &timeline, limits));
    if (!plan->fits) {
        int count;
        const struct candidate *candidates = list_candidates(compiler, &timeline, &count);
        for (int index = 1; index < count && !plan->fits; index++) {
            TRY(try_choices(compiler, &candidates[index].choices, &timeline, limits));
            if ((plan->fitted = plan->fits))
                choices = candidates[index].choices;
        }
        if (!plan->fits) {
            TRY(find_smallest(compiler, candidates, count, &timeline, *limits));
            lay_out(compiler, &choices, &timeline, limits);
            TRY(place_buffers(plan));
        }
    }
    assemble(compiler, &choices, &timeline);
    return TLY_OK;
}

// The plan and its region are one allocation.
struct compiled {
    struct plan plan;
    struct region region, scratch;
};

static tly_status run_guarded(struct compiled *compiled, compiler_job *job, void *context) {
    jmp_buf on_failure;
    if (setjmp(on_failure))
        return OUT_OF_MEMORY();
    compiled->region.on_failure = compiled->scratch.on_failure = &on_failure;
    return job(&(struct compiler){.plan = &compiled->plan, .scratch = &compiled->scratch}, context);
}

tly_status with_compiler(const tly_graph *graph, const struct plan_options *options,
                         const struct plan_request *request, compiler_job *job, void *context,
                         struct plan **plan) {
    struct compiled *compiled = calloc(1, sizeof *compiled);
    if (!compiled)
        return OUT_OF_MEMORY();
    compiled->plan = (struct plan){&compiled->region, graph, *options, .request = *request};
    tly_status status = run_guarded(compiled, job, context);
    region_free(&compiled->scratch);
    if (status == TLY_OK && plan)
        *plan = &compiled->plan;
    else
        plan_free(&compiled->plan);
    return status;
}

tly_status plan_compile(const tly_graph *graph, const struct plan_options *options,
                        const struct plan_request *request, const struct plan_limits *limits,
                        struct plan **plan) {
    struct plan_limits copy = *limits;
    return with_compiler(graph, options, request, fit, &copy, plan);
}

void plan_free(struct plan *plan) {
    if (plan)
        region_free(plan->region);
    free(plan);
}

struct curve {
    struct curve_point *points;
    int most, *count;
};

static tly_status trace_curve(struct compiler *compiler, void *context) {
    const struct curve *curve = context;
    struct plan *plan = compiler->plan;
    struct plan_limits none = {0};
    TRY(prepare(compiler, &none));
    struct timeline timeline;
    int found;
    const struct candidate *candidates = list_candidates(compiler, &timeline, &found);
    int wanted = (int)size_min(found, curve->most);
    for (int index = 0; index < wanted; index++) {
        const struct choices *choices =
            &candidates[index * (found - 1) / size_max(wanted - 1, 1)].choices;
        lay_out(compiler, choices, &timeline, &none);
        TRY(place_buffers(plan));
        count_work(compiler, choices, &timeline);
        if (*curve->count == 0 || plan->arena_bytes < curve->points[*curve->count - 1].arena_bytes)
            curve->points[(*curve->count)++] = (struct curve_point){
                plan->arena_bytes, plan->chunk_rows, plan->recomputed_flops, plan->seconds};
    }
    return TLY_OK;
}

tly_status plan_curve(const struct plan *plan, struct curve_point *points, int most, int *count) {
    *count = 0;
    return with_compiler(plan->graph, &plan->options, &plan->request, trace_curve,
                         &(struct curve){points, most, count}, NULL);
}
