// A model's page: one rehearsed step for each mode and policy, and for a budget.
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "job/job.h"
#include "job/page.h"
#include "trace/report/scene.h"

enum { SCENES_PER_MODE = POLICY_LEAN + 2 };

// Without a budget `lean` would fit itself to this machine, and the page would not show its own
// rule.
#define BOUNDLESS (INT64_C(1) << 60)

struct comparison {
    struct job job;
    int64_t budget;
    struct scene scenes[2 * SCENES_PER_MODE];
    size_t count;
};

// A plan that does not fit is as good as any other here.
static tly_status plan_anyway(struct job *job, int policy, int64_t budget) {
    job->options.policy = policy_names[policy];
    job->options.budget = budget;
    tly_status status = job_plan(job);
    return status == TLY_NO_MEMORY && job_has_plan(job) ? TLY_OK : status;
}

// A little above the smallest, where most of the saving is had for little of the cost.
static tly_status choose_budget(struct job *job, int64_t *budget) {
    TRY(plan_anyway(job, POLICY_LEAN, 1));
    const struct plan *unlimited = session_plan(job->session);
    int64_t margin = (unlimited->arena_bytes - unlimited->smallest_arena_bytes) / 8;
    int64_t unit = MIB;
    while (unit * 8 <= margin)
        unit *= 2;
    *budget = round_up(size_add(job->footprint.smallest_budget_bytes, margin), unit);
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
    TRY(session_rehearse(job->session));
    TRY(job_close_session(job));
    return report_read(scene, job->options.trace);
}

static tly_status add_scene(struct comparison *comparison, const char *label, int policy,
                            int64_t budget) {
    struct scratch_trace scratch;
    TRY(scratch_trace_open(&scratch));
    struct scene *scene = &comparison->scenes[comparison->count++];
    scene->label = label;
    comparison->job.options.trace = scratch.path;
    tly_status status = rehearse(&comparison->job, policy, budget, scene);
    comparison->job.options.trace = NULL;
    scratch_trace_close(&scratch);
    return status;
}

static tly_status add_mode(struct comparison *comparison, tly_mode mode) {
    comparison->job.mode = mode;
    comparison->job.loading.order_count = 1; // no evaluation
    if (!comparison->budget)
        TRY(choose_budget(&comparison->job, &comparison->budget));
    for (int policy = 0; policy_names[policy]; policy++)
        TRY(add_scene(comparison, policy_names[policy], policy, BOUNDLESS));
    return add_scene(comparison, "budget", POLICY_LEAN, comparison->budget);
}

// A model that cannot be trained still has inference to show.
static tly_status compare(struct comparison *comparison) {
    TRY(job_open(&comparison->job, TLY_TRAIN));
    comparison->job.options.trace = comparison->job.options.trace_steps = NULL;
    tly_status status = plan_anyway(&comparison->job, POLICY_LAST_USE, BOUNDLESS);
    if (status == TLY_OK)
        TRY(add_mode(comparison, TLY_TRAIN));
    else if (status == TLY_INVALID)
        job_note(&comparison->job, "Showing inference alone, as this cannot be trained: %s",
                 tly_error());
    else
        return status;
    return add_mode(comparison, TLY_INFER);
}

tly_status report_model(const struct job *job) {
    const struct options *options = &job->options;
    struct comparison *comparison = calloc(1, sizeof *comparison);
    if (!comparison)
        return OUT_OF_MEMORY();
    comparison->job = *job;
    comparison->budget = options->budget;
    tly_status status = job_close(&comparison->job, compare(comparison));
    if (status == TLY_OK)
        status =
            report_save(comparison->scenes, comparison->count, options->model, options->report);
    for (size_t i = 0; i < comparison->count; i++)
        scene_free(&comparison->scenes[i]);
    free(comparison);
    return status;
}
