#include "graph/graph.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "ops/operation.h"

const char *const device_names[MOST_DEVICES + 1] = {
    "cpu:0", "cpu:1",  "cpu:2",  "cpu:3",  "cpu:4",  "cpu:5",  "cpu:6",  "cpu:7", "cpu:8",
    "cpu:9", "cpu:10", "cpu:11", "cpu:12", "cpu:13", "cpu:14", "cpu:15", NULL};

tly_status tly_graph_create(tly_graph **graph) {
    if (!graph)
        return FAIL(TLY_INVALID, "there is nowhere to put the graph");
    *graph = calloc(1, sizeof **graph);
    if (!*graph)
        return OUT_OF_MEMORY();
    (*graph)->batch = 32;
    (*graph)->subdivisions = 1;
    char kind[] = "adam";
    return optimizer_read(kind, &(*graph)->optimizer);
}

void graph_free_layers(tly_graph *graph) {
    for (int index = 0; index < graph->node_count; index++)
        free(graph->nodes[index]);
    free(graph->nodes);
    map_free(&graph->handles);
}

void tly_graph_free(tly_graph *graph) {
    if (!graph)
        return;
    graph_free_layers(graph);
    free(graph->path);
    free(graph->until);
    free(graph->warnings);
    free(graph);
}

int64_t tly_graph_version(const tly_graph *graph) {
    return graph ? graph->version : 0;
}

int32_t tly_graph_node_count(const tly_graph *graph) {
    return graph ? graph->node_count : 0;
}

tly_node graph_named(const tly_graph *graph, const char *name) {
    if (graph->handles.count == (size_t)graph->node_count) {
        const tly_node *handle = map_find(&graph->handles, text_key(text_lower(name).text));
        return handle ? *handle : -1;
    }
    for (tly_node node = graph->node_count - 1; node >= 0; node--)
        if (text_same_word(graph->nodes[node]->name, name))
            return node;
    return -1;
}

tly_status tly_graph_find(const tly_graph *graph, const char *name, tly_node *node) {
    if (!graph || !name || !node)
        return FAIL(TLY_INVALID, "finding a node takes a graph, a name and a place for the result");
    *node = graph_named(graph, name);
    if (*node >= 0)
        return TLY_OK;
    const char **names = calloc((size_t)graph->node_count + 1, sizeof *names);
    if (!names)
        return OUT_OF_MEMORY();
    for (int index = 0; index < graph->node_count; index++)
        names[index] = graph->nodes[index]->name;
    error_set("no layer so far is named '%.96s'; %s", name, text_suggest(name, names).text);
    free(names);
    return TLY_INVALID;
}

tly_status graph_check_node(const tly_graph *graph, tly_node node) {
    if (!graph || node < 0 || node >= graph->node_count)
        return FAIL(TLY_INVALID, "the graph has no node %d", node);
    return TLY_OK;
}

const char *tly_node_text(const tly_graph *graph, tly_node handle, const char *key) {
    if (!key || graph_check_node(graph, handle) != TLY_OK)
        return NULL;
    const struct node *node = graph->nodes[handle];
    return strcmp(key, "name") == 0     ? node->name
           : strcmp(key, "kind") == 0   ? node->operation->kind
           : strcmp(key, "device") == 0 ? device_names[node->device]
                                        : NULL;
}

tly_status tly_node_shape(const tly_graph *graph, tly_node node, int64_t shape[3]) {
    TRY(graph_check_node(graph, node));
    if (!shape)
        return FAIL(TLY_INVALID, "there is nowhere to put the shape");
    shape[0] = graph->nodes[node]->shape.height;
    shape[1] = graph->nodes[node]->shape.width;
    shape[2] = graph->nodes[node]->shape.channels;
    return TLY_OK;
}

tly_status graph_warn(tly_graph *graph, const char *format, ...) {
    char line[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t used = graph->warnings ? strlen(graph->warnings) : 0, size = strlen(line) + 2;
    char *warnings = realloc(graph->warnings, used + size);
    if (!warnings)
        return OUT_OF_MEMORY();
    snprintf(warnings + used, size, "%s\n", line);
    graph->warnings = warnings;
    return TLY_OK;
}

tly_status graph_blame(const tly_graph *graph, const struct node *node, tly_status status) {
    if (graph->path && node->line > 0)
        return FAIL(status, "%s:%d: %s: %s", graph->path, node->line, node->name, tly_error());
    return FAIL(status, "%s: %s", node->name, tly_error());
}

struct node *graph_first(const tly_graph *graph, const char *kind) {
    for (int index = 0; index < graph->node_count; index++)
        if (node_is(graph->nodes[index], kind))
            return graph->nodes[index];
    return NULL;
}

int graph_outputs(const tly_graph *graph, tly_node outputs[MOST_OUTPUTS]) {
    if (graph->output_count > 0) {
        memcpy(outputs, graph->outputs, sizeof graph->outputs);
        return graph->output_count;
    }
    const struct node *loss = graph_first(graph, "loss");
    outputs[0] = loss ? loss->inputs[0] : graph->node_count - 1;
    return graph->node_count > 0;
}

bool graph_needs_classes(const tly_graph *graph) {
    for (int index = 0; graph->classes == 0 && index < graph->node_count; index++)
        if (graph->nodes[index]->needs_classes)
            return true;
    return false;
}

int64_t graph_parameter_count(const tly_graph *graph) {
    int64_t count = 0;
    for (tly_node node = 0; node < graph->node_count; node++)
        count = size_add(count, node_parameter_count(graph->nodes[node], node));
    return count;
}

bool node_is(const struct node *node, const char *kind) {
    return strcmp(node->operation->kind, kind) == 0;
}

// The layers that move pixels include Darknet's `crop`.
bool node_is_random(const struct node *node) {
    const char *kind = node->operation->kind;
    return node->operation->map || strncmp(kind, "random_", strlen("random_")) == 0 ||
           strncmp(kind, "drop", strlen("drop")) == 0;
}

const struct attribute *node_attribute(const struct node *node, const char *key) {
    for (const struct attribute *row = node->operation->attributes; row && row->key; row++)
        if (strcmp(row->key, key) == 0)
            return row;
    return NULL;
}

const void *node_setting(const struct node *node, const char *key) {
    const struct attribute *row = node_attribute(node, key);
    return row ? (const char *)node->settings + row->offset : NULL;
}
