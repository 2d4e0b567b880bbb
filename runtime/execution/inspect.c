// Looking into a session: its arrays by name, a description of them and of its plan, and the
// kernels.
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/error.h"
#include "execution/state.h"
#include "kernels/blas.h"
#include "kernels/processor.h"
#include "ops/moves.h"

// ---- Weights ----

static bool is_named(const tly_graph *graph, const char *name, struct variable *variable) {
    const struct node *node = graph->nodes[variable->node];
    if (node->owner != variable->node || strncmp(name, node->name, strlen(node->name)) != 0)
        return false;
    for (variable->parameter = 0; variable->parameter < node->parameter_count;
         variable->parameter++)
        for (variable->role = ROLE_WEIGHT; variable->role < ROLE_COUNT; variable->role++)
            if (strcmp(name, variable_name(graph, variable).text) == 0)
                return true;
    return false;
}

static tly_status find_array(tly_session *session, const char *name, const float *values,
                             int64_t count, struct file_order *order, float **memory) {
    if (!session || !name || !values)
        return FAIL(TLY_INVALID, "this takes a session, a weight's name and an array");
    const tly_graph *graph = session->graph;
    if (graph_needs_classes(graph))
        return FAIL(TLY_INVALID, "%.150s: 'dense classes' has no size yet", name);
    struct variable variable = {0};
    while (variable.node < graph->node_count && !is_named(graph, name, &variable))
        variable.node++;
    if (variable.node == graph->node_count)
        return FAIL(TLY_INVALID, "the model has no weight named '%.150s'", name);
    const struct parameter *parameter =
        &graph->nodes[variable.node]->parameters[variable.parameter];
    if (count != parameter_size(parameter))
        return FAIL(TLY_INVALID, "%s has %lld values, not %lld", name,
                    (long long)parameter_size(parameter), (long long)count);
    *order = file_order_begin(parameter);
    return session_variable(session, variable.node, variable.parameter, variable.role, memory);
}

tly_status tly_session_read(tly_session *session, const char *name, float *values, int64_t count) {
    struct file_order order;
    float *memory;
    TRY(find_array(session, name, values, count, &order, &memory));
    file_order_gather(&order, memory, values, count);
    return TLY_OK;
}

tly_status tly_session_write(tly_session *session, const char *name, const float *values,
                             int64_t count) {
    struct file_order order;
    float *memory;
    TRY(find_array(session, name, values, count, &order, &memory));
    file_order_scatter(&order, memory, values, count);
    session->provenance.incomplete = true;
    return TLY_OK;
}

// ---- Descriptions ----

static json_t *list_of(const int64_t *sides, int rank) {
    json_t *list = json_array();
    for (int axis = 0; axis < rank; axis++)
        json_push(&list, json_integer(sides[axis]));
    return list;
}

static json_t *describe_weights(const tly_graph *graph) {
    json_t *list = json_array();
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
            const struct parameter *parameter = &node->parameters[index];
            struct variable weight = variable_of(graph, handle, index, ROLE_WEIGHT);
            json_push(&list,
                      json_pack("{so so sb}", "name", json_name(variable_name(graph, &weight).text),
                                "shape", list_of(parameter->shape, parameter->rank), "learns",
                                !node->frozen && !parameter->statistic));
        }
    }
    return list;
}

static json_t *shape_json(struct shape shape) {
    return list_of((int64_t[]){shape.height, shape.width, shape.channels}, 3);
}

static json_t *describe_end(const tly_graph *graph, tly_node handle, const char *role,
                            struct shape row, tly_type type) {
    return json_pack("{si ss so si sb sI}", "node", handle, "role", role, "shape", shape_json(row),
                     "type", type, "one_row", graph->nodes[handle]->one_row, "batch",
                     (json_int_t)graph->batch);
}

// A mask, a target for each value, or a list.
static struct shape label_shape(const struct node *loss) {
    int64_t count = loss->extras.label_count;
    struct shape shape = loss->input_shapes[0];
    if (loss->extras.label_type == TLY_I32) {
        shape = unmoved_shape(loss);
        shape.channels = 1;
    }
    return shape_size(shape) == count ? shape : (struct shape){1, 1, count};
}

// Its mean and std are null if nothing has said what they are.
static json_t *describe_input(const tly_graph *graph, tly_node handle) {
    json_t *end = describe_end(graph, handle, "input", graph->nodes[handle]->shape, TLY_F32);
    for (const char *const *key = (const char *const[]){"mean", "std", NULL}; *key; key++) {
        const struct numbers *numbers = node_setting(graph->nodes[handle], *key);
        json_t *list = graph->normalization_unknown ? json_null() : json_array();
        for (int index = 0; !graph->normalization_unknown && index < numbers->count; index++)
            json_push(&list, json_real(numbers->values[index]));
        json_put(&end, *key, list);
    }
    return end;
}

static json_t *describe_loss(const tly_graph *graph, tly_node handle) {
    const struct node *node = graph->nodes[handle];
    json_t *end = describe_end(graph, handle, "loss", label_shape(node), node->extras.label_type);
    char line[MOST_ATTRIBUTE_BYTES] = "";
    FILE *text = fmemopen(line, sizeof line - 1, "w");
    if (text) {
        describe_settings(text, node->operation->attributes, node->settings, NULL);
        fclose(text);
    }
    json_put(&end, "line", text ? json_string(line) : NULL);
    json_put(&end, "scores", json_integer(node->inputs[0]));
    json_put(&end, "scores_shape", shape_json(node->input_shapes[0]));
    return end;
}

