#include "formats/onnx/model.h"

#include <string.h>

#include "base/error.h"

static void check_limit(struct wire_span place, const char *what, int64_t count, int64_t limit) {
    if (count > limit)
        wire_fail(place.wire, FAIL(TLY_INVALID, "%s: %s is past the limit of %lld", place.path,
                                   what, (long long)limit));
}

static char *copy_text(struct wire_span bytes, int64_t length) {
    char *text = REGION_ARRAY(&bytes.wire->region, char, length + 1);
    wire_copy(bytes, 0, length, text);
    return text;
}

static const char *read_text(struct wire_span bytes, int64_t most) {
    check_limit(bytes, "the length of a name or a text", bytes.end - bytes.first, most);
    const char *text = copy_text(bytes, bytes.end - bytes.first);
    if ((int64_t)strlen(text) < bytes.end - bytes.first)
        wire_damaged(bytes, "a name holds a zero byte");
    return text;
}

static const char *name_of(struct wire_span message, uint32_t number) {
    return read_text(wire_field(message, number).bytes, MOST_ONNX_NAME_BYTES);
}

static bool says(struct wire_span message, uint32_t number, const char *word) {
    struct wire_span bytes = wire_field(message, number).bytes;
    char text[64];
    wire_copy(bytes, 0, size_min(bytes.end - bytes.first, sizeof text), text);
    return bytes.end - bytes.first == (int64_t)strlen(word) &&
           memcmp(text, word, strlen(word)) == 0;
}

const char *onnx_entry(struct wire_span message, uint32_t list, const char *key) {
    for (struct field entry; wire_find(&message, list, &entry);)
        if (says(entry.bytes, ENTRY_KEY, key))
            return read_text(wire_field(entry.bytes, ENTRY_VALUE).bytes, MOST_METADATA_BYTES);
    return NULL;
}

const char *onnx_metadata(struct wire_span model, const char *key) {
    return says(model, MODEL_PRODUCER, ONNX_PRODUCER) ? onnx_entry(model, MODEL_METADATA, key)
                                                      : NULL;
}

// An array of what `read` makes of each field with that number.
static void *read_list(struct wire_span message, uint32_t number, size_t size,
                       void (*read)(struct wire_span, void *item), int *count) {
    struct field field;
    *count = 0;
    for (struct wire_span ahead = message; wire_find(&ahead, number, &field);)
        check_limit(message, "the number of nodes, tensors, inputs or outputs", ++*count,
                    MOST_ONNX_ITEMS);
    char *items = region_allocate(&message.wire->region, *count, size);
    for (int index = 0; index < *count && wire_find(&message, number, &field); index++)
        read(field.bytes, items + (size_t)index * size);
    return items;
}
#define READ_LIST(message, number, array, count, read) \
    ((array) = read_list(message, number, sizeof *(array), read, &(count)))

static void read_name(struct wire_span bytes, void *name) {
    *(const char **)name = read_text(bytes, MOST_ONNX_NAME_BYTES);
}

static void read_numbers(struct wire_span message, struct onnx_attribute *attribute) {
    enum given_kind kind = attribute->kind;
    bool floats = kind == GIVEN_FLOAT || kind == GIVEN_FLOATS;
    struct repeated list = {message, kind + 1, .type = floats ? PB_WT_32BIT : PB_WT_VARINT};
    uint64_t bits;
    int64_t count = 0;
    for (struct repeated ahead = list; wire_next_number(&ahead, &bits);)
        check_limit(message, "the length of an attribute's list", ++count, MOST_ONNX_ITEMS);
    bool single = kind == GIVEN_FLOAT || kind == GIVEN_INTEGER; // a zero may go unwritten
    attribute->count = single ? 1 : count;
    attribute->numbers = REGION_ARRAY(&message.wire->region, double, count + single);
    for (int64_t index = 0; index < count && wire_next_number(&list, &bits); index++)
        attribute->numbers[single ? 0 : index] =
            stored_number(floats ? STORED_F32 : STORED_I64, &bits);
}

static void read_attribute(struct wire_span message, void *item) {
    struct onnx_attribute *attribute = item;
    uint64_t kind = wire_field(message, GIVEN_KIND).bits;
    attribute->name = name_of(message, GIVEN_NAME);
    if (kind < GIVEN_FLOAT || kind > GIVEN_INTEGERS)
        return;
    attribute->kind = (enum given_kind)kind;
    struct wire_span value = attribute->message = wire_field(message, attribute->kind + 1).bytes;
    if (kind == GIVEN_TEXT) // it may be any bytes, but no operator that we know takes such
        attribute->text = copy_text(value, size_min(value.end - value.first, 64));
    else if (kind != GIVEN_TENSOR && kind != GIVEN_GRAPH)
        read_numbers(message, attribute);
}

