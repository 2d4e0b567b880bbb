// Adds one line of the model format to a graph: a layer or a setting.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"
#include "graph/graph.h"
#include "ops/operation.h"

// Reads "a,b,c" as handles.
static tly_status find_layers(const tly_graph *graph, char *names, int most, tly_node *nodes,
                              int *count) {
    for (*count = 0; names; ++*count) {
        if (*count == most)
            return FAIL(TLY_INVALID, "more than %d layers are named", most);
        TRY(tly_graph_find(graph, strsep(&names, ","), &nodes[*count]));
        if (graph->nodes[nodes[*count]]->operation->flags & IS_LOSS)
            return FAIL(TLY_INVALID, "%s is a loss, which nothing can read",
                        graph->nodes[nodes[*count]]->name);
    }
    return TLY_OK;
}

static bool same_parameters(const struct node *left, const struct node *right) {
    bool same =
        left->operation == right->operation && left->parameter_count == right->parameter_count;
    for (int index = 0; same && index < left->parameter_count; index++) {
        const struct parameter *one = &left->parameters[index], *other = &right->parameters[index];
        same = memcmp(one->shape, other->shape, sizeof one->shape) == 0 &&
               memcmp(one->axes, other->axes, sizeof one->axes) == 0;
    }
    return same;
}

static tly_status infer_shapes(const tly_graph *graph, struct node *node, tly_node handle) {
    bool joins = node->operation->flags & JOINS_ROWS;
    for (int index = 0; index < node->input_count; index++) {
        const struct node *input = graph->nodes[node->inputs[index]];
        if (input->one_row && joins)
            return FAIL(TLY_INVALID, "%s is one row already, after a bag", input->name);
        if (input->one_row != graph->nodes[node->inputs[0]]->one_row)
            return FAIL(TLY_INVALID, "it reads one layer from before a bag and one from after");
        node->input_shapes[index] = input->shape;
        node->one_row = joins || input->one_row;
        if (index == 0)
            node->last_move = input->operation->map ? input : input->last_move;
    }
    node->classes = graph->classes;
    TRY(node_configure(node));
    if (node->owner != handle && !same_parameters(node, graph->nodes[node->owner]))
        return FAIL(TLY_INVALID, "it cannot share the weights of %s, whose kind or shape differs",
                    graph->nodes[node->owner]->name);
    return TLY_OK;
}

// ---- Layers ----

struct common_keys {
    char *name, *from, *share;
    int device;
    bool frozen;
};

#define FIELD(name) offsetof(struct common_keys, name)
static const struct attribute common_attributes[] = {
    {"name", ATTRIBUTE_TEXT, FIELD(name), .fallback = ""},
    {"from", ATTRIBUTE_TEXT, FIELD(from), .fallback = ""},
    {"share", ATTRIBUTE_TEXT, FIELD(share), .fallback = ""},
    {"device", ATTRIBUTE_CHOICE, FIELD(device), "", .words = device_names},
    {"frozen", ATTRIBUTE_FLAG, FIELD(frozen), .fallback = "no"},
    {0},
};

static tly_status name_layer(const tly_graph *graph, struct node *node, const char *given) {
    int position = 1;
    for (int index = 0; !given && index < graph->node_count; index++)
        position += graph->nodes[index]->operation == node->operation;
    if (given && (strlen(given) >= NAME_SIZE || strchr(given, ',')))
        return FAIL(TLY_INVALID, "a name has at most %d bytes, and no comma", NAME_SIZE - 1);
    if (given)
        snprintf(node->name, NAME_SIZE, "%s", given);
    else if (node->operation->flags & IS_INPUT && position == 1)
        snprintf(node->name, NAME_SIZE, "%s", node->operation->kind);
    else
        snprintf(node->name, NAME_SIZE, "%s%d", node->operation->kind, position);
    tly_node same_name = graph_named(graph, node->name);
    if (same_name >= 0 && graph->nodes[same_name]->line > 0)
        return FAIL(TLY_INVALID, "the name '%s' is taken by the layer on line %d", node->name,
                    graph->nodes[same_name]->line);
    return same_name < 0 ? TLY_OK : FAIL(TLY_INVALID, "the name '%s' is taken", node->name);
}

