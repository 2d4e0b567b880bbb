#include "formats/checkpoint/contents.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/error.h"
#include "base/file.h"
#include "graph/describe.h"

#define PRODUCER "tensortally"
enum { FORMAT_VERSION = 1, SHOWN_BYTES = 400 };

bool names_darknet_weights(const char *path) {
    return text_ends_with(path, ".weights");
}

tly_status checkpoint_entries(const tly_graph *graph, struct checkpoint_entry **entries,
                              int *count) {
    size_t room = 1;
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        room += (size_t)graph->nodes[handle]->parameter_count * ROLE_COUNT;
    *count = 0;
    *entries = calloc(room, sizeof **entries);
    if (!*entries)
        return OUT_OF_MEMORY();
    for (enum role role = ROLE_WEIGHT; role < ROLE_COUNT; role++) {
        for (tly_node handle = 0; handle < graph->node_count; handle++) {
            const struct node *node = graph->nodes[handle];
            for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
                struct checkpoint_entry *entry = &(*entries)[(*count)++];
                *entry = (struct checkpoint_entry){.node = handle, .index = index, .role = role};
                entry->parameter = &node->parameters[index];
                struct variable variable = {.node = handle, .parameter = index, .role = role};
                memcpy(entry->name, variable_name(graph, &variable).text, sizeof entry->name);
            }
        }
    }
    return TLY_OK;
}

// ---- The model, as lines of text that are compared and never parsed ----

static void describe_rates(FILE *text, const tly_graph *graph) {
    fputs("optimizer", text);
    describe_settings(text, optimizer_attributes, &graph->optimizer, NULL);
    fputs("; schedule", text);
    describe_settings(text, schedule_attributes, &graph->schedule, NULL);
}

// Devices, freezing and the optimizer's rates are left out: a resumed run may change them.
static void describe_model(FILE *text, const tly_graph *graph) {
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        fputs(node->operation->kind, text);
        const char *inputs[MOST_INPUTS];
        for (int index = 0; index < node->input_count; index++)
            inputs[index] = graph->nodes[node->inputs[index]]->name;
        describe_settings(text, node->operation->attributes, node->settings, NULL);
        describe_links(text, graph, handle, inputs);
        fputc('\n', text);
    }
    fprintf(text, "batch %" PRId64 " subdivisions=%" PRId64 "\noptimizer %s\n", graph->batch,
            graph->subdivisions, optimizer_names[graph->optimizer.kind]);
}

// For the caller to free; NULL if memory ran out.
static char *text_of(void (*describe)(FILE *, const tly_graph *), const tly_graph *graph) {
    char *bytes = NULL;
    size_t size;
    FILE *text = open_memstream(&bytes, &size);
    if (!text)
        return NULL;
    describe(text, graph);
    bool failed = ferror(text);
    if (fclose(text) == 0 && !failed)
        return bytes;
    free(bytes);
    return NULL;
}

char *checkpoint_rates_text(const tly_graph *graph) {
    return text_of(describe_rates, graph);
}

// ---- Metadata ----

// Where a checkpoint says how many updates a weight's slots missed.
static struct short_text missed_key(const struct checkpoint_entry *entry) {
    struct short_text key;
    snprintf(key.text, sizeof key.text, "missed.%s", entry->name);
    return key;
}

tly_status checkpoint_describe_slot(tly_session *session, const struct checkpoint_entry *entry,
                                    json_t *metadata) {
    int64_t missed = *session_missed_updates(session, entry->node, entry->index);
    if (entry->role != ROLE_ADAM_M || missed == 0)
        return TLY_OK;
    return json_object_set_new(metadata, missed_key(entry).text, json_sprintf("%" PRId64, missed))
               ? OUT_OF_MEMORY()
               : TLY_OK;
}

void checkpoint_restore_slot(tly_session *session, const struct checkpoint_entry *entry) {
    if (entry->role != ROLE_ADAM_M)
        return;
    json_t *metadata = session_metadata(session);
    const char *text = json_string_value(json_object_get(metadata, missed_key(entry).text));
    int64_t *missed = session_missed_updates(session, entry->node, entry->index);
    if (!text || !text_to_integer(text, missed) || *missed < 0)
        *missed = 0;
    json_object_del(metadata, missed_key(entry).text);
}

static bool describe_progress(tly_session *session, json_t *metadata) {
    int64_t step = 0;
    tly_session_statistic(session, "step", &step);
    char *model = text_of(describe_model, session_graph(session));
    const char *history = session_provenance(session)->incomplete ? "incomplete" : "complete";
    bool failed =
        !model ||
        json_object_set_new(metadata, "format_version", json_sprintf("%d", FORMAT_VERSION)) ||
        json_object_set_new(metadata, "step", json_sprintf("%" PRId64, step)) ||
        json_object_set_new(metadata, "history", json_string(history)) ||
        json_object_set_new(metadata, "model", json_string(model));
    free(model);
    return !failed;
}

