// Picks the fastest plan that fits the limits, or finds the smallest limit that would do.
#include <math.h>

#include "base/error.h"
#include "plan/compiler.h"

#define CACHED_VALUES_PER_THREAD (INT64_C(1) << 20)

static void allocate_buffers(const struct compiler *compiler, const struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    plan->buffers = REGION_ARRAY(compiler->scratch, struct buffer,
                                 plan->held_count + timeline->most_uses * plan->options.towers);
}

// Only lean adapts. A batch above the largest would take too long to run in chunks.
static bool can_adapt(const struct plan *plan) {
    return plan->options.policy == POLICY_LEAN && plan->subdivision_rows <= LARGEST_BATCH &&
           !plan->too_deep;
}

// Any other model's search is short and small enough to go ahead, and name the smallest budget.
static bool is_too_deep(const struct plan *plan, int64_t limit) {
    enum { VERY_DEEP = 4000 };
    int layers = plan->graph->node_count;
    return layers >= VERY_DEEP && limit < SEARCH_BYTES_PER_LAYER * layers;
}

static int64_t largest_picture(const struct node *node) {
    return size_max(shape_size(node->shape),
                    node->input_count > 0 ? shape_size(node->input_shapes[0]) : 0);
}

// In inference no image depends on another, so layers with large pictures run on as few images at a
// time as stay in the cache. Each stretch has four times the images of the one before.
static struct choices default_choices(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    struct choices choices = plain_choices(compiler);
    if (plan->request.mode == TLY_TRAIN || !can_adapt(plan) || plan->options.no_split ||
        plan->device_count > 1)
        return choices;
    add_row_chunkings(compiler);
    int64_t cached = CACHED_VALUES_PER_THREAD * plan->options.processor.threads;
    int light_blocks = 0; // every round packs their weights again, so those must be few
    while (light_blocks < plan->block_count &&
           parameter_size(block_node(plan, light_blocks)->parameters) <= cached / 16)
        light_blocks++;
    struct stretch *stretch = choices.stretches, *end = stretch + MOST_STRETCHES;
    for (int chunking = compiler->chunking_count - 1; chunking > 0 && stretch < end;
         chunking -= 2) {
        int64_t next_rows = compiler->chunkings[size_max(chunking - 2, 0)].rows;
        int blocks = light_blocks;
        while (blocks > 0 && largest_picture(block_node(plan, blocks - 1)) * next_rows <= cached)
            blocks--;
        if (blocks > (stretch > choices.stretches ? stretch[-1].end : 0))
            *stretch++ = (struct stretch){blocks, chunking};
    }
    if (stretch > choices.stretches)
        set_prices(compiler, false);
    return choices;
}

// The default plan, then those of the frontier that save enough to be worth placing.
static struct candidate *list_candidates(struct compiler *compiler, struct timeline *timeline,
                                         int64_t enough, int *count) {
    struct candidate plain = {default_choices(compiler), 0, 0};
    int found = 0;
    const struct candidate *frontier =
        can_adapt(compiler->plan) ? search(compiler, timeline, enough, &found) : NULL;
    allocate_buffers(compiler, timeline);
    schedule(compiler, &plain.choices, timeline);
    find_lifetimes(compiler, timeline);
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
    return plan->arena_bytes + plan->own_bytes <= limits->arena_bytes;
}

// Sets `fits`. Placing is slow, and so is sweeping many bands, so bounds are tried first.
static tly_status try_candidate(const struct compiler *compiler, const struct candidate *candidate,
                                struct timeline *timeline, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    plan->fits = false;
    if (candidate->peak_bytes / 2 > size_max(limits->arena_bytes, 0))
        return TLY_OK;
    lay_out(compiler, &candidate->choices, timeline);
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
        TRY(try_candidate(compiler, &candidates[index], timeline, &limits));
        if (plan->fits)
            limits.arena_bytes = plan->smallest_arena_bytes = plan->arena_bytes + plan->own_bytes;
    }
    plan->fits = false;
    return TLY_OK;
}

// A peak that is sure to fit, with the variables and the gaps that placing leaves.
static int64_t safe_peak(const struct plan *plan, const struct plan_limits *limits) {
    for (int block = 0; block < plan->block_count; block++)
        if (block_node(plan, block)->placed)
            return 0; // none is: such devices peak at different times
    int64_t available = limits->arena_bytes;
    for (int device = 0; device < plan->device_count; device++)
        available = size_min(available, limits->device_bytes[device]);
    for (int index = 0; index < plan->held_count; index++)
        available -= round_up(plan->variables[index].bytes, ALIGNMENT);
    return available - available / 8;
}

