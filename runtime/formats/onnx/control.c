// Branches, loops and sequences that depend on constants alone. Exporters use them for shape
// arithmetic, so they are run here, and leave nothing in the model.
#include "formats/onnx/importer.h"

enum { MOST_DEPTH = 8, MOST_ROUNDS = 256, MOST_SEQUENCE_ITEMS = 1024 };

struct value *sequence_new(int64_t count) {
    if (count > MOST_SEQUENCE_ITEMS)
        refuse_node("it makes over %d tensors", MOST_SEQUENCE_ITEMS);
    struct value *sequence = NEW(struct value, 1);
    *sequence = (struct value){VALUE_SEQUENCE, .items = NEW(const struct value *, count),
                               .item_count = (int)count};
    importer->steps += count;
    return sequence;
}

const struct value *sequence_operand(void) {
    const struct value *sequence = optional_operand(0);
    if (!sequence || sequence->kind != VALUE_SEQUENCE)
        refuse_node("its input is no sequence");
    return sequence;
}

// A sequence of the outputs of the graph in that attribute.
static const struct value *run_graph(const char *name, const struct value *inputs) {
    const struct onnx_node *node = importer->node;
    struct onnx_attribute *attribute = given(name, GIVEN_GRAPH);
    if (!attribute || importer->depth == MOST_DEPTH)
        refuse_node("its %s is missing, or nested too deeply", name);
    if (!attribute->graph) {
        attribute->graph = NEW(struct onnx_graph, 1);
        *attribute->graph = onnx_read_graph(attribute->message);
    }
    const struct onnx_graph *graph = attribute->graph;
    if (graph->input_count != inputs->item_count)
        refuse_node("its %s has the wrong number of inputs", name);
    for (int index = 0; index < graph->input_count; index++)
        symbol_of(graph->inputs[index].name)->value = inputs->items[index];
    importer->depth++;
    translate_graph(graph);
    importer->depth--;
    importer->node = node;
    struct value *outputs = sequence_new(graph->output_count);
    for (int index = 0; index < graph->output_count; index++)
        outputs->items[index] = value_named(graph->outputs[index].name);
    return outputs;
}

static const struct value *branch(void) {
    bool holds = constant_scalar(operand(0)) != 0;
    given(holds ? "else_branch" : "then_branch", GIVEN_GRAPH);
    return run_graph(holds ? "then_branch" : "else_branch", sequence_new(0));
}

// Its body takes the round, the condition and what is carried, and gives the last two back.
static const struct value *loop(void) {
    const struct value *rounds = optional_operand(0);
    const struct value *condition = optional_operand(1);
    double most = rounds ? constant_scalar(rounds) : MOST_ROUNDS + 1;
    size_t draft_count = importer->drafts.count;
    struct value *state = sequence_new(size_max(importer->node->input_count, 2));
    state->items[1] = condition ? condition : constant_number(ONNX_BOOL, 1);
    for (int index = 2; index < state->item_count; index++)
        if (!(state->items[index] = optional_operand(index)))
            refuse_node("input %d is missing", index + 1);
    given("body", GIVEN_GRAPH);
    for (int round = 0; round < most && constant_scalar(state->items[1]) != 0; round++) {
        state->items[0] = constant_number(ONNX_I64, round);
        const struct value *results = run_graph("body", state);
        if (round == MOST_ROUNDS || importer->drafts.count > draft_count ||
            results->item_count != state->item_count - 1)
            refuse_node("only a short loop that works out constants is supported");
        for (int index = condition ? 1 : 2; index < state->item_count; index++)
            state->items[index] = results->items[index - 1];
    }
    state->items += 2;
    state->item_count -= 2;
    return state;
}

const struct value *all_operands(void) {
    struct value *sequence = sequence_new(importer->node->input_count);
    for (int index = 0; index < sequence->item_count; index++)
        sequence->items[index] = operand(index);
    return sequence;
}

static const struct value *sequence_empty(void) {
    given_integer("dtype", 0);
    return sequence_new(0);
}

static const struct value *sequence_insert(void) {
    const struct value *before = sequence_operand();
    if (optional_operand(2))
        refuse_node("only inserting at the end is supported");
    struct value *after = sequence_new(before->item_count + 1);
    for (int index = 0; index < after->item_count; index++)
        after->items[index] = index < before->item_count ? before->items[index] : operand(1);
    return after;
}

static const struct value *sequence_at(void) {
    const struct value *sequence = sequence_operand();
    int64_t position = integer_of(constant_scalar(operand(1)));
    return sequence->items[axis_from(position, sequence->item_count)];
}

const struct onnx_operator control_operators[] = {
    {"If", branch, .constants = ALL_INPUTS, .gives = SEVERAL},
    {"Loop", loop, .constants = ALL_INPUTS, .gives = SEVERAL},
    {"SequenceEmpty", .translate = sequence_empty},
    {"SequenceConstruct", .translate = all_operands},
    {"SequenceInsert", .translate = sequence_insert},
    {"SequenceAt", sequence_at, .constants = LATER_INPUTS},
    {0},
};