static tly_status connect_layer(const tly_graph *graph, struct node *node, char *from) {
    const struct operation *operation = node->operation;
    if (from) {
        TRY(find_layers(graph, from, MOST_INPUTS, node->inputs, &node->input_count));
    } else if (!(operation->flags & IS_INPUT)) {
        tly_node above = graph->node_count - 1;
        while (above >= 0 && graph->nodes[above]->operation->flags & IS_LOSS)
            above--;
        if (above < 0)
            return FAIL(TLY_INVALID, "it has nothing to read: begin with such as 'input 28x28x1'");
        node->inputs[node->input_count++] = above;
    }
    if (node->input_count < operation->least_inputs)
        return FAIL(TLY_INVALID, "it reads at least %d layers: name them with from=a,b",
                    operation->least_inputs);
    if (node->input_count > operation->most_inputs)
        return FAIL(TLY_INVALID, "from= names %d, but it reads at most %d", node->input_count,
                    operation->most_inputs);
    return TLY_OK;
}

static tly_status shape_layer(const tly_graph *graph, struct node *node, struct common_keys keys) {
    node->placed = keys.device >= 0;
    node->device = node->placed ? keys.device : 0;
    node->frozen = keys.frozen;
    node->owner = graph->node_count;
    if (keys.share) {
        TRY(tly_graph_find(graph, keys.share, &node->owner));
        node->owner = graph->nodes[node->owner]->owner;
    }
    TRY(connect_layer(graph, node, keys.from));
    TRY(infer_shapes(graph, node, graph->node_count));
    if ((keys.share || keys.frozen) && node->parameter_count == 0)
        return FAIL(TLY_INVALID, "it has no weights to %s", keys.share ? "share" : "freeze");
    bool below_loss =
        graph->node_count > 0 && graph->nodes[graph->node_count - 1]->operation->flags & IS_LOSS;
    if (below_loss && node->line > 0 && !keys.from && node->parameter_count > 0)
        return FAIL(TLY_INVALID, "below the loss it would never be trained: move it up, or begin "
                                 "a branch with from=");
    return TLY_OK;
}

static tly_status read_layer(const tly_graph *graph, struct node *node, char *text) {
    struct common_keys keys = {.device = -1};
    struct attribute_set sets[] = {{node->operation->attributes, node->settings},
                                   {common_attributes, &keys}};
    TRY(attributes_read(text, node->operation->kind, sets, 2));
    TRY(name_layer(graph, node, keys.name));
    tly_status status = shape_layer(graph, node, keys);
    return status == TLY_OK ? status : FAIL(status, "%s: %s", node->name, tly_error());
}

// What to write for a layer's name in PyTorch or Keras; or NULL.
static const char *hint_for(const char *kind) {
    static const struct {
        const char *prefix, *hint;
    } hints[] = {
        {"conv2d", "write `conv FILTERS size=3`, which takes its input's channels from above"},
        {"linear", "write `dense UNITS`, which takes its input's size from above"},
        {"flatten", "leave it out, since `dense` flattens its input"},
        {"adaptiveavgpool", "write `avgpool global`"},
        {"globalaveragepool", "write `avgpool global`"},
        {"crossentropy", "write `loss softmax`"},
    };
    for (size_t index = 0; index < COUNT_OF(hints); index++)
        if (strncasecmp(kind, hints[index].prefix, strlen(hints[index].prefix)) == 0)
            return hints[index].hint;
    return NULL;
}

