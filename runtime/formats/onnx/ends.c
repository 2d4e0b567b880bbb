// Where an imported model begins and ends, and why it cannot be imported if it cannot.
#include "formats/onnx/importer.h"

// A free batch is read as a number that no other side is likely to be.
enum { FREE_BATCH = 13, OTHER_FREE_BATCH = 31, MOST_PICTURE_CHANNELS = 4 };

// ---- The input ----

static const struct onnx_tensor *find_input(void) {
    const struct onnx_graph *graph = &importer->model.graph;
    const struct onnx_tensor *input = NULL;
    for (int index = 0; index < graph->tensor_count; index++) // older files list weights as inputs
        symbol_of(graph->tensors[index].name)->value = constant_of(&graph->tensors[index]);
    for (const struct onnx_tensor *port = graph->inputs; port < graph->inputs + graph->input_count;
         port++) {
        if (value_find(port->name))
            continue;
        if (input)
            refuse_node("a model takes one input, but this has '%.60s' and '%.60s'; if the second "
                        "is a weight, export it with export_params=True",
                        input->name, port->name);
        input = port;
    }
    if (!input || !onnx_is_float(input->type) || input->type == ONNX_BF16 || input->rank < 2 ||
        input->rank > 4)
        refuse_node("a model's input must be floats, of shape [batch, channels, height, "
                    "width] or channels last");
    return input;
}

// Follows the input to the first node that shows its layout.
static bool takes_channels_last(const struct onnx_tensor *input) {
    const struct onnx_graph *graph = &importer->model.graph;
    const char *name = input->name;
    const int64_t *shape = input->shape;
    bool is_tall = shape[1] == 0 || shape[1] > MOST_PICTURE_CHANNELS,
         is_wide = shape[2] == 0 || shape[2] > MOST_PICTURE_CHANNELS;
    for (const struct onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        if (node->input_count == 0 || strcmp(node->inputs[0], name) != 0 ||
            strcmp(node->type, "Shape") == 0)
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
        name = node->output;
    }
    return false;
}

static void translate_at_batch(const struct onnx_tensor *port, int64_t batch) {
    struct pair size = importer->request.size;
    struct axis_map layout = layout_listed(port->rank);
    if (port->rank == 4 && takes_channels_last(port))
        layout = (struct axis_map){{SIDE_BATCH, SIDE_ROWS, SIDE_COLUMNS, SIDE_CHANNELS}};
    const int64_t if_free[SIDE_COUNT] = {batch, 0, size.height, size.width};
    int64_t sides[SIDE_COUNT] = {1, 1, 1, 1};
    struct strided_view shape = {.rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++) {
        enum side side = layout.of[axis];
        shape.shape[axis] = sides[side] = port->shape[axis] ? port->shape[axis] : if_free[side];
        if (sides[side] == 0)
            refuse_node("%s",
                        side == SIDE_CHANNELS
                            ? "its input's channels must be a fixed number"
                            : "its input's height and width are free: give them with --input HxW");
    }
    if (!view_shape_is_sound(shape.rank, shape.shape))
        refuse_node("its input is too large");
    importer->batch = sides[SIDE_BATCH];
    struct draft *draft = draft_blank(NULL, 0);
    draft->kind = "input";
    draft->shape = (struct shape){sides[SIDE_ROWS], sides[SIDE_COLUMNS], sides[SIDE_CHANNELS]};
    symbol_of(port->name)->value = layout_place(draft, &shape, layout);
    translate_graph(&importer->model.graph);
    importer->node = NULL;
}

static bool same_numbers(const struct value *one, const struct value *other) {
    if (!one || !other || !one->tensor->numbers || !other->tensor->numbers)
        return true; // only computed ones can differ
    int64_t count = one->tensor->shape[0];
    return count == other->tensor->shape[0] && memcmp(one->tensor->numbers, other->tensor->numbers,
                                                      (size_t)count * sizeof(double)) == 0;
}

static bool same_draft(const struct draft *one, const struct draft *other) {
    bool same = one->node == other->node && strcmp(one->settings, other->settings) == 0;
    for (int index = 0; index < MOST_PARAMETERS; index++)
        same &= same_numbers(one->weights[index], other->weights[index]);
    return same;
}

// A file can read its batch's size and compute with it. Such a file translates differently at
// another batch, so if it reads any shape at all, it is translated twice.
void translate_model(void) {
    const struct onnx_tensor *input = find_input();
    translate_at_batch(input, FREE_BATCH);
    if (input->shape[0] != 0 || !importer->read_shape)
        return;
    size_t count = importer->drafts.count;
    struct draft **first = region_copy(&importer->wire.region, importer->drafts.items,
                                       (int64_t)count, sizeof(struct draft *));
    importer->drafts.count = 0;
    map_free(&importer->symbols);
    translate_at_batch(input, OTHER_FREE_BATCH);
    for (size_t index = 1; index < importer->drafts.count; index++) {
        struct draft *draft = importer->drafts.items[index];
        if (!draft->problem && (index >= count || !same_draft(draft, first[index])))
            draft->problem = "its result depends on how many images the batch has";
    }
}

