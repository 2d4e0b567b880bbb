#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "base/output.h"
#include "formats/checkpoint.h"
#include "formats/checkpoint/contents.h"
#include "formats/darknet.h"
#include "formats/onnx.h"
#include "graph/graph.h"
#include "ops/dense.h"
#include "ops/file_order.h"

// Whatever the weights come from, `file` lists them.
struct loading {
    tly_session *session;
    struct load_options options;
    struct left_out *left_out;
    struct safetensors file;
    struct onnx_weights *onnx; // if they are an ONNX file's
    tly_session *source;       // if they are a session's
    struct checkpoint_entry *source_entries;
    struct checkpoint_entry *entries;
    int count;
    bool *claimed; // for each of the file's tensors
};

// ---- Files ----

enum format { SAFETENSORS, ONNX, DARKNET };

// The contents come first: a checkpoint may have been saved under any name, and Darknet's backbones
// have names such as darknet19.conv.23.
static enum format format_of(const char *path) {
    uint32_t words[3];
    output_read_start(path, words, sizeof words);
    bool has_header = safetensors_header_bytes(words);
    if (names_onnx(path))
        return has_header && words[1] == 0 ? SAFETENSORS : ONNX;
    return !has_header && (names_darknet_weights(path) || starts_as_darknet(words)) ? DARKNET
                                                                                    : SAFETENSORS;
}

static tly_status open_safetensors(const char *path, struct safetensors *file) {
    TRY(safetensors_open(path, file));
    int64_t version;
    const char *text = metadata_text(file->metadata, "format_version");
    if (checkpoint_is_whole(file->metadata) &&
        (!text_to_integer(text, &version) || version > FORMAT_VERSION))
        return FAIL(TLY_INVALID,
                    "%s: this checkpoint has format version '%.20s', but tensortally %s reads "
                    "version %d",
                    path, text, TLY_VERSION, FORMAT_VERSION);
    return TLY_OK;
}

static tly_status open_file(struct loading *loading, const tly_graph *graph, const char *path) {
    if (format_of(path) != ONNX)
        return open_safetensors(path, &loading->file);
    const struct node *input = graph_first(graph, "input");
    struct model_request request = {.until = same_file(path, graph->path) ? graph->until : NULL};
    if (input)
        request.size = (struct pair){input->shape.height, input->shape.width};
    return onnx_open_weights(path, request, &loading->onnx, &loading->file);
}

// Lists the source's weights as a file would hold them.
static tly_status open_source(struct loading *loading) {
    struct safetensors *file = &loading->file;
    int count;
    TRY(checkpoint_entries(session_graph(loading->source), &loading->source_entries, &count));
    file->path = strdup("the session");
    file->descriptor = -1;
    file->tensors = calloc((size_t)count + 1, sizeof *file->tensors);
    if (!file->path || !file->tensors)
        return OUT_OF_MEMORY();
    for (const struct checkpoint_entry *entry = loading->source_entries;
         entry < loading->source_entries + count && entry->role == ROLE_WEIGHT; entry++) {
        int64_t *index =
            map_insert(&file->indices, text_key(entry->name.text), sizeof *index, NULL);
        if (!index)
            return OUT_OF_MEMORY();
        *index = file->tensor_count++;
        file->tensors[*index] = checkpoint_tensor(entry);
    }
    return TLY_OK;
}

static tly_status finish(struct loading *loading, tly_status status) {
    free(loading->claimed);
    free(loading->entries);
    free(loading->source_entries);
    if (loading->onnx)
        onnx_close_weights(loading->onnx);
    else
        safetensors_close(&loading->file);
    return status;
}

// ---- Matching tensors by name ----

// Notes why something is left out. Lines that do not fit are only counted.
static void leave_out(struct left_out *left_out, const char *name, const char *reason) {
    size_t used = strlen(left_out->lines), space = sizeof left_out->lines - used;
    if (left_out->count++ >= MOST_LEFT_OUT_LINES ||
        (size_t)snprintf(left_out->lines + used, space, "%.150s %s\n", name, reason) >= space)
        left_out->lines[used] = '\0';
}

static bool same_shape(const struct stored_tensor *stored, const struct parameter *wanted) {
    return stored->rank == wanted->rank &&
           memcmp(stored->shape, wanted->shape, (size_t)wanted->rank * sizeof *wanted->shape) == 0;
}

