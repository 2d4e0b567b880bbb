// Writes the drafts as model lines.
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "formats/onnx/importer.h"

#define FINE_TUNING_RATE 2e-4 // gentler than a new model's, since the file brings weights

// What a node, a tensor, a draft or a layer takes while a file is read.
#define ITEM_BYTES (2 * KIB)

static tly_status try_work(struct importer *importer, importer_work *work, void *context) {
    importer->file.region.on_failure = &importer->file.wire.on_failure;
    if (setjmp(importer->file.wire.on_failure) != 0) // the region leaves no status
        return importer->file.wire.status != TLY_OK ? importer->file.wire.status : OUT_OF_MEMORY();
    work(importer, context);
    return TLY_OK;
}

tly_status importer_run(const char *path, importer_work *work, void *context) {
    struct importer importer = {.file.wire.path = path};
    TRY(file_open(path, &importer.file.wire.descriptor, &importer.file.whole.end));
    tly_status status = try_work(&importer, work, context);
    close(importer.file.wire.descriptor);
    map_free(&importer.symbols);
    map_free(&importer.layer_names);
    free(importer.drafts.items);
    region_free(&importer.file.region);
    malloc_trim(0); // or the pages of all those small blocks would count against the budget
    return status;
}

// A line grows a piece at a time. One that is too long is cut, and then refused by its length.
struct line {
    char text[MOST_ATTRIBUTE_BYTES + 1];
};

static void append(struct line *line, const char *key, const char *value) {
    size_t used = strlen(line->text);
    snprintf(line->text + used, sizeof line->text - used, "%s%s", key, value);
}

static struct node *add_line(struct importer *importer, tly_graph *graph, const char *kind,
                             const struct line *line) {
    tly_node node;
    tly_status status = graph_add(graph, 0, kind, line->text, &node);
    if (status != TLY_OK)
        wire_fail(&importer->file.wire,
                  FAIL(status, "%s: %s", importer->file.wire.path, tly_error()));
    return node >= 0 ? graph->nodes[node] : NULL;
}

static void add_input(struct importer *importer, tly_graph *graph, struct shape shape) {
    static const char *const keys[] = {"mean", "std", "resize"};
    struct line line = {""};
    append(&line, "",
           TEXT(importer, "%" PRId64 "x%" PRId64 "x%" PRId64, shape.height, shape.width,
                shape.channels));
    for (size_t index = 0; index < COUNT_OF(keys); index++) {
        const char *value = onnx_metadata(&importer->file, keys[index]);
        if (value && strchr(value, '='))
            refuse_node(importer, "the %s in its metadata is damaged", keys[index]);
        if (value)
            append(&line, TEXT(importer, " %s=", keys[index]), value);
    }
    add_line(importer, graph, "input", &line);
}

static const char *weight_keys(struct importer *importer, const struct draft *draft) {
    const struct value *weight = draft->weights[0], *bias = draft->weights[1],
                       *only = weight ? weight : bias;
    if (draft->form == FORM_LINEAR || draft->form == FORM_NORM)
        return bias ? "" : draft->form == FORM_LINEAR ? " bias=no" : " affine=no";
    if (draft->form != FORM_AFFINE || (weight && bias))
        return "";
    return TEXT(importer, " %s=no%s", weight ? "bias" : "weight",
                names_a_bare_parameter(importer, only)
                    ? TEXT(importer, " bare=%d", only->tensor->rank)
                    : "");
}

static void add_layer(struct importer *importer, tly_graph *graph, const struct draft *draft,
                      bool resized) {
    if (resized && draft->sized)
        refuse_node(importer,
                    "--input: its %s (%s) was exported for one size; export the model at the new "
                    "one, or with free sides",
                    draft->name, draft->node ? draft->node->type : "output");
    struct line line = {""};
    append(&line, draft->settings, weight_keys(importer, draft));
    append(&line, " name=", draft->name);
    for (int index = 0; index < draft->input_count; index++)
        append(&line, index ? "," : " from=", draft->inputs[index]->name);
    if (draft->owner && draft->owner->needed)
        append(&line, " share=", draft->owner->name);
    append(&line, draft->frozen ? " frozen=yes" : "", "");
    const struct node *node = add_line(importer, graph, draft->kind, &line);
    if (draft->weights[0] &&
        parameter_size(node->parameters) != view_count(&draft->weights[0]->view))
        refuse_node(importer,
                    "--input: the weights of %s fit only the size that the model was exported at",
                    draft->name);
}

