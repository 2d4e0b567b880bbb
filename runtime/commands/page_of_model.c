// A model's page: one rehearsed step for each mode and policy, and for a budget. The same again for
// each change that a reader can try, so that every figure and all advice come from a plan.
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "commands/page.h"
#include "execution/session.h"
#include "trace/report/page.h"

// Without a budget `lean` would fit itself to this machine, and the page would not show its own
// rule.
#define BOUNDLESS (INT64_C(1) << 60)

// Fitting a deeper model to a budget takes too long to do it a dozen times.
enum { MOST_LAYERS_TO_CHANGE = 1000 };

struct comparison {
    struct scenario scenario;
    struct console *console;
    struct page *page;
    bool trains;
    int64_t budget;
    const char *opening; // the label of the scene to open on; NULL once the model is changed
    struct scene scene;
};

static struct scenario with_policy(struct scenario scenario, int policy, int64_t budget) {
    scenario.settings.session.policy = policy;
    scenario.settings.session.budget = budget;
    return scenario;
}

static tly_status try_planning(struct scenario scenario, int policy, struct footprint *footprint) {
    scenario = with_policy(scenario, policy, BOUNDLESS);
    return estimate_footprint(&scenario, footprint);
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
static tly_status choose_budget(struct scenario scenario, int64_t *budget) {
    struct footprint footprint;
    TRY(try_planning(scenario, POLICY_LEAN, &footprint));
    int64_t unlimited = footprint.needed_bytes;
    int64_t passing = footprint.arena_bytes - footprint.peak_by_category[CATEGORY_WEIGHT] -
                      footprint.peak_by_category[CATEGORY_OPTIMIZER];
    for (int thirds = 1; thirds <= 2; thirds++) {
        *budget = round_budget(unlimited - passing, passing / 3 * thirds);
        scenario = with_policy(scenario, POLICY_LEAN, *budget);
        struct estimate estimate;
        tly_status status = estimate_run(&scenario, &estimate);
        footprint = estimate.footprint;
        bool is_cheap =
            status == TLY_OK && estimate.plans[0]->recomputed_flops <= estimate.plans[0]->flops / 2;
        estimate_free(&estimate);
        TRY(status);
        if (footprint.fits && is_cheap)
            break;
    }
    int64_t smallest = footprint.smallest_budget_bytes;
    if (!footprint.fits && smallest > *budget)
        *budget = round_budget(smallest, size_max(unlimited - smallest, 0) / 8);
    return TLY_OK;
}

// A plan that does not fit is as good as any other here.
static tly_status trace_plan(struct estimate *estimate, const char *path) {
    tly_session *session = NULL;
    estimate_open_session(estimate, path, &session);
    tly_status status = session ? session_rehearse(session) : OUT_OF_MEMORY();
    tly_status closed = tly_session_close(session);
    return status == TLY_OK ? closed : status;
}

static tly_status fill_scene(const struct scenario *scenario, const char *path,
                             struct scene *scene) {
    struct estimate estimate;
    tly_status status = estimate_run(scenario, &estimate);
    int64_t budget = scenario->settings.session.budget;
    int64_t smallest = estimate.footprint.smallest_budget_bytes;
    scene->variant.fits = estimate.footprint.fits;
    if (!estimate.footprint.fits && smallest > budget)
        snprintf(scene->note, sizeof scene->note,
                 "It does not fit in %s: the smallest budget that works is %s. This is the plan "
                 "with no limit.",
                 text_of_bytes(budget).text, text_of_bytes(smallest).text);
    if (status == TLY_OK)
        status = trace_plan(&estimate, path);
    estimate_free(&estimate);
    return status == TLY_OK ? report_read(scene, path) : status;
}

static tly_status add_scene(struct comparison *comparison, const char *label, int policy,
                            int64_t budget) {
    struct scenario scenario = with_policy(comparison->scenario, policy, budget);
    int optimizer = scenario.with_sgd ? OPTIMIZER_SGD : scenario.model->graph->optimizer.kind;
    struct scratch_trace scratch;
    TRY(scratch_trace_open(&scratch));
    struct scene *scene = &comparison->scene;
    scene->variant = (struct variant){
        label, precision_names[scenario.settings.session.precision], optimizer_names[optimizer],
        .opens = comparison->opening && strcmp(label, comparison->opening) == 0};
    tly_status status = fill_scene(&scenario, scratch.path, scene);
    scratch_trace_close(&scratch, scenario.settings.report);
    if (status == TLY_OK)
        page_add(comparison->page, scene);
    scene_free(scene);
    memset(scene, 0, sizeof *scene);
    return status;
}

static tly_status add_mode(struct comparison *comparison, tly_mode mode) {
    if (mode == TLY_TRAIN && !comparison->trains)
        return TLY_OK;
    comparison->scenario.settings.mode = (int)mode;
    if (!comparison->budget)
        TRY(choose_budget(comparison->scenario, &comparison->budget));
    for (int policy = 0; policy_names[policy]; policy++)
        TRY(add_scene(comparison, policy_names[policy], policy, BOUNDLESS));
    return add_scene(comparison, "budget", POLICY_LEAN, comparison->budget);
}

// A change that cannot be planned, such as a batch past the limit, is not offered.
static tly_status add_change(struct comparison *comparison, int64_t rows, int precision,
                             bool infers) {
    struct scenario *scenario = &comparison->scenario;
    scenario->batch = rows;
    scenario->subdivisions = size_min(scenario->model->graph->subdivisions, rows);
    scenario->settings.session.precision = precision;
    scenario->settings.mode = comparison->trains ? TLY_TRAIN : TLY_INFER;
    struct footprint footprint;
    if (try_planning(*scenario, POLICY_KEEP_ALL, &footprint) != TLY_OK)
        return TLY_OK;
    TRY(add_mode(comparison, TLY_TRAIN));
    return infers ? add_mode(comparison, TLY_INFER) : TLY_OK;
}

static tly_status add_scenes(void *context, struct page *page) {
    struct comparison *comparison = context;
    struct scenario *scenario = &comparison->scenario;
    comparison->page = page;
    TRY(add_mode(comparison, TLY_TRAIN));
    TRY(add_mode(comparison, TLY_INFER));
    comparison->opening = NULL;
    if (scenario->model->graph->node_count > MOST_LAYERS_TO_CHANGE) {
        console_note(comparison->console, "With over %d layers, the page offers no changes to try.",
                     MOST_LAYERS_TO_CHANGE);
        return TLY_OK;
    }

    int64_t rows = order_largest_step(&scenario->data->loading.orders[0]);
    int64_t batches[] = {rows, rows / 2, size_multiply(rows, 2)};
    int own = scenario->settings.session.precision;
    int precisions[] = {own, own == PRECISION_F32 ? PRECISION_BF16 : PRECISION_F32};
    for (size_t batch = 0; batch < COUNT_OF(batches); batch++)
        for (size_t precision = batch == 0; precision < COUNT_OF(precisions); precision++)
            if (batches[batch] > 0)
                TRY(add_change(comparison, batches[batch], precisions[precision], true));

    // Last, since of two changes that gain the same the page advises the earlier.
    if (scenario->model->graph->optimizer.kind == OPTIMIZER_SGD)
        return TLY_OK;
    scenario->with_sgd = true;
    return add_change(comparison, rows, own, false);
}

// What the command was asked about, or else the policy that shows most plainly what is kept.
static const char *opening_label(const struct session_settings *settings) {
    if (settings->policy != NOT_GIVEN && settings->policy != POLICY_LEAN)
        return policy_names[settings->policy];
    if (settings->budget)
        return "budget";
    return settings->policy == POLICY_LEAN || settings_limit_pools(settings) ? "lean" : "last-use";
}

// A model that cannot be trained still has inference to show.
static tly_status compare(struct comparison *comparison) {
    const struct settings *settings = &comparison->scenario.settings;
    struct footprint footprint;
    tly_status status = try_planning(comparison->scenario, POLICY_LAST_USE, &footprint);
    comparison->trains = status == TLY_OK;
    if (status == TLY_INVALID)
        console_note(comparison->console, "Showing inference alone, as this cannot be trained: %s",
                     tly_error());
    else
        TRY(status);
    return report_save(add_scenes, comparison, settings->model, settings->report);
}

tly_status report_model(struct job *job) {
    job->work.settings.mode = TLY_TRAIN;
    TRY(job_open(job));
    struct comparison *comparison = calloc(1, sizeof *comparison);
    if (!comparison)
        return OUT_OF_MEMORY();
    comparison->scenario = job_scenario(job);
    comparison->scenario.without_evaluation = true;
    comparison->console = job->work.console;
    struct session_settings *session = &comparison->scenario.settings.session;
    comparison->budget = session->budget;
    comparison->opening = opening_label(session);
    session->traced_steps = (struct span){0};
    if (session->precision == NOT_GIVEN)
        session->precision = PRECISION_F32;
    tly_status status = compare(comparison);
    free(comparison);
    return status;
}
