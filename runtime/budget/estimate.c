#include "budget/estimate.h"

#include <string.h>

#include "base/error.h"
#include "execution/session.h"
#include "workload/runner.h"

// ---- The changes to try

static tly_status change_graph(const struct scenario *scenario, struct estimate *estimate,
                               const tly_graph **graph) {
    tly_graph *changed = &estimate->graph;
    *graph = scenario->model->graph;
    if (!scenario->batch && !scenario->with_sgd && !scenario->with_frozen_batchnorm)
        return TLY_OK;
    *changed = **graph;
    *graph = changed;
    if (scenario->batch) {
        changed->batch = scenario->batch;
        changed->subdivisions = size_max(scenario->subdivisions, 1);
    }
    if (scenario->with_sgd)
        changed->optimizer.kind = OPTIMIZER_SGD;
    if (!scenario->with_frozen_batchnorm)
        return TLY_OK;
    estimate->owns_layers = true;
    TRY(graph_copy_layers(changed));
    graph_freeze_kind(changed, "batchnorm");
    return TLY_OK;
}

static void change_orders(const struct scenario *scenario, struct process *process) {
    struct loader_request *loading = &process->data.loading;
    bool trains = scenario->settings.mode == TLY_TRAIN;
    if (scenario->without_evaluation || trains != loading->orders[0].training)
        loading->order_count = 1;
    loading->without_pictures &= trains;
    loading->orders[0].repeats &= trains;
    loading->orders[0].training = trains;
    if (!scenario->batch || scenario->model->bag)
        return;
    int64_t batch = scenario->batch * loading->orders[0].ranks;
    for (int index = 0; index < loading->order_count; index++)
        loading->orders[index].batch = batch;
    if (!dataset_is_synthetic(loading->orders[0].dataset->request.path))
        return;
    process->synthetic = *loading->orders[0].dataset;
    process->synthetic.rows = process->synthetic.examples = batch * SYNTHETIC_STEPS;
    loading->orders[0].dataset = &process->synthetic;
}

// ---- One attempt

static void lower_limit(struct footprint *footprint, int64_t bytes, const char *name) {
    if (footprint->limit_name && bytes >= footprint->limit_bytes)
        return;
    footprint->limit_bytes = bytes;
    footprint->limit_name = name;
}

// With the overhead and the limit, and no plan yet.
static struct footprint empty_footprint(const struct process *process) {
    const struct settings *settings = &process->scenario->settings;
    const struct host *host = &process->scenario->host;
    struct footprint footprint = {.overhead_bytes = overhead_bytes(process), .fits = true};
    if (settings->session.budget)
        lower_limit(&footprint, settings->session.budget, "the budget");
    int64_t excluded = settings->exclude_host ? host->resident_bytes : 0;
    if (!settings->session.budget || host->runs_here)
        lower_limit(&footprint, size_max(host->available_bytes - excluded, 1),
                    "the memory available");
    lower_limit(
        &footprint, overhead_address_limit(process, host->address_space_bytes),
        process->calls_blas
            ? "the memory that ulimit leaves (after what OpenBLAS maps for each of --threads)"
            : "the memory that ulimit leaves (after a stack for each of --threads)");
    if (host->runs_here)
        lower_limit(&footprint, overhead_address_limit(process, host->commit_bytes),
                    "the memory that strict overcommit leaves (after what is mapped for each of "
                    "--threads)");
    return footprint;
}

static void count_peak(struct footprint *footprint, const struct plan *plan) {
    if (plan->peak_bytes <= footprint->tensor_peak_bytes)
        return;
    const struct instruction *peak = &plan->instructions[plan->peak_instruction];
    footprint->tensor_peak_bytes = plan->peak_bytes;
    memcpy(footprint->peak_by_category, plan->peak_by_category, sizeof plan->peak_by_category);
    snprintf(footprint->peak_op, sizeof footprint->peak_op, "%s",
             block_node(plan, peak->block)->name);
    footprint->peak_phase = peak->phase;
}

static void count_plan(const struct process *process, const struct plan *plan, bool is_first,
                       struct footprint *footprint) {
    struct demand demand = overhead_demand(process, footprint->overhead_bytes, plan, is_first);
    if (!plan->fits || demand.as_planned > footprint->limit_bytes) {
        footprint->fits = false;
        footprint->smallest_budget_bytes = size_max(footprint->smallest_budget_bytes, demand.least);
    }
    footprint->arena_bytes =
        size_max(footprint->arena_bytes, plan_pool_bytes(&process->session, plan));
    footprint->needed_bytes = size_max(footprint->needed_bytes, demand.as_planned);
    count_peak(footprint, plan);
}

static void free_plans(struct estimate *estimate) {
    for (int index = 0; index < MOST_PLANS; index++) {
        plan_free(estimate->plans[index]);
        estimate->plans[index] = NULL;
    }
}

