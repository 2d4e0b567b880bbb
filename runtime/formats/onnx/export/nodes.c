// Turns the text of `emit` into protobuf messages. The texts are our own, so they are not checked.
#include <ctype.h>
#include <inttypes.h>
#include <pb_encode.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "formats/onnx/export/exporter.h"

// ---- Messages ----

static void put_bytes(struct message *message, const void *bytes, size_t count) {
    if (message->size + count > message->capacity) {
        message->capacity = 2 * message->capacity + count + 32;
        uint8_t *larger = region_allocate(message->region, (int64_t)message->capacity, 1);
        message->bytes = message->size ? memcpy(larger, message->bytes, message->size) : larger;
    }
    if (count > 0)
        memcpy(message->bytes + message->size, bytes, count);
    message->size += count;
}

static void put_varint(struct message *message, uint64_t number) {
    uint8_t bytes[10];
    pb_ostream_t stream = pb_ostream_from_buffer(bytes, sizeof bytes);
    pb_encode_varint(&stream, number);
    put_bytes(message, bytes, stream.bytes_written);
}

void message_number(struct message *message, uint32_t field, int64_t number) {
    put_varint(message, field << 3 | PB_WT_VARINT);
    put_varint(message, (uint64_t)number);
}

static void message_float(struct message *message, uint32_t field, float number) {
    put_varint(message, field << 3 | PB_WT_32BIT);
    put_bytes(message, &number, sizeof number);
}

void message_part(struct message *message, uint32_t field, struct message part, int64_t more) {
    put_varint(message, field << 3 | PB_WT_STRING);
    put_varint(message, part.size + (uint64_t)more);
    put_bytes(message, part.bytes, part.size);
}

void message_text(struct message *message, uint32_t field, const char *text) {
    message_part(message, field, (struct message){.bytes = (uint8_t *)text, .size = strlen(text)},
                 0);
}

// A tensor's message up to its `bytes` of values.
static struct message tensor_head(struct region *region, const char *name, enum onnx_type type,
                                  int rank, const int64_t *shape, int64_t bytes) {
    struct message tensor = {.region = region};
    for (int axis = 0; axis < rank; axis++)
        message_number(&tensor, TENSOR_SHAPE, shape[axis]);
    message_number(&tensor, TENSOR_TYPE, type);
    message_text(&tensor, TENSOR_NAME, name);
    message_part(&tensor, TENSOR_RAW, (struct message){0}, bytes);
    return tensor;
}

// ---- Nodes ----

// Returns the node's name, which is its output's too if `output` is NULL.
static const char *finish_node(struct exporter *exporter, struct message node, const char *type,
                               const char *output) {
    const char *name = region_format(exporter->region, "/%s/%s_%" PRId64, exporter->layer->name,
                                     type, ++exporter->node_count);
    message_text(&node, NODE_OUTPUT, output ? output : name);
    message_text(&node, NODE_NAME, name);
    message_text(&node, NODE_TYPE, type);
    message_part(&exporter->nodes, GRAPH_NODE, node, 0);
    return name;
}

void emit_output(struct exporter *exporter, const char *name) {
    struct message node = {.region = exporter->region};
    message_text(&node, NODE_INPUT, exporter->variables['x']);
    finish_node(exporter, node, "Identity", name);
}

const char *emit_constant(struct exporter *exporter, enum onnx_type type, int rank, int64_t count,
                          const void *values) {
    int64_t bytes = count * (type == ONNX_I64 ? 8 : 4);
    struct message tensor = tensor_head(exporter->region, "", type, rank, &count, bytes);
    struct message attribute = {.region = exporter->region}, node = attribute;
    put_bytes(&tensor, values, (size_t)bytes);
    message_text(&attribute, GIVEN_NAME, "value");
    message_number(&attribute, GIVEN_KIND, GIVEN_TENSOR);
    message_part(&attribute, GIVEN_TENSOR + 1, tensor, 0);
    message_part(&node, NODE_ATTRIBUTE, attribute, 0);
    return finish_node(exporter, node, "Constant", NULL);
}

static const char *weight_name(struct exporter *exporter, int index) {
    const struct node *owner = exporter->graph->nodes[exporter->layer->owner];
    const struct parameter *parameter = &owner->parameters[index];
    const char *name = region_format(exporter->region, "%s%s%s", owner->name,
                                     *parameter->suffix ? "." : "", parameter->suffix);
    struct message *head = &exporter->layers[exporter->layer->owner].weights[index];
    if (head->size == 0) {
        int64_t bytes = parameter_size(parameter) * (int64_t)sizeof(float);
        head->region = exporter->region;
        message_part(
            head, GRAPH_INITIALIZER,
            tensor_head(exporter->region, name, ONNX_F32, parameter->rank, parameter->shape, bytes),
            bytes);
        exporter->weight_bytes += (int64_t)head->size + bytes;
    }
    return name;
}

static const char *in_rank(struct exporter *exporter, const char *value, bool was_flat) {
    exporter->variables['t'] = value;
    if (was_flat != exporter->flat)
        emit(exporter, exporter->flat ? "t = Flatten(t)" : "t = Reshape(t, [0,-1,1,1])");
    return exporter->variables['t'];
}

void emit_rank(struct exporter *exporter, bool flat) {
    bool was_flat = exporter->flat;
    exporter->flat = flat;
    exporter->variables['x'] = in_rank(exporter, exporter->variables['x'], was_flat);
}

// ---- The text ----