static tly_status find_operation(const char *kind, const struct operation **operation) {
    const char *kinds[128] = {0};
    size_t count = 0;
    for (; operation_at(count) && count + SETTING_COUNT + 1 < COUNT_OF(kinds); count++)
        kinds[count] = operation_at(count)->kind;
    int found = text_find_word(kind, kinds);
    *operation = found < 0 ? NULL : operation_at((size_t)found);
    if (*operation)
        return TLY_OK;
    memcpy(kinds + count, setting_names, SETTING_COUNT * sizeof *kinds);
    return FAIL(TLY_INVALID, "unknown kind of line '%.60s'; %s", kind,
                hint_for(kind) ? hint_for(kind) : text_suggest(kind, kinds).text);
}

tly_status graph_read_layer(const tly_graph *graph, int line, const char *kind,
                            const char *attributes, struct node **result) {
    const struct operation *operation;
    TRY(find_operation(kind, &operation));
    // One allocation: the node, its settings, and the text that they may point into.
    size_t text_size = strlen(attributes) + 1;
    struct node *node = calloc(1, sizeof *node + operation->settings_size + text_size);
    if (!node)
        return OUT_OF_MEMORY();
    node->operation = operation;
    node->settings = node + 1;
    node->line = line;
    char *text = memcpy((char *)node->settings + operation->settings_size, attributes, text_size);
    tly_status status = read_layer(graph, node, text);
    if (status == TLY_OK)
        *result = node;
    else
        free(node);
    return status;
}

tly_status graph_append(tly_graph *graph, struct node *node) {
    bool is_full = graph->node_count == MOST_NODES;
    if (is_full || !array_reserve(&graph->nodes, &graph->node_capacity,
                                  (size_t)graph->node_count + 1, sizeof *graph->nodes)) {
        free(node);
        return is_full ? FAIL(TLY_INVALID, "a model has at most %d layers", MOST_NODES)
                       : OUT_OF_MEMORY();
    }
    // Without memory for the index, graph_named searches the layers instead.
    tly_node *handle = graph->handles.count == (size_t)graph->node_count
                           ? map_insert(&graph->handles, text_key(text_lower(node->name).text),
                                        sizeof *handle, NULL)
                           : NULL;
    if (handle)
        *handle = graph->node_count;
    graph->nodes[graph->node_count++] = node;
    return TLY_OK;
}

// ---- Settings: each changes a copy of the graph, which is kept if all is well ----

static tly_status read_setting(char *text, const char *kind, const struct attribute *table,
                               void *fields) {
    return attributes_read(text, kind, &(struct attribute_set){table, fields}, 1);
}

static tly_status set_batch(tly_graph *graph, char *text) {
    static const struct attribute table[] = {
        {"size", ATTRIBUTE_INTEGER, offsetof(tly_graph, batch), NULL, 1, 1e15, .bare = true},
        {"subdivisions", ATTRIBUTE_INTEGER, offsetof(tly_graph, subdivisions), "1", 1,
         .most = 1e15},
        {0},
    };
    TRY(read_setting(text, "batch", table, graph));
    if (graph->batch % graph->subdivisions != 0)
        return FAIL(TLY_INVALID, "a batch of %lld does not divide into %lld subdivisions",
                    (long long)graph->batch, (long long)graph->subdivisions);
    return TLY_OK;
}

static tly_status set_optimizer(tly_graph *graph, char *text) {
    return optimizer_read(text, &graph->optimizer);
}

static tly_status set_schedule(tly_graph *graph, char *text) {
    graph->schedule = (struct schedule){0};
    TRY(read_setting(text, "schedule", schedule_attributes, &graph->schedule));
    return schedule_check(&graph->schedule);
}

tly_status graph_reshape(const tly_graph *graph) {
    for (tly_node node = 0; node < graph->node_count; node++) {
        tly_status status = infer_shapes(graph, graph->nodes[node], node);
        if (status != TLY_OK)
            return graph_blame(graph, graph->nodes[node], status);
    }
    return TLY_OK;
}

