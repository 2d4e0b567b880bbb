// A .weights file is a header, then every layer's floats with nothing to say where each begins.
#include "formats/darknet.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "execution/session.h"
#include "formats/checkpoint.h"
#include "graph/graph.h"
#include "ops/file_order.h"

enum { MOST_ARRAYS = 5, SHORT_HEADER = 16, LONG_HEADER = 20 };
enum { WEIGHT, BIAS, MEAN, VARIANCE }; // the order of a node's parameters

// The arrays of one of Darknet's layers: a conv, dense or local node, and its batch norm if any.
struct stored_layer {
    int array_count;
    struct stored_array {
        tly_node node;
        int parameter;
    } arrays[MOST_ARRAYS];
};

static bool is_normalised(const tly_graph *graph, tly_node node) {
    return node >= 0 && node + 1 < graph->node_count &&
           (node_is(graph->nodes[node], "dense") || node_is(graph->nodes[node], "conv")) &&
           node_is(graph->nodes[node + 1], "batchnorm") &&
           graph->nodes[node + 1]->inputs[0] == node;
}

// The layer that begins at that node. It has no arrays if none does.
static struct stored_layer layer_at(const tly_graph *graph, tly_node node) {
    struct stored_array weights = {node, WEIGHT}, scale = {node + 1, WEIGHT},
                        bias = {node + 1, BIAS};
    struct stored_array mean = {node + 1, MEAN}, variance = {node + 1, VARIANCE};
    if (graph->nodes[node]->parameter_count == 0 || is_normalised(graph, node - 1))
        return (struct stored_layer){0};
    if (!is_normalised(graph, node))
        return (struct stored_layer){2, {{node, BIAS}, weights}};
    if (node_is(graph->nodes[node], "dense"))
        return (struct stored_layer){5, {bias, weights, scale, mean, variance}};
    return (struct stored_layer){5, {bias, scale, mean, variance, weights}};
}

static tly_status check_layers(const tly_graph *graph, tly_node end) {
    for (tly_node handle = 0; handle < end; handle++) {
        const struct node *node = graph->nodes[handle];
        bool begins = layer_at(graph, handle).array_count > 0,
             has_bias = node->parameter_count > BIAS;
        if (begins && !node_is(node, "conv") && !node_is(node, "dense") && !node_is(node, "local"))
            error_set("this layer's parameters");
        else if (node->owner != handle)
            error_set("shared weights");
        else if (begins && has_bias == is_normalised(graph, handle))
            error_set(has_bias ? "a bias before batch norm" : "a layer without a bias");
        else
            continue;
        error_set("a Darknet .weights file has no place for %s; use safetensors", tly_error());
        return graph_blame(graph, node, TLY_INVALID);
    }
    return TLY_OK;
}

tly_status darknet_check_savable(const tly_graph *graph) {
    return check_layers(graph, graph->node_count);
}

tly_status darknet_save_weights(tly_session *session, FILE *file, const char *path) {
    const tly_graph *graph = session_graph(session);
    int64_t step;
    TRY(darknet_check_savable(graph));
    TRY(tly_session_statistic(session, "step", &step));
    const int32_t version[3] = {0, 2, 0};
    int64_t seen = size_multiply(step, graph->batch);
    if (fwrite(version, sizeof version, 1, file) != 1 || fwrite(&seen, sizeof seen, 1, file) != 1)
        return FAIL(TLY_FAILED, "%s: %s", path, strerror(errno));
    for (tly_node node = 0; node < graph->node_count; node++) {
        struct stored_layer layer = layer_at(graph, node);
        for (int i = 0; i < layer.array_count; i++)
            TRY(checkpoint_write_weight(session, layer.arrays[i].node, layer.arrays[i].parameter,
                                        file, path));
    }
    return TLY_OK;
}

// ---- Loading ----

struct weights_file {
    tly_session *session;
    const char *path;
    int descriptor;
    int64_t size, offset;
    bool transposed; // the oldest files store dense weights as [in][out]
};