static tly_status fit(struct compiler *compiler, void *context) {
    const struct plan_limits *limits = context;
    struct plan *plan = compiler->plan;
    TRY(prepare(compiler, limits));
    plan->too_deep = is_too_deep(plan, limits->arena_bytes);
    struct timeline timeline = timeline_create(compiler, compiler->action_count);
    allocate_buffers(compiler, &timeline);
    struct choices choices = default_choices(compiler);
    TRY(try_candidate(compiler, &(struct candidate){.choices = choices}, &timeline, limits));
    if (!plan->fits && plan->options.prepares)
        return TLY_OK; // doing without them comes before any other saving
    // Devices' arenas can add up to far more than the peak, so the search may have to go further.
    for (int64_t enough = safe_peak(plan, limits); !plan->fits; enough = 0) {
        int count;
        const struct candidate *candidates = list_candidates(compiler, &timeline, enough, &count);
        for (int index = 1; index < count && !plan->fits; index++) {
            TRY(try_candidate(compiler, &candidates[index], &timeline, limits));
            if ((plan->fitted = plan->fits))
                choices = candidates[index].choices;
        }
        if (!plan->fits && (enough <= 0 || plan->device_count == 1)) {
            TRY(find_smallest(compiler, candidates, count, &timeline, *limits));
            lay_out(compiler, &choices, &timeline);
            TRY(place_buffers(plan));
            break;
        }
    }
    assemble(compiler, &choices, &timeline);
    return TLY_OK;
}

// Prepared weights are up to several times the size of the model's, which only small batches repay.
// Weights that double the memory must save 4% of the estimated time. The real saving is about twice
// the estimate, which leaves out some of the wait for memory.
static bool earns_its_memory(const struct plan *prepared, const struct plan *plain) {
    double growth = (double)prepared->arena_bytes / (double)plain->arena_bytes - 1;
    return prepared->seconds < plain->seconds * (1 - fmax(0.015, 0.04 * growth));
}

// The cost model's time on the clock: of the work that threads share, and of the rest.
static double wall_seconds(const struct plan *plan, int threads, bool with_lone_work) {
    double seconds = 0;
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++)
        seconds += !each->alone ? each->seconds / threads : with_lone_work ? each->seconds : 0;
    return seconds;
}

static bool is_quicker(const struct plan *one, const struct plan *other) {
    return wall_seconds(one, one->options.processor.threads, true) <
           wall_seconds(other, other->options.processor.threads, true);
}

// Each thread has a workspace, so under a tight limit more threads mean smaller rounds, and those
// are soon too small to share. Fewer threads add up in another order, which `no_split` forbids.
static bool may_want_fewer_threads(const struct plan *plan) {
    int threads = plan->options.processor.threads;
    return plan->fitted && !plan->options.no_split && threads > 1 &&
           wall_seconds(plan, threads, true) > 2 * wall_seconds(plan, threads, false);
}

// Compiles again with other options, and keeps the better plan. On failure it keeps neither.
static tly_status try_options(struct plan_options options, struct plan_limits limits,
                              bool (*is_better)(const struct plan *, const struct plan *),
                              struct plan **plan) {
    struct plan *other = NULL;
    tly_status status =
        with_compiler((*plan)->graph, &options, &(*plan)->request, fit, &limits, &other);
    bool replaces = status != TLY_OK || (other->fits && is_better(other, *plan));
    plan_free(replaces ? *plan : other);
    *plan = replaces ? other : *plan;
    return status;
}

tly_status plan_compile(const tly_graph *graph, const struct plan_options *options,
                        const struct plan_request *request, const struct plan_limits *limits,
                        struct plan **plan) {
    struct plan_limits copy = *limits;
    struct plan_options trial = *options;
    trial.prepares = false;
    TRY(with_compiler(graph, &trial, request, fit, &copy, plan));
    trial.prepares = options->prepares && request->mode == TLY_INFER &&
                     options->policy == POLICY_LEAN && (*plan)->fits && !(*plan)->fitted;
    if (trial.prepares)
        return try_options(trial, copy, earns_its_memory, plan);
    while (trial.processor.threads > 1 && may_want_fewer_threads(*plan)) {
        trial.processor.threads /= 2;
        TRY(try_options(trial, copy, is_quicker, plan));
    }
    return TLY_OK;
}

struct curve_job {
    struct curve_point *points;
    int most, *count;
};

static tly_status trace_curve(struct compiler *compiler, void *context) {
    const struct curve_job *curve = context;
    struct plan *plan = compiler->plan;
    TRY(prepare(compiler, &(struct plan_limits){0}));
    struct timeline timeline = timeline_create(compiler, compiler->action_count);
    int found;
    const struct candidate *candidates = list_candidates(compiler, &timeline, 0, &found);
    int wanted = (int)size_min(found, curve->most);
    for (int index = 0; index < wanted; index++) {
        const struct choices *choices =
            &candidates[index * (found - 1) / size_max(wanted - 1, 1)].choices;
        lay_out(compiler, choices, &timeline);
        TRY(place_buffers(plan));
        count_work(compiler, &timeline);
        int64_t bytes = plan->arena_bytes + plan->own_bytes;
        if (*curve->count == 0 || bytes < curve->points[*curve->count - 1].arena_bytes)
            curve->points[(*curve->count)++] = (struct curve_point){
                bytes, plan->chunk_rows, plan->bands, plan->recomputed_flops, plan->seconds};
    }
    return TLY_OK;
}

tly_status plan_curve(const struct plan *plan, struct curve_point *points, int most, int *count) {
    struct plan_options options = plan->options;
    options.prepares = false;
    *count = 0;
    return with_compiler(plan->graph, &options, &plan->request, trace_curve,
                         &(struct curve_job){points, most, count}, NULL);
}
