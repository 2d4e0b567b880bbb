#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/output.h"
#include "base/text.h"
#include "formats/checkpoint.h"
#include "formats/checkpoint/contents.h"
#include "formats/darknet.h"
#include "formats/onnx.h"
#include "ops/file_order.h"

// A checkpoint's header is JSON, and holds every layer's name.
tly_status checkpoint_check_names(const tly_graph *graph, const char *path) {
    for (tly_node index = 0; index < graph->node_count && !names_darknet_weights(path); index++) {
        const struct node *node = graph->nodes[index];
        const char *rest = node->name;
        while (*rest && utf8_character_length(rest))
            rest += utf8_character_length(rest);
        if (!*rest)
            continue;
        error_set("the name that begins '%.*s' is not UTF-8, so %s cannot hold it",
                  (int)(rest - node->name), node->name, path);
        if (graph->path && node->line > 0)
            error_set("%s:%d: %s; save the model as UTF-8", graph->path, node->line, tly_error());
        return TLY_INVALID;
    }
    return TLY_OK;
}

tly_status checkpoint_try_path(const char *path, const tly_graph *graph) {
    if (names_onnx(path))
        return FAIL(
            TLY_INVALID,
            "%s: a checkpoint is no ONNX file; save it as NAME.safetensors, and `convert` that",
            path);
    if (names_darknet_weights(path))
        TRY(darknet_check_savable(graph));
    TRY(checkpoint_check_names(graph, path));
    return atomic_file_try(path);
}

static tly_status write_values(const float *values, const struct parameter *parameter, FILE *stream,
                               const char *path) {
    float run[RUN_VALUES];
    struct file_order order = file_order_begin(parameter);
    for (int64_t left = parameter_size(parameter); left > 0; left -= RUN_VALUES) {
        int64_t count = size_min(left, RUN_VALUES);
        file_order_gather(&order, values, run, count);
        if (fwrite(run, sizeof *run, (size_t)count, stream) != (size_t)count)
            return FAIL(TLY_FAILED, "%s: cannot write: %s", path, strerror(errno));
    }
    return TLY_OK;
}

tly_status checkpoint_write_weight(tly_session *session, tly_node node, int parameter, FILE *stream,
                                   const char *path) {
    float *values;
    TRY(session_variable(session, node, parameter, ROLE_WEIGHT, &values));
    return write_values(values, &session_graph(session)->nodes[node]->parameters[parameter], stream,
                        path);
}

struct contents {
    tly_session *session;
    struct checkpoint_entry *entries;
    int count;
    struct stored_tensor *tensors; // the entries, and then the history
    struct hash_set history;       // borrowed
    json_t *metadata;
};

static tly_status write_safetensors(void *context, FILE *stream, const char *path) {
    const struct contents *contents = context;
    int64_t hashes = (int64_t)contents->history.count;
    contents->tensors[contents->count] =
        (struct stored_tensor){HISTORY_TENSOR, STORED_U8, 2, .shape = {hashes, sizeof(uint64_t)}};
    TRY(safetensors_write_header(stream, path, contents->tensors, contents->count + (hashes > 0),
                                 contents->metadata));
    for (const struct checkpoint_entry *entry = contents->entries;
         entry < contents->entries + contents->count; entry++) {
        float *values;
        TRY(session_variable(contents->session, entry->node, entry->index, entry->role, &values));
        TRY(write_values(values, entry->parameter, stream, path));
    }
    if (hashes > 0)
        fwrite(contents->history.hashes, sizeof(uint64_t), (size_t)hashes, stream);
    return TLY_OK;
}

static tly_status write_darknet(void *context, FILE *stream, const char *path) {
    return darknet_save_weights(((const struct contents *)context)->session, stream, path);
}

static tly_status add_progress(struct contents *contents) {
    struct provenance *provenance = session_provenance(contents->session);
    hash_set_sort(&provenance->trained);
    contents->history = provenance->trained;
    int64_t step;
    TRY(tly_session_statistic(contents->session, "step", &step));
    TRY(metadata_set(contents->metadata, "format_version", text_of_integer(FORMAT_VERSION).text));
    TRY(metadata_set(contents->metadata, "step", text_of_integer(step).text));
    TRY(metadata_set(contents->metadata, "history",
                     provenance->incomplete ? "incomplete" : "complete"));
    return metadata_take(contents->metadata, "model",
                         printed_text(checkpoint_describe_model, session_graph(contents->session)));
}

