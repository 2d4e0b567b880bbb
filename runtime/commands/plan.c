// tensortally plan

#include "base/error.h"
#include "budget/estimate.h"
#include "commands/page.h"
#include "execution/session.h"
#include "workload/runner.h"

enum { CURVE_POINTS = 24 };

static const struct layout layout[] = {
    {.text = "{model}: {activity}[ with {optimizer}], [{?has_bags}bag of|batch] {batch:integer}, "
             "policy {policy}, on [{data}|synthetic data]"},
    {.text = "{subdivisions} subdivisions: only {subdivided} image{subdivided:s} in "
             "memory at a time. --batch N plans a true batch."},
    {.text = "\nThe process peaks at {process_peak_bytes}. [{?fits}It fits in {limit}, "
             "{limit_bytes}|{?outgrows_pool}It does not fit in a device's pool|It does not fit in "
             "{limit}, {limit_bytes}]."},
    {.text = "The largest batch that fits is [{?may_fit_more}at least ]{fitting_batch:integer}."},
    {.text = "The tensor peak, {tensor_peak_bytes:count} bytes, falls in the {peak_phase} step of "
             "{peak_op}."},
    {.text = "A step is {work}[{?recomputed_flops}, and {recomputed_flops/flops} more to recompute]"
             "[; some layers run on each picture in up to {most_bands} bands|; some "
             "layers run {chunk} image{chunk:s} at a time].\n"},
    {.text = "The frozen layers run once for each picture, and their outputs are kept: "
             "{feature_cache_bytes}[{?in_memory} in memory| in a temporary file]. A step starts "
             "from those.\n"},
    {"at the peak\t{activity}\t[{other_activity}]", .align = "lr"},
    {"{title}\t{own_bytes}\t[{?other_activity}{other_bytes}]", .each = "memory"},
    {"\ndevice\tweights and slots\ttensor peak\tarena", .align = "lr", .when = "has_devices"},
    {"{name}\t{variable_bytes}\t{tensor_peak_bytes}\t{arena_bytes}", .each = "devices",
     .when = "has_devices"},
    {"\nbudget\tbytes\textra FLOPs\texpected extra time\timages at a time\t[{?has_bands}bands]",
     .align = "r", .when = "curve"},
    {"{budget_bytes}\t{budget_bytes:integer}\t[{recomputed_flops/flops}]\t[{extra_time:percent}]\t"
     "{images:integer}\t[{?has_bands}{bands}]",
     .each = "curve"},
    {"\nlayer\tkind\tshape\tparameters\tdevice\toutput\tkept\tfor the backward pass",
     .align = "lllrlrrl"},
    {"{name}\t{kind}\t{shape}\t[{?parameters}[{?frozen}frozen ]{parameters}]\t"
     "[{?on_towers}towers|{device}]\t{output_bytes}\t[{?kept_bytes}{kept_bytes}]\t{kept}",
     .each = "layers"},
    {.text = "\n{parameters} parameters"},
    {"{title}\t{values} values an image,\t{bytes:count} bytes a batch", .align = "lr",
     .each = "outputs"},
    {0},
};

static json_t *json_flops(double flops) {
    return flops < 0x1p63 ? json_integer((json_int_t)flops) : json_real(flops);
}

// ---- Layers

// A layer's output for the largest batch, as floats.
static int64_t output_bytes(const struct plan *plan, const struct node *node) {
    bool has_one_row = node->one_row || node->operation->flags & IS_LOSS;
    return size_multiply(size_multiply(shape_size(node->shape), sizeof(float)),
                         has_one_row ? 1 : plan->subdivision_rows);
}

// Without a plan, a layer has only its name, kind and shape.
static json_t *layer_json(const tly_graph *graph, const struct plan *plan, tly_node handle) {
    const struct node *node = graph->nodes[handle];
    json_t *layer = json_pack("{so ss s[III]}", "name", json_name(node->name), "kind",
                              node->operation->kind, "shape", (json_int_t)node->shape.height,
                              (json_int_t)node->shape.width, (json_int_t)node->shape.channels);
    if (!plan)
        return layer;
    char kept[256] = "";
    json_put(&layer, "parameters", json_integer(node_parameter_count(node, handle)));
    json_put(&layer, "device", json_string(device_names[node->device]));
    json_put(&layer, "output_bytes", json_integer(output_bytes(plan, node)));
    json_put(&layer, "kept_bytes", json_integer(plan_kept_bytes(plan, handle, kept, sizeof kept)));
    json_put(&layer, "kept", json_name(kept));
    if (node->frozen)
        json_put(&layer, "frozen", json_true());
    if (plan->options.towers > 1 && !node->placed)
        json_put(&layer, "on_towers", json_true());
    return layer;
}