// ---- What cannot be computed ----

// What a needed draft reads is needed too.
static void spread_need(void) {
    for (size_t index = importer->drafts.count; index-- > 0;) {
        const struct draft *draft = importer->drafts.items[index];
        for (int input = 0; draft->needed && input < draft->input_count; input++)
            draft->inputs[input]->needed = true;
    }
}

// The last one in the file that is a whole layer and leads on to an output.
static const char *last_computed(void) {
    const struct onnx_graph *graph = &importer->model.graph;
    for (int index = graph->node_count - 1; index >= 0; index--) {
        const char *name = graph->nodes[index].output;
        const struct value *value = value_find(name);
        if (value && value_covers_layer(value) && value->draft->needed && !value->draft->blocked &&
            value->view.rank > 0 && value->view.shape[0] == importer->batch)
            return name;
    }
    return NULL;
}

static void refuse_problems(void) {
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
        if (strstr(list, TEXT("\n  %.60s:", draft->node->type)) ||
            strstr(list, TEXT("\n  %.60s\n", draft->node->type)))
            continue;
        bool explains = *draft->problem && used < BYTES_FOR_REASONS;
        used +=
            (size_t)snprintf(list + used, sizeof list - used, "  %.60s%s%s\n", draft->node->type,
                             explains ? ": " : "", explains ? draft->problem : "");
    }
    if (used == 1)
        return;
    const char *last = last_computed(), *advice = "No value can be computed before them.";
    if (last)
        advice = TEXT("The last value that can be computed is '%.150s'; --until '%.150s' ends the "
                      "model there.",
                      last, last);
    wire_fail(&importer->wire, FAIL(TLY_INVALID, "%s: has operators that are not supported:%s%s",
                                    importer->wire.path, list, advice));
}

// ---- The outputs ----

static bool is_in_some_order(const struct value *value) {
    return value_is_in_order(value, false) || value_is_in_order(value, true);
}

static struct end end_at(const char *name) {
    const struct value *value = value_named(name);
    if (value->kind == VALUE_UNKNOWN)
        return (struct end){value->draft, name, false};
    if (value->kind != VALUE_COMPUTED)
        refuse_node("'%.100s' does not depend on the input", name);
    if (!is_in_some_order(value)) {
        if (value->view.rank < 2 || value->view.shape[0] != importer->batch)
            value = value_reshape(
                value, 2, (int64_t[]){importer->batch, view_count(&value->view) / importer->batch});
        struct axis_map layout = layout_natural(value);
        const struct value *natural =
            layout_place(layout_arrange(value, layout), &value->view, layout);
        if (!is_in_some_order(natural))
            return (struct end){layout_arrange(value, layout_listed(value->view.rank)), name,
                                false};
        value = natural;
    }
    return (struct end){value->draft, name, !value_is_in_order(value, false)};
}

// The value of that name, or else the first that a node of that name makes; or NULL.
static const char *value_called(const char *name) {
    const struct onnx_graph *graph = &importer->model.graph;
    if (value_find(name))
        return name;
    for (int index = 0; index < graph->node_count; index++)
        if (strcmp(graph->nodes[index].name, name) == 0 && *graph->nodes[index].output)
            return graph->nodes[index].output;
    return NULL;
}

// Layers are named as in the whole model, so that cutting it changes no name.
static struct end end_until(const char *until) {
    const struct onnx_graph *graph = &importer->model.graph;
    for (int index = 0; index < graph->output_count; index++) {
        const struct value *value = value_find(graph->outputs[index].name);
        if (value && value->draft)
            value->draft->needed = true;
    }
    spread_need();
    drafts_name();
    const char *name = value_called(until);
    struct draft *layer = draft_named(name_for_line(until));
    if (name && (!layer || value_named(name)->draft))
        return end_at(name);
    if (layer)
        return (struct end){layer, layer->name, false};
    const char **names = NEW(const char *, graph->node_count + MOST_DRAFTS + 1), **next = names;
    for (size_t index = 0; index < importer->drafts.count; index++)
        if (importer->drafts.items[index]->name)
            *next++ = importer->drafts.items[index]->name;
    for (int index = 0; index < graph->node_count; index++)
        *next++ = graph->nodes[index].output;
    refuse_node("--until: no layer or value is named '%.60s'; %s", until,
                text_suggest(until, names).text);
}

int find_ends(struct end ends[MOST_OUTPUTS]) {
    const char *until = importer->request.until;
    const struct onnx_graph *graph = &importer->model.graph;
    int count = until ? 1 : graph->output_count;
    if (count < 1 || count > MOST_OUTPUTS)
        refuse_node("it has %d outputs, and a model has 1 to %d; --until NAME picks one", count,
                    MOST_OUTPUTS);
    for (int index = 0; index < count; index++)
        ends[index] = until ? end_until(until) : end_at(graph->outputs[index].name);
    for (size_t index = 0; index < importer->drafts.count; index++)
        importer->drafts.items[index]->needed = index == 0;
    for (int index = 0; index < count; index++)
        ends[index].draft->needed = true;
    spread_need();
    refuse_problems();
    drafts_name();
    return count;
}