static tly_status add_entry(struct contents *contents, struct checkpoint_entry entry,
                            const char *path) {
    float *values;
    TRY(session_variable(contents->session, entry.node, entry.index, entry.role, &values));
    // An update can overflow one step before the loss shows it; that must not replace a good file.
    bool finite = true;
    for (int64_t i = 0, size = parameter_size(entry.parameter); i < size; i++)
        finite &= isfinite(values[i]) != 0;
    if (!finite)
        return FAIL(TLY_FAILED, "%s: not saved, since %s is not finite", path, entry.name.text);
    int64_t missed = *session_missed_updates(contents->session, entry.node, entry.index);
    if (entry.role == ROLE_ADAM_M && missed > 0)
        TRY(metadata_set(contents->metadata, checkpoint_missed_key(&entry).text,
                         text_of_integer(missed).text));
    contents->entries[contents->count] = entry;
    contents->tensors[contents->count] = checkpoint_tensor(&contents->entries[contents->count]);
    contents->count++;
    return TLY_OK;
}

// Every weight is saved, even one that no run has touched yet, but only the slots that exist.
static tly_status list_contents(struct contents *contents, const char *path, bool bare) {
    tly_session *session = contents->session;
    const tly_graph *graph = session_graph(session);
    int count;
    TRY(checkpoint_entries(graph, &contents->entries, &count));
    contents->tensors = calloc((size_t)count + 1, sizeof *contents->tensors);
    contents->metadata = json_pack("{sn}", "producer"); // first, where output_check looks for it
    if (!contents->tensors ||
        json_object_update(contents->metadata, session_metadata(session)) != 0)
        return OUT_OF_MEMORY();
    TRY(metadata_set(contents->metadata, "producer", bare ? PRODUCER_OF_BARE_WEIGHTS : PRODUCER));
    TRY(bare ? TLY_OK : add_progress(contents));
    TRY(metadata_set(contents->metadata, "producer_version", TLY_VERSION));
    TRY(metadata_set(contents->metadata, NORMALIZATION_KEY,
                     graph->normalization_unknown ? "unknown" : NULL));
    for (int index = 0; index < count; index++) {
        struct checkpoint_entry entry = contents->entries[index];
        bool has_slot = !bare && session_has_variable(session, entry.node, entry.index, entry.role);
        if (!entry.parameter->implied && (entry.role == ROLE_WEIGHT || has_slot))
            TRY(add_entry(contents, entry, path));
    }
    return TLY_OK;
}

// What another run saved is kept. With `overwrite` it is not, unless these weights came from it.
static tly_status write_contents(struct contents *contents, const char *path,
                                 char earlier[PATH_MAX]) {
    struct provenance *provenance = session_provenance(contents->session);
    uint64_t identity = output_identity(path);
    bool replaces =
        hash_set_has(&provenance->own_files, identity) ||
        (session_settings(contents->session)->overwrite && identity != provenance->source);
    TRY(hash_set_reserve(&provenance->own_files, 1));
    TRY(output_write(path, names_darknet_weights(path) ? write_darknet : write_safetensors,
                     contents, !replaces, earlier));
    return hash_set_add(&provenance->own_files, &(uint64_t){output_identity(path)}, 1);
}

tly_status checkpoint_save(tly_session *session, const char *path, bool bare,
                           char earlier[PATH_MAX]) {
    if (graph_needs_classes(session_graph(session)))
        return FAIL(TLY_INVALID, "%s: not saved, since 'dense classes' has no size yet", path);
    if (session_check_whole(session) != TLY_OK)
        return FAIL(TLY_FAILED, "%s: not saved, since %s", path, tly_error());
    TRY(checkpoint_check_names(session_graph(session), path));
    struct contents contents = {.session = session};
    tly_status status = list_contents(&contents, path, bare);
    if (status == TLY_OK)
        status = write_contents(&contents, path, earlier);
    json_decref(contents.metadata);
    free(contents.tensors);
    free(contents.entries);
    return status;
}

tly_status tly_session_save(tly_session *session, const char *path) {
    char earlier[PATH_MAX];
    if (!session || !path)
        return FAIL(TLY_INVALID, "saving takes a session and a path");
    TRY(output_check(path, OUTPUT_WEIGHTS, session_settings(session)->overwrite, NULL));
    return checkpoint_save(session, path, false, earlier);
}
