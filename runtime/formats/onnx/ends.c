// Where an imported model begins and ends, and why it cannot be imported if it cannot.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "formats/onnx/importer.h"

// A free batch is read as a number that no other side is likely to be.
enum { FREE_BATCH = 13, OTHER_FREE_BATCH = 31, MOST_PICTURE_CHANNELS = 4 };

// ---- The input ----

static const struct onnx_port *find_input(struct importer *importer) {
    const struct onnx_graph *graph = &importer->file.graph;
    const struct onnx_port *input = NULL;
    for (int index = 0; index < graph->tensor_count; index++) // older files list weights as inputs
        symbol_of(importer, graph->tensors[index].name)->value =
            constant_of(importer, &graph->tensors[index]);
    for (const struct onnx_port *port = graph->inputs; port < graph->inputs + graph->input_count;
         port++) {
        if (value_find(importer, port->name))
            continue;
        if (input)
            refuse_node(importer,
                        "a model takes one input, but this has '%.60s' and '%.60s'; if the second "
                        "is a weight, export it with export_params=True",
                        input->name, port->name);
        input = port;
    }
    if (!input || !onnx_is_float(input->type) || input->type == ONNX_BF16 || input->rank < 2 ||
        input->rank > 4)
        refuse_node(importer, "a model's input must be floats, of shape [batch, channels, height, "
                              "width] or channels last");
    return input;
}

// Follows the input to the first node that shows its layout.
static bool takes_channels_last(struct importer *importer, const struct onnx_port *input) {
    const struct onnx_graph *graph = &importer->file.graph;
    const char *name = input->name;
    const int64_t *shape = input->shape;
    bool is_tall = shape[1] == 0 || shape[1] > MOST_PICTURE_CHANNELS,
         is_wide = shape[2] == 0 || shape[2] > MOST_PICTURE_CHANNELS;
    for (const struct onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        if (node->input_count == 0 || node->output_count == 0 ||
            strcmp(node->inputs[0], name) != 0 || strcmp(node->type, "Shape") == 0)
            continue;
        if (strstr(node->type, "Conv") || strstr(node->type, "Pool"))
            return false;
        if (strcmp(node->type, "Reshape") == 0 || strcmp(node->type, "Flatten") == 0)
            return is_tall && is_wide && shape[3] > 0 && shape[3] <= MOST_PICTURE_CHANNELS;
        if (strcmp(node->type, "Transpose") == 0) {
            const struct onnx_attribute *order = node->attributes;
            bool to_first = node->attribute_count == 1 && order->count == 4 &&
                            order->numbers[1] == 3 && order->numbers[2] == 1;
            return to_first && is_tall;
        }
        name = node->outputs[0];
    }
    return false;
}

static void translate_at_batch(struct importer *importer, const struct onnx_port *port,
                               struct pair size, int64_t batch) {
    struct layout layout = layout_listed(port->rank);
    if (port->rank == 4 && takes_channels_last(importer, port))
        layout = (struct layout){{SIDE_BATCH, SIDE_ROWS, SIDE_COLUMNS, SIDE_CHANNELS}};
    const int64_t if_free[SIDE_COUNT] = {batch, 0, size.height, size.width};
    int64_t sides[SIDE_COUNT] = {1, 1, 1, 1}, shape[MOST_RANK];
    for (int axis = 0; axis < port->rank; axis++) {
        enum side side = layout.of[axis];
        shape[axis] = sides[side] = port->shape[axis] ? port->shape[axis] : if_free[side];
        if (sides[side] == 0)
            refuse_node(importer, "%s",
                        side == SIDE_CHANNELS
                            ? "its input's channels must be a fixed number"
                            : "its input's height and width are free: give them with --input HxW");
    }
    if (!view_shape_is_sound(port->rank, shape))
        refuse_node(importer, "its input is too large");
    importer->batch = sides[SIDE_BATCH];
    struct draft *draft = draft_blank(importer, NULL, 0);
    draft->kind = "input";
    draft->shape = (struct shape){sides[SIDE_ROWS], sides[SIDE_COLUMNS], sides[SIDE_CHANNELS]};
    symbol_of(importer, port->name)->value =
        layout_place(importer, draft, port->rank, shape, layout);
    translate_graph(importer, &importer->file.graph);
    importer->node = NULL;
}