tly_status checkpoint_describe(tly_session *session, bool bare, json_t **metadata) {
    *metadata = json_pack("{sn}", "producer"); // first, where output_check looks for it
    bool failed =
        json_object_update(*metadata, session_metadata(session)) ||
        json_object_set_new(*metadata, "producer", json_string(bare ? CONVERTED_BY : PRODUCER)) ||
        (!bare && !describe_progress(session, *metadata));
    if (!failed)
        return TLY_OK;
    json_decref(*metadata);
    *metadata = NULL;
    return OUT_OF_MEMORY();
}

static const char *stored_text(const struct safetensors *file, const char *key) {
    const char *text = json_string_value(json_object_get(file->metadata, key));
    return text ? text : "";
}

tly_status metadata_set(json_t *metadata, const char *key, const char *text) {
    if (!text) {
        json_object_del(metadata, key);
        return TLY_OK;
    }
    return json_object_set_new(metadata, key, json_name(text)) == 0 ? TLY_OK : OUT_OF_MEMORY();
}

bool checkpoint_is_ours(const json_t *metadata) {
    const char *producer = json_string_value(json_object_get(metadata, "producer"));
    return producer && (strcmp(producer, PRODUCER) == 0 || strcmp(producer, CONVERTED_BY) == 0);
}

// A whole checkpoint, and not just its weights.
static bool is_ours(const struct safetensors *file) {
    return strcmp(stored_text(file, "producer"), PRODUCER) == 0;
}