const char *layer_key(struct exporter *exporter, const struct node *layer, const char *key) {
    static const char *const sizes[] = {"channels", "height", "width", "values", NULL};
    struct shape shape = layer->shape;
    const int64_t numbers[] = {shape.channels, shape.height, shape.width, shape_size(shape)};
    if (key && text_find_word(key, sizes) >= 0)
        return region_format(exporter->region, "%" PRId64, numbers[text_find_word(key, sizes)]);
    if (key && strcmp(key, "output") == 0)
        return "$channels,$height,$width";
    char text[MOST_ATTRIBUTE_BYTES];
    FILE *stream = fmemopen(text, sizeof text, "w+");
    if (!stream)
        longjmp(*exporter->region->on_failure, 1);
    if (key)
        describe_value(stream, node_attribute(layer, key), node_setting(layer, key));
    else
        describe_settings(stream, layer->operation->attributes, layer->settings, NULL);
    fclose(stream);
    return region_format(exporter->region, "%s", text_trim(text));
}

static bool take_mark(const char **text, char mark) {
    *text += strspn(*text, " ,;");
    bool found = **text == mark;
    *text += found;
    return found;
}

// A name, a number or a whole list, with its keys filled in.
static const char *take_word(struct exporter *exporter, const char **text) {
    const char *start = *text += strspn(*text, " ,;");
    bool is_list = *start == '[' || *start == '{';
    int length = (int)strcspn(start, is_list ? "]}" : " ,;=()");
    *text += length + is_list;
    const char *word = region_format(exporter->region, "%.*s", length, start);
    for (const char *key; (key = strchr(word, '$'));) {
        int key_length = (int)strcspn(++key, ",");
        const char *value = layer_key(exporter, exporter->layer,
                                      region_format(exporter->region, "%.*s", key_length, key));
        word = region_format(exporter->region, "%.*s%s%s", (int)(key - 1 - word), word, value,
                             key + key_length);
    }
    return word;
}

static struct numbers numbers_in(struct exporter *exporter, const char *word) {
    struct numbers numbers = {0};
    char *rest = (char *)region_format(exporter->region, "%s", word + strspn(word, "[{"));
    while (rest)
        text_to_number(strsep(&rest, ","), &numbers.values[numbers.count++]);
    return numbers;
}

static struct message attribute_of(struct exporter *exporter, const char *name, const char *word) {
    static const char *const floats[] = {"alpha", "beta", "bias", "epsilon", "momentum", NULL};
    enum given_kind kind = *word == '['                        ? GIVEN_INTEGERS
                           : isalpha(*word)                    ? GIVEN_TEXT
                           : text_find_word(name, floats) >= 0 ? GIVEN_FLOAT
                                                               : GIVEN_INTEGER;
    struct message attribute = {.region = exporter->region};
    struct numbers numbers = numbers_in(exporter, word);
    message_text(&attribute, GIVEN_NAME, name);
    message_number(&attribute, GIVEN_KIND, kind);
    for (int index = 0; index < numbers.count; index++)
        if (kind == GIVEN_TEXT)
            message_text(&attribute, kind + 1, word);
        else if (kind == GIVEN_FLOAT)
            message_float(&attribute, kind + 1, (float)numbers.values[index]);
        else
            message_number(&attribute, kind + 1, (int64_t)numbers.values[index]);
    return attribute;
}

static const char *constant_in(struct exporter *exporter, const char *word) {
    struct numbers numbers = numbers_in(exporter, word);
    int64_t integers[MOST_NUMBERS];
    float floats[MOST_NUMBERS];
    for (int index = 0; index < numbers.count; index++) {
        integers[index] = *word == '[' ? (int64_t)numbers.values[index] : 0;
        floats[index] = (float)numbers.values[index];
    }
    return *word == '[' ? emit_constant(exporter, ONNX_I64, 1, numbers.count, integers)
                        : emit_constant(exporter, ONNX_F32, *word == '{', numbers.count, floats);
}

// The name of the value that starts with `word`; NULL for a parameter that the layer lacks.
static const char *evaluate(struct exporter *exporter, const char *word, const char **text) {
    const struct node *layer = exporter->layer;
    if (!isalpha(*word))
        return *word == '_' ? "" : constant_in(exporter, word);
    if (*word == 'w')
        return word[1] - '0' < layer->parameter_count ? weight_name(exporter, word[1] - '0') : NULL;
    if (!take_mark(text, '('))
        return exporter->variables[(int)*word];
    struct message node = {.region = exporter->region};
    while (!take_mark(text, ')')) {
        const char *item = take_word(exporter, text);
        if (take_mark(text, '=')) {
            message_part(&node, NODE_ATTRIBUTE,
                         attribute_of(exporter, item, take_word(exporter, text)), 0);
        } else if (strcmp(item, "others") == 0) {
            for (int index = 1; index < layer->input_count; index++) {
                const struct exported *other = &exporter->layers[layer->inputs[index]];
                message_text(&node, NODE_INPUT, in_rank(exporter, other->value, other->flat));
            }
        } else if ((item = evaluate(exporter, item, text))) {
            message_text(&node, NODE_INPUT, item);
        }
    }
    return finish_node(exporter, node, word, NULL);
}

void emit(struct exporter *exporter, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = region_vformat(exporter->region, format, arguments);
    va_end(arguments);
    while (*text) {
        const char *word = take_word(exporter, &text), *target = "x";
        if (take_mark(&text, '=')) {
            target = word;
            word = take_word(exporter, &text);
        }
        exporter->variables[(int)*target] = evaluate(exporter, word, &text);
    }
}
