#include "job/commands/plan_text.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

int64_t layer_output_bytes(const struct plan *plan, const struct node *node) {
    bool one_row = node->one_row || node->operation->flags & IS_LOSS;
    return size_multiply(size_multiply(shape_size(node->shape), sizeof(float)),
                         one_row ? 1 : plan->subdivision_rows);
}

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

static void print_heading(const struct job *job, const struct plan *plan) {
    const tly_graph *graph = job->graph;
    print_name(job->results, job->options.model);
    fprintf(job->results, ": %s", job->mode == TLY_TRAIN ? "training" : "inference");
    if (job->mode == TLY_TRAIN)
        fprintf(job->results, " with %s", optimizer_names[graph->optimizer.kind]);
    fprintf(job->results, ", %s %" PRId64 ", policy %s, on ",
            job->datasets[0]->request.bags ? "bag of" : "batch", plan->request.rows,
            policy_names[plan->options.policy]);
    print_name(job->results, job->options.data ? job->options.data : "synthetic data");
    fprintf(job->results, "\n");
    if (graph->subdivisions > 1)
        fprintf(job->results,
                "%" PRId64 " subdivisions: only %" PRId64 " image%s in memory at a time. "
                "--batch N plans a true batch.\n",
                graph->subdivisions, plan->subdivision_rows,
                plan->subdivision_rows == 1 ? " is" : "s are");
}

static tly_status print_layers(const struct job *job, const struct plan *plan) {
    struct table table = {.alignment = "lllrlrrl"};
    table_row(&table,
              "layer\tkind\tshape\tparameters\tdevice\toutput\tkept\tfor the backward pass");
    for (tly_node handle = 0; handle < plan->graph->node_count; handle++) {
        const struct node *node = plan->graph->nodes[handle];
        if (node->assumed)
            continue;
        char names[256] = "";
        int64_t kept = plan_kept_bytes(plan, handle, names, sizeof names);
        int64_t parameters = node_parameter_count(node, handle);
        table_row(&table, "%s\t%s\t%" PRId64 "x%" PRId64 "x%" PRId64 "\t%s%s\t%s\t%s\t%s\t%s",
                  node->name, node->operation->kind, node->shape.height, node->shape.width,
                  node->shape.channels, parameters && node->frozen ? "frozen " : "",
                  parameters ? text_of_count(parameters).text : "",
                  plan->options.towers > 1 && !node->placed ? "towers" : device_names[node->device],
                  text_of_bytes(layer_output_bytes(plan, node)).text,
                  kept ? text_of_bytes(kept).text : "", names);
    }
    fprintf(job->results, "\n");
    return table_print(&table, job->results);
}

// The sum that people work out by hand leaves out activation functions and the like.
static tly_status print_output_totals(const struct job *job, const struct plan *plan) {
    static const char *const counted[] = {"input", "conv", "maxpool", "avgpool", "dense", NULL};
    static const char *const titles[] = {"input, conv, pool and dense outputs", "all outputs"};
    struct table table = {.alignment = "lr"};
    for (int all = 0; all < 2; all++) {
        int64_t values = 0, bytes = 0;
        for (tly_node handle = 0; handle < plan->graph->node_count; handle++) {
            const struct node *node = plan->graph->nodes[handle];
            if (node->operation->flags & IS_LOSS ||
                (!all && text_find_word(node->operation->kind, counted) < 0))
                continue;
            values = size_add(values, node->one_row ? 0 : shape_size(node->shape));
            bytes = size_add(bytes, layer_output_bytes(plan, node));
        }
        table_row(&table, "%s\t%s values an image,\t%s bytes a batch", titles[all],
                  text_of_count(values).text, text_of_count(bytes).text);
    }
    fprintf(job->results, "\n%s parameters\n",
            text_of_count(graph_parameter_count(plan->graph)).text);
    return table_print(&table, job->results);
}

static void add_bytes(struct table *table, const char *title, int64_t own, const struct job *other,
                      int64_t others) {
    table_row(table, "%s\t%s\t%s", title, text_of_bytes(own).text,
              other ? text_of_bytes(others).text : "");
}

