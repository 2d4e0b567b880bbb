// An ONNX file as a file of weights, under the names and in the shapes that its layers give them.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/paths.h"
#include "formats/onnx/importer.h"
#include "ops/file_order.h"

struct source {
    struct onnx_tensor tensor;
    struct view view;
};

struct onnx_weights {
    struct importer importer;
    struct model_request request;
    tly_graph *graph;
    struct region kept; // for these two, which outlast what the importer has made
    struct stored_tensor *tensors;
    struct source *sources;
    int64_t count;
};

static struct source source_of(struct region *kept, const struct value *value,
                               const struct source *before) {
    struct source source = {*value->tensor, value->view};
    struct onnx_tensor *tensor = &source.tensor;
    tensor->name = NULL;
    if (tensor->numbers)
        tensor->numbers = region_copy(
            kept, tensor->numbers, view_shape_count(tensor->rank, tensor->shape), sizeof(double));
    if (tensor->path && before && before->tensor.path &&
        strcmp(before->tensor.path, tensor->path) == 0)
        tensor->path = before->tensor.path;
    else if (tensor->path)
        tensor->path = region_copy(kept, tensor->path, (int64_t)strlen(tensor->path) + 1, 1);
    return source;
}

static void list_weights(struct importer *importer, void *context) {
    struct onnx_weights *weights = context;
    const tly_graph *graph = weights->graph;
    import_network(importer, weights->graph, weights->request);
    int64_t room = 0;
    for (tly_node node = 0; node < graph->node_count; node++)
        room += graph->nodes[node]->parameter_count;
    weights->tensors = REGION_ARRAY(&weights->kept, struct stored_tensor, room);
    weights->sources = REGION_ARRAY(&weights->kept, struct source, room);
    for (int index = 0, node = -1; index < importer->draft_count; index++) {
        const struct draft *draft = importer->drafts[index];
        node += draft->needed;
        for (int slot = 0, taken = 0;
             draft->needed && graph->nodes[node]->owner == node && slot < MOST_PARAMETERS; slot++) {
            if (!draft->weights[slot])
                continue;
            const struct parameter *parameter = &graph->nodes[node]->parameters[taken++];
            struct stored_tensor *tensor = &weights->tensors[weights->count];
            *tensor = (struct stored_tensor){
                region_format(&weights->kept, "%s%s%s", draft->name, *parameter->suffix ? "." : "",
                              parameter->suffix),
                STORED_F32, parameter->rank, .count = parameter_size(parameter)};
            memcpy(tensor->shape, parameter->shape, sizeof parameter->shape);
            struct source *source = &weights->sources[weights->count++];
            *source = source_of(&weights->kept, draft->weights[slot],
                                source > weights->sources ? source - 1 : NULL);
        }
    }
}

tly_status onnx_open_weights(const char *path, struct model_request request,
                             struct onnx_weights **opened, struct stored_tensor **tensors,
                             int64_t *count) {
    struct onnx_weights *weights = *opened = calloc(1, sizeof *weights);
    if (!weights)
        return OUT_OF_MEMORY();
    weights->request = request;
    weights->kept.on_failure = &weights->importer.file.wire.on_failure;
    TRY(importer_open(&weights->importer, path));
    TRY(tly_graph_create(&weights->graph));
    weights->graph->path = strdup(path);
    tly_status status = weights->graph->path
                            ? importer_run(&weights->importer, list_weights, weights)
                            : OUT_OF_MEMORY();
    tly_graph_free(weights->graph);
    weights->graph = NULL;
    importer_forget(&weights->importer);
    *tensors = weights->tensors, *count = weights->count;
    return status;
}

void onnx_close_weights(struct onnx_weights *weights) {
    if (!weights)
        return;
    tly_graph_free(weights->graph);
    region_free(&weights->kept);
    importer_close(&weights->importer);
    free(weights);
}

struct transfer {
    const struct source *source;
    const struct parameter *parameter;
    float *memory;
};

static void place_number(void *context, int64_t index, double number) {
    const struct transfer *transfer = context;
    const struct parameter *parameter = transfer->parameter;
    int64_t position = parameter->axis_count ? 0 : index;
    for (int axis = parameter->axis_count - 1; axis >= 0; axis--) {
        position += index % parameter->axes[axis].extent * parameter->axes[axis].stride;
        index /= parameter->axes[axis].extent;
    }
    transfer->memory[position] = (float)number;
}

static void read_weight(struct importer *importer, void *context) {
    const struct transfer *transfer = context;
    const struct onnx_tensor *tensor = &transfer->source->tensor;
    struct view whole = view_whole(tensor->rank, tensor->shape);
    if (!tensor->raw || tensor->type != ONNX_F32 ||
        !view_same_order(&transfer->source->view, &whole)) {
        onnx_visit_values(&importer->file.wire, tensor, &transfer->source->view, place_number,
                          context);
        return;
    }
    float run[RUN_VALUES];
    struct file_order order = file_order_begin(transfer->parameter);
    for (int64_t first = 0, end = view_count(&whole); first < end; first += RUN_VALUES) {
        int64_t count = size_min(end - first, RUN_VALUES);
        onnx_read_raw(&importer->file.wire, tensor, first, count, run);
        file_order_scatter(&order, transfer->memory, run, count);
    }
}

tly_status onnx_read_weight(struct onnx_weights *weights, const struct stored_tensor *tensor,
                            const struct parameter *parameter, float *memory) {
    return importer_run(
        &weights->importer, read_weight,
        &(struct transfer){&weights->sources[tensor - weights->tensors], parameter, memory});
}

static void read_metadata(struct importer *importer, void *metadata) {
    static const char *const keys[] = METADATA_OF_CLASSES;
    for (const char *const *key = keys; *key; key++) {
        const char *text = onnx_metadata(&importer->file, *key);
        if (text && json_object_set_new(metadata, *key, json_string_nocheck(text)) != 0)
            wire_fail(&importer->file.wire, OUT_OF_MEMORY());
    }
}

tly_status onnx_read_metadata(const char *path, json_t *metadata) {
    struct importer importer;
    tly_status status = importer_open(&importer, path);
    if (status == TLY_OK)
        status = importer_run(&importer, read_metadata, metadata);
    importer_close(&importer);
    return status;
}

static void find_data_file(struct importer *importer, void *sought) {
    onnx_read_model(&importer->file);
    for (int index = 0; index < importer->file.graph.tensor_count; index++)
        if (same_file(importer->file.graph.tensors[index].path, *(const char **)sought))
            *(const char **)sought = NULL;
}

bool onnx_keeps_weights_in(const char *path, const char *other) {
    struct importer importer;
    if (importer_open(&importer, path) == TLY_OK)
        importer_run(&importer, find_data_file, &other);
    importer_close(&importer);
    return !other;
}
