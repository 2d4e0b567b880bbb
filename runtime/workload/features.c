// The outputs of a frozen encoder are the same in every epoch, unless something random or learned
// comes before it. So they are computed once, and training and evaluation are fed those instead.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "workload/runner.h"

// Reading one byte from a disk takes about as long as this many FLOPs.
#define FLOPS_PER_BYTE_READ 200.0
#define MOST_FEATURE_BYTES (16 * GIB)

// ---- Which layers

static bool is_fixed(const tly_graph *graph, const struct node *node, const bool *fixed) {
    // Shared weights change unless the layer that owns them is frozen.
    bool learns = node->parameter_count > 0 && !graph->nodes[node->owner]->frozen;
    bool result = !learns && !node_is_random(node) &&
                  !(node->operation->flags & (IS_LOSS | IS_HEAD | JOINS_ROWS));
    for (int index = 0; index < node->input_count; index++)
        result &= fixed[node->inputs[index]];
    return result;
}

// Lists the fixed layers that others read. Returns the FLOPs of all fixed layers for one picture,
// or 0 if their outputs cannot be kept.
static double find_encoder(struct model *model, bool *fixed, bool *is_read) {
    const tly_graph *graph = model->graph;
    double flops = 0;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        fixed[handle] = is_fixed(graph, node, fixed);
        if (fixed[handle])
            flops += 2 * (double)node_parameter_count(node, handle) *
                     (double)(node->shape.height * node->shape.width);
        for (int index = 0; !fixed[handle] && index < node->input_count; index++)
            is_read[node->inputs[index]] = true;
    }
    for (int index = 0; index < model->output_count; index++)
        is_read[model->outputs[index].node] = true;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        if (!fixed[handle] || !is_read[handle])
            continue;
        if (handle == model->input || model->encoder_output_count == MOST_OUTPUTS)
            return 0;
        model->encoder_outputs[model->encoder_output_count++] = handle;
    }
    return flops;
}

// Of a row's first `count` outputs.
static int64_t row_bytes(const struct model *model, int count) {
    int64_t bytes = 0;
    for (int output = 0; output < count; output++)
        bytes = size_add(
            bytes, size_multiply(shape_size(model_encoder_shape(model, output)), sizeof(float)));
    return bytes;
}

int64_t features_bytes(const struct model *model, const struct data *data) {
    int64_t rows = data->sets[0]->rows + (data->sets[1] ? data->sets[1]->rows : 0);
    return size_multiply(rows, row_bytes(model, model->encoder_output_count));
}

void features_choose(struct model *model, struct data *data, const struct settings *settings,
                     int64_t passes) {
    const struct dataset *dataset = data->sets[0];
    bool reads_at_random = dataset->request.resize == INPUT_WINDOW || settings->jitter > 0;
    if (passes < 1 || reads_at_random || settings->no_feature_cache ||
        data->loading.orders[0].ranks > 1 || dataset_is_synthetic(dataset->request.path))
        return;
    size_t count = (size_t)model->graph->node_count;
    bool *marks = calloc(2 * count, sizeof *marks);
    double flops = marks ? find_encoder(model, marks, marks + count) : 0;
    free(marks);
    int64_t bytes = features_bytes(model, data);
    int64_t each = row_bytes(model, model->encoder_output_count);
    bool beats_disk = flops >= FLOPS_PER_BYTE_READ * (double)each && bytes <= MOST_FEATURE_BYTES;
    // Features are fed whole, whereas a picture can go through the layers in bands.
    int64_t budget = settings->session.budget;
    bool is_small = each <= (budget ? budget / 64 : 64 * MIB);
    data->loading.without_pictures =
        flops > 0 && is_small && (bytes <= settings->cache || beats_disk);
    if (!data->loading.without_pictures)
        model->encoder_output_count = 0;
}

// ---- Computing them

struct loader_request features_loading(const struct data *data) {
    struct loader_request loading = {.threads = data->loading.threads};
    for (; loading.order_count < MOST_ORDERS && data->sets[loading.order_count];
         loading.order_count++)
        loading.orders[loading.order_count] = (struct order){
            .dataset = data->sets[loading.order_count],
            .batch = data->sets[0]->request.bags ? 1 : data->loading.orders[0].batch};
    return loading;
}

int64_t features_offset(const struct features *features, const struct dataset *dataset, int64_t row,
                        int output) {
    const struct model *model = features->model;
    if (dataset != features->data->sets[0])
        row += features->data->sets[0]->rows;
    return row * row_bytes(model, model->encoder_output_count) + row_bytes(model, output);
}

// The encoder treats pictures apart, so it takes a bag's in batches like any others.
int64_t features_batch(const struct model *model, const struct data *data) {
    return size_min(model->graph->batch, data->sets[0]->rows);
}

static tly_status encode_all(struct runner *encoder) {
    for (int order = 0; order < encoder->loading->order_count; order++) {
        int64_t steps = order_steps(&encoder->loading->orders[order]);
        for (int64_t step = 0; step < steps && !encoder->console->stop_requested; step++)
            TRY(runner_infer(encoder, order, step, NULL, NULL));
    }
    return TLY_OK;
}

tly_status features_compute(struct features *features, struct runner encoder, int64_t loader_bytes,
                            bool in_memory) {
    struct console *console = encoder.console;
    int64_t bytes = features_bytes(features->model, features->data);
    console_note(console, "The frozen layers run once; their outputs take %s %s.",
                 text_of_bytes(bytes).text, in_memory ? "of memory" : "in a temporary file");
    int64_t began = machine_nanoseconds();
    tly_status status = in_memory ? spill_open_in_memory(bytes, &features->spill)
                                  : spill_open(bytes, &features->spill);
    if (status != TLY_OK)
        return FAIL(status, "%s, or give --no-feature-cache", tly_error());
    struct loader_request loading = features_loading(features->data);
    encoder.loading = &loading;
    encoder.encodes = true;
    TRY(loader_open(&loading, loader_bytes, &encoder.loader));
    status = encode_all(&encoder);
    loader_close(encoder.loader);
    features->is_computed = true;
    if (status == TLY_OK && !console->stop_requested)
        console_note(console, "That took %s.",
                     text_of_duration((double)(machine_nanoseconds() - began) / 1e9).text);
    return status;
}