static bool same_draft(const struct draft *one, const struct draft *other) {
    if (one->node != other->node || !one->settings != !other->settings ||
        (one->settings && strcmp(one->settings, other->settings) != 0))
        return false;
    for (int index = 0; index < MOST_PARAMETERS; index++) {
        const struct onnx_tensor *left = one->weights[index] ? one->weights[index]->tensor : NULL;
        const struct onnx_tensor *right =
            other->weights[index] ? other->weights[index]->tensor : NULL;
        if (left && right && left->numbers && right->numbers &&
            (left->shape[0] != right->shape[0] ||
             memcmp(left->numbers, right->numbers, (size_t)left->shape[0] * sizeof(double)) != 0))
            return false;
    }
    return true;
}

// A file can read its batch's size and compute with it. Such a file translates differently at
// another batch, so if it reads any shape at all, it is translated twice.
void translate_model(struct importer *importer, struct pair size) {
    const struct onnx_port *input = find_input(importer);
    translate_at_batch(importer, input, size, FREE_BATCH);
    if (input->shape[0] != 0 || !importer->read_shape)
        return;
    size_t count = importer->drafts.count;
    struct draft **first = region_copy(&importer->file.region, importer->drafts.items,
                                       (int64_t)count, sizeof(struct draft *));
    importer->drafts.count = 0;
    map_free(&importer->symbols);
    translate_at_batch(importer, input, size, OTHER_FREE_BATCH);
    for (size_t index = 1; index < importer->drafts.count; index++) {
        struct draft *draft = importer->drafts.items[index];
        if (!draft->problem && (index >= count || !same_draft(draft, first[index])))
            draft->problem = "its result depends on how many images the batch has";
    }
}

// ---- What cannot be computed ----

static void mark_needed(struct importer *importer, const struct end *ends, int count) {
    for (size_t index = 0; index < importer->drafts.count; index++)
        importer->drafts.items[index]->needed = index == 0;
    for (int index = 0; index < count; index++)
        ends[index].draft->needed = true;
    for (size_t index = importer->drafts.count; index-- > 0;) {
        const struct draft *draft = importer->drafts.items[index];
        for (int input = 0; draft->needed && input < draft->input_count; input++)
            draft->inputs[input]->needed = true;
    }
}

// The last one in the file that is a whole layer and leads on to an output.
static const char *last_computed(struct importer *importer) {
    const struct onnx_graph *graph = &importer->file.graph;
    for (int index = graph->node_count - 1; index >= 0; index--) {
        const char *name =
            graph->nodes[index].output_count > 0 ? graph->nodes[index].outputs[0] : "";
        const struct value *value = value_find(importer, name);
        if (value && value_covers_layer(importer, value) && value->draft->needed &&
            !value->draft->blocked && value->view.rank > 0 &&
            value->view.shape[0] == importer->batch)
            return name;
    }
    return NULL;
}

static void refuse_problems(struct importer *importer) {
    enum { BYTES_FOR_REASONS = 1000, BYTES_FOR_NAMES = 1600 };
    char list[ERROR_MESSAGE_SIZE] = "\n"; // a line for each type of operator
    size_t used = 1;
    for (size_t index = 0; index < importer->drafts.count; index++) {
        struct draft *draft = importer->drafts.items[index];
        draft->blocked = draft->problem != NULL;
        for (int input = 0; input < draft->input_count; input++)
            draft->blocked |= draft->inputs[input]->blocked;
        if (!draft->needed || !draft->problem || used > BYTES_FOR_NAMES)
            continue;
        if (strstr(list, TEXT(importer, "\n  %.60s:", draft->node->type)) ||
            strstr(list, TEXT(importer, "\n  %.60s\n", draft->node->type)))
            continue;
        bool explains = *draft->problem && used < BYTES_FOR_REASONS;
        used +=
            (size_t)snprintf(list + used, sizeof list - used, "  %.60s%s%s\n", draft->node->type,
                             explains ? ": " : "", explains ? draft->problem : "");
    }
    if (used == 1)
        return;
    const char *last = last_computed(importer);
    wire_fail(&importer->file.wire,
              FAIL(TLY_INVALID, "%s: has operators that are not supported:%s%s",
                   importer->file.wire.path, list,
                   last ? TEXT(importer,
                               "The last value that can be computed is '%.150s'; --until '%.150s' "
                               "ends the model there.",
                               last, last)
                        : "No value can be computed before them."));
}