// The loss takes raw scores, so it leaves a last softmax or sigmoid out.
static void add_loss(struct importer *importer, tly_graph *graph, const struct draft *last) {
    bool is_sigmoid = last->form == FORM_FUNCTION && last->function.kind == FUNCTION_SIGMOID;
    const struct draft *scores = is_sigmoid || last->form == FORM_SOFTMAX ? last->inputs[0] : last;
    struct shape in = importer->drafts.items[0]->shape, out = last->shape;
    bool is_mask = in.height == out.height && in.width == out.width && out.height * out.width > 1 &&
                   out.channels > 1;
    const char *stored = graph->until ? NULL : onnx_metadata(&importer->file, "loss");
    struct line line = {""};
    append(&line, "",
           stored                               ? stored
           : is_sigmoid || shape_size(out) == 1 ? "bce"
           : is_mask                            ? "pixel_softmax"
                                                : "softmax");
    append(&line, " from=", scores->name);
    add_line(importer, graph, "loss", &line)->assumed = !stored;
}

// Our graph's main output is its last.
static void add_outputs(struct importer *importer, tly_graph *graph, const struct end *ends,
                        int count) {
    struct line line = {""};
    for (int index = 1; index <= count; index++)
        append(&line, index > 1 ? "," : "", ends[index % count].draft->name);
    for (int index = 1; index <= count; index++)
        append(&line, index > 1 ? "," : " as=", name_for_line(importer, ends[index % count].name));
    for (int index = 1; index <= count; index++)
        append(&line,
               index > 1 ? "," : " order=", ends[index % count].channels_last ? "hwc" : "chw");
    add_line(importer, graph, "output", &line);
}

void import_network(struct importer *importer, tly_graph *graph, struct model_request request) {
    struct onnx_file *file = &importer->file;
    onnx_read_model(file);
    if (file->opset < LEAST_OPSET || file->opset > MOST_OPSET)
        refuse_node(importer,
                    "it has opset %" PRId64
                    ", and %d to %d are read; export it again, or use onnx.version_converter",
                    file->opset, LEAST_OPSET, MOST_OPSET);
    if (request.until && !(graph->until = strdup(request.until)))
        wire_fail(&file->wire, OUT_OF_MEMORY());
    translate_model(importer, request.size);
    struct end ends[MOST_OUTPUTS];
    int count = find_ends(importer, request.until, ends);

    // A size that was fixed at export is changed in the lines, which do not depend on it.
    struct shape exported = importer->drafts.items[0]->shape, shape = exported;
    if (request.size.height > 0)
        shape = (struct shape){request.size.height, request.size.width, shape.channels};
    graph->optimizer.learning_rate = FINE_TUNING_RATE;
    add_input(importer, graph, shape);
    for (size_t index = 1; index < importer->drafts.count; index++)
        if (importer->drafts.items[index]->needed)
            add_layer(importer, graph, importer->drafts.items[index],
                      memcmp(&shape, &exported, sizeof shape) != 0);
    add_loss(importer, graph, ends[0].draft);
    add_outputs(importer, graph, ends, count);
    graph->reading_bytes = ITEM_BYTES * (importer->steps + file->graph.tensor_count +
                                         (int64_t)importer->drafts.count + graph->node_count) +
                           importer->folded_values * (int64_t)sizeof(double);
    graph->normalization_unknown = !onnx_metadata(file, "mean") && graph_parameter_count(graph) > 0;
    graph->keeps_output = file->from_torch;
    graph->looks_folded = looks_folded(importer);
}

struct network_reading {
    tly_graph *graph;
    struct model_request request;
};

static void read_network(struct importer *importer, void *context) {
    const struct network_reading *reading = context;
    import_network(importer, reading->graph, reading->request);
}

tly_status onnx_read_network(tly_graph *graph, struct model_request request) {
    return importer_run(graph->path, read_network, &(struct network_reading){graph, request});
}