// Of the tensors that nothing has claimed, the one of that shape whose name starts and ends most
// like the entry's.
static const char *nearest_name(const struct loading *loading,
                                const struct checkpoint_entry *entry) {
    const char *nearest = NULL, *name = entry->name.text;
    size_t best = 0, length = strlen(name);
    for (int64_t i = 0; i < loading->file.tensor_count; i++) {
        const char *other = loading->file.tensors[i].name;
        size_t start = 0, end = 0, other_length = strlen(other);
        while (name[start] && name[start] == other[start])
            start++;
        while (end < length && end < other_length &&
               name[length - end - 1] == other[other_length - end - 1])
            end++;
        if (!loading->claimed[i] && same_shape(&loading->file.tensors[i], entry->parameter) &&
            (!nearest || start + end > best))
            nearest = other, best = start + end;
    }
    return nearest;
}

static bool is_passed_over(const struct loading *loading, tly_node node) {
    const struct node *layer = session_graph(loading->session)->nodes[node];
    return !loading->options.head &&
           (layer->needs_classes || strcmp(layer->name, ATTENTION_HEAD_NAME) == 0);
}

static void match_entry(struct loading *loading, struct checkpoint_entry *entry) {
    const struct parameter *wanted = entry->parameter;
    const struct stored_tensor *stored = entry->stored;
    char reason[2 * sizeof(struct short_text) + 64];
    entry->stored = NULL;
    if (is_passed_over(loading, entry->node) ||
        (!stored && (entry->role != ROLE_WEIGHT || wanted->implied)))
        return;
    if (!stored) {
        const char *nearest =
            loading->left_out->count < MOST_LEFT_OUT_LINES ? nearest_name(loading, entry) : NULL;
        snprintf(reason, sizeof reason, "is missing from the file%s%.100s",
                 nearest ? "; the nearest of its shape is " : "", nearest ? nearest : "");
        leave_out(loading->left_out, entry->name.text, reason);
        return;
    }
    bool frozen = session_graph(loading->session)->nodes[entry->node]->frozen;
    if (entry->role != ROLE_WEIGHT &&
        (!loading->options.resume || frozen)) // no plan has memory for it
        return;
    if (!same_shape(stored, wanted)) {
        snprintf(reason, sizeof reason, "has shape %s in the file, but the model needs %s",
                 stored_shape_text(stored->rank, stored->shape).text,
                 stored_shape_text(wanted->rank, wanted->shape).text);
        leave_out(loading->left_out, entry->name.text, reason);
    } else if (!stored_type_is_float(stored->type)) {
        snprintf(reason, sizeof reason, "is %s in the file, not F32, F64, F16 or BF16",
                 stored_type_name(stored->type));
        leave_out(loading->left_out, entry->name.text, reason);
    } else {
        entry->stored = stored;
    }
}

// PyTorch's batch counters mean nothing here, and nor do the slots of a layer that is left over.
static bool is_ignored(const char *name) {
    const char *ending = strrchr(name, '.');
    for (enum role role = ROLE_WEIGHT + 1; ending && role < ROLE_COUNT; role++)
        if (strcmp(ending, role_suffixes[role]) == 0)
            return true;
    return strcmp(name, HISTORY_TENSOR) == 0 ||
           (ending && strcmp(ending, ".num_batches_tracked") == 0);
}

static void note_unloaded(const struct loading *loading, tly_node handle) {
    const struct node *node = session_graph(loading->session)->nodes[handle];
    struct left_out *left_out = loading->left_out;
    if (node->frozen && !is_passed_over(loading, handle) && left_out->first_frozen != node->name &&
        left_out->frozen_count++ == 0)
        left_out->first_frozen = node->name;
}

static void count_loaded(const struct loading *loading) {
    struct left_out *left_out = loading->left_out;
    double values = 0;
    for (const struct checkpoint_entry *entry = loading->entries;
         entry < loading->entries + loading->count && entry->role == ROLE_WEIGHT; entry++) {
        if (entry->parameter->implied)
            continue;
        left_out->wanted++;
        left_out->loaded += entry->stored != NULL;
        left_out->loaded_share += entry->stored ? (double)parameter_size(entry->parameter) : 0;
        values += (double)parameter_size(entry->parameter);
        if (!entry->stored)
            note_unloaded(loading, entry->node);
    }
    left_out->loaded_share /= values > 0 ? values : 1;
}

