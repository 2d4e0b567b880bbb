#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "formats/checkpoint/contents.h"
#include "formats/darknet.h"
#include "ops/file_order.h"

struct loading {
    tly_session *session;
    bool resume, partial;
    struct left_out *left_out;
    struct safetensors file;
    struct checkpoint_entry *entries;
    int count;
    bool *claimed; // for each of the file's tensors
};

// A safetensors file opens with its header's length and a brace, and Darknet's with three small
// version numbers. What cannot be read is zeros.
struct opening {
    uint32_t words[3];
};

static struct opening read_opening(const char *path) {
    struct opening opening;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || pread(file, &opening, sizeof opening, 0) != sizeof opening)
        opening = (struct opening){0};
    if (file >= 0)
        close(file);
    return opening;
}

// Darknet's backbones and backups have names such as darknet19.conv.23, so the contents come first.
static bool holds_darknet_weights(const char *path) {
    struct opening opening = read_opening(path);
    const uint32_t *words = opening.words;
    return !safetensors_header_bytes(&opening) &&
           (names_darknet_weights(path) ||
            (words[0] < 10 && words[1] < 10 && words[2] < 10 && (words[0] || words[1])));
}

// Notes why something is left out. Lines that do not fit are only counted.
static void leave_out(struct left_out *left_out, const char *name, const char *reason) {
    size_t used = strlen(left_out->lines), room = sizeof left_out->lines - used;
    if (left_out->count++ >= MOST_LEFT_OUT_LINES ||
        (size_t)snprintf(left_out->lines + used, room, "%.150s %s\n", name, reason) >= room)
        left_out->lines[used] = '\0';
}

static void match_entry(struct loading *loading, struct checkpoint_entry *entry) {
    const struct parameter *wanted = entry->parameter;
    const struct stored_tensor *stored = safetensors_find(&loading->file, entry->name);
    if (!stored) {
        if (entry->role == ROLE_WEIGHT)
            leave_out(loading->left_out, entry->name, "is missing from the file");
        return;
    }
    loading->claimed[stored - loading->file.tensors] = true;
    bool frozen = session_graph(loading->session)->nodes[entry->node]->frozen;
    if (entry->role != ROLE_WEIGHT && (!loading->resume || frozen)) // no plan has room for it
        return;
    char reason[2 * sizeof(struct short_text) + 64];
    if (stored->rank != wanted->rank ||
        memcmp(stored->shape, wanted->shape, (size_t)wanted->rank * sizeof *wanted->shape) != 0) {
        snprintf(reason, sizeof reason, "has shape %s in the file, but the model needs %s",
                 stored_shape_text(stored->rank, stored->shape).text,
                 stored_shape_text(wanted->rank, wanted->shape).text);
        leave_out(loading->left_out, entry->name, reason);
    } else if (!stored_type_is_float(stored->type)) {
        snprintf(reason, sizeof reason, "is %s in the file, not F32, F64, F16 or BF16",
                 stored_type_name(stored->type));
        leave_out(loading->left_out, entry->name, reason);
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
    return ending && strcmp(ending, ".num_batches_tracked") == 0;
}

static tly_status match(struct loading *loading) {
    const struct safetensors *file = &loading->file;
    struct left_out *left_out = loading->left_out;
    bool any = false;
    for (int i = 0; i < loading->count; i++) {
        match_entry(loading, &loading->entries[i]);
        any |= loading->entries[i].stored != NULL;
    }
    for (int64_t i = 0; i < file->tensor_count; i++)
        if (!loading->claimed[i] && !is_ignored(file->tensors[i].name))
            leave_out(left_out, file->tensors[i].name,
                      "is left over: the model has no such tensor");
    if (left_out->count == 0 || (loading->partial && any))
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s: %s the model; %d %s:\n%.*s", file->path,
                any ? "these weights do not fit" : "nothing in this file fits", left_out->count,
                left_out->count == 1 ? "tensor differs" : "tensors differ",
                (int)strlen(left_out->lines) - 1, left_out->lines);
}

static tly_status read_values(const struct loading *loading, const struct checkpoint_entry *entry) {
    float *values, run[RUN_VALUES];
    TRY(session_variable(loading->session, entry->node, entry->index, entry->role, &values));
    struct file_order order = file_order_begin(entry->parameter);
    for (int64_t first = 0; first < entry->stored->count; first += RUN_VALUES) {
        int64_t count = size_min(entry->stored->count - first, RUN_VALUES);
        TRY(safetensors_read_floats(&loading->file, entry->stored, first, count, run));
        file_order_scatter(&order, values, run, count);
    }
    return TLY_OK;
}

// A slot that the checkpoint lacks had never been used, so it must be zeros again.
static tly_status clear_slot(tly_session *session, const struct checkpoint_entry *entry) {
    if (!session_has_variable(session, entry->node, entry->index, entry->role))
        return TLY_OK;
    float *values;
    TRY(session_variable(session, entry->node, entry->index, entry->role, &values));
    memset(values, 0, (size_t)parameter_size(entry->parameter) * sizeof *values);
    return TLY_OK;
}

static tly_status note_other_model(const struct loading *loading) {
    struct left_out *left_out = loading->left_out;
    tly_status status = checkpoint_compare_layers(&loading->file, session_graph(loading->session));
    if (status != TLY_INVALID)
        return status;
    snprintf(left_out->other_model, sizeof left_out->other_model, "%s", tly_error());
    return TLY_OK;
}

