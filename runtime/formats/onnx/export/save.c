// Writes a session's model and weights as one ONNX file.
#include <stdlib.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "formats/onnx/export/exporter.h"
#include "ops/operation.h"

enum { IR_VERSION = 8, OPSET = 18 };

struct saving {
    struct exporter exporter;
    jmp_buf on_failure;
    tly_session *session;
    struct message head; // the file, up to the weights
    struct weight {
        tly_node node;
        int parameter;
        struct message head; // up to its values
    } * weights;
    int weight_count;
};

static void put_port(struct exporter *exporter, uint32_t field, const char *name, bool one_row,
                     int rank, const int64_t *sides) {
    struct message shape = {0}, tensor = {0}, type = {0}, port = {0};
    for (int axis = 0; axis < rank; axis++) {
        struct message side = {0};
        if (axis == 0 && !one_row)
            message_text(exporter, &side, SIDE_NAME, "batch");
        else
            message_number(exporter, &side, SIDE_NUMBER, axis == 0 ? 1 : sides[axis - 1]);
        message_part(exporter, &shape, SHAPE_SIDE, side, 0);
    }
    message_number(exporter, &tensor, TYPE_ELEMENT, ONNX_F32);
    message_part(exporter, &tensor, TYPE_SHAPE, shape, 0);
    message_part(exporter, &type, TYPE_TENSOR, tensor, 0);
    message_text(exporter, &port, PORT_NAME, name);
    message_part(exporter, &port, PORT_TYPE, type, 0);
    message_part(exporter, &exporter->nodes, field, port, 0);
}

static void put_output(struct exporter *exporter, tly_node layer, const char *name,
                       bool channels_last) {
    const struct node *node = exporter->graph->nodes[exporter->layer = layer];
    struct shape shape = node->shape;
    bool flat = shape.channels == shape_size(shape), turns = channels_last && !flat;
    add_node(exporter, turns ? "Transpose" : "Identity", turns ? "perm=I0,2,3,1" : "",
             (const char *[]){exported_value(exporter, layer, flat), NULL}, name);
    put_port(exporter, GRAPH_OUTPUT, name, node->one_row, flat ? 2 : 4,
             turns ? (int64_t[]){shape.height, shape.width, shape.channels}
                   : (int64_t[]){shape.channels, shape.height, shape.width});
}

// Applies the input line's mean or std.
static const char *put_normalization(struct exporter *exporter, const char *type, const char *x,
                                     const struct numbers *numbers) {
    float values[MOST_NUMBERS];
    for (int index = 0; index < numbers->count; index++)
        values[index] = (float)numbers->values[index];
    const char *list = add_constant(exporter, ONNX_F32, 1, numbers->count, values);
    return NODE(exporter, type, "", x,
                NODE(exporter, "Reshape", "", list, INTEGERS(exporter, -1, 1, 1)));
}

static const char *put_input(struct exporter *exporter, const struct node *node) {
    put_port(exporter, GRAPH_INPUT, node->name, false, 4,
             (int64_t[]){node->shape.channels, node->shape.height, node->shape.width});
    if (!exporter->normalizes)
        return node->name;
    const char *centred =
        put_normalization(exporter, "Sub", node->name, node_setting(node, "mean"));
    return put_normalization(exporter, "Div", centred, node_setting(node, "std"));
}

// A detector's outputs are its heads.
static int find_outputs(const tly_graph *graph, tly_node outputs[MOST_OUTPUTS]) {
    int count = 0;
    for (tly_node node = 0;
         graph->output_count == 0 && node < graph->node_count && count < MOST_OUTPUTS; node++)
        if (graph->nodes[node]->operation->flags & IS_HEAD)
            outputs[count++] = node;
    return count > 0 ? count : graph_outputs(graph, outputs);
}

static tly_status put_layers(struct exporter *exporter) {
    const tly_graph *graph = exporter->graph;
    tly_node outputs[MOST_OUTPUTS];
    int count = find_outputs(graph, outputs);
    exporter->layers = REGION_ARRAY(&exporter->region, struct exported, graph->node_count);
    for (int index = 0; index < count; index++)
        exporter->layers[outputs[index]].needed = true;
    for (tly_node node = graph->node_count - 1; node >= 0; node--)
        for (int index = 0;
             exporter->layers[node].needed && index < graph->nodes[node]->input_count; index++)
            exporter->layers[graph->nodes[node]->inputs[index]].needed = true;
    for (exporter->layer = 0; exporter->layer < graph->node_count; exporter->layer++) {
        const struct node *node = graph->nodes[exporter->layer];
        struct exported *made = &exporter->layers[exporter->layer];
        if (made->needed && node->input_count == 0)
            made->value = put_input(exporter, node);
        else if (made->needed)
            TRY(export_layer(exporter));
    }
    // Our main output is the last, and ONNX's the first.
    const char *names[MOST_OUTPUTS + 1] = {0};
    for (int place = 0; place < count; place++) {
        int index = (place + count - 1) % count;
        const struct node *node = graph->nodes[outputs[index]];
        const char *name = *graph->output_forms[index].name ? graph->output_forms[index].name
                           : place == 0                     ? "output"
                                                            : node->name;
        tly_node twin = graph_named(graph, name); // an input or a bare weight has its layer's name
        if (text_find_word(name, names) >= 0 ||
            (twin >= 0 &&
             (graph->nodes[twin]->input_count == 0 ||
              (graph->nodes[twin]->parameter_count && !*graph->nodes[twin]->parameters->suffix))))
            name = TEXT(exporter, "%s:%d", name, place);
        put_output(exporter, outputs[index], names[place] = name,
                   graph->output_forms[index].channels_last);
    }
    message_text(exporter, &exporter->nodes, GRAPH_NAME, "model");
    return TLY_OK;
}