static json_t *layers_json(const tly_graph *graph, const struct plan *plan) {
    json_t *layers = json_array();
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        if (!graph->nodes[handle]->assumed)
            json_push(&layers, layer_json(graph, plan, handle));
    return layers;
}

// For a model whose bytes are too many to count.
static json_t *plan_outline(const tly_graph *graph) {
    int64_t parameters = graph_parameter_count(graph);
    return json_pack("{sb so so}", "fits", false, "parameters",
                     parameters < TOO_LARGE ? json_integer(parameters) : json_null(), "layers",
                     layers_json(graph, NULL));
}

// `kinds` is NULL for all. The sum that people work out by hand leaves out activation functions.
static json_t *sum_outputs(const struct plan *plan, const char *title, const char *const *kinds) {
    int64_t values = 0, bytes = 0;
    for (tly_node handle = 0; handle < plan->graph->node_count; handle++) {
        const struct node *node = plan->graph->nodes[handle];
        if (node->operation->flags & IS_LOSS ||
            (kinds && text_find_word(node->operation->kind, kinds) < 0))
            continue;
        values = size_add(values, node->one_row ? 0 : shape_size(node->shape));
        bytes = size_add(bytes, output_bytes(plan, node));
    }
    return json_pack("{ss sI sI}", "title", title, "values", (json_int_t)values, "bytes",
                     (json_int_t)bytes);
}

// ---- Memory

// Every point but the first needs the planner's search, so the curve ends where that search takes
// more memory than the arena.
static int cut_curve(struct curve_point *points, int count, int64_t search_bytes) {
    for (int index = 1; index < count; index++) {
        if (points[index].arena_bytes >= search_bytes)
            continue;
        points[index].arena_bytes = search_bytes;
        return index + (search_bytes < points[index - 1].arena_bytes);
    }
    return count;
}

static tly_status add_curve(const struct estimate *estimate, struct result *result) {
    struct curve_point points[CURVE_POINTS];
    int count;
    TRY(plan_curve(estimate->plans[0], points, CURVE_POINTS, &count));
    count = cut_curve(points, count, overhead_search_bytes(estimate->plans[0]->graph));
    json_t *curve = json_array();
    for (const struct curve_point *point = points; point < points + count; point++)
        json_push(
            &curve,
            json_pack("{sI so so sI si}", "budget_bytes",
                      (json_int_t)size_add(point->arena_bytes, estimate->footprint.overhead_bytes),
                      "recomputed_flops", json_flops(point->recomputed_flops), "extra_time",
                      json_figure(point->seconds / points[0].seconds - 1), "images",
                      (json_int_t)point->chunk_rows, "bands", point->bands));
    json_put(&result->object, "curve", curve);
    result_add_detail(result, "has_bands", json_boolean(points[count - 1].bands > 1));
    return TLY_OK;
}

static void add_devices(const struct plan *plan, json_t **object) {
    json_t *devices = json_array();
    for (int device = 0; device < plan->device_count; device++) {
        const struct device_need *need = &plan->devices[device];
        json_push(&devices, json_pack("{ss sI sI sI}", "name", device_names[device],
                                      "variable_bytes", (json_int_t)need->variable_bytes,
                                      "tensor_peak_bytes", (json_int_t)need->peak_bytes,
                                      "arena_bytes", (json_int_t)need->arena_bytes));
    }
    json_put(object, "devices", devices);
}

static json_t *memory_row(const char *title, int64_t own, int64_t other) {
    return json_pack("{ss sI sI}", "title", title, "own_bytes", (json_int_t)own, "other_bytes",
                     (json_int_t)other);
}