// Whatever can be refused, memory included, comes before the first weight changes.
static tly_status load_safetensors(struct loading *loading, const char *path) {
    tly_session *session = loading->session;
    TRY(safetensors_open(path, &loading->file));
    TRY(checkpoint_check_version(&loading->file));
    if (loading->resume)
        TRY(checkpoint_check_resumable(&loading->file, session_graph(session)));
    TRY(checkpoint_entries(session_graph(session), &loading->entries, &loading->count));
    loading->claimed = calloc((size_t)loading->file.tensor_count + 1, sizeof *loading->claimed);
    if (!loading->claimed)
        return OUT_OF_MEMORY();
    TRY(match(loading));
    TRY(note_other_model(loading));

    const struct checkpoint_entry *entry, *end = loading->entries + loading->count;
    float *values;
    for (entry = loading->entries; entry < end; entry++)
        if (entry->stored)
            TRY(session_variable(session, entry->node, entry->index, entry->role, &values));
    if (loading->resume)
        TRY(checkpoint_restore_progress(&loading->file, session));
    for (entry = loading->entries; entry < end; entry++) {
        if (entry->stored)
            TRY(read_values(loading, entry));
        else if (loading->resume)
            TRY(clear_slot(session, entry));
        if (loading->resume &&
            session_has_variable(session, entry->node, entry->index, entry->role))
            checkpoint_restore_slot(session, entry);
    }
    return TLY_OK;
}

// Darknet's files count the images seen, and have no slots.
static tly_status load_darknet(const struct loading *loading, const char *path) {
    const tly_graph *graph = session_graph(loading->session);
    struct darknet_weights loaded;
    TRY(darknet_load_weights(loading->session, path, loading->partial, &loaded));
    for (tly_node node = loaded.first_missing; node < graph->node_count; node++)
        if (graph->nodes[node]->parameter_count > 0)
            leave_out(loading->left_out, graph->nodes[node]->name, "comes after the file's end");
    char step[24];
    snprintf(step, sizeof step, "%" PRId64, loaded.seen / graph->batch);
    return loading->resume ? tly_session_set(loading->session, "step", step) : TLY_OK;
}

static tly_status read_options(const char *options, struct loading *loading) {
    static const struct attribute table[] = {
        {"resume", ATTRIBUTE_FLAG, offsetof(struct loading, resume), .fallback = "no"},
        {"partial", ATTRIBUTE_FLAG, offsetof(struct loading, partial), .fallback = "no"},
        {0},
    };
    char text[256];
    if ((size_t)snprintf(text, sizeof text, "%s", options ? options : "") >= sizeof text)
        return FAIL(TLY_INVALID, "the options for loading are over %zu bytes", sizeof text - 1);
    TRY(attributes_read(text, "loading", &(struct attribute_set){table, loading}, 1));
    if (loading->resume && loading->partial)
        return FAIL(TLY_INVALID, "a run cannot be resumed from part of a checkpoint");
    return TLY_OK;
}

tly_status checkpoint_load(tly_session *session, const char *path, const char *options,
                           struct left_out *left_out) {
    *left_out = (struct left_out){0};
    if (!session || !path)
        return FAIL(TLY_INVALID, "loading takes a session and a path");
    if (graph_needs_classes(session_graph(session)))
        return FAIL(TLY_INVALID, "%s: not loaded, since 'dense classes' has no size yet", path);
    struct loading loading = {.session = session, .left_out = left_out};
    TRY(read_options(options, &loading));
    if (holds_darknet_weights(path))
        return load_darknet(&loading, path);
    tly_status status = load_safetensors(&loading, path);
    free(loading.claimed);
    free(loading.entries);
    safetensors_close(&loading.file);
    return status;
}

tly_status tly_session_load(tly_session *session, const char *path, const char *options) {
    return checkpoint_load(session, path, options, &(struct left_out){0});
}

// ---- Looking at a file without a session ----

int64_t checkpoint_header_bytes(const char *path) {
    struct opening opening = read_opening(path);
    int64_t length = safetensors_header_bytes(&opening);
    return length <= MOST_HEADER_BYTES ? length : 0;
}

bool checkpoint_keeps_format(const char *path) {
    return holds_darknet_weights(path) == names_darknet_weights(path);
}

tly_status checkpoint_metadata(const char *path, json_t **metadata) {
    *metadata = NULL;
    if (!holds_darknet_weights(path)) {
        struct safetensors file;
        TRY(safetensors_open(path, &file));
        tly_status status = checkpoint_check_version(&file);
        *metadata = status == TLY_OK ? json_incref(file.metadata) : NULL;
        safetensors_close(&file);
        TRY(status);
    }
    *metadata = *metadata ? *metadata : json_object();
    return *metadata ? TLY_OK : OUT_OF_MEMORY();
}

tly_status checkpoint_classes(const char *path, const tly_graph *graph, int64_t *classes) {
    *classes = 0;
    if (holds_darknet_weights(path))
        return TLY_OK;
    struct safetensors file;
    TRY(safetensors_open(path, &file));
    for (tly_node node = 0; node < graph->node_count && *classes == 0; node++) {
        char name[NAME_SIZE + 8];
        snprintf(name, sizeof name, "%s.weight", graph->nodes[node]->name);
        const struct stored_tensor *weight =
            graph->nodes[node]->needs_classes ? safetensors_find(&file, name) : NULL;
        *classes = weight && weight->rank == 2 ? weight->shape[0] : 0;
    }
    safetensors_close(&file);
    return TLY_OK;
}
