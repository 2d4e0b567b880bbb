// Walks a graph's nodes. One that cannot be translated stops only what depends on it, so that a
// refusal can list every cause at once.
#include <stdarg.h>

#include "formats/onnx/importer.h"

enum { MOST_STEPS = 2 * MOST_ONNX_ITEMS }; // nodes translated, counting each round of a loop

_Thread_local struct importer *importer;

void refuse_node(const char *format, ...) {
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    error_set("%s", reason);
    if (importer->on_refusal)
        longjmp(*importer->on_refusal, 1);
    wire_fail(&importer->wire, FAIL(TLY_INVALID, "%s: %s", importer->wire.path, reason));
}

void *entry_of(struct map *map, const char *key, size_t size) {
    void *entry = map_insert(map, text_key(key), size, NULL);
    if (!entry)
        wire_fail(&importer->wire, OUT_OF_MEMORY());
    return entry;
}

struct symbol *symbol_of(const char *name) {
    return entry_of(&importer->symbols, name, sizeof(struct symbol));
}

const struct value *value_find(const char *name) {
    const struct symbol *symbol = map_find(&importer->symbols, text_key(name));
    return symbol ? symbol->value : NULL;
}

// ---- What the current node is given ----

const struct value *value_named(const char *name) {
    const struct value *value = value_find(name);
    if (!value)
        refuse_node("nothing before it makes '%.100s'", name);
    return value;
}

const struct value *optional_operand(int index) {
    const struct onnx_node *node = importer->node;
    return index >= 0 && index < node->input_count && *node->inputs[index]
               ? value_named(node->inputs[index])
               : NULL;
}

const struct value *operand(int index) {
    const struct value *value = optional_operand(index);
    if (!value)
        refuse_node("input %d is missing", index + 1);
    if (value->kind != VALUE_CONSTANT && value->kind != VALUE_COMPUTED)
        refuse_node("input %d is %s", index + 1,
                    value->kind == VALUE_RANDOM ? "random" : "no tensor that can be computed");
    return value;
}