// `other` is the footprint in the other mode, or zeros.
static json_t *memory_table(const struct footprint *own, const struct footprint *other) {
    json_t *rows = json_array();
    for (int category = 0; category < CATEGORY_COUNT; category++)
        json_push(&rows,
                  memory_row(name_format("  %s", category_names[category]).text,
                             own->peak_by_category[category], other->peak_by_category[category]));
    json_push(&rows, memory_row("tensor peak", own->tensor_peak_bytes, other->tensor_peak_bytes));
    json_push(&rows, memory_row("arena", own->arena_bytes, other->arena_bytes));
    json_push(&rows, memory_row("fixed overhead", own->overhead_bytes, other->overhead_bytes));
    if (own->optional_bytes > 0 || other->optional_bytes > 0)
        json_push(&rows,
                  memory_row("prefetch and cache", own->optional_bytes, other->optional_bytes));
    json_push(&rows,
              memory_row("process peak", own->process_peak_bytes, other->process_peak_bytes));
    return rows;
}

static struct short_text text_of_flops(double flops) {
    const char *prefix = "MGTPE";
    for (flops /= 1e6; flops >= 1000 && prefix[1]; prefix++)
        flops /= 1000;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.4g %cFLOP", flops, *prefix);
    return result;
}

// People also see the same run in the other mode, which takes another estimate.
static void add_details(const struct scenario *scenario, const struct estimate *estimate,
                        struct result *result) {
    static const char *const activities[] = {[TLY_INFER] = "inference", [TLY_TRAIN] = "training"};
    static const char *const main_kinds[] = {"input", "conv", "maxpool", "avgpool", "dense", NULL};
    const struct settings *settings = &scenario->settings;
    const struct footprint *footprint = &estimate->footprint;
    const struct plan *plan = estimate->plans[0];
    bool trains = settings->mode == TLY_TRAIN;
    result_add_detail(result, "model", json_name(settings->model));
    if (settings->data)
        result_add_detail(result, "data", json_name(settings->data));
    result_add_detail(result, "activity", json_string(activities[settings->mode]));
    if (trains)
        result_add_detail(result, "optimizer",
                          json_string(optimizer_names[plan->graph->optimizer.kind]));
    result_add_detail(result, "has_bags", json_boolean(scenario->model->bag));
    if (plan->graph->subdivisions > 1)
        result_add_detail(result, "subdivided", json_integer(plan->subdivision_rows));
    result_add_detail(result, "limit", json_string(footprint->limit_name));
    result_add_detail(result, "limit_bytes", json_integer(footprint->limit_bytes));
    result_add_detail(result, "outgrows_pool", json_boolean(footprint_outgrows_pool(footprint)));
    result_add_detail(result, "work", json_string(text_of_flops(plan->flops).text));
    if (plan->bands > 1)
        result_add_detail(result, "most_bands", json_integer(plan->bands));
    if (plan->chunk_rows < plan->subdivision_rows)
        result_add_detail(result, "chunk", json_integer(plan->chunk_rows));
    result_add_detail(result, "in_memory", json_boolean(footprint->feature_bytes));
    result_add_detail(result, "has_devices", json_boolean(plan->device_count > 1));
    result_add_detail(
        result, "outputs",
        json_pack("[oo]", sum_outputs(plan, "input, conv, pool and dense outputs", main_kinds),
                  sum_outputs(plan, "all outputs", NULL)));

    struct scenario in_other_mode = *scenario;
    in_other_mode.settings.mode = trains ? TLY_INFER : TLY_TRAIN;
    struct footprint other;
    if (estimate_footprint(&in_other_mode, &other) == TLY_OK)
        result_add_detail(result, "other_activity",
                          json_string(activities[in_other_mode.settings.mode]));
    else // not every model can be trained
        other = (struct footprint){0};
    result_add_detail(result, "memory", memory_table(footprint, &other));
}

