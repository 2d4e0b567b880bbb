// Writes a session's model and weights as one ONNX file.
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "formats/onnx.h"
#include "formats/onnx/export/exporter.h"

enum { IR_VERSION = 8, OPSET = 18 };

struct onnx_saving {
    struct exporter exporter;
    tly_session *session;
    bool normalizes;     // the file itself does what the `input` line does
    struct message head; // the file, up to the weights
};

// Declares the current layer's output, as x holds it, to be an input or an output of the graph.
static void put_port(struct exporter *exporter, uint32_t field, const char *name,
                     bool channels_last) {
    struct shape size = exporter->layer->shape;
    const int64_t sides[2][4] = {{1, size.channels, size.height, size.width},
                                 {1, size.height, size.width, size.channels}};
    struct message shape = {.region = exporter->region}, tensor = shape, type = shape, port = shape;
    for (int axis = 0; axis < (exporter->flat ? 2 : 4); axis++) {
        struct message side = {.region = exporter->region};
        if (axis == 0 && !exporter->layer->one_row)
            message_text(&side, SIDE_NAME, "batch");
        else
            message_number(&side, SIDE_NUMBER, sides[channels_last][axis]);
        message_part(&shape, SHAPE_SIDE, side, 0);
    }
    message_number(&tensor, TYPE_ELEMENT, ONNX_F32);
    message_part(&tensor, TYPE_SHAPE, shape, 0);
    message_part(&type, TYPE_TENSOR, tensor, 0);
    message_text(&port, PORT_NAME, name);
    message_part(&port, PORT_TYPE, type, 0);
    message_part(&exporter->nodes, field, port, 0);
}

static void put_input(struct exporter *exporter, bool normalizes) {
    exporter->variables['x'] = exporter->layer->name;
    exporter->flat = false;
    put_port(exporter, GRAPH_INPUT, exporter->layer->name, false);
    if (normalizes)
        emit(exporter, "Div(Sub(x, Reshape({$mean}, [-1,1,1])), Reshape({$std}, [-1,1,1]))");
}

static void start_from(struct exporter *exporter, tly_node layer) {
    exporter->variables['x'] = exporter->layers[layer].value;
    exporter->flat = exporter->layers[layer].flat;
}

static void put_output(struct exporter *exporter, tly_node layer, const char *name,
                       bool channels_last) {
    exporter->layer = exporter->graph->nodes[layer];
    start_from(exporter, layer);
    emit_rank(exporter, exporter->layer->shape.channels == shape_size(exporter->layer->shape));
    channels_last &= !exporter->flat;
    if (channels_last)
        emit(exporter, "Transpose(x, perm=[0,2,3,1])");
    emit_output(exporter, name);
    put_port(exporter, GRAPH_OUTPUT, name, channels_last);
}

// Our main output is the last, and ONNX's the first.
static void put_outputs(struct exporter *exporter, const tly_node *outputs, int count) {
    const tly_graph *graph = exporter->graph;
    const char *names[MOST_OUTPUTS + 1] = {0};
    for (int place = 0; place < count; place++) {
        int index = (place + count - 1) % count;
        const char *name = graph->output_forms[index].name;
        if (!*name)
            name = place == 0 ? "output" : graph->nodes[outputs[index]]->name;
        // An input, or a weight without a suffix, already has its layer's name.
        const struct node *twin =
            graph_named(graph, name) < 0 ? NULL : graph->nodes[graph_named(graph, name)];
        if (text_find_word(name, names) >= 0 ||
            (twin &&
             (twin->input_count == 0 || (twin->parameter_count && !*twin->parameters->suffix))))
            name = region_format(exporter->region, "%s:%d", name, place);
        names[place] = name;
        put_output(exporter, outputs[index], name, graph->output_forms[index].channels_last);
    }
}

// A detector's outputs are its heads.
static int find_outputs(const tly_graph *graph, tly_node outputs[MOST_OUTPUTS]) {
    int count = 0;
    for (tly_node node = 0; node < graph->node_count && count < MOST_OUTPUTS; node++)
        if (graph->output_count == 0 && graph->nodes[node]->operation->flags & IS_HEAD)
            outputs[count++] = node;
    return count > 0 ? count : graph_outputs(graph, outputs);
}

