// An ONNX file as a file of weights, under the names and in the shapes that its layers give them.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/paths.h"
#include "formats/onnx/importer.h"
#include "ops/file_order.h"

// Where a weight's values are in the file, and in which order.
struct weight_source {
    struct onnx_tensor tensor;
    struct view view;
};

// The list outlasts the importer, whose memory is given back before any weight is read.
struct onnx_weights {
    struct wire wire;
    struct model_request request;
    tly_graph *graph; // only while the list is made
    struct safetensors *list;
    struct weight_source *sources; // one for each tensor of the list
    struct region region;
    struct map paths; // of external data
};

static void add_weight(struct importer *importer, struct onnx_weights *weights, const char *layer,
                       const struct parameter *parameter, const struct value *value) {
    struct safetensors *list = weights->list;
    const char *name =
        TEXT(importer, "%s%s%s", layer, *parameter->suffix ? "." : "", parameter->suffix);
    int64_t *index = map_insert(&list->indices, text_key(name), sizeof *index, NULL);
    struct onnx_tensor tensor = *value->tensor;
    if (!index || (tensor.path && !(tensor.path = map_intern(&weights->paths, tensor.path))))
        wire_fail(&importer->file.wire, OUT_OF_MEMORY());
    tensor.name = NULL;
    if (tensor.numbers)
        tensor.numbers = region_copy(&weights->region, tensor.numbers,
                                     size_product(tensor.rank, tensor.shape), sizeof(double));
    *index = list->tensor_count++;
    weights->sources[*index] = (struct weight_source){tensor, value->view};
    list->tensors[*index] = (struct stored_tensor){map_key_of(index), STORED_F32, parameter->rank,
                                                   .count = parameter_size(parameter)};
    memcpy(list->tensors[*index].shape, parameter->shape, sizeof parameter->shape);
}

static void list_weights(struct importer *importer, void *context) {
    struct onnx_weights *weights = context;
    const tly_graph *graph = weights->graph;
    import_network(importer, weights->graph, weights->request);
    int64_t count = 0;
    for (tly_node node = 0; node < graph->node_count; node++)
        count += graph->nodes[node]->parameter_count;
    weights->region.on_failure = &importer->file.wire.on_failure;
    weights->list->tensors = REGION_ARRAY(&weights->region, struct stored_tensor, count);
    weights->sources = REGION_ARRAY(&weights->region, struct weight_source, count);
    tly_node node = -1;
    for (size_t index = 0; index < importer->drafts.count; index++) {
        const struct draft *draft = importer->drafts.items[index];
        node += draft->needed;
        if (!draft->needed || graph->nodes[node]->owner != node)
            continue;
        const struct parameter *parameter = graph->nodes[node]->parameters;
        for (int slot = 0; slot < MOST_PARAMETERS; slot++)
            if (draft->weights[slot])
                add_weight(importer, weights, draft->name, parameter++, draft->weights[slot]);
    }
}

tly_status onnx_open_weights(const char *path, struct model_request request,
                             struct onnx_weights **opened, struct safetensors *list) {
    struct onnx_weights *weights = *opened = calloc(1, sizeof *weights);
    if (!weights)
        return OUT_OF_MEMORY();
    *list = (struct safetensors){.path = (char *)path};
    *weights = (struct onnx_weights){{path, .descriptor = -1}, request, .list = list};
    TRY(file_open(path, &weights->wire.descriptor, &(int64_t){0}));
    TRY(tly_graph_create(&weights->graph));
    tly_status status = importer_run(path, list_weights, weights);
    tly_graph_free(weights->graph);
    return status;
}

void onnx_close_weights(struct onnx_weights *weights) {
    if (weights->wire.descriptor >= 0)
        close(weights->wire.descriptor);
    map_free(&weights->list->indices);
    map_free(&weights->paths);
    region_free(&weights->region);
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

static void read_weight(struct wire *wire, const struct weight_source *source,
                        struct weight_target target) {
    const struct onnx_tensor *tensor = &source->tensor;
    struct view whole = view_whole(tensor->rank, tensor->shape);
    if (!tensor->raw || tensor->type != ONNX_F32 || !view_same_order(&source->view, &whole)) {
        onnx_visit_values(wire, tensor, &source->view, place_number, &target);
        return;
    }
    float values[RUN_VALUES];
    struct file_order order = file_order_begin(target.parameter);
    for (int64_t first = 0, end = view_count(&whole); first < end; first += RUN_VALUES) {
        int64_t count = size_min(end - first, RUN_VALUES);
        onnx_read_raw(wire, tensor, first, count, values);
        file_order_scatter(&order, target.memory, values, count);
    }
}

tly_status onnx_read_weight(struct onnx_weights *weights, const struct stored_tensor *tensor,
                            const struct parameter *parameter, float *memory) {
    if (setjmp(weights->wire.on_failure) != 0)
        return weights->wire.status;
    read_weight(&weights->wire, &weights->sources[tensor - weights->list->tensors],
                (struct weight_target){parameter, memory});
    return TLY_OK;
}

static void read_metadata(struct importer *importer, void *metadata) {
    static const char *const keys[] = METADATA_OF_TRAINING;
    for (const char *const *key = keys; *key; key++) {
        const char *text = onnx_metadata(&importer->file, *key);
        if (text && json_object_set_new(metadata, *key, json_string_nocheck(text)) != 0)
            wire_fail(&importer->file.wire, OUT_OF_MEMORY());
    }
}

tly_status onnx_read_metadata(const char *path, json_t *metadata) {
    return importer_run(path, read_metadata, metadata);
}

static void find_data_file(struct importer *importer, void *sought) {
    onnx_read_model(&importer->file);
    for (int index = 0; index < importer->file.graph.tensor_count; index++)
        if (same_file(importer->file.graph.tensors[index].path, *(const char **)sought))
            *(const char **)sought = NULL;
}

bool onnx_keeps_weights_in(const char *path, const char *other) {
    importer_run(path, find_data_file, &other);
    return !other;
}
