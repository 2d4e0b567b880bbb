#include "plan/values.h"

#include <stdio.h>
#include <string.h>

const struct element_type element_types[] = {[ELEMENT_F32] = {"f32", 4},
                                             [ELEMENT_U8] = {"u8", 1},
                                             [ELEMENT_I32] = {"i32", 4},
                                             [ELEMENT_F64] = {"f64", 8},
                                             [ELEMENT_BF16] = {"bf16", 2}};

struct variable variable_of(const tly_graph *graph, tly_node owner, int parameter, enum role role) {
    const struct node *node = graph->nodes[owner];
    return (struct variable){
        owner, parameter, role, node->device,
        size_multiply(parameter_size(&node->parameters[parameter]), sizeof(float))};
}

struct tensor_name variable_name(const tly_graph *graph, const struct variable *variable) {
    const struct node *node = graph->nodes[variable->node];
    struct tensor_name name;
    // Not snprintf, which is slow enough to show in a traced step.
    const char *suffix = node->parameters[variable->parameter].suffix;
    char *end = stpcpy(stpcpy(name.text, node->name), *suffix ? "." : "");
    stpcpy(stpcpy(end, suffix), role_suffixes[variable->role]);
    return name;
}

struct plan_value variable_value(const tly_graph *graph, const struct variable *variable) {
    const struct parameter *parameter =
        &graph->nodes[variable->node]->parameters[variable->parameter];
    struct plan_value value = {.block = NONE,
                               .slot = SLOT_WEIGHTS,
                               .category = variable->role == ROLE_WEIGHT ? CATEGORY_WEIGHT
                                                                         : CATEGORY_OPTIMIZER,
                               .rank = parameter->rank,
                               .bytes = variable->bytes,
                               .lines = 1,
                               .device = variable->device,
                               .variable = NONE};
    memcpy(value.shape, parameter->shape, sizeof value.shape);
    return value;
}

struct value_index value_index_create(const struct compiler *compiler, int most_values) {
    struct plan *plan = compiler->plan;
    struct value_index values = {
        plan, region_allocate(compiler->scratch, plan->block_count, sizeof *values.of_node),
        REGION_ARRAY(compiler->scratch, int, plan->variable_count)};
    memset(values.of_node, NONE, (size_t)plan->block_count * sizeof *values.of_node);
    memset(values.of_variable, NONE, (size_t)plan->variable_count * sizeof(int));
    plan->values = REGION_ARRAY(compiler->drafts, struct plan_value, most_values);
    for (; plan->value_count < plan->held_count; plan->value_count++) {
        const struct variable *variable = &plan->variables[plan->value_count];
        plan->values[plan->value_count] = variable_value(plan->graph, variable);
        plan->values[plan->value_count].name =
            region_format(plan->region, "%s", variable_name(plan->graph, variable).text);
    }
    return values;
}

static void set_list(struct plan_value *value, enum element element, int64_t count) {
    value->element = element;
    value->rank = 1;
    value->shape[0] = count;
    value->lines = 1;
    value->bytes = size_multiply(count, element_types[element].bytes);
}

static void set_image(struct plan_value *value, enum element element, struct shape shape) {
    set_list(value, element, shape_size(shape));
    value->lines = shape.height;
    // A single row has no batch to be given its first axis by.
    int64_t sides[] = {1, shape.height, shape.width, shape.channels};
    value->rank = value->has_rows ? 3 : 4;
    memcpy(value->shape, sides + value->has_rows, (size_t)value->rank * sizeof *sides);
}

static enum element fed_type(const struct plan *plan, const struct block *block) {
    int feed;
    request_feeds(&plan->request, block->handle, &feed);
    return (enum element)plan->request.feeds[feed].type;
}

// An input that needs no conversion is its own output.
static bool fed_as_is(const struct plan *plan, const struct block *block) {
    return block->node.operation->flags & IS_INPUT &&
           (block->fusion.pixels.scale || fed_type(plan, block) == ELEMENT_F32);
}

static int64_t prepared_bytes(const struct plan *plan, const struct block *block) {
    struct processor processor = device_processor(&plan->options, block->node.device);
    struct call call = block_call(block, &processor, 1);
    return block->node.operation->prepared_bytes(&call);
}

