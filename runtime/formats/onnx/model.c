#include "formats/onnx/model.h"

#include <string.h>

#include "base/error.h"

static _Noreturn void past_limit(struct onnx_file *file, const char *what, int64_t limit) {
    wire_fail(&file->wire, FAIL(TLY_INVALID, "%s: %s is past the limit of %lld", file->wire.path,
                                what, (long long)limit));
}

static char *read_text(struct onnx_file *file, struct bytes bytes, int64_t most) {
    if (bytes.end - bytes.first > most)
        past_limit(file, "the length of a name or a text", most);
    char *text = REGION_ARRAY(&file->region, char, bytes.end - bytes.first + 1);
    wire_copy(&file->wire, bytes, text);
    if ((int64_t)strlen(text) < bytes.end - bytes.first)
        wire_damaged(&file->wire, bytes.first, "a name holds a zero byte");
    return text;
}

// The field with that number, or zeros. As protobuf has it, the last one counts.
static struct field field_of(struct onnx_file *file, struct bytes message, uint32_t number) {
    struct field found = {0};
    for (struct field field; wire_find(&file->wire, &message, number, &field);)
        found = field;
    return found;
}

static const char *name_of(struct onnx_file *file, struct bytes message, uint32_t number) {
    return read_text(file, field_of(file, message, number).bytes, MOST_ONNX_NAME_BYTES);
}

static bool says(struct onnx_file *file, struct bytes bytes, const char *word) {
    char text[64];
    if (bytes.end - bytes.first != (int64_t)strlen(word))
        return false;
    wire_copy(&file->wire, bytes, text);
    return memcmp(text, word, strlen(word)) == 0;
}

const char *onnx_entry(struct onnx_file *file, struct bytes message, uint32_t list,
                       const char *key) {
    for (struct field entry; wire_find(&file->wire, &message, list, &entry);)
        if (says(file, field_of(file, entry.bytes, ENTRY_KEY).bytes, key))
            return read_text(file, field_of(file, entry.bytes, ENTRY_VALUE).bytes,
                             MOST_METADATA_BYTES);
    return NULL;
}

const char *onnx_metadata(struct onnx_file *file, const char *key) {
    bool ours = says(file, field_of(file, file->whole, MODEL_PRODUCER).bytes, ONNX_PRODUCER);
    return ours ? onnx_entry(file, file->whole, MODEL_METADATA, key) : NULL;
}

static int64_t count_fields(struct onnx_file *file, struct bytes message, uint32_t number) {
    int64_t count = 0;
    for (struct field field; wire_find(&file->wire, &message, number, &field);)
        count++;
    return count;
}

// An array of what `read` makes of each field with that number.
typedef void item_reader(struct onnx_file *file, struct bytes bytes, void *item);
static void *read_list(struct onnx_file *file, struct bytes message, uint32_t number, size_t size,
                       item_reader *read, int *count) {
    int64_t total = count_fields(file, message, number);
    if (total > MOST_ONNX_ITEMS)
        past_limit(file, "the number of nodes, tensors, inputs or outputs", MOST_ONNX_ITEMS);
    char *items = region_allocate(&file->region, total, size);
    struct field field;
    for (*count = 0; *count < total && wire_find(&file->wire, &message, number, &field); ++*count)
        read(file, field.bytes, items + (size_t)*count * size);
    return items;
}
#define READ_LIST(file, message, number, array, count, read) \
    ((array) = read_list(file, message, number, sizeof *(array), read, &(count)))

static void read_name(struct onnx_file *file, struct bytes bytes, void *name) {
    *(const char **)name = read_text(file, bytes, MOST_ONNX_NAME_BYTES);
}

static void read_numbers(struct onnx_file *file, struct bytes message,
                         struct onnx_attribute *attribute) {
    enum given_kind kind = attribute->kind;
    bool floats = kind == GIVEN_FLOAT || kind == GIVEN_FLOATS;
    struct repeated list = {message, kind + 1, .type = floats ? PB_WT_32BIT : PB_WT_VARINT};
    uint64_t bits;
    int64_t count = 0;
    for (struct repeated ahead = list; wire_next_number(&file->wire, &ahead, &bits);)
        if (++count > MOST_ONNX_ITEMS)
            past_limit(file, "the length of an attribute's list", MOST_ONNX_ITEMS);
    bool single = kind == GIVEN_FLOAT || kind == GIVEN_INTEGER; // a zero may go unwritten
    attribute->count = single ? 1 : count;
    attribute->numbers = REGION_ARRAY(&file->region, double, count + single);
    for (int64_t index = 0; index < count && wire_next_number(&file->wire, &list, &bits); index++) {
        float number;
        memcpy(&number, &(uint32_t){(uint32_t)bits}, sizeof number);
        attribute->numbers[single ? 0 : index] = floats ? number : (double)(int64_t)bits;
    }
}

static void read_attribute(struct onnx_file *file, struct bytes message, void *item) {
    struct onnx_attribute *attribute = item;
    uint64_t kind = field_of(file, message, GIVEN_KIND).bits;
    attribute->name = name_of(file, message, GIVEN_NAME);
    if (kind < GIVEN_FLOAT || kind > GIVEN_INTEGERS)
        return;
    attribute->kind = (enum given_kind)kind;
    if (kind == GIVEN_TEXT) { // it may be any bytes, but no operator that we know takes such
        struct bytes bytes = field_of(file, message, GIVEN_TEXT + 1).bytes;
        bytes.end = size_min(bytes.end, bytes.first + 64);
        char *text = REGION_ARRAY(&file->region, char, bytes.end - bytes.first + 1);
        wire_copy(&file->wire, bytes, text);
        attribute->text = text;
    } else if (kind == GIVEN_TENSOR || kind == GIVEN_GRAPH) {
        attribute->message = field_of(file, message, attribute->kind + 1).bytes;
    } else {
        read_numbers(file, message, attribute);
    }
}

