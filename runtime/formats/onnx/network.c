// Writes the drafts as model lines.
#include <malloc.h>

#include "formats/onnx/importer.h"
#include "ops/input.h"
#include "ops/operation.h"

enum { LEAST_OPSET = 7, MOST_OPSET = 24 };

#define FINE_TUNING_RATE 2e-4 // gentler than a new model's, since the file brings weights

// What a node, a tensor, a draft or a layer takes while a file is read.
#define ITEM_BYTES (2 * KIB)

static tly_status try_work(void (*work)(void *), void *context) {
    importer->wire.region.on_failure = &importer->wire.on_failure;
    if (setjmp(importer->wire.on_failure) != 0)
        return wire_status(&importer->wire);
    importer->file = wire_open(&importer->wire, importer->wire.path);
    work(context);
    return TLY_OK;
}

tly_status importer_run(const char *path, struct model_request request, void (*work)(void *),
                        void *context) {
    importer = &(struct importer){.wire.path = path, .request = request};
    tly_status status = try_work(work, context);
    wire_close(&importer->wire);
    map_free(&importer->symbols);
    map_free(&importer->layer_names);
    free(importer->drafts.items);
    importer = NULL;
    malloc_trim(0); // or the pages of all those small blocks would count against the budget
    return status;
}

static struct node *add_line(tly_graph *graph, const char *kind, const char *line) {
    tly_status status = graph_add(graph, 0, kind, line, NULL);
    if (status != TLY_OK)
        wire_fail(&importer->wire, FAIL(status, "%s: %s", importer->wire.path, tly_error()));
    return graph->nodes[graph->node_count - 1];
}

// `convert` keeps the line's keys in the metadata.
static void add_input(tly_graph *graph, struct shape shape) {
    const char *line = TEXT(SHAPE, shape.height, shape.width, shape.channels);
    for (const struct attribute *row = input_operation.attributes; row->key; row++) {
        const char *value = row->bare ? NULL : onnx_metadata(importer->file, row->key);
        if (value && strchr(value, '='))
            refuse_node("the %s in its metadata is damaged", row->key);
        line = value ? TEXT("%s %s=%s", line, row->key, value) : line;
    }
    add_line(graph, "input", line);
}

static const char *weight_keys(const struct draft *draft) {
    const struct value *weight = draft->weights[0], *bias = draft->weights[1];
    if (draft->form == FORM_LINEAR || draft->form == FORM_NORM)
        return bias ? "" : draft->form == FORM_LINEAR ? " bias=no" : " affine=no";
    if (draft->form != FORM_AFFINE || (weight && bias))
        return "";
    const struct value *only = weight ? weight : bias;
    const char *bare = names_a_bare_parameter(only) ? TEXT(" bare=%d", only->tensor->rank) : "";
    return TEXT(" %s=no%s", weight ? "bias" : "weight", bare);
}

static void add_layer(tly_graph *graph, struct draft *draft, bool resized) {
    if (resized && draft->sized)
        refuse_node("--input: its %s (%s) was exported for one size; export the model at the new "
                    "one, or with free sides",
                    draft->name, draft->node ? draft->node->type : "output");
    struct line_text line = {""};
    line_append(&line, draft->settings, weight_keys(draft));
    line_append(&line, draft->frozen ? " frozen=yes name=" : " name=", draft->name);
    for (int index = 0; index < draft->input_count; index++)
        line_append(&line, index ? "," : " from=", draft->inputs[index]->name);
    if (draft->owner && draft->owner->needed)
        line_append(&line, " share=", draft->owner->name);
    draft->layer = add_line(graph, draft->kind, line.text);
    if (draft->weights[0] &&
        parameter_size(draft->layer->parameters) != view_count(&draft->weights[0]->view))
        refuse_node("--input: the weights of %s fit only the size that the model was exported at",
                    draft->name);
}

// The loss takes raw scores, so it leaves a last softmax or sigmoid out.
static void add_loss(tly_graph *graph, const struct draft *last) {
    bool is_sigmoid = last->form == FORM_FUNCTION && last->function.kind == FUNCTION_SIGMOID;
    const struct draft *scores = is_sigmoid || last->form == FORM_SOFTMAX ? last->inputs[0] : last;
    struct shape in = importer->drafts.items[0]->shape, out = last->shape;
    bool is_mask = in.height == out.height && in.width == out.width && out.height * out.width > 1 &&
                   out.channels > 1;
    const char *usual = is_sigmoid || shape_size(out) == 1 ? "bce"
                        : is_mask                          ? "pixel_softmax"
                                                           : "softmax";
    const char *stored = graph->until ? NULL : onnx_metadata(importer->file, "loss");
    add_line(graph, "loss", TEXT("%s from=%s", stored ? stored : usual, scores->name))->assumed =
        !stored;
}

// Our graph's main output is its last.
static void add_outputs(tly_graph *graph, const struct end *ends, int count) {
    const char *layers = "", *names = "", *orders = "";
    for (int index = 1; index <= count; index++) {
        struct end end = ends[index % count];
        layers = TEXT("%s,%s", layers, end.draft->name);
        names = TEXT("%s,%s", names, name_for_line(end.name));
        orders = TEXT("%s,%s", orders, end.channels_last ? "hwc" : "chw");
    }
    add_line(graph, "output", TEXT("%s as=%s order=%s", layers + 1, names + 1, orders + 1));
}

void import_network(void *context) {
    tly_graph *graph = context;
    struct model_request request = importer->request;
    importer->model = onnx_read_model(importer->file);
    if (importer->model.opset < LEAST_OPSET || importer->model.opset > MOST_OPSET)
        refuse_node("it has opset %" PRId64
                    ", and %d to %d are read; export it again, or use onnx.version_converter",
                    importer->model.opset, LEAST_OPSET, MOST_OPSET);
    if (request.until && !(graph->until = strdup(request.until)))
        wire_fail(&importer->wire, OUT_OF_MEMORY());
    translate_model();
    struct end ends[MOST_OUTPUTS];
    int count = find_ends(ends);

    // A size that was fixed at export is changed in the lines, which do not depend on it.
    struct shape exported = importer->drafts.items[0]->shape, shape = exported;
    if (request.size.height > 0)
        shape = (struct shape){request.size.height, request.size.width, shape.channels};
    graph->optimizer.learning_rate = FINE_TUNING_RATE;
    add_input(graph, shape);
    for (size_t index = 1; index < importer->drafts.count; index++)
        if (importer->drafts.items[index]->needed)
            add_layer(graph, importer->drafts.items[index],
                      memcmp(&shape, &exported, sizeof shape) != 0);
    add_loss(graph, ends[0].draft);
    add_outputs(graph, ends, count);
    graph->reading_bytes = ITEM_BYTES * (importer->steps + importer->model.graph.tensor_count +
                                         (int64_t)importer->drafts.count + graph->node_count) +
                           importer->folded_values * (int64_t)sizeof(double);
    graph->normalization_unknown =
        !onnx_metadata(importer->file, "mean") && graph_parameter_count(graph) > 0;
    graph->keeps_output = importer->model.from_torch;
    graph->looks_folded = looks_folded();
}

tly_status onnx_read_network(tly_graph *graph, struct model_request request) {
    return importer_run(graph->path, request, import_network, graph);
}
