// A model's page: one rehearsed step for each mode and policy, and for a budget. The same again for
// each change that a reader can try, so that every figure and all advice come from a plan.
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "job/job.h"
#include "job/page.h"
#include "trace/report/page.h"

// Without a budget `lean` would fit itself to this machine, and the page would not show its own
// rule.
#define BOUNDLESS (INT64_C(1) << 60)

// Fitting a deeper model to a budget takes too long to do it a dozen times.
enum { MOST_LAYERS_TO_CHANGE = 1000 };

struct comparison {
    struct job job;
    struct page *page;
    bool trains;
    int64_t budget;
    const char *opening; // the label of the scene to open on; NULL once the model is changed
    struct scene scene;
};

// A plan that does not fit is as good as any other here.
static tly_status plan_anyway(struct job *job, int policy, int64_t budget) {
    job->options.policy = policy_names[policy];
    job->options.budget = budget;
    tly_status status = job_plan(job);
    return status == TLY_NO_MEMORY && job_has_plan(job) ? TLY_OK : status;
}

// Up to a multiple of a power of two, which adds less than a quarter of `margin`, or than 1 MiB.
static int64_t round_budget(int64_t bytes, int64_t margin) {
    int64_t unit = MIB;
    while (unit <= margin / 8)
        unit *= 2;
    return round_up(size_add(bytes, margin), unit);
}

// A third of what comes and goes under `lean`, or two if that adds over half to the arithmetic.
// A model that fits neither gets a little more than the smallest budget that works.
static tly_status choose_budget(struct job *job, int64_t *budget) {
    const struct footprint *footprint = &job->footprint;
    TRY(plan_anyway(job, POLICY_LEAN, BOUNDLESS));
    int64_t unlimited = footprint->needed_bytes;
    int64_t passing = footprint->arena_bytes - footprint->peak_by_category[CATEGORY_WEIGHT] -
                      footprint->peak_by_category[CATEGORY_OPTIMIZER];
    for (int thirds = 1; thirds <= 2; thirds++) {
        *budget = round_budget(unlimited - passing, passing / 3 * thirds);
        TRY(plan_anyway(job, POLICY_LEAN, *budget));
        const struct plan *plan = session_plan(job->session);
        if (footprint->fits && plan->recomputed_flops <= plan->flops / 2)
            break;
    }
    int64_t smallest = footprint->smallest_budget_bytes;
    if (!footprint->fits && smallest > *budget)
        *budget = round_budget(smallest, size_max(unlimited - smallest, 0) / 8);
    return TLY_OK;
}

static tly_status rehearse(struct job *job, int policy, int64_t budget, struct scene *scene) {
    TRY(plan_anyway(job, policy, budget));
    int64_t smallest = job->footprint.smallest_budget_bytes;
    if (!job->footprint.fits && smallest > budget)
        snprintf(scene->note, sizeof scene->note,
                 "It does not fit in %s: the smallest budget that works is %s. This is the plan "
                 "with no limit.",
                 text_of_bytes(budget).text, text_of_bytes(smallest).text);
    scene->variant.fits = job->footprint.fits;
    TRY(session_rehearse(job->session));
    TRY(job_close_session(job));
    return report_read(scene, job->options.trace);
}

static const char *precision_of(const struct job *job) {
    return job->options.precision ? job->options.precision : "f32";
}

static tly_status add_scene(struct comparison *comparison, const char *label, int policy,
                            int64_t budget) {
    struct job *job = &comparison->job;
    struct scratch_trace scratch;
    TRY(scratch_trace_open(&scratch));
    struct scene *scene = &comparison->scene;
    scene->variant =
        (struct variant){label, precision_of(job), optimizer_names[job->graph->optimizer.kind],
                         .opens = comparison->opening && strcmp(label, comparison->opening) == 0};
    job->options.trace = scratch.path;
    tly_status status = rehearse(job, policy, budget, scene);
    job->options.trace = NULL;
    scratch_trace_close(&scratch, job->options.report);
    if (status == TLY_OK)
        page_add(comparison->page, scene);
    scene_free(scene);
    memset(scene, 0, sizeof *scene);
    return status;
}

