// tensortally plan
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/failure.h"
#include "base/json_build.h"
#include "job/commands/commands.h"
#include "job/commands/plan_text.h"
#include "job/overhead.h"
#include "job/page.h"

enum { CURVE_POINTS = 24 };

static json_t *json_flops(double flops) {
    return flops < 0x1p63 ? json_integer((json_int_t)flops) : json_real(flops);
}

static json_t *shape_json(const struct node *node) {
    return json_pack("{sosss[III]}", "name", json_name(node->name), "kind", node->operation->kind,
                     "shape", (json_int_t)node->shape.height, (json_int_t)node->shape.width,
                     (json_int_t)node->shape.channels);
}

// For a model whose bytes are too many to count.
static json_t *outline_json(const tly_graph *graph) {
    json_t *layers = json_array();
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        if (!graph->nodes[handle]->assumed)
            json_push(&layers, shape_json(graph->nodes[handle]));
    int64_t parameters = graph_parameter_count(graph);
    return json_pack("{sbsoso}", "fits", false, "parameters",
                     parameters < TOO_LARGE ? json_integer(parameters) : json_null(), "layers",
                     layers);
}

static json_t *layer_json(const struct plan *plan, tly_node handle) {
    const struct node *node = plan->graph->nodes[handle];
    char names[1];
    json_t *layer = shape_json(node);
    json_put(&layer, "parameters", json_integer(node_parameter_count(node, handle)));
    json_put(&layer, "device", json_string(device_names[node->device]));
    json_put(&layer, "output_bytes", json_integer(layer_output_bytes(plan, node)));
    json_put(&layer, "kept_bytes",
             json_integer(plan_kept_bytes(plan, handle, names, sizeof names)));
    return layer;
}

static json_t *with_lists(json_t *object, const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    json_t *layers = json_array(), *categories = json_object(), *devices = json_array();
    for (tly_node handle = 0; handle < plan->graph->node_count; handle++)
        if (!plan->graph->nodes[handle]->assumed)
            json_push(&layers, layer_json(plan, handle));
    for (int category = 0; category < CATEGORY_COUNT; category++)
        json_put(&categories, category_names[category],
                 json_integer(job->footprint.peak_by_category[category]));
    for (int device = 0; device < plan->device_count; device++)
        json_push(&devices, json_pack("{sssIsI}", "name", device_names[device], "tensor_peak_bytes",
                                      (json_int_t)plan->devices[device].peak_bytes, "arena_bytes",
                                      (json_int_t)plan->devices[device].arena_bytes));
    json_put(&object, "peak_by_category", categories);
    json_put(&object, "devices", devices);
    json_put(&object, "layers", layers);
    return object;
}

static json_t *plan_json(const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    const struct footprint *footprint = &job->footprint;
    const struct {
        const char *key;
        int64_t value;
    } figures[] = {
        {"batch", plan->request.rows},
        {"subdivisions", job->graph->subdivisions},
        {"parameters", graph_parameter_count(job->graph)},
        {"tensor_peak_bytes", footprint->tensor_peak_bytes},
        {"arena_bytes", footprint->arena_bytes},
        {"overhead_bytes", footprint->overhead_bytes},
        {"process_peak_bytes", footprint->process_peak_bytes},
    };
    json_t *object =
        json_pack("{sssssb}", "mode", job->mode == TLY_TRAIN ? "train" : "infer", "policy",
                  policy_names[plan->options.policy], "fits", footprint->fits);
    for (size_t index = 0; index < COUNT_OF(figures); index++)
        json_put(&object, figures[index].key, json_integer(figures[index].value));
    json_put(&object, "peak_op", json_name(footprint->peak_op));
    json_put(&object, "peak_phase", json_string(phase_names[footprint->peak_phase]));
    json_put(&object, "flops", json_flops(plan->flops));
    json_put(&object, "recomputed_flops", json_flops(plan->recomputed_flops));
    return with_lists(object, job);
}

// Every point but the first takes a search, so the curve ends where the search is the larger.
static int cut_curve(struct curve_point *points, int count, int64_t search_bytes) {
    for (int index = 1; index < count; index++) {
        if (points[index].arena_bytes >= search_bytes)
            continue;
        points[index].arena_bytes = search_bytes;
        return index + (search_bytes < points[index - 1].arena_bytes);
    }
    return count;
}

// Below, `object` gathers the JSON; without one, the same is printed as text.
static tly_status show_curve(const struct job *job, json_t *object) {
    struct curve_point points[CURVE_POINTS];
    int count;
    TRY(plan_curve(session_plan(job->session), points, CURVE_POINTS, &count));
    count = cut_curve(points, count, overhead_search_bytes(job));
    if (!object)
        return print_curve(job, points, count);
    json_t *curve = json_array();
    for (const struct curve_point *point = points; point < points + count; point++)
        json_push(&curve,
                  json_pack("{sIso}", "budget_bytes",
                            (json_int_t)size_add(point->arena_bytes, job->footprint.overhead_bytes),
                            "recomputed_flops", json_flops(point->recomputed_flops)));
    return json_object_set_new(object, "curve", curve) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

static tly_status show_largest_batch(const struct job *job, json_t *object) {
    int64_t batch;
    TRY(job_largest_batch(job, &batch));
    if (object)
        return json_object_set_new(object, "max_batch", json_integer(batch)) ? OUT_OF_MEMORY()
                                                                             : TLY_OK;
    fprintf(job->results, "The largest batch that fits is %s%" PRId64 ".\n",
            batch == LARGEST_BATCH ? "at least " : "", batch);
    return TLY_OK;
}

static tly_status show(struct job *job, json_t *object) {
    if (!object)
        TRY(print_plan(job));
    if (job->options.curve)
        TRY(show_curve(job, object));
    TRY(job_flush(job));
    if (!job->footprint.fits)
        return job_refuse(job, job->options.max_batch, object);
    TRY(job_suggest_freezing(job));
    return job->options.max_batch ? show_largest_batch(job, object) : TLY_OK;
}

static tly_status plan_job(struct job *job) {
    const struct options *options = &job->options;
    bool infers = options->mode && strcmp(options->mode, "infer") == 0;
    TRY(job_open(job, infers ? TLY_INFER : TLY_TRAIN));
    if (!options->data)
        job_note(job, "No --data: planning for synthetic data.");
    tly_status status = job_plan(job);
    if (status == TLY_NO_MEMORY && !job_has_plan(job) && job->json)
        TRY(job_print_json(job, outline_json(job->graph)));
    if (!job_has_plan(job))
        return status;
    job_note_fitting(job);
    json_t *object = job->json ? plan_json(job) : NULL;
    if (job->json && !object)
        return OUT_OF_MEMORY();
    status = show(job, object);
    if (object)
        TRY(job_print_json(job, object));
    if (options->trace)
        TRY(session_rehearse(job->session));
    return status;
}

tly_status run_plan(struct job *job) {
    tly_status status = plan_job(job);
    if (!job_has_plan(job) || !job->options.report)
        return status;
    struct failure failure = failure_keep(job_close(job, status));
    TRY(report_model(job));
    return failure_restore(&failure);
}