// Returns the name's suffix, and sets the rest.
static const char *describe(const struct plan *plan, struct plan_value *value) {
    const struct block *block = &plan->blocks[value->block];
    const struct node *node = &block->node;
    const struct extras *extras = &node->extras;
    unsigned flags = node->operation->flags;
    enum element held = block->bf16.output ? ELEMENT_BF16 : ELEMENT_F32;

    switch (value->slot) {
    case SLOT_FED:
        value->category = CATEGORY_INPUT;
        if (flags & IS_LOSS) {
            set_list(value, (enum element)extras->label_type, extras->label_count);
            value->lines = size_max(extras->label_lines, 1);
            return ".labels";
        }
        set_image(value, fed_type(plan, block), node->shape);
        return fed_as_is(plan, block) ? "" : ".pixels";
    case SLOT_OUTPUT:
        value->category = flags & IS_INPUT ? CATEGORY_INPUT : CATEGORY_ACTIVATION;
        set_image(value, held, node->shape);
        if (flags & IS_LOSS) {
            set_list(value, ELEMENT_F32, 1);
            value->has_rows = false;
            value->accumulates = value->spans_step = true;
        }
        return "";
    case SLOT_SAVED:
        value->has_rows = takes_rows(node);
        set_list(value, (enum element)extras->saved_type,
                 divide_up(extras->saved_bytes, element_types[extras->saved_type].bytes));
        value->lines = node->reach.lines == node->shape.height ? node->shape.height : 1;
        return region_format(plan->region, ".%s", extras->saved_name);
    case SLOT_PART:
        value->has_rows = takes_rows(node);
        set_list(value, ELEMENT_F32, 1);
        return region_format(plan->region, ".%s", node->operation->part);
    case SLOT_ROW_SUMS:
    case SLOT_ROW_GRADIENT_SUMS:
        value->category = value->slot == SLOT_ROW_SUMS ? CATEGORY_ACTIVATION : CATEGORY_GRADIENT;
        set_list(value, ELEMENT_F64, extras->row_sum_count);
        return value->slot == SLOT_ROW_SUMS ? ".image_sums" : ".grad_image_sums";
    case SLOT_OUTPUT_GRADIENT:
    case SLOT_INNER_GRADIENT:
        value->category = CATEGORY_GRADIENT;
        set_image(value, held, node->shape);
        return value->slot == SLOT_OUTPUT_GRADIENT ? ".grad" : ".inner_grad";
    case SLOT_SUMS:
    case SLOT_GRADIENT_SUMS:
        value->has_rows = false;
        value->accumulates = true;
        value->category = value->slot == SLOT_SUMS ? CATEGORY_ACTIVATION : CATEGORY_GRADIENT;
        set_list(value, ELEMENT_F64, extras->sum_count);
        return value->slot == SLOT_SUMS ? ".sums" : ".grad_sums";
    case SLOT_STATISTICS:
        value->has_rows = false;
        value->device = node->device == TOWERS ? 0 : node->device;
        set_list(value, ELEMENT_F32, extras->statistic_count);
        return ".statistics";
    case SLOT_PREPARED:
        value->has_rows = false;
        value->device = node->device == TOWERS ? 0 : node->device;
        value->category = CATEGORY_WORKSPACE;
        set_list(value, ELEMENT_U8, prepared_bytes(plan, block));
        return ".prepared";
    default: // each buffer of workspace has a size of its own
        value->has_rows = false;
        value->category = CATEGORY_WORKSPACE;
        set_list(value, ELEMENT_U8, 0);
        return ".workspace";
    }
}

static int add_node_value(struct plan *plan, int index, enum slot slot) {
    const struct node *node = block_node(plan, index);
    struct plan_value *value = &plan->values[plan->value_count];
    *value = (struct plan_value){.block = index,
                                 .slot = slot,
                                 .category = CATEGORY_ACTIVATION,
                                 .has_rows = !node->one_row,
                                 .device = node->device,
                                 .variable = NONE};
    const char *suffix = describe(plan, value);
    // A fused block's output goes by its last layer's name, and all else by its first's.
    bool of_output = slot == SLOT_OUTPUT || slot == SLOT_OUTPUT_GRADIENT;
    value->name =
        region_format(plan->region, "%s%s%s",
                      of_output ? plan->graph->nodes[plan->blocks[index].handle]->name : node->name,
                      node->operation == &copy_operation ? ".copy" : "", suffix);
    return plan->value_count++;
}

static int add_weight_gradient(struct plan *plan, int node, int index) {
    int gradient = value_like(plan, index, ".grad");
    struct plan_value *value = &plan->values[gradient];
    value->block = node;
    value->slot = SLOT_WEIGHT_GRADIENT;
    value->category = CATEGORY_WEIGHT_GRADIENT;
    value->accumulates = value->spans_step = true;
    value->variable = index;
    return gradient;
}

int value_for(struct value_index *values, int node, enum slot slot, int index) {
    struct plan *plan = values->plan;
    if (slot == SLOT_WEIGHT_GRADIENT) {
        int variable = plan->blocks[node].variables[index];
        if (values->of_variable[variable] == NONE)
            values->of_variable[variable] = add_weight_gradient(plan, node, variable);
        return values->of_variable[variable];
    }
    if (slot == SLOT_INPUT_GRADIENT) {
        node = gradient_node(&plan->blocks[node])->inputs[index];
        slot = SLOT_OUTPUT_GRADIENT;
    }
    if (slot == SLOT_OUTPUT && fed_as_is(plan, &plan->blocks[node]))
        slot = SLOT_FED;
    if (values->of_node[node][slot] == NONE)
        values->of_node[node][slot] = add_node_value(plan, node, slot);
    return values->of_node[node][slot];
}

int value_like(struct plan *plan, int value, const char *suffix) {
    struct plan_value *copy = &plan->values[plan->value_count];
    *copy = plan->values[value];
    copy->name = region_format(plan->region, "%s%s", copy->name, suffix);
    copy->accumulates = copy->spans_step = false;
    return plan->value_count++;
}
