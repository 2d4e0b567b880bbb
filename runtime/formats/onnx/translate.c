// Walks a graph's nodes. One that cannot be translated stops only what depends on it, so that a
// refusal can list every cause at once.
#include <stdarg.h>
#include <string.h>

#include "base/error.h"
#include "formats/onnx/importer.h"

enum { MOST_STEPS = 2 * MOST_ONNX_ITEMS }; // nodes translated, counting each round of a loop

void refuse_node(struct importer *importer, const char *format, ...) {
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    error_set("%s", reason);
    if (importer->on_refusal)
        longjmp(*importer->on_refusal, 1);
    wire_fail(&importer->file.wire, FAIL(TLY_INVALID, "%s: %s", importer->file.wire.path, reason));
}

struct symbol *symbol_of(struct importer *importer, const char *name) {
    struct symbol *symbol = map_insert(&importer->symbols, text_key(name), sizeof *symbol, NULL);
    if (!symbol)
        wire_fail(&importer->file.wire, OUT_OF_MEMORY());
    return symbol;
}

const struct value *value_find(const struct importer *importer, const char *name) {
    const struct symbol *symbol = map_find(&importer->symbols, text_key(name));
    return symbol ? symbol->value : NULL;
}

// ---- What the current node is given ----

const struct value *value_named(struct importer *importer, const char *name) {
    const struct value *value = value_find(importer, name);
    if (!value)
        refuse_node(importer, "nothing before it makes '%.100s'", name);
    return value;
}

const struct value *optional_operand(struct importer *importer, int index) {
    const struct onnx_node *node = importer->node;
    return index >= 0 && index < node->input_count && *node->inputs[index]
               ? value_named(importer, node->inputs[index])
               : NULL;
}

const struct value *operand(struct importer *importer, int index) {
    const struct value *value = optional_operand(importer, index);
    if (!value)
        refuse_node(importer, "input %d is missing", index + 1);
    if (value->kind != VALUE_CONSTANT && value->kind != VALUE_COMPUTED)
        refuse_node(importer, "input %d is %s", index + 1,
                    value->kind == VALUE_RANDOM ? "random" : "no tensor that can be computed");
    return value;
}

struct onnx_attribute *given(struct importer *importer, const char *name, enum given_kind kind) {
    const struct onnx_node *node = importer->node;
    for (int index = 0; index < node->attribute_count; index++) {
        struct onnx_attribute *attribute = &node->attributes[index];
        if (attribute->kind == kind && strcmp(attribute->name, name) == 0) {
            attribute->was_read = true;
            return attribute;
        }
    }
    return NULL;
}

int64_t given_integer(struct importer *importer, const char *name, int64_t fallback) {
    const struct onnx_attribute *attribute = given(importer, name, GIVEN_INTEGER);
    return attribute ? integer_of(attribute->numbers[0]) : fallback;
}

double given_float(struct importer *importer, const char *name, double fallback) {
    const struct onnx_attribute *attribute = given(importer, name, GIVEN_FLOAT);
    return attribute ? attribute->numbers[0] : fallback;
}

int given_word(struct importer *importer, const char *name, const char *const *words) {
    const struct onnx_attribute *attribute = given(importer, name, GIVEN_TEXT);
    int word = attribute && *attribute->text ? text_find_word(attribute->text, words) : 0;
    if (word < 0)
        refuse_node(importer, "%s=%s is not supported", name, attribute->text);
    return word;
}

struct integers given_integers(struct importer *importer, const char *name, int input) {
    const struct onnx_attribute *attribute = given(importer, name, GIVEN_INTEGERS);
    const struct value *value = optional_operand(importer, input);
    if (!attribute && !value)
        return (struct integers){0};
    struct integers list = {.given = true};
    int64_t count = attribute ? attribute->count : view_count(&value->view);
    if (count > (int64_t)COUNT_OF(list.values))
        refuse_node(importer, "its list of %s is too long", name);
    const double *numbers = attribute ? attribute->numbers : constant_numbers(importer, value);
    for (; list.count < count; list.count++)
        list.values[list.count] = integer_of(numbers[list.count]);
    return list;
}