static tly_status add_mode(struct comparison *comparison, tly_mode mode) {
    if (mode == TLY_TRAIN && !comparison->trains)
        return TLY_OK;
    comparison->job.mode = mode;
    if (!comparison->budget)
        TRY(choose_budget(&comparison->job, &comparison->budget));
    for (int policy = 0; policy_names[policy]; policy++)
        TRY(add_scene(comparison, policy_names[policy], policy, BOUNDLESS));
    return add_scene(comparison, "budget", POLICY_LEAN, comparison->budget);
}

// A change that cannot be planned, such as a batch past the limit, is not offered.
static tly_status add_change(struct comparison *comparison, int64_t rows, const char *precision,
                             bool infers) {
    struct job *job = &comparison->job;
    int64_t subdivisions = job->graph->subdivisions;
    job->graph->batch = job->trial_rows = rows;
    if (!job->datasets[0]->request.bags) // whose order counts bags, not their pictures
        job->loading.orders[0].batch = rows;
    job->graph->subdivisions = size_min(subdivisions, rows);
    job->options.precision = precision;
    job->mode = comparison->trains ? TLY_TRAIN : TLY_INFER;
    tly_status status = TLY_OK;
    if (plan_anyway(job, POLICY_KEEP_ALL, BOUNDLESS) == TLY_OK) {
        status = add_mode(comparison, TLY_TRAIN);
        status = status == TLY_OK && infers ? add_mode(comparison, TLY_INFER) : status;
    }
    job->graph->subdivisions = subdivisions;
    return status;
}

static tly_status add_scenes(void *context, struct page *page) {
    struct comparison *comparison = context;
    struct job *job = &comparison->job;
    comparison->page = page;
    TRY(add_mode(comparison, TLY_TRAIN));
    TRY(add_mode(comparison, TLY_INFER));
    comparison->opening = NULL;
    if (job->graph->node_count > MOST_LAYERS_TO_CHANGE) {
        job_note(job, "With over %d layers, the page offers no changes to try.",
                 MOST_LAYERS_TO_CHANGE);
        return TLY_OK;
    }

    int64_t rows = job_rows(job, 0), batches[] = {rows, rows / 2, size_multiply(rows, 2)};
    const char *precisions[] = {job->options.precision,
                                strcmp(precision_of(job), "f32") == 0 ? "bf16" : "f32"};
    for (size_t batch = 0; batch < COUNT_OF(batches); batch++)
        for (size_t precision = batch == 0; precision < COUNT_OF(precisions); precision++)
            if (batches[batch] > 0)
                TRY(add_change(comparison, batches[batch], precisions[precision], true));

    // Last, since of two changes that gain the same the page advises the earlier.
    if (job->graph->optimizer.kind == OPTIMIZER_SGD)
        return TLY_OK;
    job->graph->optimizer.kind = OPTIMIZER_SGD;
    return add_change(comparison, rows, precisions[0], false);
}

// What the command was asked about, or else the policy that shows most plainly what is kept.
static const char *opening_label(const struct options *options) {
    if (options->policy && strcmp(options->policy, "lean") != 0)
        return options->policy;
    if (options->budget)
        return "budget";
    return options->policy || options_limit_pools(options) ? "lean" : "last-use";
}

// A model that cannot be trained still has inference to show.
static tly_status compare(struct comparison *comparison) {
    struct job *job = &comparison->job;
    TRY(job_open(job, TLY_TRAIN));
    job->options.trace = job->options.trace_steps = NULL;
    job->loading.order_count = 1; // no evaluation
    tly_status status = plan_anyway(job, POLICY_LAST_USE, BOUNDLESS);
    comparison->trains = status == TLY_OK;
    if (status == TLY_INVALID)
        job_note(job, "Showing inference alone, as this cannot be trained: %s", tly_error());
    else
        TRY(status);
    return report_save(add_scenes, comparison, job->options.model, job->options.report);
}

tly_status report_model(const struct job *job) {
    struct comparison *comparison = calloc(1, sizeof *comparison);
    if (!comparison)
        return OUT_OF_MEMORY();
    comparison->job = *job;
    comparison->budget = job->options.budget;
    comparison->opening = opening_label(&job->options);
    tly_status status = job_close(&comparison->job, compare(comparison));
    free(comparison);
    return status;
}
