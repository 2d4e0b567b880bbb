#include "tests/support/onnx_file.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/schema.h"

static void varint(FILE *message, uint64_t bits) {
    for (; bits >= 128; bits >>= 7)
        fputc((int)(bits & 127) | 128, message);
    fputc((int)bits, message);
}

void field_number(FILE *message, int field, int64_t number) {
    varint(message, (uint64_t)field << 3);
    varint(message, (uint64_t)number);
}

void field_bytes(FILE *message, int field, const void *bytes, size_t size) {
    varint(message, (uint64_t)field << 3 | 2);
    varint(message, size);
    fwrite(bytes, 1, size, message);
}

static void field_text(FILE *message, int field, const char *text) {
    field_bytes(message, field, text, strlen(text));
}

struct part {
    FILE *stream;
    char *bytes;
    size_t size;
};

static FILE *begin(struct part *part) {
    return part->stream = open_memstream(&part->bytes, &part->size);
}

static void finish(struct part *part, FILE *message, int field) {
    fclose(part->stream);
    field_bytes(message, field, part->bytes, part->size);
    free(part->bytes);
}

static char *next_word(char **rest) {
    return strtok_r(NULL, " ", rest);
}

static void write_port(FILE *graph, int field, char **rest) {
    struct part port, type, tensor, shape, side;
    field_text(begin(&port), PORT_NAME, next_word(rest));
    field_number(begin(&tensor), TYPE_ELEMENT, ONNX_F32);
    begin(&shape);
    for (char *sides = next_word(rest); sides;) {
        int64_t number = strtoll(strsep(&sides, ","), NULL, 10);
        if (number)
            field_number(begin(&side), SIDE_NUMBER, number);
        else
            field_text(begin(&side), SIDE_NAME, "free");
        finish(&side, shape.stream, SHAPE_SIDE);
    }
    finish(&shape, tensor.stream, TYPE_SHAPE);
    finish(&tensor, begin(&type), TYPE_TENSOR);
    finish(&type, port.stream, PORT_TYPE);
    finish(&port, graph, field);
}

static void write_tensor(FILE *graph, const char *kind, char **rest, uint64_t *seed) {
    struct part tensor, values;
    bool integers = strcmp(kind, "integers") == 0, listed = integers || strcmp(kind, "floats") == 0;
    field_text(begin(&tensor), TENSOR_NAME, next_word(rest));
    field_number(tensor.stream, TENSOR_TYPE, integers ? ONNX_I64 : ONNX_F32);
    begin(&values);
    char *numbers = next_word(rest), *item;
    bool is_list = strchr(numbers, ',');
    int64_t count = !listed;
    while ((item = strsep(&numbers, ",")) && *item) {
        int64_t whole = strtoll(item, NULL, 10);
        count = listed ? count + 1 : count * whole;
        if (!listed)
            field_number(tensor.stream, TENSOR_SHAPE, whole);
        else if (integers)
            fwrite(&whole, sizeof whole, 1, values.stream);
        else
            fwrite(&(float){strtof(item, NULL)}, sizeof(float), 1, values.stream);
    }
    if (listed && is_list)
        field_number(tensor.stream, TENSOR_SHAPE, count);
    bool outside = strcmp(kind, "outside") == 0;
    for (; !listed && !outside && count > 0; count--)
        fwrite(&(float){*kind == 'p' ? 1 + draw_float(seed) / 2 : draw_float(seed)}, sizeof(float),
               1, values.stream);
    if (outside) {
        field_text(values.stream, ENTRY_KEY, "location");
        field_text(values.stream, ENTRY_VALUE, next_word(rest));
        field_number(tensor.stream, TENSOR_LOCATION, 1);
    }
    finish(&values, tensor.stream, outside ? TENSOR_EXTERNAL : TENSOR_RAW);
    finish(&tensor, graph, GRAPH_INITIALIZER);
}

static void write_attribute(FILE *node, char *word) {
    struct part attribute;
    field_text(begin(&attribute), GIVEN_NAME, strsep(&word, "="));
    char letter = *word++;
    int kind = letter == 'i'   ? GIVEN_INTEGER
               : letter == 'I' ? GIVEN_INTEGERS
               : letter == 'f' ? GIVEN_FLOAT
                               : GIVEN_TEXT;
    field_number(attribute.stream, GIVEN_KIND, kind);
    if (kind == GIVEN_TEXT)
        field_text(attribute.stream, kind + 1, word);
    if (kind == GIVEN_FLOAT) {
        varint(attribute.stream, (uint64_t)(kind + 1) << 3 | 5);
        fwrite(&(float){strtof(word, NULL)}, sizeof(float), 1, attribute.stream);
    }
    while (word && (kind == GIVEN_INTEGER || kind == GIVEN_INTEGERS))
        field_number(attribute.stream, kind + 1, strtoll(strsep(&word, ","), NULL, 10));
    finish(&attribute, node, NODE_ATTRIBUTE);
}

static void write_node(FILE *graph, const char *type, char **rest) {
    struct part node;
    field_text(begin(&node), NODE_TYPE, type);
    for (int field = NODE_INPUT; field <= NODE_OUTPUT; field++)
        for (char *names = next_word(rest); names;)
            field_text(node.stream, field, strsep(&names, ","));
    for (char *word; (word = next_word(rest));)
        write_attribute(node.stream, word);
    finish(&node, graph, GRAPH_NODE);
}

const char *scratch_onnx(const char *name, const char *text) {
    struct part model, graph, opset;
    char *copy = strdup(text), *lines = copy, *rest;
    uint64_t seed = 1;
    int64_t version = 13;
    field_number(begin(&model), MODEL_IR_VERSION, 8);
    begin(&graph);
    while (lines) {
        const char *kind = strtok_r(strsep(&lines, "\n"), " ", &rest);
        if (!kind)
            continue;
        if (strcmp(kind, "producer") == 0)
            field_text(model.stream, MODEL_PRODUCER, next_word(&rest));
        else if (strcmp(kind, "opset") == 0)
            version = strtoll(next_word(&rest), NULL, 10);
        else if (strcmp(kind, "input") == 0 || strcmp(kind, "output") == 0)
            write_port(graph.stream, *kind == 'i' ? GRAPH_INPUT : GRAPH_OUTPUT, &rest);
        else if (*kind >= 'a')
            write_tensor(graph.stream, kind, &rest, &seed);
        else
            write_node(graph.stream, kind, &rest);
    }
    finish(&graph, model.stream, MODEL_GRAPH);
    field_number(begin(&opset), OPSET_VERSION, version);
    finish(&opset, model.stream, MODEL_OPSET);
    fclose(model.stream);
    const char *path = scratch_bytes(name, model.bytes, model.size);
    free(model.bytes);
    free(copy);
    return path;
}