static tly_status match(struct loading *loading) {
    const struct safetensors *file = &loading->file;
    struct left_out *left_out = loading->left_out;
    struct checkpoint_entry *entry, *end = loading->entries + loading->count;
    for (entry = loading->entries; entry < end; entry++)
        if ((entry->stored = safetensors_find(file, entry->name.text)))
            loading->claimed[entry->stored - file->tensors] = true;
    for (entry = loading->entries; entry < end; entry++)
        match_entry(loading, entry);
    count_loaded(loading);
    bool any = left_out->loaded > 0;
    for (int64_t i = 0; i < file->tensor_count && !loading->options.spare; i++)
        if (!loading->claimed[i] && !is_ignored(file->tensors[i].name))
            leave_out(left_out, file->tensors[i].name,
                      "is left over: the model has no such tensor");
    if (left_out->count == 0 || (loading->options.partial && any))
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s: %s the model; %d %s:\n%.*s", file->path,
                any ? "these weights do not fit" : "nothing in this file fits", left_out->count,
                left_out->count == 1 ? "tensor differs" : "tensors differ",
                (int)strlen(left_out->lines) - 1, left_out->lines);
}

// ---- Loading ----

// The two sessions may lay one weight out differently, so it goes through the order of files.
static tly_status copy_values(const struct loading *loading, const struct checkpoint_entry *entry,
                              float *values) {
    const struct checkpoint_entry *from =
        &loading->source_entries[entry->stored - loading->file.tensors];
    float *source, run[RUN_VALUES];
    TRY(session_variable(loading->source, from->node, from->index, ROLE_WEIGHT, &source));
    struct file_order reading = file_order_begin(from->parameter);
    struct file_order writing = file_order_begin(entry->parameter);
    for (int64_t left = entry->stored->count; left > 0; left -= RUN_VALUES) {
        file_order_gather(&reading, source, run, size_min(left, RUN_VALUES));
        file_order_scatter(&writing, values, run, size_min(left, RUN_VALUES));
    }
    return TLY_OK;
}

static tly_status read_values(const struct loading *loading, const struct checkpoint_entry *entry) {
    float *values, run[RUN_VALUES];
    TRY(session_variable(loading->session, entry->node, entry->index, entry->role, &values));
    if (loading->onnx)
        return onnx_read_weight(loading->onnx, entry->stored, entry->parameter, values);
    if (loading->source)
        return copy_values(loading, entry, values);
    const struct node *node = session_graph(loading->session)->nodes[entry->node];
    struct parameter layout = *entry->parameter;
    if (entry->index == 0 && strcmp(node->operation->kind, "dense") == 0 &&
        checkpoint_predates_order(loading->file.metadata))
        layout = dense_weight(layout.suffix, node->input_shapes[0], node->shape.channels);
    struct file_order order = file_order_begin(&layout);
    for (int64_t first = 0; first < entry->stored->count; first += RUN_VALUES) {
        int64_t count = size_min(entry->stored->count - first, RUN_VALUES);
        TRY(safetensors_read_floats(&loading->file, entry->stored, first, count, run));
        file_order_scatter(&order, values, run, count);
    }
    return TLY_OK;
}

// A slot that the checkpoint lacks had never been used, so it must be zeros again.
static tly_status resume_slot(tly_session *session, const struct checkpoint_entry *entry) {
    if (!session_has_variable(session, entry->node, entry->index, entry->role))
        return TLY_OK;
    float *values;
    TRY(session_variable(session, entry->node, entry->index, entry->role, &values));
    if (!entry->stored)
        memset(values, 0, (size_t)parameter_size(entry->parameter) * sizeof *values);
    if (entry->role != ROLE_ADAM_M)
        return TLY_OK;
    struct short_text key = checkpoint_missed_key(entry);
    int64_t *missed = session_missed_updates(session, entry->node, entry->index);
    if (!text_to_integer(metadata_text(session_metadata(session), key.text), missed) || *missed < 0)
        *missed = 0;
    return metadata_set(session_metadata(session), key.text, NULL);
}

static tly_status check_resumable(const struct safetensors *file, const tly_graph *graph) {
    int64_t step;
    if (!checkpoint_is_whole(file->metadata) ||
        !text_to_integer(metadata_text(file->metadata, "step"), &step) || step < 0)
        return FAIL(TLY_INVALID,
                    "%s: cannot resume, since it holds weights but no step or optimizer state; a "
                    "new run can start from them",
                    file->path);
    tly_status status = checkpoint_compare_lines(file->metadata, graph);
    return status == TLY_INVALID
               ? FAIL(status, "%s: cannot resume, since %s", file->path, tly_error())
               : status;
}

