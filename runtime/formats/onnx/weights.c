// An ONNX file as a file of weights, under the names and in the shapes that its layers give them.
#include "base/file.h"
#include "formats/onnx/importer.h"
#include "ops/file_order.h"

// The list outlasts the importer, whose memory is given back before any weight is read.
struct onnx_weights {
    struct wire wire;
    tly_graph *graph; // only while the list is made
    struct safetensors *list;
    // For each tensor of the list: where its values are in the file, and in which order.
    struct weight_source {
        struct onnx_tensor tensor;
        struct strided_view view;
    } * sources;
};

static void add_weight(struct onnx_weights *weights, const char *layer,
                       const struct parameter *parameter, const struct value *value) {
    struct safetensors *list = weights->list;
    struct region *region = &weights->wire.region;
    const char *name = TEXT("%s%s%s", layer, *parameter->suffix ? "." : "", parameter->suffix);
    int64_t *index = entry_of(&list->indices, name, sizeof *index);
    struct onnx_tensor tensor = *value->tensor;
    tensor.bytes.wire = &weights->wire;
    if (tensor.numbers)
        tensor.numbers = region_copy(region, tensor.numbers, tensor.shape[0], sizeof(double));
    else
        tensor.bytes.path = region_format(region, "%s", tensor.bytes.path);
    *index = list->tensor_count++;
    weights->sources[*index] = (struct weight_source){tensor, value->view};
    list->tensors[*index] = (struct stored_tensor){map_key_of(index), STORED_F32, parameter->rank,
                                                   .count = parameter_size(parameter)};
    memcpy(list->tensors[*index].shape, parameter->shape, sizeof parameter->shape);
}

static void list_weights(void *context) {
    struct onnx_weights *weights = context;
    import_network(weights->graph);
    int64_t count = 0;
    for (tly_node node = 0; node < weights->graph->node_count; node++)
        count += weights->graph->nodes[node]->parameter_count;
    weights->wire.region.on_failure = &importer->wire.on_failure;
    weights->list->tensors = REGION_ARRAY(&weights->wire.region, struct stored_tensor, count);
    weights->sources = REGION_ARRAY(&weights->wire.region, struct weight_source, count);
    for (size_t index = 1; index < importer->drafts.count; index++) {
        const struct draft *draft = importer->drafts.items[index];
        if (!draft->layer || weights->graph->nodes[draft->layer->owner] != draft->layer)
            continue;
        const struct parameter *parameter = draft->layer->parameters;
        for (int slot = 0; slot < MOST_PARAMETERS; slot++)
            if (draft->weights[slot])
                add_weight(weights, draft->name, parameter++, draft->weights[slot]);
    }
}

tly_status onnx_open_weights(const char *path, struct model_request request,
                             struct onnx_weights **opened, struct safetensors *list) {
    struct onnx_weights *weights = *opened = calloc(1, sizeof *weights);
    if (!weights)
        return OUT_OF_MEMORY();
    *list = (struct safetensors){.path = (char *)path};
    weights->list = list;
    TRY(tly_graph_create(&weights->graph));
    tly_status status = importer_run(path, request, list_weights, weights);
    tly_graph_free(weights->graph);
    return status;
}

void onnx_close_weights(struct onnx_weights *weights) {
    wire_close(&weights->wire);
    map_free(&weights->list->indices);
    free(weights);
}

struct weight_target {
    const struct parameter *parameter;
    float *memory;
};

static void place_number(void *context, int64_t index, double number) {
    const struct weight_target *target = context;
    const struct parameter *parameter = target->parameter;
    int64_t position = parameter->axis_count ? 0 : index;
    for (int axis = parameter->axis_count - 1; axis >= 0; axis--) {
        position += index % parameter->axes[axis].extent * parameter->axes[axis].stride;
        index /= parameter->axes[axis].extent;
    }
    target->memory[position] = (float)number;
}

static void read_weight(const struct weight_source *source, struct weight_target target) {
    const struct onnx_tensor *tensor = &source->tensor;
    struct strided_view whole = view_whole(tensor->rank, tensor->shape);
    if (!tensor->raw || tensor->type != ONNX_F32 || !view_same_order(&source->view, &whole)) {
        onnx_visit_values(tensor, &source->view, place_number, &target);
        return;
    }
    enum { FLOAT_BYTES = sizeof(float) };
    float values[RUN_VALUES];
    struct file_order order = file_order_begin(target.parameter);
    for (int64_t first = 0, end = view_count(&whole); first < end; first += RUN_VALUES) {
        int64_t count = size_min(end - first, RUN_VALUES);
        wire_copy(tensor->bytes, first * FLOAT_BYTES, count * FLOAT_BYTES, values);
        file_order_scatter(&order, target.memory, values, count);
    }
}

tly_status onnx_read_weight(struct onnx_weights *weights, const struct stored_tensor *tensor,
                            const struct parameter *parameter, float *memory) {
    if (setjmp(weights->wire.on_failure) != 0)
        return weights->wire.status;
    read_weight(&weights->sources[tensor - weights->list->tensors],
                (struct weight_target){parameter, memory});
    return TLY_OK;
}

static void read_metadata(void *metadata) {
    static const char *const keys[] = METADATA_OF_TRAINING;
    for (const char *const *key = keys; *key; key++) {
        const char *text = onnx_metadata(importer->file, *key);
        if (text && json_object_set_new(metadata, *key, json_string_nocheck(text)) != 0)
            wire_fail(&importer->wire, OUT_OF_MEMORY());
    }
}

tly_status onnx_read_metadata(const char *path, json_t *metadata) {
    return importer_run(path, (struct model_request){0}, read_metadata, metadata);
}

static void find_data_file(void *sought) {
    struct onnx_graph graph = onnx_read_model(importer->file).graph;
    for (int index = 0; index < graph.tensor_count; index++)
        if (same_file(graph.tensors[index].bytes.path, *(const char **)sought))
            *(const char **)sought = NULL;
}

bool onnx_keeps_weights_in(const char *path, const char *other) {
    importer_run(path, (struct model_request){0}, find_data_file, &other);
    return !other;
}