static json_t *describe_ends(const tly_graph *graph) {
    json_t *list = json_array();
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (node->operation->flags & IS_INPUT)
            json_push(&list, describe_input(graph, handle));
        if (node->operation->flags & IS_LOSS)
            json_push(&list, describe_loss(graph, handle));
    }
    tly_node outputs[MOST_OUTPUTS];
    for (int index = 0, count = graph_outputs(graph, outputs); index < count; index++) {
        tly_node node = outputs[index];
        json_t *end = describe_end(graph, node, "output", graph->nodes[node]->shape, TLY_F32);
        json_put(&end, "channels_last", json_boolean(graph->output_forms[index].channels_last));
        json_push(&list, end);
    }
    return list;
}

// The options that shaped its model, which a job that borrows it applies again.
static json_t *describe_shaping(const json_t *metadata) {
    json_t *options = json_object();
    for (const struct setting *row = setting_table; row->uses; row++)
        if (row->uses & SHAPES_MODEL && json_object_get(metadata, row->name))
            json_put(&options, row->name, json_incref(json_object_get(metadata, row->name)));
    return options;
}

static json_t *describe_layers(const struct plan *plan) {
    json_t *list = json_array();
    for (int index = 0; index < plan->block_count; index++) {
        const struct block *block = &plan->blocks[index];
        json_t *fused = json_array();
        for (int layer = 1; layer < block->fusion.layer_count; layer++)
            json_push(&fused, json_name(block->fusion.layers[layer]));
        json_push(&list, json_pack("{so ss so so}", "name", json_name(block->node.name), "kind",
                                   block->node.operation->kind, "shape",
                                   shape_json(block->node.shape), "fused", fused));
    }
    return list;
}

static json_t *describe_tensors(const struct plan *plan) {
    json_t *list = json_array();
    for (int index = 0; index < plan->buffer_count; index++) {
        const struct buffer *buffer = &plan->buffers[index];
        const struct plan_value *value = &plan->values[buffer->value];
        json_push(&list,
                  json_pack("{so ss ss sI si si so}", "name", json_name(value->name), "category",
                            category_names[value->category], "device", device_names[buffer->device],
                            "bytes", (json_int_t)buffer->bytes, "first", buffer->first, "last",
                            buffer->last, "why", json_name(buffer->why)));
    }
    return list;
}

static json_t *describe_operations(const struct plan *plan) {
    json_t *list = json_array();
    for (int index = 0; index < plan->instruction_count; index++) {
        const struct instruction *each = &plan->instructions[index];
        const struct loop *loop = &plan->loops[each->loop == NONE ? SUBDIVISIONS : each->loop];
        json_push(&list, json_pack("{so ss ss sI si}", "layer",
                                   json_name(block_node(plan, each->block)->name), "phase",
                                   phase_names[each->phase], "action", instruction_action(each),
                                   "images", (json_int_t)loop->rows, "bands", loop->bands));
    }
    return list;
}

tly_status tly_session_describe(tly_session *session, const char *key, const char **json) {
    enum { WEIGHTS_KEY, ENDS_KEY, METADATA_KEY, SHAPING_KEY, LAYERS_KEY, TENSORS_KEY };
    static const char *const keys[] = {"weights", "ends",    "metadata",   "shaping",
                                       "layers",  "tensors", "operations", NULL};
    if (!session || !key || !json)
        return FAIL(TLY_INVALID, "describing takes a session, a key and a place for the result");
    int found = text_find_word(key, keys);
    const struct plan *plan = session_plan(session);
    if (found < 0)
        return FAIL(TLY_INVALID, "there is no '%.60s' to describe; %s", key,
                    text_suggest(key, keys).text);
    if (found >= LAYERS_KEY && !plan)
        return FAIL(TLY_INVALID, "there are no %s until a run has been planned", keys[found]);
    json_t *list = found == WEIGHTS_KEY    ? describe_weights(session->graph)
                   : found == ENDS_KEY     ? describe_ends(session->graph)
                   : found == METADATA_KEY ? json_incref(session->metadata)
                   : found == SHAPING_KEY  ? describe_shaping(session->metadata)
                   : found == LAYERS_KEY   ? describe_layers(plan)
                   : found == TENSORS_KEY  ? describe_tensors(plan)
                                           : describe_operations(plan);
    free(session->description);
    *json = session->description = list ? json_dumps(list, JSON_COMPACT) : NULL;
    json_decref(list);
    return *json ? TLY_OK : OUT_OF_MEMORY();
}

// ---- Which kernels this machine runs ----

static const char *all_sets(void) {
    static _Thread_local char names[16 * SET_COUNT];
    char *end = names;
    for (enum instruction_set set = 0; set < SET_COUNT; set++)
        if (instruction_set_runs_here(set))
            end = stpcpy(stpcpy(end, " "), instruction_set_names[set]);
    return names + 1;
}

const char *tly_kernels(const char *key) {
    if (!key)
        return NULL;
    return strcmp(key, "best") == 0   ? instruction_set_names[instruction_set_best()]
           : strcmp(key, "all") == 0  ? all_sets()
           : strcmp(key, "blas") == 0 ? blas_core_name()
                                      : NULL;
}