// The session keeps its own history too, unless every weight is replaced.
static tly_status load_history(const struct loading *loading) {
    const struct safetensors *file = &loading->file;
    const struct stored_tensor *stored =
        loading->onnx ? NULL : safetensors_find(file, HISTORY_TENSOR);
    struct provenance from = {
        .trained.count = stored ? (size_t)stored_bytes(stored) / sizeof(uint64_t) : 0,
        .incomplete = !checkpoint_is_whole(file->metadata) ||
                      strcmp(metadata_text(file->metadata, "history"), "complete") != 0};
    if (loading->source)
        from = *session_provenance(loading->source);
    struct provenance *to = session_provenance(loading->session);
    int64_t count = (int64_t)from.trained.count;
    TRY(hash_set_reserve(&to->trained, count));
    bool keeps_own = loading->left_out->loaded < loading->left_out->wanted;
    to->trained.count = keeps_own ? to->trained.count : 0;
    to->incomplete = from.incomplete || (keeps_own && to->incomplete);
    if (loading->source || count == 0)
        return hash_set_add(&to->trained, from.trained.hashes, count);
    TRY(file_read_at(file->descriptor, file->path, stored->offset,
                     count * (int64_t)sizeof(uint64_t), to->trained.hashes + to->trained.count));
    to->trained.count += from.trained.count;
    to->trained.unsorted = true;
    return TLY_OK;
}

// Whatever can be refused, memory included, comes before the first weight changes.
static tly_status load_by_name(struct loading *loading) {
    tly_session *session = loading->session;
    bool resumes = loading->options.resume;
    if (resumes)
        TRY(check_resumable(&loading->file, session_graph(session)));
    TRY(checkpoint_entries(session_graph(session), &loading->entries, &loading->count));
    loading->claimed = calloc((size_t)loading->file.tensor_count + 1, sizeof *loading->claimed);
    if (!loading->claimed)
        return OUT_OF_MEMORY();
    TRY(match(loading));
    const struct checkpoint_entry *entry, *end = loading->entries + loading->count;
    float *values;
    for (entry = loading->entries; entry < end; entry++)
        if (entry->stored)
            TRY(session_variable(session, entry->node, entry->index, entry->role, &values));

    TRY(load_history(loading));
    if (resumes && json_object_update(session_metadata(session), loading->file.metadata) != 0)
        return OUT_OF_MEMORY();
    if (resumes)
        TRY(tly_session_set(session, "step", metadata_text(loading->file.metadata, "step")));
    for (entry = loading->entries; entry < end; entry++) {
        if (entry->stored)
            TRY(read_values(loading, entry));
        if (resumes && entry->role != ROLE_WEIGHT)
            TRY(resume_slot(session, entry));
    }
    return TLY_OK;
}

// Darknet's files count the images seen, and have no slots.
static tly_status load_darknet(const struct loading *loading, const char *path) {
    const tly_graph *graph = session_graph(loading->session);
    struct darknet_weights loaded;
    struct darknet_request request = {loading->options.partial,
                                      loading->options.spare || !loading->options.head, 0};
    while (request.end < graph->node_count && !is_passed_over(loading, request.end))
        request.end++;
    TRY(darknet_load_weights(loading->session, path, request, &loaded));
    session_provenance(loading->session)->incomplete = true;
    for (tly_node node = loaded.first_missing; node < graph->node_count; node++) {
        if (graph->nodes[node]->parameter_count == 0 || is_passed_over(loading, node))
            continue;
        leave_out(loading->left_out, graph->nodes[node]->name,
                  node < request.end ? "comes after the file's end" : "comes after the head");
        note_unloaded(loading, node);
    }
    struct short_text step = text_of_integer(loaded.seen / graph->batch);
    return loading->options.resume ? tly_session_set(loading->session, "step", step.text) : TLY_OK;
}