// `other` is the same job in the other mode, or NULL.
static tly_status print_memory(const struct job *job, const struct job *other) {
    static const char *const modes[] = {[TLY_INFER] = "inference", [TLY_TRAIN] = "training"};
    const struct job *second = other ? other : job;
    const struct footprint *own = &job->footprint, *others = &second->footprint;
    struct table table = {.alignment = "lr"};
    table_row(&table, "at the peak\t%s\t%s", modes[job->mode], other ? modes[other->mode] : "");
    for (int category = 0; category < CATEGORY_COUNT; category++) {
        char title[32];
        snprintf(title, sizeof title, "  %s", category_names[category]);
        add_bytes(&table, title, own->peak_by_category[category], other,
                  others->peak_by_category[category]);
    }
    add_bytes(&table, "tensor peak", own->tensor_peak_bytes, other, others->tensor_peak_bytes);
    add_bytes(&table, "arena", own->arena_bytes, other, others->arena_bytes);
    add_bytes(&table, "fixed overhead", own->overhead_bytes, other, others->overhead_bytes);
    if (own->optional_bytes > 0 || others->optional_bytes > 0)
        add_bytes(&table, "prefetch and cache", own->optional_bytes, other, others->optional_bytes);
    add_bytes(&table, "process peak", own->process_peak_bytes, other, others->process_peak_bytes);
    fprintf(job->results, "\n");
    return table_print(&table, job->results);
}

static tly_status print_both_modes(const struct job *job) {
    struct job other = *job;
    other.mode = job->mode == TLY_TRAIN ? TLY_INFER : TLY_TRAIN;
    other.session = NULL;
    other.options.trace = NULL;
    other.loading.order_count = 1;
    other.loading.orders[0].repeats = false;
    job_plan(&other); // a model that cannot be trained has just one column
    tly_status status = print_memory(job, job_has_plan(&other) ? &other : NULL);
    job_close_session(&other);
    return status;
}

static tly_status print_devices(const struct job *job, const struct plan *plan) {
    struct table table = {.alignment = "lr"};
    table_row(&table, "device\tweights and slots\ttensor peak\tarena");
    for (int device = 0; device < plan->device_count; device++) {
        const struct device_need *need = &plan->devices[device];
        table_row(&table, "%s\t%s\t%s\t%s", device_names[device],
                  text_of_bytes(need->variable_bytes).text, text_of_bytes(need->peak_bytes).text,
                  text_of_bytes(need->arena_bytes).text);
    }
    fprintf(job->results, "\n");
    return table_print(&table, job->results);
}

static struct short_text text_of_flops(double flops) {
    const char *prefix = "MGTPE";
    for (flops /= 1e6; flops >= 1000 && prefix[1]; prefix++)
        flops /= 1000;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.4g %cFLOP", flops, *prefix);
    return result;
}

static void print_conclusion(const struct job *job, const struct plan *plan) {
    const struct instruction *peak = &plan->instructions[plan->peak_instruction];
    fprintf(job->results, "\nThe tensor peak, %s bytes, falls in the %s step of ",
            text_of_count(plan->peak_bytes).text, phase_names[peak->phase]);
    print_name(job->results, block_node(plan, peak->block)->name);
    fprintf(job->results, ".\nA step is %s", text_of_flops(plan->flops).text);
    if (plan->recomputed_flops > 0)
        fprintf(job->results, ", and %.1f%% more to recompute",
                percent(plan->recomputed_flops, plan->flops));
    if (plan->bands > 1)
        fprintf(job->results, "; some layers run on each picture in up to %d bands", plan->bands);
    else if (plan->chunk_rows < plan->subdivision_rows)
        fprintf(job->results, "; some layers run %" PRId64 " image%s at a time", plan->chunk_rows,
                plural(plan->chunk_rows));
    if (job_outgrows_pool(job))
        fprintf(job->results, ".\nIt does not fit in a device's pool.\n");
    else
        fprintf(job->results, ".\nIt %s in %s, %s.\n",
                job->footprint.fits ? "fits" : "does not fit", job->footprint.limit_name,
                text_of_bytes(job->footprint.limit_bytes).text);
}

tly_status print_plan(const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    print_heading(job, plan);
    TRY(print_layers(job, plan));
    TRY(print_output_totals(job, plan));
    TRY(print_both_modes(job));
    if (plan->device_count > 1)
        TRY(print_devices(job, plan));
    print_conclusion(job, plan);
    return TLY_OK;
}

tly_status print_curve(const struct job *job, const struct curve_point *points, int count) {
    const struct plan *plan = session_plan(job->session);
    struct table table = {.alignment = "r"};
    table_row(&table, "budget\tbytes\textra FLOPs\texpected extra time\timages at a time\t%s",
              points[count - 1].bands > 1 ? "bands" : "");
    for (const struct curve_point *point = points; point < points + count; point++) {
        int64_t budget = size_add(point->arena_bytes, job->footprint.overhead_bytes);
        table_row(&table, "%s\t%" PRId64 "\t%.1f%%\t%.1f%%\t%" PRId64 "\t%s",
                  text_of_bytes(budget).text, budget, percent(point->recomputed_flops, plan->flops),
                  percent(point->seconds - points[0].seconds, points[0].seconds), point->chunk_rows,
                  point->bands > 1 ? text_of_integer(point->bands).text : "");
    }
    fprintf(job->results, "\n");
    return table_print(&table, job->results);
}