struct onnx_attribute *given(const char *name, enum given_kind kind) {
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

int64_t given_integer(const char *name, int64_t fallback) {
    const struct onnx_attribute *attribute = given(name, GIVEN_INTEGER);
    return attribute ? integer_of(attribute->numbers[0]) : fallback;
}

double given_float(const char *name, double fallback) {
    const struct onnx_attribute *attribute = given(name, GIVEN_FLOAT);
    return attribute ? attribute->numbers[0] : fallback;
}

double given_number(const char *name, int input, double fallback) {
    const struct value *value = optional_operand(input);
    return value ? constant_scalar(value) : given_float(name, fallback);
}

int given_word(const char *name, const char *const *words) {
    const struct onnx_attribute *attribute = given(name, GIVEN_TEXT);
    int word = attribute && *attribute->text ? text_find_word(attribute->text, words) : 0;
    if (word < 0)
        refuse_node("%s=%s is not supported", name, attribute->text);
    return word;
}

struct integers given_integers(const char *name, int input) {
    const struct onnx_attribute *attribute = given(name, GIVEN_INTEGERS);
    const struct value *value = optional_operand(input);
    if (!attribute && !value)
        return (struct integers){0};
    struct integers list = {.given = true};
    int64_t count = attribute ? attribute->count : view_count(&value->view);
    if (count > (int64_t)COUNT_OF(list.values))
        refuse_node("its list of %s is too long", name);
    const double *numbers = attribute ? attribute->numbers : constant_numbers(value);
    for (; list.count < count; list.count++)
        list.values[list.count] = integer_of(numbers[list.count]);
    return list;
}

struct strided_view given_shape(int input) {
    struct integers sides = given_integers("sides", input);
    struct strided_view shape = {.rank = sides.count};
    if (sides.count > MOST_RANK)
        refuse_node("its result has more than %d axes", MOST_RANK);
    memcpy(shape.shape, sides.values, sizeof shape.shape);
    return shape;
}

int axis_from(int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        refuse_node("there is no axis %lld among %d", (long long)axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

unsigned axes_from(const struct integers *axes, int rank) {
    unsigned bits = 0;
    for (int index = 0; index < axes->count; index++)
        bits |= 1U << axis_from(axes->values[index], rank);
    if (__builtin_popcount(bits) != axes->count)
        refuse_node("it names an axis twice");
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
static void leave_unknown(int first, const char *problem, bool sizes) {
    const struct onnx_node *node = importer->node;
    struct draft **inputs = NEW(struct draft *, node->input_count);
    struct value *unknown = NEW(struct value, 1);
    int count = 0;
    bool only_sizes = !problem;
    for (int index = 0; index < node->input_count; index++) {
        const struct value *input = value_find(node->inputs[index]);
        if (input && input->draft) {
            inputs[count++] = input->draft;
            only_sizes &= input->only_sizes;
        }
    }
    *unknown = (struct value){VALUE_UNKNOWN, .draft = draft_blank(inputs, count),
                              .only_sizes = sizes || only_sizes};
    unknown->draft->problem = problem;
    for (int index = first; index < node->output_count; index++)
        if (*node->outputs[index])
            symbol_of(node->outputs[index])->value = unknown;
}

// Whether all of the node's inputs are known.
static bool check_operands(const struct onnx_operator *row) {
    bool known = true;
    for (int index = 0; index < importer->node->input_count; index++) {
        const struct value *value = optional_operand(index);
        bool unknown = value && value->kind == VALUE_UNKNOWN;
        bool computed = value && (value->kind == VALUE_COMPUTED || (unknown && !value->only_sizes));
        if (computed && row->constants >> size_min(index, 15) & 1)
            refuse_node("%s", row->constants == ALL_INPUTS
                                  ? "it is supported on constants only"
                                  : "only its first input may depend on the picture");
        known &= !unknown;
    }
    return known;
}

static void translate_node(const struct onnx_node *node) {
    importer->node = node;
    if (++importer->steps > MOST_STEPS)
        refuse_node("with its loops, the model has over %d nodes", MOST_STEPS);
    const struct onnx_operator *row = find_operator(node->type);
    if (!row)
        refuse_node("%s", ""); // its name says it all
    if (!check_operands(row)) {
        leave_unknown(0, NULL, row->gives == SIZES);
        return;
    }
    importer->row = row;
    const struct value *result = row->translate();
    importer->node = node; // it may have had graphs of its own
    for (int index = 0; index < node->attribute_count; index++)
        if (!node->attributes[index].was_read)
            refuse_node("its attribute '%.60s' is not supported", node->attributes[index].name);
    int count = row->gives == SEVERAL ? result->item_count : 1;
    for (int index = 0; index < count && index < node->output_count; index++) {
        struct value *output = value_copy(row->gives == SEVERAL ? result->items[index] : result);
        output->maker = node;
        if (output->draft && symbol_of(node->outputs[index])->readers > 1)
            output->draft->forks = true;
        if (*node->outputs[index])
            symbol_of(node->outputs[index])->value = output;
    }
    if (node->output_count > count)
        leave_unknown(count, "only its first output is supported", false);
}

static void try_node(const struct onnx_node *node) {
    jmp_buf on_refusal;
    importer->on_refusal = &on_refusal;
    if (setjmp(on_refusal) == 0) {
        translate_node(node);
    } else {
        importer->node = node;
        importer->depth = 0;
        leave_unknown(0, TEXT("%s", tly_error()), false);
    }
    importer->on_refusal = NULL;
}

void translate_graph(const struct onnx_graph *graph) {
    for (int index = 0; index < graph->node_count; index++) {
        const struct onnx_node *node = &graph->nodes[index];
        for (int input = 0; input < node->input_count && strcmp(node->type, "Shape") != 0; input++)
            symbol_of(node->inputs[input])->readers++;
    }
    for (int index = 0; index < graph->output_count; index++)
        symbol_of(graph->outputs[index].name)->readers++;
    for (int index = 0; index < graph->tensor_count; index++)
        symbol_of(graph->tensors[index].name)->value = constant_of(&graph->tensors[index]);
    importer->steps += importer->depth > 0 ? graph->tensor_count : 0;
    for (int index = 0; index < graph->node_count; index++)
        (importer->depth > 0 ? translate_node : try_node)(&graph->nodes[index]);
}