tly_status graph_set_classes(tly_graph *graph, int64_t classes) {
    int64_t before = graph->classes;
    graph->classes = classes;
    tly_status status = graph_reshape(graph);
    if (status != TLY_OK) { // the layers need their old shapes back
        graph->classes = before;
        graph_reshape(graph);
    }
    return status;
}

static tly_status set_classes(tly_graph *graph, char *text) {
    static const struct attribute table[] = {
        {"count", ATTRIBUTE_INTEGER, 0, NULL, 1, 2e9, .bare = true}, {0}};
    int64_t classes;
    TRY(read_setting(text, "classes", table, &classes));
    return graph_set_classes(graph, classes);
}

// `names` and `orders` are NULL, or have an item for each output.
static tly_status read_output_forms(tly_graph *graph, char *names, char *orders) {
    static const char *const words[] = {"chw", "hwc", NULL};
    const bool named = names, ordered = orders;
    for (int index = 0; index < graph->output_count; index++) {
        const char *name = named ? strsep(&names, ",") : "",
                   *order = ordered ? strsep(&orders, ",") : *words;
        if (!name || strlen(name) >= NAME_SIZE || !order || text_find_word(order, words) < 0)
            return FAIL(TLY_INVALID,
                        "output: for each layer, as= takes a name, and order= chw or hwc");
        snprintf(graph->output_forms[index].name, NAME_SIZE, "%s", name);
        graph->output_forms[index].channels_last = text_find_word(order, words) == 1;
    }
    return names || orders ? FAIL(TLY_INVALID, "output: as= or order= lists more than the layers")
                           : TLY_OK;
}

static tly_status set_output(tly_graph *graph, char *text) {
    static const struct attribute table[] = {
        {"layers", ATTRIBUTE_TEXT, .bare = true},
        {"as", ATTRIBUTE_TEXT, sizeof(char *), .fallback = ""},
        {"order", ATTRIBUTE_TEXT, 2 * sizeof(char *), .fallback = ""},
        {0},
    };
    char *lists[3] = {0};
    TRY(read_setting(text, "output", table, lists));
    TRY(find_layers(graph, lists[0], MOST_OUTPUTS, graph->outputs, &graph->output_count));
    return read_output_forms(graph, lists[1], lists[2]);
}

const char *const setting_names[] = {"batch", "optimizer", "schedule", "classes", "output", NULL};
static tly_status (*const setters[SETTING_COUNT])(tly_graph *, char *) = {
    set_batch, set_optimizer, set_schedule, set_classes, set_output};

static tly_status add_setting(tly_graph *graph, int setting, const char *attributes) {
    char text[MOST_ATTRIBUTE_BYTES];
    memcpy(text, attributes, strlen(attributes) + 1);
    tly_graph changed = *graph;
    TRY(setters[setting](&changed, text));
    *graph = changed;
    return TLY_OK;
}

tly_status graph_add(tly_graph *graph, int line, const char *kind, const char *attributes,
                     tly_node *node) {
    if (!graph || !kind)
        return FAIL(TLY_INVALID, "adding a line takes a graph and a kind");
    attributes = attributes ? attributes : "";
    if (strnlen(attributes, MOST_ATTRIBUTE_BYTES) == MOST_ATTRIBUTE_BYTES)
        return FAIL(TLY_INVALID, "the line is longer than %d bytes", MOST_ATTRIBUTE_BYTES - 1);

    int setting = text_find_word(kind, setting_names);
    if (setting >= 0) {
        TRY(add_setting(graph, setting, attributes));
        if (setters[setting] == set_output)
            graph->output_line = line;
    } else {
        struct node *layer;
        TRY(graph_read_layer(graph, line, kind, attributes, &layer));
        TRY(graph_append(graph, layer));
    }
    graph->version++;
    if (node)
        *node = setting >= 0 ? -1 : graph->node_count - 1;
    return TLY_OK;
}

tly_status tly_graph_add(tly_graph *graph, const char *kind, const char *attributes,
                         tly_node *node) {
    return graph_add(graph, 0, kind, attributes, node);
}
