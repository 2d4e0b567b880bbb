#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/output.h"
#include "base/utf8.h"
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

// An update can overflow one step before the loss shows it; that must not replace a good file.
static tly_status check_finite(tly_session *session, const struct checkpoint_entry *entry,
                               const char *path) {
    float *values;
    TRY(session_variable(session, entry->node, entry->index, entry->role, &values));
    bool finite = true;
    for (int64_t i = 0, size = parameter_size(entry->parameter); i < size; i++)
        finite &= isfinite(values[i]) != 0;
    return finite ? TLY_OK
                  : FAIL(TLY_FAILED, "%s: not saved, since %s is not finite", path, entry->name);
}

static tly_status write_values(tly_session *session, const struct checkpoint_entry *entry,
                               FILE *stream, const char *path) {
    float *values, run[RUN_VALUES];
    TRY(session_variable(session, entry->node, entry->index, entry->role, &values));
    struct file_order order = file_order_begin(entry->parameter);
    for (int64_t left = parameter_size(entry->parameter); left > 0; left -= RUN_VALUES) {
        int64_t count = size_min(left, RUN_VALUES);
        file_order_gather(&order, values, run, count);
        if (fwrite(run, sizeof *run, (size_t)count, stream) != (size_t)count)
            return FAIL(TLY_FAILED, "%s: cannot write: %s", path, strerror(errno));
    }
    return TLY_OK;
}

tly_status checkpoint_write_weight(tly_session *session, tly_node node, int parameter, FILE *stream,
                                   const char *path) {
    struct checkpoint_entry entry = {
        .node = node,
        .index = parameter,
        .parameter = &session_graph(session)->nodes[node]->parameters[parameter]};
    return write_values(session, &entry, stream, path);
}

struct saving {
    tly_session *session;
    bool bare;               // no slots, no history, and nothing that would let a run resume
    struct hash_set trained; // borrowed
    struct checkpoint_entry *entries;
    int count;
};

static tly_status write_header(const struct saving *saving, FILE *stream, const char *path) {
    struct stored_tensor *tensors = calloc((size_t)saving->count + 1, sizeof *tensors);
    if (!tensors)
        return OUT_OF_MEMORY();
    for (int i = 0; i < saving->count; i++) {
        const struct parameter *parameter = saving->entries[i].parameter;
        tensors[i] = (struct stored_tensor){
            .name = saving->entries[i].name, .type = STORED_F32, .rank = parameter->rank};
        memcpy(tensors[i].shape, parameter->shape, sizeof parameter->shape);
    }
    int count = saving->count;
    if (saving->trained.count > 0)
        tensors[count++] =
            (struct stored_tensor){HISTORY_TENSOR, STORED_U8, 2,
                                   .shape = {(int64_t)saving->trained.count, sizeof(uint64_t)}};
    json_t *metadata = NULL;
    tly_status status = checkpoint_describe(saving->session, saving->bare, &metadata);
    bool is_unknown = session_graph(saving->session)->normalization_unknown;
    if (status == TLY_OK)
        status = metadata_set(metadata, "producer_version", TLY_VERSION);
    if (status == TLY_OK)
        status = metadata_set(metadata, NORMALIZATION_KEY, is_unknown ? "unknown" : NULL);
    for (int i = 0; status == TLY_OK && i < saving->count; i++)
        status = checkpoint_describe_slot(saving->session, &saving->entries[i], metadata);
    if (status == TLY_OK)
        status = safetensors_write_header(stream, path, tensors, count, metadata);
    json_decref(metadata);
    free(tensors);
    return status;
}

static tly_status write_checkpoint(void *context, FILE *stream, const char *path) {
    const struct saving *saving = context;
    TRY(write_header(saving, stream, path));
    for (int i = 0; i < saving->count; i++)
        TRY(write_values(saving->session, &saving->entries[i], stream, path));
    if (saving->trained.count > 0)
        fwrite(saving->trained.hashes, sizeof(uint64_t), saving->trained.count, stream);
    return TLY_OK;
}

static tly_status write_darknet(void *context, FILE *stream, const char *path) {
    return darknet_save_weights(((const struct saving *)context)->session, stream, path);
}

// What another run saved is kept. With `overwrite` it is not, unless these weights came from it.
static tly_status write_file(struct saving *saving, const char *path, char earlier[PATH_MAX]) {
    struct provenance *provenance = session_provenance(saving->session);
    file_writer *writer = names_darknet_weights(path) ? write_darknet : write_checkpoint;
    uint64_t identity = output_identity(path);
    bool replaces =
        hash_set_has(&provenance->own_files, identity) ||
        (session_settings(saving->session)->overwrite && identity != provenance->source);
    TRY(hash_set_reserve(&provenance->own_files, 1));
    TRY(replaces ? atomic_file_write(path, writer, saving)
                 : output_write_keeping(path, writer, saving, earlier));
    return hash_set_add(&provenance->own_files, &(uint64_t){output_identity(path)}, 1);
}

// Every weight is saved, even one that no run has touched yet, but only the slots that exist.
static tly_status save(struct saving *saving, const char *path, char earlier[PATH_MAX]) {
    int kept = 0;
    for (int i = 0; i < saving->count; i++) {
        const struct checkpoint_entry *entry = &saving->entries[i];
        if (saving->bare && entry->parameter->implied)
            continue;
        if (entry->role == ROLE_WEIGHT)
            TRY(check_finite(saving->session, entry, path));
        if (entry->role == ROLE_WEIGHT ||
            (!saving->bare &&
             session_has_variable(saving->session, entry->node, entry->index, entry->role)))
            saving->entries[kept++] = *entry;
    }
    saving->count = kept;
    return write_file(saving, path, earlier);
}

static tly_status save_session(tly_session *session, const char *path, bool bare,
                               char earlier[PATH_MAX]) {
    *earlier = '\0';
    if (graph_needs_classes(session_graph(session)))
        return FAIL(TLY_INVALID, "%s: not saved, since 'dense classes' has no size yet", path);
    if (session_check_whole(session) != TLY_OK)
        return FAIL(TLY_FAILED, "%s: not saved, since %s", path, tly_error());
    TRY(checkpoint_check_names(session_graph(session), path));
    struct saving saving = {.session = session, .bare = bare};
    if (!bare) {
        hash_set_sort(&session_provenance(session)->trained);
        saving.trained = session_provenance(session)->trained;
    }
    TRY(checkpoint_entries(session_graph(session), &saving.entries, &saving.count));
    tly_status status = save(&saving, path, earlier);
    free(saving.entries);
    return status;
}

tly_status checkpoint_save(tly_session *session, const char *path, char earlier[PATH_MAX]) {
    return save_session(session, path, false, earlier);
}

tly_status tly_session_save(tly_session *session, const char *path) {
    char earlier[PATH_MAX];
    if (!session || !path)
        return FAIL(TLY_INVALID, "saving takes a session and a path");
    TRY(output_check(path, OUTPUT_WEIGHTS, session_settings(session)->overwrite, NULL));
    return save_session(session, path, false, earlier);
}

tly_status checkpoint_save_weights(tly_session *session, const char *path, char earlier[PATH_MAX]) {
    return save_session(session, path, true, earlier);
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