tly_status checkpoint_check_version(const struct safetensors *file) {
    int64_t version = 0;
    const char *stored = stored_text(file, "format_version");
    if (is_ours(file) && (!text_to_integer(stored, &version) || version > FORMAT_VERSION))
        return FAIL(TLY_INVALID,
                    "%s: this checkpoint has format version '%.20s', but tensortally %s reads "
                    "version %d",
                    file->path, stored, TLY_VERSION, FORMAT_VERSION);
    return TLY_OK;
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

static bool ends_layers(const char *line) {
    return strncmp(line, "batch ", strlen("batch ")) == 0;
}

// Layers that do nothing in inference, or whose changes the weights do not depend on.
static const char *skip_neutral_lines(const char *line) {
    static const char *const kinds[] = {"input ", "random_", "dropout ",
                                        "drop ",  "loss ",   "argmax "};
    for (size_t kind = 0; kind < COUNT_OF(kinds);)
        if (strncmp(line, kinds[kind], strlen(kinds[kind])) == 0) {
            line = next_line(line);
            kind = 0;
        } else {
            kind++;
        }
    return line;
}

// Without its name and what it reads, which change when a neutral layer comes or goes.
static size_t length_of_settings(const char *line) {
    size_t length = strcspn(line, "\n");
    const char *name = memmem(line, length, " name=", strlen(" name="));
    return name ? (size_t)(name - line) : length;
}

static tly_status differ(const char *saved, const char *given) {
    return FAIL(
        TLY_INVALID,
        "it was saved from another model: the checkpoint has '%.*s' where this model has '%.*s'",
        (int)size_min((int64_t)strcspn(saved, "\n"), SHOWN_BYTES), saved,
        (int)size_min((int64_t)strcspn(given, "\n"), SHOWN_BYTES), given);
}

// " mean=... std=..." on the first line, which is the input's.
static size_t find_normalisation(const char **line) {
    const char *end = *line + length_of_settings(*line);
    const char *start = *line + strlen("input ");
    while (start < end && strncmp(start, " mean=", 6) != 0 && strncmp(start, " std=", 5) != 0)
        start++;
    size_t length = 0;
    while (strncmp(start + length, " mean=", 6) == 0 || strncmp(start + length, " std=", 5) == 0)
        length += 1 + strcspn(start + length + 1, " \n");
    *line = start;
    return length;
}

// The model may go on where the checkpoint's ends, as with a softmax for showing its scores.
static tly_status compare_layers(const char *saved, const char *given, bool any_scale) {
    if (strncmp(saved, "input ", strlen("input ")) != 0)
        return differ(saved, given);
    const char *saved_scale = saved, *given_scale = given;
    size_t scale_length = find_normalisation(&saved_scale);
    if (!any_scale && (scale_length != find_normalisation(&given_scale) ||
                       memcmp(saved_scale, given_scale, scale_length) != 0))
        return differ(saved, given);
    for (saved = skip_neutral_lines(saved); *saved && !ends_layers(saved);
         saved = skip_neutral_lines(saved)) {
        given = skip_neutral_lines(given);
        size_t length = length_of_settings(saved);
        if (length != length_of_settings(given) || memcmp(saved, given, length) != 0)
            return differ(saved, given);
        saved = next_line(saved);
        given = next_line(given);
    }
    return TLY_OK;
}

static tly_status compare_texts(const char *saved, const char *given) {
    for (; *saved || *given; saved = next_line(saved), given = next_line(given))
        if (strncmp(saved, given, strcspn(given, "\n") + 1) != 0)
            return differ(saved, given);
    return TLY_OK;
}

bool checkpoint_predates_order(const struct safetensors *file) {
    return checkpoint_is_ours(file->metadata) && !*stored_text(file, "producer_version");
}

// The first release imported the same layers from ONNX without these keys.
static void remove_later_keys(char *model) {
    for (char *line = model; *line; line += strcspn(line, "\n") + 1) {
        const char *key = strncmp(line, "dense ", strlen("dense ")) == 0           ? " order="
                          : strncmp(line, "batchnorm ", strlen("batchnorm ")) == 0 ? " affine="
                                                                                   : NULL;
        char *found = key ? memmem(line, strcspn(line, "\n"), key, strlen(key)) : NULL;
        const char *rest = found ? strchr(found + 1, ' ') : NULL;
        if (rest)
            memmove(found, rest, strlen(rest) + 1);
    }
}

static tly_status compare_models(const struct safetensors *file, const tly_graph *graph,
                                 bool only_layers) {
    char *model = text_of(describe_model, graph);
    if (model && checkpoint_predates_order(file))
        remove_later_keys(model);
    if (!model)
        return OUT_OF_MEMORY();
    const char *saved = stored_text(file, "model");
    tly_status status = only_layers
                            ? compare_layers(saved, model, *stored_text(file, NORMALIZATION_KEY))
                            : compare_texts(saved, model);
    free(model);
    return status;
}

tly_status checkpoint_compare_layers(const struct safetensors *file, const tly_graph *graph) {
    return is_ours(file) ? compare_models(file, graph, true) : TLY_OK;
}

tly_status checkpoint_check_resumable(const struct safetensors *file, const tly_graph *graph) {
    int64_t step = 0;
    if (!is_ours(file) || !text_to_integer(stored_text(file, "step"), &step) || step < 0)
        return FAIL(TLY_INVALID,
                    "%s: cannot resume, since it holds weights but no step or optimizer state; a "
                    "new run can start from them",
                    file->path);
    tly_status status = compare_models(file, graph, false);
    return status == TLY_INVALID
               ? FAIL(status, "%s: cannot resume, since %s", file->path, tly_error())
               : status;
}

tly_status checkpoint_restore_progress(const struct safetensors *file, tly_session *session) {
    if (json_object_update(session_metadata(session), file->metadata) != 0)
        return OUT_OF_MEMORY();
    return tly_session_set(session, "step", stored_text(file, "step"));
}

tly_status checkpoint_restore_history(const struct safetensors *file, bool every_weight,
                                      tly_session *session) {
    struct provenance *provenance = session_provenance(session);
    struct hash_set *trained = &provenance->trained;
    const struct stored_tensor *stored =
        is_ours(file) ? safetensors_find(file, HISTORY_TENSOR) : NULL;
    int64_t count = stored ? stored_bytes(stored) / (int64_t)sizeof *trained->hashes : 0;
    size_t kept = every_weight ? 0 : trained->count;
    if (count > 0) {
        TRY(hash_set_reserve(trained, count));
        TRY(file_read_at(file->descriptor, file->path, stored->offset,
                         count * (int64_t)sizeof *trained->hashes, trained->hashes + kept));
    }
    trained->count = kept + (size_t)count;
    trained->unsorted = trained->count > 0;
    provenance->incomplete = (provenance->incomplete && !every_weight) || !is_ours(file) ||
                             strcmp(stored_text(file, "history"), "complete") != 0;
    return TLY_OK;
}

tly_status checkpoint_copy_history(tly_session *source, bool every_weight, tly_session *session) {
    struct provenance *from = session_provenance(source), *to = session_provenance(session);
    to->trained.count = every_weight ? 0 : to->trained.count;
    to->incomplete = (to->incomplete && !every_weight) || from->incomplete;
    return hash_set_add(&to->trained, from->trained.hashes, (int64_t)from->trained.count);
}
