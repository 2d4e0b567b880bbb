// The weights that a job starts from.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "job/job.h"

static const char *given_weights(const struct job *job) {
    return job->options.resume ? job->options.resume : job->options.weights;
}

const char *job_weights_path(const struct job *job) {
    return given_weights(job) || !names_onnx(job->options.model) ? given_weights(job)
                                                                 : job->options.model;
}

tly_status job_check_weights(const struct job *job) {
    const struct options *options = &job->options;
    if (job->mode != TLY_INFER || options->weights)
        return TLY_OK;
    if (names_onnx(options->model))
        return options->head
                   ? FAIL(TLY_INVALID,
                          "--head makes a layer that is not trained, so it needs --weights FILE")
                   : TLY_OK;
    if (graph_parameter_count(job->graph) > 0)
        return FAIL(TLY_INVALID, "%s has parameters, so it needs --weights FILE", options->model);
    return TLY_OK;
}

static void note_left_out(const struct job *job, struct left_out *left_out) {
    if (left_out->count == 0)
        return;
    if (left_out->wanted > 0)
        job_note(job, "%s: loaded %d of the model's %d tensors, with %.1f%% of its values.",
                 job->options.weights, left_out->loaded, left_out->wanted,
                 100 * left_out->loaded_share);
    job_note(job, "%s: left out %d tensor%s:", job->options.weights, left_out->count,
             plural(left_out->count));
    for (char *rest = left_out->lines; rest && *rest;)
        job_note(job, "  %s", strsep(&rest, "\n"));
}

static tly_status load_given(struct job *job, bool has_own) {
    const struct options *options = &job->options;
    struct left_out left_out;
    // A head that the file's own options made is as much its own as the rest.
    bool afresh =
        options->head && job->mode == TLY_TRAIN && !json_object_get(job->recalled, "head");
    char how[64];
    snprintf(how, sizeof how, "partial=%d spare=%d head=%d", options->partial,
             options->until != NULL, !afresh);
    TRY(checkpoint_load(job->session, given_weights(job), options->resume ? "resume=yes" : how,
                        &left_out));
    if (job->mode == TLY_INFER && *left_out.other_model && !options->until)
        job_warn(job, "%s: %s", options->weights, left_out.other_model);
    if (afresh && !options->resume)
        job_note(job, "--head starts the head afresh; the other layers start from %s.",
                 options->weights);
    note_left_out(job, &left_out);
    if (left_out.frozen_count > 0 && !has_own)
        return FAIL(TLY_INVALID,
                    "%s has no weights for %s%s, which would stay frozen at random values; rename "
                    "the file's tensors, or freeze only what is loaded",
                    options->weights, left_out.first_frozen,
                    left_out.frozen_count > 1 ? " and other frozen layers" : "");
    return TLY_OK;
}

tly_status job_load_weights(struct job *job) {
    const struct options *options = &job->options;
    // An ONNX model's own weights lie under those that --partial takes.
    bool has_own = names_onnx(options->model) && (!given_weights(job) || options->partial);
    if (has_own)
        TRY(tly_session_load(job->session, job->graph->path,
                             options->head ? "spare=yes head=no" : NULL));
    return given_weights(job) ? load_given(job, has_own) : TLY_OK;
}

// Weights that go on alone still need the options that shaped their model.
static tly_status store_shaping(const struct job *job, json_t *metadata) {
    struct short_text room;
    for (const struct job_option *each = job_options; each->uses; each++) {
        const char *text =
            each->uses & SHAPES ? option_text(&each->row, &job->options, &room) : NULL;
        if (text && json_object_set_new(metadata, each->row.name, json_name(text)) != 0)
            return OUT_OF_MEMORY();
    }
    return TLY_OK;
}

tly_status job_store_origin(const struct job *job, bool with_shaping) {
    json_t *metadata = session_metadata(job->session);
    TRY(job_store_classes(job, metadata));
    return with_shaping ? store_shaping(job, metadata) : TLY_OK;
}