// The module is the last name but one of a list such as "['', 'layer1.bn', 'batch_norm']".
static const char *module_of(struct wire_span node) {
    const char *next = onnx_entry(node, NODE_METADATA, "pkg.torch.onnx.name_scopes");
    const char *last = NULL, *before = NULL;
    for (; next && (next = strstr(next, ", '")); next += 3) {
        before = last;
        last = next + 3;
    }
    return before ? region_format(&node.wire->region, "%.*s", (int)strcspn(before, "'"), before)
                  : NULL;
}

static bool is_standard(struct wire_span message, uint32_t domain) {
    return says(message, domain, "") || says(message, domain, "ai.onnx");
}

static void read_node(struct wire_span message, void *item) {
    struct onnx_node *node = item;
    node->type = name_of(message, NODE_TYPE);
    if (!is_standard(message, NODE_DOMAIN))
        node->type = region_format(&message.wire->region, "%s.%s", name_of(message, NODE_DOMAIN),
                                   node->type);
    node->name = name_of(message, NODE_NAME);
    node->module = module_of(message);
    READ_LIST(message, NODE_INPUT, node->inputs, node->input_count, read_name);
    READ_LIST(message, NODE_OUTPUT, node->outputs, node->output_count, read_name);
    READ_LIST(message, NODE_ATTRIBUTE, node->attributes, node->attribute_count, read_attribute);
    node->output = node->output_count > 0 ? node->outputs[0] : "";
}

void onnx_read_tensor(struct wire_span message, void *item) {
    struct onnx_tensor *tensor = item;
    *tensor = (struct onnx_tensor){name_of(message, TENSOR_NAME),
                                   (int)(wire_field(message, TENSOR_TYPE).bits & 0xFFFF),
                                   .trained = says(message, TENSOR_DOC, "trained")};
    struct repeated sides = {message, TENSOR_SHAPE, .type = PB_WT_VARINT};
    for (uint64_t side; wire_next_number(&sides, &side);) {
        check_limit(message, "the rank of a tensor", tensor->rank + 1, MOST_RANK);
        tensor->shape[tensor->rank++] = (int64_t)side;
    }
    if (!view_shape_is_sound(tensor->rank, tensor->shape))
        wire_damaged(message, "a tensor has an impossible shape");
    if (onnx_is_number(tensor->type))
        onnx_locate_values(message, tensor);
}

static void read_port(struct wire_span message, void *item) {
    struct onnx_tensor *port = item;
    struct wire_span type = wire_field(wire_field(message, PORT_TYPE).bytes, TYPE_TENSOR).bytes;
    struct wire_span shape = wire_field(type, TYPE_SHAPE).bytes;
    port->name = name_of(message, PORT_NAME);
    port->type = (int)(wire_field(type, TYPE_ELEMENT).bits & 0xFFFF);
    for (struct field side; wire_find(&shape, SHAPE_SIDE, &side);) {
        check_limit(message, "the rank of a tensor", port->rank + 1, MOST_RANK);
        int64_t number = (int64_t)wire_field(side.bytes, SIDE_NUMBER).bits;
        port->shape[port->rank++] = size_max(number, 0); // Paddle writes -1 for a free side
    }
}

struct onnx_graph onnx_read_graph(struct wire_span message) {
    struct onnx_graph graph;
    READ_LIST(message, GRAPH_NODE, graph.nodes, graph.node_count, read_node);
    READ_LIST(message, GRAPH_INITIALIZER, graph.tensors, graph.tensor_count, onnx_read_tensor);
    READ_LIST(message, GRAPH_INPUT, graph.inputs, graph.input_count, read_port);
    READ_LIST(message, GRAPH_OUTPUT, graph.outputs, graph.output_count, read_port);
    return graph;
}

struct onnx_model onnx_read_model(struct wire_span message) {
    struct field field, graph;
    struct wire_span rest = message;
    if (!wire_find(&rest, MODEL_GRAPH, &graph) || wire_find(&rest, MODEL_GRAPH, &field))
        wire_damaged(rest, "the file ends without having held one graph");
    const char *purpose = onnx_entry(message, MODEL_METADATA, "from_torch");
    struct onnx_model model = {name_of(message, MODEL_PRODUCER), .from_torch = purpose != NULL,
                               .no_dropout = purpose && strcmp(purpose, "check") == 0};
    while (wire_find(&message, MODEL_OPSET, &field))
        if (is_standard(field.bytes, OPSET_DOMAIN))
            model.opset = (int64_t)wire_field(field.bytes, OPSET_VERSION).bits;
    model.graph = onnx_read_graph(graph.bytes);
    return model;
}
