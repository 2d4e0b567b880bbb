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
#include "ops/file_order.h"

enum { MOST_ARRAYS = 5, SHORT_HEADER = 16, LONG_HEADER = 20 };
enum { WEIGHT, BIAS, MEAN, VARIANCE }; // the order of a node's parameters

// One of Darknet's layers: a conv, dense or local node, with its batch norm if it has one.
struct stored_layer {
    int array_count;
    struct stored_array {
        tly_node node;
        int parameter;
    } arrays[MOST_ARRAYS];
    int64_t bytes;
    tly_node end; // the first node after it
};

static bool is_kind(const struct node *node, const char *kind) {
    return strcmp(node->operation->kind, kind) == 0;
}

static tly_status refuse_node(const tly_graph *graph, const struct node *node, const char *cause) {
    error_set("a Darknet .weights file has no place for %s; use safetensors", cause);
    return graph_blame(graph, node, TLY_INVALID);
}

// The layer that begins at node `first`; it has no arrays if that node has no parameters.
static tly_status find_layer(const tly_graph *graph, tly_node first, struct stored_layer *layer) {
    const struct node *node = graph->nodes[first];
    tly_node next = first + 1;
    *layer = (struct stored_layer){.end = next};
    if (node->parameter_count == 0)
        return TLY_OK;
    bool dense = is_kind(node, "dense"), plain = dense || is_kind(node, "conv");
    bool normalised = plain && next < graph->node_count &&
                      is_kind(graph->nodes[next], "batchnorm") &&
                      graph->nodes[next]->inputs[0] == first;
    if (!plain && !is_kind(node, "local"))
        return refuse_node(graph, node, "this layer's parameters");
    if (node->owner != first || (normalised && graph->nodes[next]->owner != next))
        return refuse_node(graph, node, "shared weights");
    if (normalised == (node->parameter_count > BIAS))
        return refuse_node(graph, node,
                           normalised ? "a bias before batch norm" : "a layer without a bias");

    struct stored_array weights = {first, WEIGHT}, bias = {normalised ? next : first, BIAS};
    struct stored_array scale = {next, WEIGHT}, mean = {next, MEAN}, variance = {next, VARIANCE};
    if (!normalised)
        *layer = (struct stored_layer){2, {bias, weights}, .end = next};
    else if (dense)
        *layer = (struct stored_layer){5, {bias, weights, scale, mean, variance}, .end = next + 1};
    else
        *layer = (struct stored_layer){5, {bias, scale, mean, variance, weights}, .end = next + 1};
    for (int i = 0; i < layer->array_count; i++) {
        struct stored_array array = layer->arrays[i];
        int64_t count = parameter_size(&graph->nodes[array.node]->parameters[array.parameter]);
        layer->bytes = size_add(layer->bytes, size_multiply(count, sizeof(float)));
    }
    return TLY_OK;
}

tly_status darknet_check_savable(const tly_graph *graph) {
    struct stored_layer layer;
    for (tly_node node = 0; node < graph->node_count; node = layer.end)
        TRY(find_layer(graph, node, &layer));
    return TLY_OK;
}

struct stream {
    tly_session *session;
    FILE *file;
    const char *path;
    bool transposed; // the oldest files store dense weights as [in][out]
    bool is_checked; // every value has been read once, and is sound
};

typedef tly_status array_visitor(const struct stream *, struct stored_array);

static tly_status visit_arrays(const struct stream *stream, tly_node end, array_visitor *visit) {
    struct stored_layer layer;
    for (tly_node node = 0; node < end; node = layer.end) {
        TRY(find_layer(session_graph(stream->session), node, &layer));
        for (int i = 0; i < layer.array_count; i++)
            TRY(visit(stream, layer.arrays[i]));
    }
    return TLY_OK;
}

// ---- Saving ----

static tly_status save_array(const struct stream *stream, struct stored_array array) {
    return checkpoint_write_weight(stream->session, array.node, array.parameter, stream->file,
                                   stream->path);
}

tly_status darknet_save_weights(tly_session *session, FILE *file, const char *path) {
    const tly_graph *graph = session_graph(session);
    struct stream stream = {.session = session, .file = file, .path = path};
    int64_t step;
    TRY(darknet_check_savable(graph));
    TRY(tly_session_statistic(session, "step", &step));
    const int32_t version[3] = {0, 2, 0};
    int64_t seen = size_multiply(step, graph->batch);
    if (fwrite(version, sizeof version, 1, file) != 1 || fwrite(&seen, sizeof seen, 1, file) != 1)
        return FAIL(TLY_FAILED, "%s: %s", path, strerror(errno));
    return visit_arrays(&stream, graph->node_count, save_array);
}

