#include "job/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/failure.h"
#include "base/huge_pages.h"
#include "base/machine.h"
#include "base/paths.h"
#include "data/pictures/picture.h"
#include "formats/checkpoint.h"
#include "job/turning.h"

int job_threads(const struct job *job) {
    return (int)(job->options.threads ? job->options.threads
                                      : size_min(machine_cores(), MOST_THREADS));
}

int64_t job_last_step(const struct job *job) {
    if (job->options.steps >= 0)
        return job->options.steps;
    return size_multiply(size_max(job->options.epochs, 1), order_steps(&job->loading.orders[0]));
}

// A slip on the command line must not write over a model, data or weights.
static tly_status check_paths(const struct job *job) {
    const struct options *options = &job->options;
    enum { WRITTEN = 4, REPLACEABLE = 8 };
    const char *paths[] = {options->trace,   options->report, options->held_out,   options->save,
                           options->model,   options->data,   options->evaluation, options->names,
                           options->weights, options->resume};
    for (int written = 0; written < WRITTEN; written++) {
        int end = paths[written] == options->save ? REPLACEABLE : (int)COUNT_OF(paths);
        for (int other = written + 1; other < end; other++)
            if (same_file(paths[written], paths[other]))
                return FAIL(TLY_INVALID, "%s is given twice, and would be written over",
                            paths[written]);
        struct picture_facts facts; // it may be one of a data folder's
        if (paths[written] &&
            picture_survey(paths[written], (struct view){.shape.channels = 3}, &facts) == TLY_OK)
            return FAIL(TLY_INVALID, "%s is a picture, and would be written over", paths[written]);
    }
    for (int index = 0; index < job->input_count; index++)
        if (same_file(options->trace, job->inputs[index]))
            return FAIL(TLY_INVALID, "%s is an input, and would be written over", options->trace);
    return TLY_OK;
}

static tly_status check_options(const struct options *options) {
    if (options->steps >= 0 && options->epochs)
        return FAIL(TLY_INVALID, "give --steps or --epochs, not both");
    if (options->validation > 0 && options->evaluation)
        return FAIL(TLY_INVALID, "give --eval or --validation, not both");
    if (options->pool && strcmp(options->pool, "reserve") == 0 && !options_limit_pools(options))
        return FAIL(TLY_INVALID, "--pool reserve needs --pool-size");
    return TLY_OK;
}

static void find_ends(struct job *job) {
    const tly_graph *graph = job->graph;
    tly_node outputs[MOST_OUTPUTS];
    job->detects = detector_find(graph, &job->detector);
    job->output_count = job->detects ? job->detector.head_count : graph_outputs(graph, outputs);
    for (int index = 0; index < job->output_count; index++)
        job->outputs[index].node = job->detects ? job->detector.fetches[index] : outputs[index];
    for (tly_node handle = graph->node_count - 1; handle >= 0; handle--) {
        const struct node *node = graph->nodes[handle];
        if (node->operation->flags & IS_INPUT)
            job->input = handle;
        // Of the bags, only attention has parameters.
        if (node->operation->flags & JOINS_ROWS && node->parameter_count > 0) {
            job->outputs[job->output_count] = (tly_fetch){handle, NULL, node->operation->part};
            job->has_attention = true;
        }
    }
}

static tly_status open_model(struct job *job) {
    TRY(check_options(&job->options));
    TRY(check_paths(job));
    if (job_weights_path(job))
        job->header_bytes = checkpoint_header_bytes(job_weights_path(job));
    TRY(job_load_model(job));
    find_ends(job);
    return job_check_detector(job);
}

tly_status job_open(struct job *job, tly_mode mode) {
    job->mode = mode;
    job->unlabelled = job->input_count > 0;
    if (job->options.budget)
        huge_pages_forbid(job->bans_huge_pages = true);
    TRY(open_model(job));
    TRY(job_agree_on_model(job));
    TRY(turning_take_over(job));
    return job_open_data(job);
}

tly_status job_open_without_data(struct job *job) {
    TRY(open_model(job));
    TRY(job_recall_labels(job));
    TRY(job_settle_classes(job, false));
    TRY(job_open_session(job));
    if (job->options.trace)
        TRY(tly_session_set(job->session, "trace", job->options.trace));
    return job_load_weights(job);
}

