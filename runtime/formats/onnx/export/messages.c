// Builds protobuf messages in the exporter's region.
#include <pb_encode.h>
#include <string.h>

#include "base/text.h"
#include "formats/onnx/export/exporter.h"

static void put_bytes(struct exporter *exporter, struct message *message, const void *bytes,
                      size_t count) {
    if (count == 0)
        return;
    if (message->size + count > message->capacity) {
        message->capacity = 2 * message->capacity + count + 32;
        uint8_t *larger = region_allocate(&exporter->region, (int64_t)message->capacity, 1);
        message->bytes = message->size ? memcpy(larger, message->bytes, message->size) : larger;
    }
    memcpy(message->bytes + message->size, bytes, count);
    message->size += count;
}

static void put_head(struct exporter *exporter, struct message *message, uint32_t field,
                     pb_wire_type_t type, uint64_t bits) {
    uint8_t head[20];
    pb_ostream_t stream = pb_ostream_from_buffer(head, sizeof head);
    pb_encode_tag(&stream, type, field);
    if (type == PB_WT_32BIT)
        pb_encode_fixed32(&stream, &(uint32_t){(uint32_t)bits});
    else
        pb_encode_varint(&stream, bits);
    put_bytes(exporter, message, head, stream.bytes_written);
}

void message_number(struct exporter *exporter, struct message *message, uint32_t field,
                    int64_t number) {
    put_head(exporter, message, field, PB_WT_VARINT, (uint64_t)number);
}

void message_part(struct exporter *exporter, struct message *message, uint32_t field,
                  struct message part, int64_t more) {
    put_head(exporter, message, field, PB_WT_STRING, part.size + (uint64_t)more);
    put_bytes(exporter, message, part.bytes, part.size);
}

void message_text(struct exporter *exporter, struct message *message, uint32_t field,
                  const char *text) {
    put_head(exporter, message, field, PB_WT_STRING, strlen(text));
    put_bytes(exporter, message, text, strlen(text));
}

static int64_t width_of(enum onnx_type type) {
    return type == ONNX_I64 ? 8 : 4;
}

struct message tensor_head(struct exporter *exporter, const char *name, enum onnx_type type,
                           int rank, const int64_t *shape) {
    struct message tensor = {0};
    int64_t bytes = width_of(type);
    for (int axis = 0; axis < rank; axis++) {
        message_number(exporter, &tensor, TENSOR_SHAPE, shape[axis]);
        bytes = size_multiply(bytes, shape[axis]);
    }
    message_number(exporter, &tensor, TENSOR_TYPE, type);
    message_text(exporter, &tensor, TENSOR_NAME, name);
    message_part(exporter, &tensor, TENSOR_RAW, (struct message){0}, bytes);
    return tensor;
}

static struct message attribute_of(struct exporter *exporter, char *word) {
    struct message attribute = {0};
    message_text(exporter, &attribute, GIVEN_NAME, strsep(&word, "="));
    char letter = *word++;
    enum given_kind kind = letter == 'i'   ? GIVEN_INTEGER
                           : letter == 'I' ? GIVEN_INTEGERS
                           : letter == 'f' ? GIVEN_FLOAT
                                           : GIVEN_TEXT;
    message_number(exporter, &attribute, GIVEN_KIND, kind);
    for (double number = 0; word;) {
        const char *item = strsep(&word, ",");
        const struct node *node = exporter->graph->nodes[exporter->layer];
        if (*item == '$')
            number = kind == GIVEN_FLOAT ? KEY(double, item + 1) : (double)KEY(int64_t, item + 1);
        else
            text_to_number(item, &number);
        union {
            float value;
            uint32_t bits;
        } single = {(float)number};
        if (kind == GIVEN_TEXT)
            message_text(exporter, &attribute, kind + 1, item);
        else if (kind == GIVEN_FLOAT)
            put_head(exporter, &attribute, kind + 1, PB_WT_32BIT, single.bits);
        else
            message_number(exporter, &attribute, kind + 1, (int64_t)number);
    }
    return attribute;
}

static const char *finish_node(struct exporter *exporter, struct message node, const char *type,
                               const char *output) {
    const char *name = TEXT(exporter, "/%s/%s_%lld", exporter->graph->nodes[exporter->layer]->name,
                            type, (long long)++exporter->node_count);
    message_text(exporter, &node, NODE_OUTPUT, output ? output : name);
    message_text(exporter, &node, NODE_NAME, name);
    message_text(exporter, &node, NODE_TYPE, type);
    message_part(exporter, &exporter->nodes, GRAPH_NODE, node, 0);
    return output ? output : name;
}

const char *add_node(struct exporter *exporter, const char *type, const char *attributes,
                     const char *const *inputs, const char *output) {
    struct message node = {0};
    for (; *inputs; inputs++)
        message_text(exporter, &node, NODE_INPUT, *inputs);
    char *words = region_copy(&exporter->region, attributes, (int64_t)strlen(attributes) + 1, 1),
         *rest;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        message_part(exporter, &node, NODE_ATTRIBUTE, attribute_of(exporter, word), 0);
    return finish_node(exporter, node, type, output);
}

const char *add_constant(struct exporter *exporter, enum onnx_type type, int rank, int64_t count,
                         const void *values) {
    struct message tensor = tensor_head(exporter, "", type, rank, &count), attribute = {0},
                   node = {0};
    put_bytes(exporter, &tensor, values, (size_t)(count * width_of(type)));
    message_text(exporter, &attribute, GIVEN_NAME, "value");
    message_number(exporter, &attribute, GIVEN_KIND, GIVEN_TENSOR);
    message_part(exporter, &attribute, GIVEN_TENSOR + 1, tensor, 0);
    message_part(exporter, &node, NODE_ATTRIBUTE, attribute, 0);
    return finish_node(exporter, node, "Constant", NULL);
}