static tly_status read_options(const char *options, struct load_options *result) {
    static const struct attribute table[] = {
        {"resume", ATTRIBUTE_FLAG, offsetof(struct load_options, resume), .fallback = "no"},
        {"partial", ATTRIBUTE_FLAG, offsetof(struct load_options, partial), .fallback = "no"},
        {"spare", ATTRIBUTE_FLAG, offsetof(struct load_options, spare), .fallback = "no"},
        {"head", ATTRIBUTE_FLAG, offsetof(struct load_options, head), .fallback = "yes"},
        {0},
    };
    char text[256];
    if ((size_t)snprintf(text, sizeof text, "%s", options ? options : "") >= sizeof text)
        return FAIL(TLY_INVALID, "the options for loading are over %zu bytes", sizeof text - 1);
    TRY(attributes_read(text, "loading", &(struct attribute_set){table, result}, 1));
    if (result->resume && (result->partial || result->spare || !result->head))
        return FAIL(TLY_INVALID, "a run cannot be resumed from part of a checkpoint");
    return TLY_OK;
}

tly_status checkpoint_load(tly_session *session, const char *path, struct load_options options,
                           struct left_out *left_out) {
    *left_out = (struct left_out){0};
    if (!session || !path)
        return FAIL(TLY_INVALID, "loading takes a session and a path");
    if (graph_needs_classes(session_graph(session)))
        return FAIL(TLY_INVALID, "%s: not loaded, since 'dense classes' has no size yet", path);
    struct loading loading = {.session = session, .options = options, .left_out = left_out};
    struct provenance *provenance = session_provenance(session);
    provenance->source = output_identity(path);
    TRY(hash_set_add(&provenance->own_files, &provenance->source, options.resume));
    if (format_of(path) == DARKNET)
        return load_darknet(&loading, path);
    tly_status status = open_file(&loading, session_graph(session), path);
    return finish(&loading, status == TLY_OK ? load_by_name(&loading) : status);
}

tly_status tly_session_load(tly_session *session, const char *path, const char *options) {
    struct load_options chosen;
    TRY(read_options(options, &chosen));
    return checkpoint_load(session, path, chosen, &(struct left_out){0});
}

tly_status checkpoint_load_session(tly_session *session, tly_session *source,
                                   struct load_options options, struct left_out *left_out) {
    *left_out = (struct left_out){0};
    struct loading loading = {session, options, left_out, .source = source};
    tly_status status = open_source(&loading);
    return finish(&loading, status == TLY_OK ? load_by_name(&loading) : status);
}

// ---- Looking at a file without a session ----

int64_t checkpoint_header_bytes(const char *path) {
    char start[sizeof(uint64_t) + 1];
    output_read_start(path, start, sizeof start);
    int64_t length = safetensors_header_bytes(start);
    return length <= MOST_HEADER_BYTES && format_of(path) == SAFETENSORS ? length : 0;
}

int64_t checkpoint_history_bytes(const char *path) {
    struct safetensors file = {0};
    const struct stored_tensor *stored = NULL;
    if (checkpoint_header_bytes(path) > 0 && safetensors_open(path, &file) == TLY_OK)
        stored = safetensors_find(&file, HISTORY_TENSOR);
    int64_t bytes = stored ? stored_bytes(stored) : 0;
    safetensors_close(&file);
    return bytes;
}

bool checkpoint_keeps_format(const char *path) {
    return format_of(path) == (names_darknet_weights(path) ? DARKNET : SAFETENSORS);
}

tly_status checkpoint_metadata(const char *path, json_t **metadata) {
    struct safetensors file = {0};
    tly_status status = format_of(path) == SAFETENSORS ? open_safetensors(path, &file) : TLY_OK;
    *metadata = file.metadata ? json_incref(file.metadata) : json_object();
    safetensors_close(&file);
    TRY(*metadata ? status : OUT_OF_MEMORY());
    return format_of(path) == ONNX ? onnx_read_metadata(path, *metadata) : TLY_OK;
}

tly_status checkpoint_classes(const char *path, const tly_graph *graph, int64_t *classes) {
    *classes = 0;
    if (format_of(path) == DARKNET || (format_of(path) == ONNX && same_file(path, graph->path)))
        return TLY_OK;
    struct loading loading = {0};
    tly_status status = open_file(&loading, graph, path);
    for (tly_node handle = 0; status == TLY_OK && handle < graph->node_count && *classes == 0;
         handle++) {
        const struct node *node = graph->nodes[handle];
        char name[NAME_SIZE + 8];
        snprintf(name, sizeof name, "%s.weight", node->name);
        const struct stored_tensor *weight =
            node->needs_classes ? safetensors_find(&loading.file, name) : NULL;
        if (weight && weight->rank == node->parameters->rank)
            *classes = weight->shape[strcmp(node->operation->kind, "conv_transpose") == 0];
    }
    return finish(&loading, status);
}