static tly_status load_array(struct weights_file *file, struct stored_array array,
                             bool only_checks) {
    const struct node *node = session_graph(file->session)->nodes[array.node];
    struct parameter parameter = node->parameters[array.parameter];
    if (file->transposed && array.parameter == WEIGHT && node_is(node, "dense"))
        for (int axis = 0; axis < parameter.axis_count; axis++) // the outputs' axis goes last
            parameter.axes[axis] = node->parameters[WEIGHT].axes[(axis + 1) % parameter.axis_count];

    float *values, run[RUN_VALUES];
    TRY(session_variable(file->session, array.node, array.parameter, ROLE_WEIGHT, &values));
    struct file_order order = file_order_begin(&parameter);
    for (int64_t left = parameter_size(&parameter); left > 0; left -= RUN_VALUES) {
        int64_t count = size_min(RUN_VALUES, left), bytes = count * (int64_t)sizeof *run;
        TRY(file_read_at(file->descriptor, file->path, file->offset, bytes, run));
        file->offset += bytes;
        for (int64_t i = 0; only_checks && i < count; i++)
            if (!isfinite(run[i]) || (array.parameter == VARIANCE && run[i] < 0))
                return FAIL(TLY_INVALID,
                            "%s: %s.%s would be %s: the file is another model's, or its "
                            "training diverged",
                            file->path, node->name, parameter.suffix,
                            isfinite(run[i]) ? "negative" : "infinite or not a number");
        if (!only_checks)
            file_order_scatter(&order, values, run, count);
    }
    return TLY_OK;
}

static tly_status load_layers(struct weights_file file, tly_node end, bool only_checks) {
    for (tly_node node = 0; node < end; node++) {
        struct stored_layer layer = layer_at(session_graph(file.session), node);
        for (int i = 0; i < layer.array_count; i++)
            TRY(load_array(&file, layer.arrays[i], only_checks));
    }
    return TLY_OK;
}

// Returns the header's size, or 0 if this is no header of Darknet's.
static int64_t read_header(struct weights_file *file, int64_t *seen) {
    enum { NEWEST_VERSION = 1000, LARGEST_MARK = 1 << 16 };
    uint32_t words[5] = {0}; // three of the version, and one or two of the images seen
    int64_t size = pread(file->descriptor, words, sizeof words, 0);
    uint32_t major = words[0], minor = words[1];
    bool wide = major * 10 + minor >= 2 && major < NEWEST_VERSION && minor < NEWEST_VERSION;
    file->transposed = major > NEWEST_VERSION || minor > NEWEST_VERSION;
    *seen = (int64_t)(wide ? words[4] & INT32_MAX : 0) << 32 | words[3];
    int64_t header = wide ? LONG_HEADER : SHORT_HEADER;
    return size >= header && (major | minor | words[2]) < LARGEST_MARK ? header : 0;
}

static tly_status load_file(struct weights_file *file, struct darknet_request request,
                            struct darknet_weights *loaded) {
    const tly_graph *graph = session_graph(file->session);
    TRY(check_layers(graph, request.end));
    int64_t header = file->offset = read_header(file, &loaded->seen);
    int64_t needed = header ? header : LONG_HEADER; // by the whole model
    int64_t covered = needed;                       // by the layers that the file holds whole
    loaded->first_missing = request.end;
    for (tly_node node = 0; node < request.end; node++) {
        struct stored_layer layer = layer_at(graph, node);
        for (const struct stored_array *array = layer.arrays;
             array < layer.arrays + layer.array_count; array++) {
            int64_t count =
                parameter_size(&graph->nodes[array->node]->parameters[array->parameter]);
            needed = size_add(needed, size_multiply(count, sizeof(float)));
        }
        if (needed <= file->size)
            covered = needed;
        else if (node < loaded->first_missing)
            loaded->first_missing = node;
    }

    int64_t size = request.spare ? size_min(file->size, needed) : file->size;
    bool whole_layers = header && size > header && size == covered;
    const char *fault = !header            ? "it is not a Darknet weights file"
                        : size > needed    ? "it is too long"
                        : size == needed   ? NULL
                        : !whole_layers    ? "it is too short, and ends inside a layer"
                        : request.backbone ? NULL
                                           : "it is too short, and holds only the first "
                                             "layers; ask for a partial load if it is a backbone";
    if (fault)
        return FAIL(TLY_INVALID,
                    "%s: %s: the model needs %" PRId64 " bytes and the file has %" PRId64,
                    file->path, fault, needed, size);

    // It is read twice, so that a bad value or a lack of memory is met before any weight changes.
    TRY(load_layers(*file, loaded->first_missing, true));
    return load_layers(*file, loaded->first_missing, false);
}

tly_status darknet_load_weights(tly_session *session, const char *path,
                                struct darknet_request request, struct darknet_weights *loaded) {
    struct weights_file file = {session, .path = path};
    TRY(file_open(path, &file.descriptor, &file.size));
    tly_status status = load_file(&file, request, loaded);
    close(file.descriptor);
    return status;
}
