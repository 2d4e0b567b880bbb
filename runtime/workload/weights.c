// The weights that a run starts from, and the settings that come with them.
#include <string.h>

#include "base/error.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "workload/workload.h"

const char *weights_stored_text(const struct workload *work, const char *key) {
    return json_string_value(json_object_get(work->weights.metadata, key));
}

// A stored setting applies unless the user has given one. It then points into the metadata.
static tly_status apply_stored(struct workload *work, const struct setting *row) {
    const char *text = weights_stored_text(work, row->name);
    struct short_text buffer;
    if (!text || setting_text(row, &work->settings, &buffer))
        return TLY_OK;
    if (setting_read(row, NONE, text, &work->settings) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s: %s", work->weights.name, row->name, tly_error());
    if (work->settings.mode == TLY_TRAIN && work->settings.weights)
        console_note(work->console, "Taking --%s %s from %s.", row->name, text, work->weights.name);
    return TLY_OK;
}

static tly_status apply_resumed_settings(struct workload *work) {
    struct session_settings *session = &work->settings.session;
    int own_kernels = session->kernels;
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & STORED)
            TRY(apply_stored(work, row));
    if (settings_check_kernels(session) != TLY_OK) // the run began on another machine
        session->kernels = own_kernels;
    return TLY_OK;
}

// Weights that --partial takes from another model bring only how their pictures were normalised.
static tly_status apply_stored_shaping(struct workload *work) {
    bool is_same_model = !work->settings.partial || names_onnx(work->settings.model);
    bool has_own_head = work->settings.head != NOT_GIVEN;
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & SHAPES_MODEL &&
            (is_same_model || strcmp(row->name, "mean") == 0 || strcmp(row->name, "std") == 0))
            TRY(apply_stored(work, row));
    work->weights.has_trained_head = !has_own_head;
    return TLY_OK;
}

tly_status weights_find(struct workload *work) {
    const struct settings *settings = &work->settings;
    struct weights_source *weights = &work->weights;
    if (!settings->resume && !settings->weights && !settings->fresh)
        weights->session = work->borrowed;
    weights->is_given = settings->weights || weights->session;
    weights->name = settings->resume              ? settings->resume
                    : settings->weights           ? settings->weights
                    : weights->session            ? "the session"
                    : names_onnx(settings->model) ? settings->model
                                                  : NULL;
    if (weights->session) {
        weights->metadata = json_deep_copy(session_metadata(weights->session));
    } else if (weights->name) {
        work->model.header_bytes = checkpoint_header_bytes(weights->name);
        TRY(checkpoint_metadata(weights->name, &weights->metadata));
    } else {
        weights->metadata = json_object();
    }
    if (!weights->metadata)
        return OUT_OF_MEMORY();
    if (settings->resume)
        return apply_resumed_settings(work);
    // Another program's file may mean something else by the same keys.
    return weights->session || (settings->weights && checkpoint_is_ours(weights->metadata))
               ? apply_stored_shaping(work)
               : TLY_OK;
}

tly_status weights_require(const struct workload *work) {
    if (work->weights.is_given)
        return TLY_OK;
    if (work->weights.name && work->settings.head != NOT_GIVEN)
        return FAIL(TLY_INVALID,
                    "--head makes a layer that is not trained, so it needs --weights FILE");
    if (!work->weights.name && graph_parameter_count(work->model.graph) > 0)
        return FAIL(TLY_INVALID, "%s has parameters, so it needs --weights FILE",
                    work->settings.model);
    return TLY_OK;
}

static void note_left_out(const struct workload *work, struct left_out *left_out) {
    const char *name = work->weights.name;
    if (left_out->count == 0)
        return;
    if (left_out->wanted > 0)
        console_note(work->console,
                     "%s: loaded %d of the model's %d tensors, with %.1f%% of its values.", name,
                     left_out->loaded, left_out->wanted, 100 * left_out->loaded_share);
    console_note(work->console, "%s: left out %d tensor%s:", name, left_out->count,
                 plural(left_out->count));
    for (char *rest = left_out->lines; rest && *rest;)
        console_note(work->console, "  %s", strsep(&rest, "\n"));
}

static tly_status load_given(const struct workload *work, tly_session *session,
                             bool has_own_weights) {
    const struct settings *settings = &work->settings;
    const struct weights_source *weights = &work->weights;
    bool has_new_head =
        settings->head != NOT_GIVEN && settings->mode == TLY_TRAIN && !weights->has_trained_head;
    struct load_options options = {.partial = settings->partial,
                                   .spare = settings->until ||
                                            (has_new_head && settings->head == HEAD_ATTENTION),
                                   .head = !has_new_head};
    struct left_out left_out;
    TRY(weights->session ? checkpoint_load_session(session, weights->session, options, &left_out)
                         : checkpoint_load(session, weights->name, options, &left_out));
    bool has_new_scale = settings->mean != weights_stored_text(work, "mean") ||
                         settings->deviation != weights_stored_text(work, "std") ||
                         weights_stored_text(work, NORMALIZATION_KEY);
    tly_status status =
        settings->mode == TLY_INFER && !settings->until && !weights->session
            ? checkpoint_compare_layers(weights->metadata, work->model.graph, has_new_scale)
            : TLY_OK;
    if (status != TLY_OK)
        return FAIL(status,
                    "%s: %s. To use its weights in this model all the same, take them out with "
                    "`tensortally convert`, from the model that they were trained in",
                    weights->name, tly_error());
    if (has_new_head)
        console_note(work->console,
                     "--head starts the head afresh; the other layers start from %s.",
                     weights->name);
    note_left_out(work, &left_out);
    if (left_out.frozen_count > 0 && !has_own_weights)
        return FAIL(TLY_INVALID,
                    "%s has no weights for %s%s, which would stay frozen at random values; rename "
                    "the file's tensors, or freeze only what is loaded",
                    weights->name, left_out.first_frozen,
                    left_out.frozen_count > 1 ? " and other frozen layers" : "");
    return TLY_OK;
}

tly_status weights_load(const struct workload *work, tly_session *session) {
    const struct settings *settings = &work->settings;
    struct left_out left_out;
    if (settings->resume)
        return checkpoint_load(session, settings->resume,
                               (struct load_options){.resume = true, .head = true}, &left_out);
    // An ONNX model's own weights lie under those that --partial takes.
    bool has_own_weights =
        names_onnx(settings->model) && (!work->weights.is_given || settings->partial);
    bool has_new_head = settings->head != NOT_GIVEN;
    if (has_own_weights)
        TRY(checkpoint_load(session, work->model.graph->path,
                            (struct load_options){.spare = has_new_head, .head = !has_new_head},
                            &left_out));
    return work->weights.is_given ? load_given(work, session, has_own_weights) : TLY_OK;
}

tly_status weights_store_settings(const struct settings *settings, unsigned uses,
                                  json_t *metadata) {
    for (const struct setting *row = setting_table; row->uses; row++) {
        struct short_text buffer;
        if (row->uses & uses)
            TRY(metadata_set(metadata, row->name, setting_text(row, settings, &buffer)));
    }
    return TLY_OK;
}

tly_status weights_store_origin(const struct workload *work, json_t *metadata) {
    TRY(names_store(work, metadata));
    return weights_store_settings(&work->settings, SHAPES_MODEL, metadata);
}