// ---- The outputs ----

static bool is_in_some_order(const struct importer *importer, const struct value *value) {
    return value_is_in_order(importer, value, false) || value_is_in_order(importer, value, true);
}

static struct end end_at(struct importer *importer, const char *name) {
    const struct value *value = value_named(importer, name);
    if (value->kind == VALUE_UNKNOWN)
        return (struct end){value->draft, name, false};
    if (value->kind != VALUE_COMPUTED)
        refuse_node(importer, "'%.100s' does not depend on the input", name);
    if (!is_in_some_order(importer, value)) {
        if (value->view.rank < 2 || value->view.shape[0] != importer->batch)
            value = value_reshape(
                importer, value, 2,
                (int64_t[]){importer->batch, view_count(&value->view) / importer->batch});
        struct layout layout = layout_natural(importer, value);
        const struct value *natural =
            layout_place(importer, layout_arrange(importer, value, layout), value->view.rank,
                         value->view.shape, layout);
        if (!is_in_some_order(importer, natural))
            return (struct end){layout_arrange(importer, value, layout_listed(value->view.rank)),
                                name, false};
        value = natural;
    }
    return (struct end){value->draft, name, !value_is_in_order(importer, value, false)};
}

// The value of that name, or else the first that a node of that name makes; or NULL.
static const char *value_called(const struct importer *importer, const char *name) {
    const struct onnx_graph *graph = &importer->file.graph;
    if (value_find(importer, name))
        return name;
    for (const struct onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++)
        if (node->output_count > 0 && strcmp(node->name, name) == 0)
            return node->outputs[0];
    return NULL;
}

// Layers are named as in the whole model, so that cutting it changes no name.
static struct end end_until(struct importer *importer, const char *until) {
    const struct onnx_graph *graph = &importer->file.graph;
    struct end *whole = NEW(importer, struct end, graph->output_count);
    int count = 0;
    for (int index = 0; index < graph->output_count; index++) {
        const struct value *value = value_find(importer, graph->outputs[index].name);
        if (value && value->draft)
            whole[count++].draft = value->draft;
    }
    mark_needed(importer, whole, count);
    drafts_name(importer);
    const char *name = value_called(importer, until);
    struct draft *layer = draft_named(importer, name_for_line(importer, until));
    if (name && (!layer || value_named(importer, name)->draft))
        return end_at(importer, name);
    if (layer)
        return (struct end){layer, layer->name, false};
    const char **names = NEW(importer, const char *,
                             graph->node_count + (int64_t)importer->drafts.count + 1),
               **next = names;
    for (size_t index = 0; index < importer->drafts.count; index++)
        next += (*next = importer->drafts.items[index]->name) != NULL;
    for (int index = 0; index < graph->node_count; index++)
        next += (*next = graph->nodes[index].output_count ? graph->nodes[index].outputs[0]
                                                          : NULL) != NULL;
    refuse_node(importer, "--until: no layer or value is named '%.60s'; %s", until,
                text_suggest(until, names).text);
}

int find_ends(struct importer *importer, const char *until, struct end ends[MOST_OUTPUTS]) {
    const struct onnx_graph *graph = &importer->file.graph;
    int count = until ? 1 : graph->output_count;
    if (count < 1 || count > MOST_OUTPUTS)
        refuse_node(importer, "it has %d outputs, and a model has 1 to %d; --until NAME picks one",
                    count, MOST_OUTPUTS);
    for (int index = 0; index < count; index++)
        ends[index] =
            until ? end_until(importer, until) : end_at(importer, graph->outputs[index].name);
    mark_needed(importer, ends, count);
    refuse_problems(importer);
    drafts_name(importer);
    return count;
}
