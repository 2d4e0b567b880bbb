#include "formats/checkpoint/contents.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

bool names_darknet_weights(const char *path) {
    return text_ends_with(path, ".weights");
}

tly_status checkpoint_entries(const tly_graph *graph, struct checkpoint_entry **entries,
                              int *count) {
    size_t capacity = 1;
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        capacity += (size_t)graph->nodes[handle]->parameter_count * ROLE_COUNT;
    *count = 0;
    if (!(*entries = calloc(capacity, sizeof **entries)))
        return OUT_OF_MEMORY();
    for (enum role role = ROLE_WEIGHT; role < ROLE_COUNT; role++)
        for (tly_node handle = 0; handle < graph->node_count; handle++) {
            const struct node *node = graph->nodes[handle];
            for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
                struct variable variable = {.node = handle, .parameter = index, .role = role};
                (*entries)[(*count)++] =
                    (struct checkpoint_entry){variable_name(graph, &variable), handle, index,
                                              &node->parameters[index], .role = role};
            }
        }
    return TLY_OK;
}

struct stored_tensor checkpoint_tensor(const struct checkpoint_entry *entry) {
    const struct parameter *parameter = entry->parameter;
    struct stored_tensor tensor = {entry->name.text, STORED_F32, parameter->rank,
                                   .count = parameter_size(parameter)};
    memcpy(tensor.shape, parameter->shape, sizeof parameter->shape);
    return tensor;
}

struct short_text checkpoint_missed_key(const struct checkpoint_entry *entry) {
    struct short_text key;
    snprintf(key.text, sizeof key.text, "missed.%s", entry->name.text);
    return key;
}

// ---- Metadata ----

const char *metadata_text(const json_t *metadata, const char *key) {
    const char *text = json_string_value(json_object_get(metadata, key));
    return text ? text : "";
}

tly_status metadata_set(json_t *metadata, const char *key, const char *text) {
    if (text)
        return json_object_set_new(metadata, key, json_name(text)) == 0 ? TLY_OK : OUT_OF_MEMORY();
    json_object_del(metadata, key);
    return TLY_OK;
}

tly_status metadata_take(json_t *metadata, const char *key, char *text) {
    tly_status status = text ? metadata_set(metadata, key, text) : OUT_OF_MEMORY();
    free(text);
    return status;
}

char *printed_text(void (*print)(FILE *, const void *), const void *object) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    print(stream, object);
    bool failed = ferror(stream);
    if (fclose(stream) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

bool checkpoint_is_whole(const json_t *metadata) {
    return strcmp(metadata_text(metadata, "producer"), PRODUCER) == 0;
}

bool checkpoint_is_ours(const json_t *metadata) {
    return checkpoint_is_whole(metadata) ||
           strcmp(metadata_text(metadata, "producer"), PRODUCER_OF_BARE_WEIGHTS) == 0;
}

bool checkpoint_predates_order(const json_t *metadata) {
    return checkpoint_is_ours(metadata) && !*metadata_text(metadata, "producer_version");
}
