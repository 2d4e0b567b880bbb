// Changes to a graph that has been built.
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "ops/loss.h"

tly_node graph_handle(const tly_graph *graph, const struct node *node) {
    tly_node handle = 0;
    while (graph->nodes[handle] != node)
        handle++;
    return handle;
}

tly_status node_set(struct node *node, const char *key, const char *value) {
    const struct attribute table[] = {*node_attribute(node, key), {0}};
    char text[MOST_ATTRIBUTE_BYTES];
    snprintf(text, sizeof text, "%s=%s", key, value);
    return attributes_read(text, node->operation->kind,
                           &(struct attribute_set){table, node->settings}, 1);
}

int64_t *node_output_count(const struct node *node) {
    const void *units = node_setting(node, "units");
    return (int64_t *)(units ? units : node_setting(node, "filters"));
}

static tly_status set_loss_function(tly_graph *graph, tly_loss *function, void *context) {
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct loss_settings *settings = graph->nodes[handle]->settings;
        if (!(graph->nodes[handle]->operation->flags & IS_LOSS))
            continue;
        settings->function = function;
        settings->context = context;
    }
    graph->version++; // so that sessions plan again
    return graph_reshape(graph);
}

tly_status tly_graph_set_loss(tly_graph *graph, tly_loss *function, void *context) {
    if (!graph || !graph_first(graph, "loss"))
        return FAIL(TLY_INVALID, "a loss function needs a graph with a `loss` line");
    struct failure failure = failure_keep(set_loss_function(graph, function, context));
    if (failure.status != TLY_OK)
        set_loss_function(graph, NULL, NULL);
    return failure_restore(&failure);
}

// ---- Moving layers

// Where a handle goes when the layer at `from` moves to `to`.
static tly_node after_move(tly_node handle, tly_node from, tly_node to) {
    if (handle == from)
        return to;
    return handle - (handle > from && handle <= to) + (handle < from && handle >= to);
}

void graph_move(tly_graph *graph, tly_node from, tly_node to) {
    struct node **nodes = graph->nodes, *moved = nodes[from];
    if (from < to)
        memmove(nodes + from, nodes + from + 1, (size_t)(to - from) * sizeof *nodes);
    else
        memmove(nodes + to + 1, nodes + to, (size_t)(from - to) * sizeof *nodes);
    nodes[to] = moved;
    map_free(&graph->handles);
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = nodes[handle];
        node->owner = after_move(node->owner, from, to);
        for (int index = 0; index < node->input_count; index++)
            node->inputs[index] = after_move(node->inputs[index], from, to);
    }
    for (int index = 0; index < graph->output_count; index++)
        graph->outputs[index] = after_move(graph->outputs[index], from, to);
}

void graph_redirect(tly_graph *graph, tly_node from, tly_node to) {
    for (tly_node reader = to + 1; reader < graph->node_count; reader++)
        for (int index = 0; index < graph->nodes[reader]->input_count; index++)
            if (graph->nodes[reader]->inputs[index] == from)
                graph->nodes[reader]->inputs[index] = to;
    for (int index = 0; index < graph->output_count; index++)
        if (graph->outputs[index] == from)
            graph->outputs[index] = to;
}

tly_status graph_insert(tly_graph *graph, tly_node position, const char *kind,
                        const char *attributes) {
    tly_graph front = *graph; // a line knows only the layers above it
    front.node_count = position;
    TRY(graph_reshape(&front));
    struct node *node;
    TRY(graph_read_layer(&front, 0, kind, attributes, &node));
    if (graph_named(graph, node->name) >= 0) {
        error_set("the name '%s' is taken", node->name);
        free(node);
        return TLY_INVALID;
    }
    if (node->owner == position)
        node->owner = graph->node_count;
    TRY(graph_append(graph, node));
    graph_move(graph, graph->node_count - 1, position);
    return TLY_OK;
}

void graph_remove(tly_graph *graph, tly_node node) {
    graph_redirect(graph, node, graph->nodes[node]->inputs[0]);
    graph_move(graph, node, graph->node_count - 1);
    free(graph->nodes[--graph->node_count]);
}

tly_status graph_cut(tly_graph *graph, tly_node end) {
    struct visit {
        bool needed;
        tly_node new_handle;
    } *marks = calloc((size_t)graph->node_count, sizeof *marks);
    if (!marks)
        return OUT_OF_MEMORY();
    marks[end].needed = true;
    for (tly_node handle = end; handle >= 0; handle--) {
        const struct node *node = graph->nodes[handle];
        marks[node->owner].needed |= marks[handle].needed;
        for (int index = 0; index < node->input_count; index++)
            marks[node->inputs[index]].needed |= marks[handle].needed;
    }
    int kept = 0;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        if (!marks[handle].needed) {
            free(node);
            continue;
        }
        marks[handle].new_handle = kept;
        graph->nodes[kept++] = node;
        node->owner = marks[node->owner].new_handle;
        for (int index = 0; index < node->input_count; index++)
            node->inputs[index] = marks[node->inputs[index]].new_handle;
    }
    graph->node_count = kept;
    map_free(&graph->handles);
    graph->output_count = 0;
    free(marks);
    return TLY_OK;
}