int axis_from(struct importer *importer, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        refuse_node(importer, "there is no axis %lld among %d", (long long)axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

unsigned axes_from(struct importer *importer, const struct integers *axes, int rank) {
    unsigned bits = 0;
    for (int index = 0; index < axes->count; index++)
        bits |= 1U << axis_from(importer, axes->values[index], rank);
    if (__builtin_popcount(bits) != axes->count)
        refuse_node(importer, "it names an axis twice");
    return bits;
}

// ---- The walk ----

static const struct onnx_operator *find_operator(const char *type) {
    static const struct onnx_operator *const tables[] = {
        constant_operators,   control_operators,   shaping_operators, function_operators,
        arithmetic_operators, reduction_operators, window_operators,  weighted_operators};
    for (size_t table = 0; table < COUNT_OF(tables); table++)
        for (const struct onnx_operator *row = tables[table]; row->type; row++)
            if (strcmp(row->type, type) == 0)
                return row;
    return NULL;
}

// Gives the node's outputs, from `first` on, a draft that stands for what could not be made.
static void leave_unknown(struct importer *importer, int first, const char *problem, bool sizes) {
    const struct onnx_node *node = importer->node;
    struct draft **inputs = NEW(importer, struct draft *, node->input_count);
    struct value *unknown = NEW(importer, struct value, 1);
    int count = 0;
    bool only_sizes = !problem;
    for (int index = 0; index < node->input_count; index++) {
        const struct value *input = value_find(importer, node->inputs[index]);
        if (input && input->draft) {
            inputs[count++] = input->draft;
            only_sizes &= input->only_sizes;
        }
    }
    *unknown = (struct value){VALUE_UNKNOWN, .draft = draft_blank(importer, inputs, count),
                              .only_sizes = sizes || only_sizes};
    unknown->draft->problem = problem;
    for (int index = first; index < node->output_count; index++)
        if (*node->outputs[index])
            symbol_of(importer, node->outputs[index])->value = unknown;
}

// Whether all of the node's inputs are known.
static bool check_operands(struct importer *importer, const struct onnx_operator *row) {
    bool known = true;
    for (int index = 0; index < importer->node->input_count; index++) {
        const struct value *value = optional_operand(importer, index);
        bool unknown = value && value->kind == VALUE_UNKNOWN;
        bool computed = value && (value->kind == VALUE_COMPUTED || (unknown && !value->only_sizes));
        if (computed && row->constants >> size_min(index, 15) & 1)
            refuse_node(importer, "%s",
                        row->constants == ALL_INPUTS
                            ? "it is supported on constants only"
                            : "only its first input may depend on the picture");
        known &= !unknown;
    }
    return known;
}

static void translate_node(struct importer *importer, const struct onnx_node *node) {
    importer->node = node;
    if (++importer->steps > MOST_STEPS)
        refuse_node(importer, "with its loops, the model has over %d nodes", MOST_STEPS);
    const struct onnx_operator *row = find_operator(node->type);
    if (!row)
        refuse_node(importer, "%s", ""); // its name says it all
    if (!check_operands(importer, row)) {
        leave_unknown(importer, 0, NULL, row->gives == SIZES);
        return;
    }
    importer->variant = row->variant;
    const struct value *result = row->translate(importer);
    importer->node = node; // it may have had graphs of its own
    for (int index = 0; index < node->attribute_count; index++)
        if (!node->attributes[index].was_read)
            refuse_node(importer, "its attribute '%.60s' is not supported",
                        node->attributes[index].name);
    int count = row->gives == SEVERAL ? result->item_count : 1;
    for (int index = 0; index < count && index < node->output_count; index++) {
        struct value *output =
            value_copy(importer, row->gives == SEVERAL ? result->items[index] : result);
        output->maker = node;
        if (output->draft && symbol_of(importer, node->outputs[index])->readers > 1)
            output->draft->forks = true;
        if (*node->outputs[index])
            symbol_of(importer, node->outputs[index])->value = output;
    }
    if (node->output_count > count)
        leave_unknown(importer, count, "only its first output is supported", false);
}

static void try_node(struct importer *importer, const struct onnx_node *node) {
    jmp_buf on_refusal;
    importer->on_refusal = &on_refusal;
    if (setjmp(on_refusal) == 0) {
        translate_node(importer, node);
        importer->on_refusal = NULL;
        return;
    }
    importer->on_refusal = NULL;
    importer->node = node;
    importer->depth = 0;
    leave_unknown(importer, 0, TEXT(importer, "%s", tly_error()), false);
}

void translate_graph(struct importer *importer, const struct onnx_graph *graph) {
    for (const struct onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++)
        for (int index = 0; index < node->input_count && strcmp(node->type, "Shape") != 0; index++)
            symbol_of(importer, node->inputs[index])->readers++;
    for (int index = 0; index < graph->output_count; index++)
        symbol_of(importer, graph->outputs[index].name)->readers++;
    for (const struct onnx_tensor *each = graph->tensors;
         each < graph->tensors + graph->tensor_count; each++)
        symbol_of(importer, each->name)->value = constant_of(importer, each);
    importer->steps += importer->depth > 0 ? graph->tensor_count : 0;
    for (int index = 0; index < graph->node_count; index++)
        (importer->depth > 0 ? translate_node : try_node)(importer, &graph->nodes[index]);
}