static void put_entry(struct saving *saving, const char *key, const char *value) {
    struct message entry = {0};
    message_text(&saving->exporter, &entry, ENTRY_KEY, key);
    message_text(&saving->exporter, &entry, ENTRY_VALUE, value);
    message_part(&saving->exporter, &saving->head, MODEL_METADATA, entry, 0);
}

// One key of a line, or else all that differ from their defaults.
static tly_status put_setting(struct saving *saving, const struct node *node, const char *key) {
    char text[MOST_ATTRIBUTE_BYTES] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    if (!stream)
        return OUT_OF_MEMORY();
    if (node_attribute(node, key))
        describe_value(stream, node_attribute(node, key), node_setting(node, key));
    else
        describe_settings(stream, node->operation->attributes, node->settings, NULL);
    fclose(stream);
    put_entry(saving, key, *text ? text_trim(text) : "softmax");
    return TLY_OK;
}

static tly_status put_metadata(struct saving *saving) {
    const tly_graph *graph = saving->exporter.graph;
    const struct node *input = graph_first(graph, "input"), *loss = graph_first(graph, "loss");
    static const char *const keys[] = METADATA_OF_TRAINING;
    for (const char *const *key = keys; *key; key++) {
        const char *text =
            json_string_value(json_object_get(session_metadata(saving->session), *key));
        if (text)
            put_entry(saving, *key, text);
    }
    if (saving->exporter.normalizes) {
        put_entry(saving, METADATA_MEAN, "0");
        put_entry(saving, METADATA_DEVIATION, "1");
    } else if (!graph->normalization_unknown) {
        TRY(put_setting(saving, input, METADATA_MEAN));
        TRY(put_setting(saving, input, METADATA_DEVIATION));
    }
    TRY(put_setting(saving, input, METADATA_RESIZE));
    return loss && !loss->assumed ? put_setting(saving, loss, METADATA_LOSS) : TLY_OK;
}

// Returns the bytes that they take in the file.
static int64_t list_weights(struct saving *saving) {
    struct exporter *exporter = &saving->exporter;
    const tly_graph *graph = exporter->graph;
    int64_t bytes = 0;
    saving->weights = REGION_ARRAY(&exporter->region, struct weight,
                                   (int64_t)graph->node_count * MOST_PARAMETERS);
    for (tly_node node = 0; node < graph->node_count; node++) {
        for (int index = 0;
             exporter->layers[node].has_weights && index < graph->nodes[node]->parameter_count;
             index++) {
            const struct parameter *parameter = &graph->nodes[node]->parameters[index];
            if (parameter->implied)
                continue;
            struct weight *weight = &saving->weights[saving->weight_count++];
            int64_t values = parameter_size(parameter) * (int64_t)sizeof(float);
            *weight = (struct weight){.node = node, .parameter = index};
            message_part(exporter, &weight->head, GRAPH_INITIALIZER,
                         tensor_head(exporter, exported_weight(exporter, node, index), ONNX_F32,
                                     parameter->rank, parameter->shape),
                         values);
            bytes += (int64_t)weight->head.size + values;
        }
    }
    return bytes;
}

static tly_status write_file(void *context, FILE *stream, const char *path) {
    const struct saving *saving = context;
    fwrite(saving->head.bytes, 1, saving->head.size, stream);
    for (const struct weight *weight = saving->weights;
         weight < saving->weights + saving->weight_count; weight++) {
        fwrite(weight->head.bytes, 1, weight->head.size, stream);
        TRY(checkpoint_write_weight(saving->session, weight->node, weight->parameter, stream,
                                    path));
    }
    return TLY_OK;
}

static tly_status save(struct saving *saving, const char *path) {
    struct exporter *exporter = &saving->exporter;
    struct message opset = {0};
    TRY(put_layers(exporter));
    message_number(exporter, &saving->head, MODEL_IR_VERSION, IR_VERSION);
    message_text(exporter, &saving->head, MODEL_PRODUCER, ONNX_PRODUCER);
    message_text(exporter, &saving->head, MODEL_PRODUCER_VERSION, TLY_VERSION);
    message_text(exporter, &opset, OPSET_DOMAIN, "");
    message_number(exporter, &opset, OPSET_VERSION, OPSET);
    message_part(exporter, &saving->head, MODEL_OPSET, opset, 0);
    TRY(put_metadata(saving));
    int64_t weight_bytes = list_weights(saving);
    message_part(exporter, &saving->head, MODEL_GRAPH, exporter->nodes, weight_bytes);
    if ((int64_t)saving->head.size + weight_bytes > INT32_MAX)
        return FAIL(TLY_INVALID, "%s: an ONNX file holds at most 2 GiB; write a .net file instead",
                    path);
    return atomic_file_write(path, write_file, saving);
}

static tly_status try_saving(struct saving *saving, const char *path) {
    saving->exporter.region.on_failure = &saving->on_failure;
    if (setjmp(saving->on_failure) != 0)
        return OUT_OF_MEMORY();
    return save(saving, path);
}

tly_status onnx_save(tly_session *session, const char *path, bool normalizes) {
    struct saving saving = {.exporter = {session_graph(session), .normalizes = normalizes},
                            .session = session};
    TRY(checkpoint_check_names(saving.exporter.graph, path));
    tly_status status = try_saving(&saving, path);
    region_free(&saving.exporter.region);
    return status;
}