// ---- Freezing

bool graph_freeze_kind(tly_graph *graph, const char *kind) {
    bool found = false;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        if (node->parameter_count > 0 && text_same_word(node->operation->kind, kind))
            node->frozen = found = true;
    }
    return found;
}

// Every layer under a PyTorch module's path, as "encoder" has "encoder.0.conv".
static bool freeze_module(tly_graph *graph, const char *path) {
    bool found = false;
    size_t length = strlen(path);
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        if (node->parameter_count > 0 && strncasecmp(node->name, path, length) == 0 &&
            node->name[length] == '.')
            node->frozen = found = true;
    }
    return found;
}

// All but a new head: the layers that the data's classes size, and the attention of a bag.
static bool freeze_body(tly_graph *graph) {
    bool has_head = false;
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        has_head |= graph->nodes[handle]->needs_classes;
    for (tly_node handle = 0; has_head && handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        node->frozen |= !node->needs_classes && !(node->operation->flags & JOINS_ROWS);
    }
    return has_head;
}

// A layer's own name comes first, unless that layer has no weights to freeze.
static bool freeze_group(tly_graph *graph, const char *name) {
    tly_node layer = graph_named(graph, name);
    if (layer >= 0)
        return graph->nodes[layer]->parameter_count == 0 && freeze_module(graph, name);
    return (text_same_word(name, "body") && freeze_body(graph)) || graph_freeze_kind(graph, name) ||
           freeze_module(graph, name);
}

static tly_status freeze_range(tly_graph *graph, char *range) {
    char *dots = strstr(range, "..");
    const char *end = dots ? dots + 2 : range;
    tly_node first = 0, last = graph->node_count - 1;
    if (!dots && freeze_group(graph, range))
        return TLY_OK;
    if (!dots && text_same_word(range, "body") && graph_named(graph, range) < 0)
        return FAIL(TLY_INVALID, "body is all but a new head, so it goes with --head new");
    if (dots)
        *dots = '\0';
    if (*range || !dots)
        TRY(tly_graph_find(graph, range, &first));
    if (*end)
        TRY(tly_graph_find(graph, end, &last));
    if (first > last)
        return FAIL(TLY_INVALID, "%s comes after %s", range, end);
    bool has_parameters = false;
    for (tly_node node = first; node <= last; node++) {
        graph->nodes[node]->frozen = true;
        has_parameters |= graph->nodes[node]->parameter_count > 0;
    }
    if (has_parameters)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s%s%s covers no layer with parameters", range, dots ? ".." : "",
                dots ? end : "");
}

tly_status graph_freeze(tly_graph *graph, const char *layers) {
    char *copy = strdup(layers);
    if (!copy)
        return OUT_OF_MEMORY();
    tly_status status = TLY_OK;
    for (char *rest = copy; rest && status == TLY_OK;)
        status = freeze_range(graph, strsep(&rest, ","));
    free(copy);
    return status;
}

void graph_restore_training(tly_graph *graph, const tly_graph *other) {
    graph->batch = other->batch;
    graph->subdivisions = other->subdivisions;
    graph->optimizer = other->optimizer;
    graph->schedule = other->schedule;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        tly_node same_name = node->parameter_count > 0 ? graph_named(other, node->name) : -1;
        node->frozen = same_name >= 0 && other->nodes[same_name]->frozen;
        node->done_by_data = false;
        if (node->operation->flags & IS_LOSS) {
            struct loss_settings *loss = node->settings;
            loss->ignored_already = loss->skips_nan = false;
        }
    }
    graph_reshape(graph); // it cannot fail, since no shape changes
}

tly_status graph_copy_layers(tly_graph *copy) {
    struct node **originals = copy->nodes;
    int count = copy->node_count;
    copy->node_count = 0;
    copy->node_capacity = (size_t)count;
    copy->handles = (struct map){0};
    copy->nodes = calloc((size_t)count, sizeof *copy->nodes);
    while (copy->nodes && copy->node_count < count) {
        struct node *node = malloc(sizeof *node);
        if (!node)
            break;
        *node = *originals[copy->node_count];
        copy->nodes[copy->node_count++] = node;
    }
    return copy->node_count == count ? TLY_OK : OUT_OF_MEMORY();
}