// ---- Loading ----

// The file is read twice, so that a bad value or a lack of memory is met before any weight changes.
static tly_status load_array(const struct stream *stream, struct stored_array array) {
    const struct node *node = session_graph(stream->session)->nodes[array.node];
    struct parameter parameter = node->parameters[array.parameter];
    if (stream->transposed && array.parameter == WEIGHT && is_kind(node, "dense"))
        for (int axis = 0; axis < parameter.axis_count; axis++) // the outputs' axis goes last
            parameter.axes[axis] = node->parameters[WEIGHT].axes[(axis + 1) % parameter.axis_count];

    float *values, chunk[RUN_VALUES];
    TRY(session_variable(stream->session, array.node, array.parameter, ROLE_WEIGHT, &values));
    struct file_order order = file_order_begin(&parameter);
    for (int64_t left = parameter_size(&parameter); left > 0; left -= RUN_VALUES) {
        int64_t count = size_min(RUN_VALUES, left);
        if (fread(chunk, sizeof *chunk, (size_t)count, stream->file) != (size_t)count)
            return FAIL(TLY_FAILED, "%s: %s", stream->path,
                        ferror(stream->file) ? strerror(errno) : "it was cut while being read");
        for (int64_t i = 0; !stream->is_checked && i < count; i++)
            if (!isfinite(chunk[i]) || (array.parameter == VARIANCE && chunk[i] < 0))
                return FAIL(TLY_INVALID,
                            "%s: %s.%s would be %s: the file is another model's, or its "
                            "training diverged",
                            stream->path, node->name, parameter.suffix,
                            isfinite(chunk[i]) ? "negative" : "infinite or not a number");
        if (stream->is_checked)
            file_order_scatter(&order, values, chunk, count);
    }
    return TLY_OK;
}

// Returns the header's size, or 0 if this is no header of Darknet's.
static int64_t read_header(struct stream *stream, int64_t *seen) {
    enum { NEWEST_VERSION = 1000, LARGEST_MARK = 1 << 16 };
    uint32_t words[3];
    if (fread(words, sizeof words, 1, stream->file) != 1 ||
        (words[0] | words[1] | words[2]) >= LARGEST_MARK)
        return 0;
    uint32_t major = words[0], minor = words[1], halves[2] = {0};
    bool wide = major * 10 + minor >= 2 && major < NEWEST_VERSION && minor < NEWEST_VERSION;
    stream->transposed = major > NEWEST_VERSION || minor > NEWEST_VERSION;
    if (fread(halves, wide ? 8 : 4, 1, stream->file) != 1)
        return 0;
    *seen = (int64_t)(halves[1] & INT32_MAX) << 32 | halves[0];
    return wide ? LONG_HEADER : SHORT_HEADER;
}

static tly_status load_file(struct stream *stream, int64_t size, struct darknet_request request,
                            struct darknet_weights *loaded) {
    const tly_graph *graph = session_graph(stream->session);
    int64_t header = read_header(stream, &loaded->seen);
    int64_t needed = header ? header : LONG_HEADER; // by the whole model
    int64_t covered = needed;                       // by the layers that the file holds whole
    struct stored_layer layer;
    loaded->first_missing = request.end;
    for (tly_node node = 0; node < request.end; node = layer.end) {
        TRY(find_layer(graph, node, &layer));
        needed = size_add(needed, layer.bytes);
        if (needed <= size)
            covered = needed;
        else if (node < loaded->first_missing)
            loaded->first_missing = node;
    }

    size = request.spare ? size_min(size, needed) : size;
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
                    stream->path, fault, needed, size);

    TRY(visit_arrays(stream, loaded->first_missing, load_array));
    stream->is_checked = true;
    if (fseek(stream->file, header, SEEK_SET) != 0)
        return FAIL(TLY_FAILED, "%s: %s", stream->path, strerror(errno));
    return visit_arrays(stream, loaded->first_missing, load_array);
}

tly_status darknet_load_weights(tly_session *session, const char *path,
                                struct darknet_request request, struct darknet_weights *loaded) {
    int descriptor;
    int64_t size;
    TRY(file_open(path, &descriptor, &size));
    struct stream stream = {.session = session, .file = fdopen(descriptor, "rb"), .path = path};
    if (!stream.file) {
        close(descriptor);
        return OUT_OF_MEMORY();
    }
    tly_status status = load_file(&stream, size, request, loaded);
    fclose(stream.file);
    return status;
}
