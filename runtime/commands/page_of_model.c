// A model's page: a dry run of one step for each mode and policy, and for a budget. The same again
// for each change that a reader can try, so that every figure and all advice come from a plan.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "commands/page.h"
#include "execution/session.h"

// Without a budget `lean` would fit itself to this machine, and the page would not show its own
// rule.
#define BOUNDLESS (INT64_C(1) << 60)

// Fitting a deep model to a budget is slow, so it gets fewer changes to try.
enum { MOST_LAYERS_TO_FIT_ALL = 50, MOST_LAYERS_TO_CHANGE = 1000, MOST_PLANNERS = 4 };

enum { FIRST_WITH_BUDGET = POLICY_LEAN + 1 }; // among the trials: it follows the policies

// Three batches in two precisions, and SGD; each in two modes, under the policies and the budget.
enum { MOST_TRIALS = (3 * 2 + 1) * 2 * (FIRST_WITH_BUDGET + 1) };

// One scene to plan, and its part of the page once that is done.
struct trial {
    struct scenario scenario;
    bool is_change; // to the model as given; left out if it cannot be planned
    bool has_budget, finds_smallest;
    struct footprint footprint;
    bool is_cheap; // it adds at most half to the arithmetic
    char *text;
    size_t size;
    struct failure failure;
};

struct comparison {
    const struct session_settings *given;
    bool trains;
    struct trial *trials;
    size_t trial_count;
    atomic_size_t next_trial;
    int64_t budget; // the one that was given, or else chosen
};

static tly_status try_planning(struct scenario scenario, int policy, int64_t budget,
                               struct footprint *footprint) {
    scenario.settings.session.policy = policy;
    scenario.settings.session.budget = budget;
    return estimate_footprint(&scenario, footprint);
}

// What the command was asked about, or else the policy that shows most plainly what is kept.
static const char *opening_label(const struct session_settings *settings) {
    if (settings->policy != NOT_GIVEN && settings->policy != POLICY_LEAN)
        return policy_names[settings->policy];
    if (settings->budget)
        return "budget";
    return settings->policy == POLICY_LEAN || settings_limit_pools(settings) ? "lean" : "last-use";
}

static tly_status keep_text(struct trial *trial, const struct scene *scene) {
    FILE *memory = open_memstream(&trial->text, &trial->size);
    if (!memory)
        return OUT_OF_MEMORY();
    bool written = page_add(memory, scene) && !ferror(memory);
    return fclose(memory) == 0 && written ? TLY_OK : OUT_OF_MEMORY();
}

// A plan that does not fit is drawn like any other.
static tly_status fill_scene(struct trial *trial, struct scene *scene) {
    struct estimate estimate;
    tly_session *session = NULL;
    tly_status status = estimate_run(&trial->scenario, &estimate);
    trial->footprint = estimate.footprint;
    scene->variant.fits = estimate.footprint.fits;
    scene->context.smallest_budget_bytes = estimate.footprint.smallest_budget_bytes;
    if (status == TLY_OK) {
        trial->is_cheap = estimate.plans[0]->recomputed_flops <= estimate.plans[0]->flops / 2;
        status = estimate_open_session(&estimate, NULL, &session);
    }
    if (session)
        status = session_dry_run(session, scene_add, scene);
    tly_session_close(session);
    estimate_free(&estimate);
    TRY(status);
    if (trial->finds_smallest && scene->variant.fits) {
        struct footprint refused; // only a refusal finds the smallest budget
        TRY(try_planning(trial->scenario, POLICY_LEAN, 1, &refused));
        scene->context.smallest_budget_bytes = refused.smallest_budget_bytes;
    }
    return scene_finish(scene) ? keep_text(trial, scene) : OUT_OF_MEMORY();
}