static tly_status put_graph(struct exporter *exporter, bool normalizes) {
    const tly_graph *graph = exporter->graph;
    tly_node outputs[MOST_OUTPUTS];
    int count = find_outputs(graph, outputs);
    struct exported *layers = REGION_ARRAY(exporter->region, struct exported, graph->node_count);
    exporter->layers = layers;
    for (int index = 0; index < count; index++)
        layers[outputs[index]].needed = true;
    for (tly_node node = graph->node_count - 1; node >= 0; node--)
        for (int index = 0; index < graph->nodes[node]->input_count; index++)
            layers[graph->nodes[node]->inputs[index]].needed |= layers[node].needed;
    for (tly_node node = 0; node < graph->node_count; node++) {
        const struct node *layer = exporter->layer = graph->nodes[node];
        if (!layers[node].needed)
            continue;
        start_from(exporter, layer->inputs[0]);
        if (layer->input_count == 0) {
            put_input(exporter, normalizes);
        } else if (!export_layer(exporter)) {
            error_set("this %s layer cannot be written as ONNX; --until ends the model before it",
                      layer->operation->kind);
            return graph_blame(graph, layer, TLY_INVALID);
        }
        layers[node].value = exporter->variables['x'];
        layers[node].flat = exporter->flat;
    }
    put_outputs(exporter, outputs, count);
    message_text(&exporter->nodes, GRAPH_NAME, "model");
    return TLY_OK;
}

static void put_entry(struct message *model, const char *key, const char *value) {
    struct message entry = {.region = model->region};
    message_text(&entry, ENTRY_KEY, key);
    message_text(&entry, ENTRY_VALUE, value);
    message_part(model, MODEL_METADATA, entry, 0);
}

static void put_metadata(struct onnx_saving *saving) {
    struct exporter *exporter = &saving->exporter;
    const struct node *input = graph_first(exporter->graph, "input");
    const struct node *loss = graph_first(exporter->graph, "loss");
    static const char *const keys[] = METADATA_OF_TRAINING;
    for (const char *const *key = keys; *key; key++) {
        const char *text =
            json_string_value(json_object_get(session_metadata(saving->session), *key));
        if (text)
            put_entry(&saving->head, *key, text);
    }
    for (const struct attribute *row = input->operation->attributes; row->key; row++) {
        bool scales = strcmp(row->key, "mean") == 0 || strcmp(row->key, "std") == 0;
        if (scales && saving->normalizes)
            put_entry(&saving->head, row->key, row->fallback);
        else if (!row->bare && !(scales && exporter->graph->normalization_unknown))
            put_entry(&saving->head, row->key, layer_key(exporter, input, row->key));
    }
    if (loss && !loss->assumed) {
        const char *line = layer_key(exporter, loss, NULL);
        put_entry(&saving->head, "loss", *line ? line : "softmax");
    }
}

static tly_status write_file(void *context, FILE *stream, const char *path) {
    const struct onnx_saving *saving = context;
    fwrite(saving->head.bytes, 1, saving->head.size, stream);
    for (tly_node node = 0; node < saving->exporter.graph->node_count; node++)
        for (int index = 0; index < MOST_PARAMETERS; index++) {
            struct message head = saving->exporter.layers[node].weights[index];
            if (head.size > 0 && fwrite(head.bytes, head.size, 1, stream) == 1)
                TRY(checkpoint_write_weight(saving->session, node, index, stream, path));
        }
    return TLY_OK;
}

static tly_status save(struct onnx_saving *saving, const char *path) {
    struct exporter *exporter = &saving->exporter;
    if (setjmp(*exporter->region->on_failure) != 0)
        return OUT_OF_MEMORY();
    TRY(put_graph(exporter, saving->normalizes));
    struct message opset = {.region = exporter->region};
    message_text(&opset, OPSET_DOMAIN, "");
    message_number(&opset, OPSET_VERSION, OPSET);
    message_number(&saving->head, MODEL_IR_VERSION, IR_VERSION);
    message_text(&saving->head, MODEL_PRODUCER, ONNX_PRODUCER);
    message_text(&saving->head, MODEL_PRODUCER_VERSION, TLY_VERSION);
    message_part(&saving->head, MODEL_OPSET, opset, 0);
    put_metadata(saving);
    message_part(&saving->head, MODEL_GRAPH, exporter->nodes, exporter->weight_bytes);
    if ((int64_t)saving->head.size + exporter->weight_bytes > INT32_MAX)
        return FAIL(TLY_INVALID, "%s: an ONNX file holds at most 2 GiB; write a .net file instead",
                    path);
    return atomic_file_write(path, write_file, saving);
}

tly_status onnx_save(tly_session *session, const char *path, bool normalizes) {
    jmp_buf on_failure;
    struct region region = {.on_failure = &on_failure};
    struct message empty = {.region = &region};
    struct onnx_saving saving = {
        {session_graph(session), &region, .nodes = empty}, session, normalizes, empty};
    TRY(checkpoint_check_names(saving.exporter.graph, path));
    tly_status status = save(&saving, path);
    region_free(&region);
    return status;
}