// The module is the last name but one of a list such as "['', 'layer1.bn', 'batch_norm']".
static const char *module_in(struct onnx_file *file, const char *scopes) {
    const char *last = NULL, *before = NULL;
    for (const char *next = scopes; next && (next = strstr(next, ", '")); next += 3) {
        before = last;
        last = next + 3;
    }
    return before ? region_format(&file->region, "%.*s", (int)strcspn(before, "'"), before) : NULL;
}

static bool is_standard(const char *domain) {
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

static void read_node(struct onnx_file *file, struct bytes message, void *item) {
    struct onnx_node *node = item;
    const char *domain = name_of(file, message, NODE_DOMAIN);
    node->type = name_of(file, message, NODE_TYPE);
    if (!is_standard(domain))
        node->type = region_format(&file->region, "%s.%s", domain, node->type);
    node->name = name_of(file, message, NODE_NAME);
    node->module =
        module_in(file, onnx_entry(file, message, NODE_METADATA, "pkg.torch.onnx.name_scopes"));
    READ_LIST(file, message, NODE_INPUT, node->inputs, node->input_count, read_name);
    READ_LIST(file, message, NODE_OUTPUT, node->outputs, node->output_count, read_name);
    READ_LIST(file, message, NODE_ATTRIBUTE, node->attributes, node->attribute_count,
              read_attribute);
}

struct onnx_tensor onnx_read_tensor(struct onnx_file *file, struct bytes message) {
    struct onnx_tensor tensor = {.name = name_of(file, message, TENSOR_NAME),
                                 .type = (int)(field_of(file, message, TENSOR_TYPE).bits & 0xFFFF)};
    tensor.trained = says(file, field_of(file, message, TENSOR_DOC).bytes, "trained");
    struct repeated sides = {message, TENSOR_SHAPE, .type = PB_WT_VARINT};
    for (uint64_t side; wire_next_number(&file->wire, &sides, &side);) {
        if (tensor.rank == MOST_RANK)
            past_limit(file, "the rank of a tensor", MOST_RANK);
        tensor.shape[tensor.rank++] = (int64_t)side;
    }
    if (!view_shape_is_sound(tensor.rank, tensor.shape))
        wire_damaged(&file->wire, message.first, "a tensor has an impossible shape");
    if (onnx_is_number(tensor.type))
        onnx_locate_values(file, message, &tensor);
    return tensor;
}

static void read_initializer(struct onnx_file *file, struct bytes message, void *tensor) {
    *(struct onnx_tensor *)tensor = onnx_read_tensor(file, message);
}

static void read_port(struct onnx_file *file, struct bytes message, void *item) {
    struct onnx_port *port = item;
    struct bytes type = field_of(file, field_of(file, message, PORT_TYPE).bytes, TYPE_TENSOR).bytes;
    struct bytes shape = field_of(file, type, TYPE_SHAPE).bytes;
    port->name = name_of(file, message, PORT_NAME);
    port->type = (int)(field_of(file, type, TYPE_ELEMENT).bits & 0xFFFF);
    for (struct field side; wire_find(&file->wire, &shape, SHAPE_SIDE, &side);) {
        if (port->rank == MOST_RANK)
            past_limit(file, "the rank of a tensor", MOST_RANK);
        int64_t number = (int64_t)field_of(file, side.bytes, SIDE_NUMBER).bits;
        port->shape[port->rank++] = size_max(number, 0); // Paddle writes -1 for a free side
    }
}

struct onnx_graph onnx_read_graph(struct onnx_file *file, struct bytes message) {
    struct onnx_graph graph;
    READ_LIST(file, message, GRAPH_NODE, graph.nodes, graph.node_count, read_node);
    READ_LIST(file, message, GRAPH_INITIALIZER, graph.tensors, graph.tensor_count,
              read_initializer);
    READ_LIST(file, message, GRAPH_INPUT, graph.inputs, graph.input_count, read_port);
    READ_LIST(file, message, GRAPH_OUTPUT, graph.outputs, graph.output_count, read_port);
    return graph;
}

void onnx_read_model(struct onnx_file *file) {
    struct bytes rest = file->whole;
    if (count_fields(file, rest, MODEL_GRAPH) != 1)
        wire_damaged(&file->wire, rest.end, "the file ends without having held one graph");
    for (struct field opset; wire_find(&file->wire, &rest, MODEL_OPSET, &opset);) {
        struct bytes domain = field_of(file, opset.bytes, OPSET_DOMAIN).bytes;
        if (says(file, domain, "") || says(file, domain, "ai.onnx"))
            file->opset = (int64_t)field_of(file, opset.bytes, OPSET_VERSION).bits;
    }
    file->producer = name_of(file, file->whole, MODEL_PRODUCER);
    const char *purpose = onnx_entry(file, file->whole, MODEL_METADATA, "from_torch");
    file->from_torch = purpose != NULL;
    file->no_dropout = purpose && strcmp(purpose, "check") == 0;
    file->graph = onnx_read_graph(file, field_of(file, file->whole, MODEL_GRAPH).bytes);
}