// Release the result even if this fails.
static tly_status plan_result(const struct scenario *scenario, const struct estimate *estimate,
                              struct result *result) {
    const struct plan *plan = estimate->plans[0];
    const struct footprint *footprint = &estimate->footprint;
    json_t *categories = json_object();
    for (int category = 0; category < CATEGORY_COUNT; category++)
        json_put(&categories, category_names[category],
                 json_integer(footprint->peak_by_category[category]));
    json_t *object =
        json_pack("{ss ss sb}", "mode", plan->request.mode == TLY_TRAIN ? "train" : "infer",
                  "policy", policy_names[plan->options.policy], "fits", footprint->fits);
    json_put(&object, "batch", json_integer(plan->request.rows));
    json_put(&object, "subdivisions", json_integer(plan->graph->subdivisions));
    json_put(&object, "parameters", json_integer(graph_parameter_count(plan->graph)));
    json_put(&object, "tensor_peak_bytes", json_integer(footprint->tensor_peak_bytes));
    json_put(&object, "arena_bytes", json_integer(footprint->arena_bytes));
    json_put(&object, "overhead_bytes", json_integer(footprint->overhead_bytes));
    json_put(&object, "process_peak_bytes", json_integer(footprint->process_peak_bytes));
    json_put(&object, "peak_op", json_name(footprint->peak_op));
    json_put(&object, "peak_phase", json_string(phase_names[footprint->peak_phase]));
    json_put(&object, "flops", json_flops(plan->flops));
    json_put(&object, "recomputed_flops", json_flops(plan->recomputed_flops));
    json_put(&object, "peak_by_category", categories);
    if (estimate->plans[ENCODER_PLAN])
        json_put(&object, "feature_cache_bytes",
                 json_integer(features_bytes(scenario->model, scenario->data)));
    add_devices(plan, &object);
    json_put(&object, "layers", layers_json(plan->graph, plan));
    *result = (struct result){object, .layout = layout};
    if (scenario->settings.results == RESULTS_TEXT)
        add_details(scenario, estimate, result);
    return scenario->settings.curve ? add_curve(estimate, result) : TLY_OK;
}

// ---- The command

static tly_status add_largest_batch(const struct scenario *scenario,
                                    const struct estimate *estimate, struct result *result) {
    struct batch_range range;
    TRY(advice_find_batch(scenario, estimate, TOO_LARGE, &range));
    json_put(&result->object, "max_batch", json_integer(range.fits));
    result_add_detail(result, "fitting_batch", json_integer(range.fits));
    result_add_detail(result, "may_fit_more", json_boolean(range.fits == LARGEST_BATCH));
    return TLY_OK;
}

// People read the plan before its refusal, and programs get the refusal's figures with the plan.
static tly_status print_plan(const struct scenario *scenario, const struct estimate *estimate,
                             struct console *console, struct result *result) {
    bool fits = estimate->footprint.fits;
    advice_note_limit(scenario, estimate, console);
    TRY(plan_result(scenario, estimate, result));
    if (fits && scenario->settings.max_batch)
        TRY(add_largest_batch(scenario, estimate, result));
    if (!console->json)
        TRY(console_result(console, result));
    TRY(fits ? advice_suggest_freezing(scenario, estimate, console)
             : advice_explain_refusal(scenario, estimate, console, &result->object));
    return console->json ? console_result(console, result) : TLY_OK;
}

static tly_status show(struct job *job, const struct scenario *scenario,
                       struct estimate *estimate) {
    struct result result = {0};
    tly_status status = print_plan(scenario, estimate, job->work.console, &result);
    result_release(&result);
    TRY(status);
    struct settings *settings = &job->work.settings;
    if (!estimate->footprint.fits && output_identity(settings->trace)) {
        console_note(job->work.console, "Left the earlier %s as it was.", settings->trace);
        settings->trace = NULL;
    }
    struct failure failure = failure_keep(
        estimate->footprint.fits ? estimate_open_session(estimate, settings->trace, &job->session)
                                 : job_refuse(job, estimate));
    if (settings->trace && (failure.status == TLY_OK || failure.status == TLY_NO_MEMORY))
        TRY(session_dry_run(job->session, NULL, NULL));
    TRY(job_close_session(job));
    return failure_restore(&failure);
}

tly_status run_plan(struct job *job) {
    struct workload *work = &job->work;
    const struct workload unopened = *work;
    TRY(job_open(job));
    if (!work->settings.data)
        console_note(work->console, "No --data: planning for synthetic data.");
    struct scenario scenario = job_scenario(job);
    struct estimate estimate;
    tly_status status = estimate_run(&scenario, &estimate);
    bool has_plan = status == TLY_OK;
    if (has_plan)
        status = show(job, &scenario, &estimate);
    else if (status == TLY_NO_MEMORY && work->console->json)
        console_result(work->console, &(struct result){.object = plan_outline(work->model.graph)});
    estimate_free(&estimate);
    if (!has_plan || !work->settings.report)
        return status;
    struct failure failure = failure_keep(job_close(job, status));
    job->work = unopened;
    TRY(report_model(job));
    return failure_restore(&failure);
}