static tly_status run_trial(const struct comparison *comparison, struct trial *trial) {
    struct scene *scene = calloc(1, sizeof *scene);
    if (!scene)
        return OUT_OF_MEMORY();
    struct scenario *scenario = &trial->scenario;
    struct session_settings *settings = &scenario->settings.session;
    settings->budget = trial->has_budget ? comparison->budget : BOUNDLESS;
    const char *label = trial->has_budget ? "budget" : policy_names[settings->policy];
    int optimizer = scenario->with_sgd ? OPTIMIZER_SGD : scenario->model->graph->optimizer.kind;
    scene->variant = (struct variant){
        label, precision_names[settings->precision], optimizer_names[optimizer],
        .opens = !trial->is_change && strcmp(label, opening_label(comparison->given)) == 0};
    scene->context = report_context(comparison->given);
    tly_status status = fill_scene(trial, scene);
    scene_destroy(scene);
    return status;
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
static tly_status choose_budget(struct comparison *comparison) {
    struct trial *trial = &comparison->trials[FIRST_WITH_BUDGET];
    struct footprint lean;
    TRY(try_planning(trial->scenario, POLICY_LEAN, BOUNDLESS, &lean));
    int64_t passing = lean.arena_bytes - lean.peak_by_category[CATEGORY_WEIGHT] -
                      lean.peak_by_category[CATEGORY_OPTIMIZER];
    for (int thirds = 1; thirds <= 2; thirds++) {
        comparison->budget = round_budget(lean.needed_bytes - passing, passing / 3 * thirds);
        TRY(run_trial(comparison, trial));
        if (trial->footprint.fits && (trial->is_cheap || thirds == 2))
            return TLY_OK;
        free(trial->text);
        trial->text = NULL;
    }
    int64_t smallest = trial->footprint.smallest_budget_bytes;
    if (smallest > comparison->budget)
        comparison->budget = round_budget(smallest, size_max(lean.needed_bytes - smallest, 0) / 8);
    return TLY_OK;
}

static void *run_trials(void *context) {
    struct comparison *comparison = context;
    for (size_t index; (index = comparison->next_trial++) < comparison->trial_count;) {
        struct trial *trial = &comparison->trials[index];
        if (!trial->text)
            trial->failure = failure_keep(run_trial(comparison, trial));
    }
    return NULL;
}

// Fitting a plan to a budget is most of the work, and the plans do not depend on each other.
static tly_status add_scenes(void *context, FILE *page) {
    struct comparison *comparison = context;
    pthread_t threads[MOST_PLANNERS];
    int started = 0, cores = (int)size_min(machine_cores(), MOST_PLANNERS);
    while (started + 1 < cores && !pthread_create(&threads[started], NULL, run_trials, comparison))
        started++;
    run_trials(comparison);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    for (size_t index = 0; index < comparison->trial_count; index++) {
        const struct trial *trial = &comparison->trials[index];
        if (trial->failure.status == TLY_OK)
            fwrite(trial->text, 1, trial->size, page);
        else if (!trial->is_change)
            return failure_restore(&trial->failure);
    }
    return TLY_OK;
}

// Every policy and then the budget, in training and then in inference.
static void add_trials(struct comparison *comparison, struct scenario scenario, bool with_budget) {
    struct trial trial = {scenario, .is_change = comparison->trial_count > 0};
    bool only_trains = trial.is_change && scenario.with_sgd; // inference has no optimizer
    for (int infers = !comparison->trains; infers <= !only_trains; infers++) {
        trial.scenario.settings.mode = infers ? TLY_INFER : TLY_TRAIN;
        for (int rule = 0; rule < FIRST_WITH_BUDGET + with_budget; rule++) {
            trial.has_budget = rule == FIRST_WITH_BUDGET;
            trial.scenario.settings.session.policy = trial.has_budget ? POLICY_LEAN : rule;
            comparison->trials[comparison->trial_count++] = trial;
        }
    }
}

static void add_changes(struct comparison *comparison, const struct scenario *given) {
    int64_t rows = order_largest_step(&given->data->loading.orders[0]);
    int64_t batches[] = {rows, rows / 2, size_multiply(rows, 2)};
    int own = given->settings.session.precision;
    int precisions[] = {own, own == PRECISION_F32 ? PRECISION_BF16 : PRECISION_F32};
    // A deep model's changes are fitted only to a budget that was given, and only if they may help.
    bool fits_all = given->model->graph->node_count <= MOST_LAYERS_TO_FIT_ALL;
    bool fits_some = fits_all || comparison->given->budget > 0;
    struct scenario changed = *given;
    for (size_t batch = 0; batch < COUNT_OF(batches); batch++)
        for (size_t precision = batch == 0; precision < COUNT_OF(precisions); precision++) {
            changed.batch = batches[batch];
            changed.subdivisions = size_min(given->model->graph->subdivisions, changed.batch);
            changed.settings.session.precision = precisions[precision];
            bool is_one_saving = batch == 0 || (precision == 0 && changed.batch < rows);
            if (changed.batch > 0)
                add_trials(comparison, changed, is_one_saving ? fits_some : fits_all);
        }
    // Last, since of two changes that gain the same the page advises the earlier.
    changed = *given;
    changed.with_sgd = true;
    if (given->model->graph->optimizer.kind != OPTIMIZER_SGD)
        add_trials(comparison, changed, fits_some);
}

// A model that cannot be trained still has inference to show.
static tly_status compare(struct comparison *comparison, struct scenario scenario,
                          struct console *console) {
    struct footprint footprint;
    tly_status status = try_planning(scenario, POLICY_LAST_USE, BOUNDLESS, &footprint);
    comparison->trains = status == TLY_OK;
    if (status == TLY_INVALID)
        console_note(console, "Showing inference alone, as this cannot be trained: %s",
                     tly_error());
    else
        TRY(status);
    add_trials(comparison, scenario, true);
    if (scenario.model->graph->node_count > MOST_LAYERS_TO_CHANGE)
        console_note(console, "With over %d layers, the page offers no changes to try.",
                     MOST_LAYERS_TO_CHANGE);
    else
        add_changes(comparison, &scenario);
    if (comparison->budget) // the page tells how low it could go
        comparison->trials[FIRST_WITH_BUDGET].finds_smallest = true;
    else
        TRY(choose_budget(comparison));
    return report_save(add_scenes, comparison, &scenario.settings);
}

tly_status report_model(struct job *job) {
    job->work.settings.mode = TLY_TRAIN;
    TRY(job_open(job));
    struct scenario scenario = job_scenario(job);
    scenario.without_evaluation = true;
    struct session_settings *session = &scenario.settings.session;
    session->traced_steps = (struct span){0};
    if (session->precision == NOT_GIVEN)
        session->precision = PRECISION_F32;
    struct comparison comparison = {session, .budget = session->budget};
    if (!(comparison.trials = calloc(MOST_TRIALS, sizeof *comparison.trials)))
        return OUT_OF_MEMORY();
    tly_status status = compare(&comparison, scenario, job->work.console);
    for (size_t index = 0; index < comparison.trial_count; index++)
        free(comparison.trials[index].text);
    free(comparison.trials);
    return status;
}