static tly_status refuse(struct job *job) {
    json_t *figures = job->json ? json_pack("{sb}", "fits", false) : NULL;
    // A job too large to count has no other figures.
    tly_status status = job_has_plan(job) ? job_refuse(job, false, figures) : TLY_NO_MEMORY;
    if (figures)
        TRY(job_print_json(job, figures));
    return status;
}

// No budget would help a model that cannot be trained, so this comes before any refusal.
static tly_status check_learning(const struct job *job) {
    TRY(session_check_kernels(job->session));
    const struct plan *plan = session_plan(job->session);
    bool learns = false;
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++)
        learns |= each->kind == INSTRUCTION_UPDATE || each->kind == INSTRUCTION_SLICED_UPDATE;
    if (!learns)
        job_warn(job, "nothing can learn: the loss depends on no parameter that is not frozen");
    return TLY_OK;
}

tly_status job_start(struct job *job) {
    TRY(job_check_weights(job));
    if (job->mode == TLY_TRAIN && job->datasets[0]->class_names && job_model_classes(job) == 1 &&
        job->datasets[0]->classes == 1)
        return FAIL(TLY_INVALID, "%s: has one class, and a classifier needs at least two%s",
                    job->options.data,
                    job->label_kind == LABEL_MASK ? "; a mask's transparency is not read" : "");
    job->runs = true;
    TRY(job_agree_on_machine(job));
    tly_status status = job_plan(job);
    if (job_has_plan(job) && job->mode == TLY_TRAIN)
        TRY(check_learning(job));
    if (status != TLY_OK)
        return status == TLY_NO_MEMORY ? refuse(job) : status;
    job_note_fitting(job);
    const struct plan *plan = session_plan(job->session);
    if (plan->recomputed_flops > 2 * plan->flops && job->mode == TLY_TRAIN)
        job_note(job,
                 "The budget costs %.0f%% extra FLOPs; `plan` with the same options says what "
                 "would cost less.",
                 100 * plan->recomputed_flops / plan->flops);
    TRY(job_check_data(job));
    TRY(job_load_weights(job));
    TRY(job_agree_on_run(job));
    TRY(job_list_held_out(job));
    TRY(job_reserve_outputs(job));
    if (job->detects && !(job->found = calloc(1, sizeof *job->found)))
        return OUT_OF_MEMORY();
    if (job->options.jitter > 0)
        TRY(work_buffer_reserve(job->datasets[0]->row_bytes, &job->jitter_buffer));
    TRY(work_buffer_reserve(turning_bytes(job), &job->turning_buffer));
    return loader_open(&job->loading, job->footprint.loader_bytes, &job->loader);
}

tly_status job_close_session(struct job *job) {
    tly_session *session = job->session;
    job->session = NULL;
    return tly_session_close(session);
}

tly_status job_close(struct job *job, tly_status status) {
    struct failure failure = failure_keep(status);
    tly_status closed = job_close_session(job);
    loader_close(job->loader);
    work_buffer_release(&job->output_buffer);
    work_buffer_release(&job->jitter_buffer);
    work_buffer_release(&job->turning_buffer);
    for (int index = MOST_ORDERS - 1; index >= 0; index--) {
        order_release(&job->loading.orders[index]);
        dataset_close(job->datasets[index]);
    }
    if (job->bans_huge_pages)
        huge_pages_forbid(false);
    free(job->bag_ends);
    free(job->mask_classes);
    json_decref(job->remembered);
    free(job->class_names);
    free(job->found);
    json_decref(job->stored_names);
    for (const struct job_option *each = job_options; each->uses; each++)
        if (each->uses & SHAPES && json_object_get(job->recalled, each->row.name))
            *(const char **)((char *)&job->options + each->row.offset) = NULL;
    json_decref(job->recalled);
    tly_graph_free(job->graph);
    *job = (struct job){job->news,  job->results,           job->notes, job->json, job->host,
                        job->ranks, .options = job->options};
    return status == TLY_OK ? closed : failure_restore(&failure);
}
