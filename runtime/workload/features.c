#include "workload/features.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "execution/session.h"

// A disk gives about a byte in the time of this many FLOPs.
#define FLOPS_PER_BYTE_READ 200.0
#define MOST_FEATURE_BYTES (16 * GIB)

// ---- Which layers

static bool is_random(const struct node *node) {
    const char *kind = node->operation->kind;
    return strncmp(kind, "random_", strlen("random_")) == 0 ||
           strncmp(kind, "drop", strlen("drop")) == 0;
}

static bool is_fixed(const tly_graph *graph, const struct node *node, const bool *fixed) {
    bool learns = node->parameter_count > 0 && !node->frozen && !graph->nodes[node->owner]->frozen;
    bool result =
        !learns && !is_random(node) && !(node->operation->flags & (IS_LOSS | IS_HEAD | JOINS_ROWS));
    for (int index = 0; index < node->input_count; index++)
        result &= fixed[node->inputs[index]];
    return result;
}

// Lists the fixed layers that others read. Returns the FLOPs of all fixed layers for one picture,
// or 0 if there is no encoder to speak of.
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

static int64_t output_bytes(const struct model *model, int output) {
    return size_multiply(shape_size(model->graph->nodes[model->encoder_outputs[output]]->shape),
                         sizeof(float));
}

// Of a row's first `count` outputs.
static int64_t row_bytes(const struct model *model, int count) {
    int64_t bytes = 0;
    for (int output = 0; output < count; output++)
        bytes = size_add(bytes, output_bytes(model, output));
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
        data->loading.orders[0].ranks > 1 || strcmp(dataset->request.path, "synthetic") == 0)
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

static int64_t offset_of(const struct features *features, const struct dataset *dataset,
                         int64_t row, int output) {
    const struct model *model = features->model;
    if (dataset != features->data->sets[0])
        row += features->data->sets[0]->rows;
    return row * row_bytes(model, model->encoder_output_count) + row_bytes(model, output);
}

// One run of the encoder.
struct encoding {
    const struct features *features;
    struct loader *loader;
    const struct order *order;
    int64_t step, first_row; // a bag's pictures may take several runs
    tly_feed feed;
    tly_fetch fetches[MOST_OUTPUTS];
    struct feature_writer {
        const struct encoding *encoding;
        int output;
    } writers[MOST_OUTPUTS];
};

static tly_status read_lines(const void *context, int64_t row, int64_t first, int64_t count,
                             void *values) {
    const struct encoding *encoding = context;
    return loader_read(encoding->loader, PART_IMAGE, encoding->first_row + row,
                       (struct span){first, first + count}, values);
}

static tly_status read_rows(const void *context, int64_t first, int64_t count, void *rows) {
    const struct dataset *dataset = ((const struct encoding *)context)->order->dataset;
    for (int64_t row = 0; row < count; row++)
        TRY(read_lines(context, first + row, 0, dataset->request.shape.height,
                       (char *)rows + row * dataset->row_bytes));
    return TLY_OK;
}

static tly_status write_lines(void *context, int64_t row, int64_t first, int64_t count,
                              const float *values) {
    const struct feature_writer *writer = context;
    const struct encoding *encoding = writer->encoding;
    const struct features *features = encoding->features;
    struct shape shape =
        features->model->graph->nodes[encoding->fetches[writer->output].node]->shape;
    int64_t line_bytes = shape.width * shape.channels * (int64_t)sizeof(float);
    row = order_row(encoding->order, encoding->step, encoding->first_row + row);
    return spill_write(&features->spill,
                       offset_of(features, encoding->order->dataset, row, writer->output) +
                           first * line_bytes,
                       count * line_bytes, values);
}

static tly_request make_request(struct encoding *encoding, int64_t rows) {
    const struct model *model = encoding->features->model;
    encoding->feed =
        (tly_feed){model->input, encoding->order->dataset->type, rows, encoding, read_rows};
    tly_request request = {TLY_INFER,
                           &encoding->feed,
                           1,
                           encoding->fetches,
                           (size_t)model->encoder_output_count,
                           .line_readers = {read_lines}};
    for (int output = 0; output < model->encoder_output_count; output++) {
        encoding->writers[output] = (struct feature_writer){encoding, output};
        encoding->fetches[output] =
            (tly_fetch){model->encoder_outputs[output], (float *)&encoding->writers[output], NULL};
        request.line_writers[output] = write_lines;
    }
    return request;
}

// The encoder treats pictures apart, so it takes a bag's in batches like any others.
static int64_t rows_at_once(const struct features *features) {
    return size_min(features->model->graph->batch, features->data->sets[0]->rows);
}

tly_status features_plan_request(const struct model *model, const struct data *data, int64_t rows,
                                 struct plan_request *request) {
    struct features features = {.model = model, .data = data};
    struct encoding encoding = {&features, .order = &data->loading.orders[0]};
    tly_request made = make_request(&encoding, rows ? rows : rows_at_once(&features));
    return read_request(model->graph, &made, false, request);
}

static tly_status encode_order(struct encoding encoding, int index, tly_session *session,
                               struct console *console) {
    int64_t steps = order_steps(encoding.order);
    for (; encoding.step < steps && !console->stop_requested; encoding.step++) {
        int64_t rows = order_step_rows(encoding.order, encoding.step);
        loader_begin(encoding.loader, index, encoding.step);
        for (encoding.first_row = 0; encoding.first_row < rows;
             encoding.first_row += encoding.feed.rows) {
            tly_request request = make_request(
                &encoding, size_min(rows - encoding.first_row, rows_at_once(encoding.features)));
            TRY(tly_session_run_request(session, &request));
        }
        TRY(console_progress(console, json_pack("{sI sI}", "batch", (json_int_t)encoding.step + 1,
                                                "last_batch", (json_int_t)steps)));
    }
    return TLY_OK;
}

tly_status features_compute(struct features *features, tly_session *session, int64_t loader_bytes,
                            bool in_memory, struct console *console) {
    int64_t bytes = features_bytes(features->model, features->data);
    console_note(console, "The frozen layers run once; their outputs take %s %s.",
                 text_of_bytes(bytes).text, in_memory ? "of memory" : "in a temporary file");
    int64_t began = machine_nanoseconds();
    tly_status status = in_memory ? spill_open_in_memory(bytes, &features->spill)
                                  : spill_open(bytes, &features->spill);
    if (status != TLY_OK)
        return FAIL(status, "%s, or give --no-feature-cache", tly_error());
    struct loader_request loading = features_loading(features->data);
    struct loader *loader;
    TRY(loader_open(&loading, loader_bytes, &loader));
    for (int index = 0; status == TLY_OK && index < loading.order_count; index++)
        status = encode_order((struct encoding){features, loader, .order = &loading.orders[index]},
                              index, session, console);
    loader_close(loader);
    features->is_computed = true;
    if (status == TLY_OK && !console->stop_requested)
        console_note(console, "That took %s.",
                     text_of_duration((double)(machine_nanoseconds() - began) / 1e9).text);
    return status;
}

tly_status features_read(const struct features *features, const struct dataset *dataset,
                         int64_t row, int output, float *values) {
    return spill_read(&features->spill, offset_of(features, dataset, row, output),
                      output_bytes(features->model, output), values);
}

void features_free(struct features *features) {
    spill_close(&features->spill);
}