static tly_status plan_orders(const struct process *process, struct estimate *estimate) {
    const struct scenario *scenario = process->scenario;
    const struct runner runner = {scenario->model, &process->data.loading,
                                  .settings = &scenario->settings};
    free_plans(estimate);
    estimate->footprint = empty_footprint(process);
    estimate->session = process->session;
    estimate->session.budget = estimate->footprint.limit_bytes;
    estimate->session.overhead = estimate->footprint.overhead_bytes;
    for (int index = 0; index < process->data.loading.order_count; index++) {
        const struct order *order = &process->data.loading.orders[index];
        int64_t rows = index == 0 && scenario->batch ? scenario->batch : order_largest_step(order);
        struct plan_request request;
        TRY(runner_plan_request(&runner, order, rows, &request));
        TRY(plan_without_session(process->graph, &estimate->session, &request,
                                 index > 0 ? estimate->plans[0] : NULL, &estimate->plans[index]));
        count_plan(process, estimate->plans[index], index == 0, &estimate->footprint);
    }
    if (!process->data.loading.without_pictures)
        return TLY_OK;
    struct loader_request loading = features_loading(scenario->data);
    const struct runner encoder = {scenario->model, &loading, .encodes = true};
    int64_t rows = scenario->batch && !scenario->model->bag
                       ? scenario->batch
                       : features_batch(scenario->model, scenario->data);
    struct plan_request request;
    TRY(runner_plan_request(&encoder, &loading.orders[0], rows, &request));
    TRY(plan_without_session(process->graph, &estimate->session, &request, estimate->plans[0],
                             &estimate->plans[ENCODER_PLAN]));
    count_plan(process, estimate->plans[ENCODER_PLAN], true, &estimate->footprint);
    return TLY_OK;
}

// ---- The overhead depends on the plans, and the plans on the overhead

// Threads that a tight plan does without need no stacks, which leaves it more memory.
static tly_status drop_unused_threads(struct process *process, struct estimate *estimate) {
    const struct plan *plan = estimate->plans[0];
    int threads = plan->options.processor.threads * plan->options.towers;
    if (!estimate->footprint.fits || !plan->fitted ||
        threads > settings_threads(&process->session) / 2)
        return TLY_OK;
    process->session.all_devices.threads = threads;
    return plan_orders(process, estimate);
}

static tly_status add_blas_if_used(struct process *process, struct estimate *estimate) {
    bool is_used = false;
    for (int index = 0; index < MOST_PLANS; index++)
        is_used |= estimate->plans[index] && plan_uses_blas(estimate->plans[index]);
    if (!is_used || process->calls_blas)
        return TLY_OK;
    process->calls_blas = true;
    struct footprint *footprint = &estimate->footprint;
    if (footprint->fits || settings_limit_pools(&process->session))
        return plan_orders(process, estimate);
    // What does not fit without OpenBLAS's buffers does not fit with them, so it needs no new plan.
    struct footprint with_blas = empty_footprint(process);
    int64_t more = with_blas.overhead_bytes - footprint->overhead_bytes;
    lower_limit(footprint, with_blas.limit_bytes, with_blas.limit_name);
    footprint->overhead_bytes = estimate->session.overhead = with_blas.overhead_bytes;
    footprint->needed_bytes = size_add(footprint->needed_bytes, more);
    footprint->smallest_budget_bytes = size_add(footprint->smallest_budget_bytes, more);
    return TLY_OK;
}

// What the limit leaves goes to the loader, and then to a frozen encoder's outputs if they all fit.
static void share_out_the_rest(const struct process *process, struct footprint *footprint) {
    const struct scenario *scenario = process->scenario;
    struct loader_request loading = overhead_loading(&process->data);
    int64_t least = loader_bytes(&loading, 0);
    int64_t spare = footprint->fits ? footprint->limit_bytes - footprint->needed_bytes : 0;
    footprint->loader_bytes = loader_bytes(&loading, size_add(least, spare));
    footprint->optional_bytes = footprint->loader_bytes - least;
    int64_t features = features_bytes(scenario->model, scenario->data);
    if (process->data.loading.without_pictures &&
        features <= size_min(spare - footprint->optional_bytes, scenario->settings.cache))
        footprint->feature_bytes = features;
    footprint->optional_bytes += footprint->feature_bytes;
    footprint->process_peak_bytes = size_add(footprint->needed_bytes, footprint->optional_bytes);
}

tly_status estimate_run(const struct scenario *scenario, struct estimate *estimate) {
    *estimate = (struct estimate){0};
    struct process process = {.scenario = scenario,
                              .data = *scenario->data,
                              .session = scenario->settings.session,
                              .calls_blas = scenario->settings.session.profile};
    process.session.hold = HOLD_ALL; // loading and saving allocate weights that no run uses
    change_orders(scenario, &process);
    TRY(settings_check_kernels(&process.session));
    TRY(change_graph(scenario, estimate, &process.graph));
    TRY(plan_orders(&process, estimate));
    TRY(drop_unused_threads(&process, estimate));
    TRY(add_blas_if_used(&process, estimate));
    share_out_the_rest(&process, &estimate->footprint);
    return TLY_OK;
}

void estimate_free(struct estimate *estimate) {
    free_plans(estimate);
    if (estimate->owns_layers)
        graph_free_layers(&estimate->graph);
    estimate->owns_layers = false;
}

tly_status estimate_footprint(const struct scenario *scenario, struct footprint *footprint) {
    struct estimate estimate;
    tly_status status = estimate_run(scenario, &estimate);
    *footprint = estimate.footprint;
    estimate_free(&estimate);
    return status;
}

tly_status estimate_open_session(struct estimate *estimate, const char *trace,
                                 tly_session **session) {
    TRY(tly_session_open(estimate->plans[0]->graph, session));
    session_configure(*session, &estimate->session);
    if (trace)
        TRY(tly_session_set(*session, "trace", trace));
    // The first plan goes in last, which makes it the session's current one.
    for (int index = estimate->plans[0]->fits ? MOST_PLANS - 1 : 0; index >= 0; index--) {
        struct plan *plan = estimate->plans[index];
        estimate->plans[index] = NULL;
        if (plan)
            TRY(session_adopt_plan(*session, plan));
    }
    return TLY_OK;
}
