// A checkpoint's "model": the layers that its weights were trained in, as lines of a .net file.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/checkpoint/contents.h"
#include "graph/graph.h"
#include "ops/input.h"

// Devices, freezing and the optimizer's rates are left out: a resumed run may change them.
void checkpoint_describe_model(FILE *text, const void *model) {
    const tly_graph *graph = model;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        fputs(node->operation->kind, text);
        const char *inputs[MOST_INPUTS];
        for (int index = 0; index < node->input_count; index++)
            inputs[index] = graph->nodes[node->inputs[index]]->name;
        describe_settings(text, node->operation->attributes, node->settings, NULL);
        describe_links(text, graph, handle, inputs);
        fputc('\n', text);
    }
    fprintf(text, "batch %" PRId64 " subdivisions=%" PRId64 "\noptimizer %s\n", graph->batch,
            graph->subdivisions, optimizer_names[graph->optimizer.kind]);
}

void checkpoint_describe_rates(FILE *text, const void *model) {
    const tly_graph *graph = model;
    fputs("optimizer", text);
    describe_settings(text, optimizer_attributes, &graph->optimizer, NULL);
    fputs("; schedule", text);
    describe_settings(text, schedule_attributes, &graph->schedule, NULL);
}

static const char *line_at(const char *text, int index) {
    for (; index > 0 && strchr(text, '\n'); index--)
        text = strchr(text, '\n') + 1;
    return text;
}

static tly_status differ(const char *saved, const char *given) {
    enum { SHOWN_BYTES = 400 };
    return FAIL(
        TLY_INVALID,
        "it was saved from another model: the checkpoint has '%.*s' where this model has '%.*s'",
        (int)size_min((int64_t)strcspn(saved, "\n"), SHOWN_BYTES), saved,
        (int)size_min((int64_t)strcspn(given, "\n"), SHOWN_BYTES), given);
}

// ---- For resuming, the lines must be the same ----

// Release 0.1.0 imported the same layers from ONNX without these keys.
static void remove_later_keys(char *model) {
    for (char *line = model; *line; line += strcspn(line, "\n") + 1) {
        const char *key = strncmp(line, "dense ", strlen("dense ")) == 0           ? " order="
                          : strncmp(line, "batchnorm ", strlen("batchnorm ")) == 0 ? " affine="
                                                                                   : NULL;
        char *found = key ? memmem(line, strcspn(line, "\n"), key, strlen(key)) : NULL;
        const char *rest = found ? strchr(found + 1, ' ') : NULL;
        if (rest)
            memmove(found, rest, strlen(rest) + 1);
    }
}

tly_status checkpoint_compare_lines(const json_t *metadata, const tly_graph *graph) {
    char *model = printed_text(checkpoint_describe_model, graph);
    if (!model)
        return OUT_OF_MEMORY();
    if (checkpoint_predates_order(metadata))
        remove_later_keys(model);
    const char *saved = metadata_text(metadata, "model"), *given = model;
    while (*given && strncmp(saved, given, strcspn(given, "\n") + 1) == 0) {
        saved = line_at(saved, 1);
        given = line_at(given, 1);
    }
    tly_status status = *saved || *given ? differ(saved, given) : TLY_OK;
    free(model);
    return status;
}

// ---- For inference, the layers must compute the same, however they are written ----

struct model_comparison {
    const json_t *metadata;
    const tly_graph *given;
    bool any_scale;
    tly_graph *saved;
    tly_node *matches; // for each saved layer, the given layer that computes the same
};

static bool is_identity(const struct node *node) { // in inference
    const char *kind = node->operation->kind;
    return strncmp(kind, "random_", strlen("random_")) == 0 || strcmp(kind, "dropout") == 0 ||
           strcmp(kind, "drop") == 0;
}

static tly_node input_of(const tly_graph *graph, const struct node *node, int index) {
    tly_node input = node->inputs[index];
    return is_identity(graph->nodes[input]) ? input_of(graph, graph->nodes[input], 0) : input;
}

// With a `turn` of 1, two inputs are compared the other way round.
static bool same_inputs(const struct model_comparison *comparison, const struct node *saved,
                        const struct node *given, int turn) {
    bool same = saved->input_count == given->input_count;
    for (int index = 0; same && index < saved->input_count; index++)
        same = comparison->matches[input_of(comparison->saved, saved, index)] ==
               input_of(comparison->given, given, (index + turn) % given->input_count);
    return same;
}

static bool same_scale(const struct node *saved, const struct node *given) {
    struct pixel_scale one = input_scale(saved), other = input_scale(given);
    bool same = true;
    for (int64_t index = 0; index < size_min(given->shape.channels, MOST_NUMBERS); index++)
        same &= fabsf(one.scale[index] / other.scale[index] - 1) < 1e-4F &&
                fabsf(one.shift[index] - other.shift[index]) < 1e-4F;
    return same;
}

static bool same_size(struct shape one, struct shape other) {
    return one.height == other.height && one.width == other.width;
}

static bool same_value(const struct attribute *row, const struct node *const nodes[2]) {
    char texts[2][512] = {"", ""};
    for (int side = 0; side < 2; side++) {
        const void *field = (const char *)nodes[side]->settings + row->offset;
        bool is_usual_epsilon = strcmp(row->key, "eps") == 0 && *(const double *)field == 0;
        FILE *text = fmemopen(texts[side], sizeof texts[side] - 1, "w");
        if (!text)
            return true;
        if (row->type == ATTRIBUTE_NUMBER) // an ONNX file holds it as a float
            fprintf(text, "%.5g", is_usual_epsilon ? 1e-5 : *(const double *)field);
        else
            describe_value(text, row, field);
        fclose(text);
    }
    return strcmp(texts[0], texts[1]) == 0;
}

static bool same_settings(const struct model_comparison *comparison, const struct node *saved,
                          const struct node *given) {
    // These change only training, or the weights' shapes, which loading has compared.
    static const char *const harmless[] = {"units", "filters",  "bias", "affine",
                                           "dims",  "momentum", NULL};
    static const char *const of_window[] = {"stride", "pad", "ceil", NULL};
    bool same_window = saved->reach.stride == given->reach.stride &&
                       saved->reach.before == given->reach.before &&
                       (same_size(saved->shape, given->shape) ||
                        !same_size(saved->input_shapes[0], given->input_shapes[0]));
    for (const struct attribute *row = saved->operation->attributes; row && row->key; row++) {
        bool is_moot =
            text_find_word(row->key, harmless) >= 0 ||
            (text_find_word(row->key, of_window) >= 0 && same_window) ||
            (strcmp(row->key, "count_pad") == 0 && given->reach.before == 0) ||
            (strcmp(row->key, "order") == 0 && checkpoint_predates_order(comparison->metadata));
        if (!is_moot && !same_value(row, (const struct node *const[]){saved, given}))
            return false;
    }
    return true;
}

static bool same_layer(const struct model_comparison *comparison, const struct node *saved,
                       const struct node *given) {
    const char *kind = saved->operation->kind;
    if (saved->operation != given->operation)
        return false;
    if (saved->operation->flags & IS_INPUT)
        return comparison->any_scale || same_scale(saved, given);
    bool commutes = strcmp(kind, "add") == 0 || strcmp(kind, "multiply") == 0;
    return (same_inputs(comparison, saved, given, 0) ||
            (commutes && same_inputs(comparison, saved, given, 1))) &&
           same_settings(comparison, saved, given);
}

// Weights are loaded by name, so only a layer without any may have another name now.
static tly_node find_match(const struct model_comparison *comparison, const struct node *saved) {
    const tly_graph *given = comparison->given;
    tly_node named = graph_named(given, saved->name);
    if (named >= 0 && same_layer(comparison, saved, given->nodes[named]))
        return named;
    for (tly_node other = 0; saved->parameter_count == 0 && other < given->node_count; other++)
        if (same_layer(comparison, saved, given->nodes[other]))
            return other;
    return -1;
}

// The given model may go on where the saved one ends, as with a softmax for showing its scores.
static tly_status match_layers(const struct model_comparison *comparison) {
    tly_node next = 0; // the given layer after the last that has matched
    for (tly_node handle = 0; handle < comparison->saved->node_count; handle++) {
        const struct node *saved = comparison->saved->nodes[handle];
        if (is_identity(saved) || saved->operation->flags & IS_LOSS ||
            strcmp(saved->operation->kind, "argmax") == 0)
            continue;
        if ((comparison->matches[handle] = find_match(comparison, saved)) >= 0) {
            next = comparison->matches[handle] + 1;
            continue;
        }
        while (next < comparison->given->node_count && is_identity(comparison->given->nodes[next]))
            next++;
        char *model = printed_text(checkpoint_describe_model, comparison->given);
        tly_status status =
            model ? differ(line_at(metadata_text(comparison->metadata, "model"), handle),
                           line_at(model, next))
                  : OUT_OF_MEMORY();
        free(model);
        return status;
    }
    return TLY_OK;
}

static tly_status read_layers(char *lines, tly_graph *graph) {
    for (char *line; (line = strsep(&lines, "\n")) && *line;) {
        const char *kind = strsep(&line, " ");
        TRY(tly_graph_add(graph, kind, line, NULL));
    }
    return TLY_OK;
}

tly_status checkpoint_compare_layers(const json_t *metadata, const tly_graph *graph,
                                     bool any_scale) {
    if (!checkpoint_is_whole(metadata))
        return TLY_OK;
    struct model_comparison comparison = {metadata, graph, .any_scale = any_scale};
    char *lines = strdup(metadata_text(metadata, "model"));
    tly_status status = lines ? tly_graph_create(&comparison.saved) : OUT_OF_MEMORY();
    // Lines that cannot be read prove no difference.
    if (status == TLY_OK && read_layers(lines, comparison.saved) == TLY_OK) {
        comparison.matches = calloc((size_t)comparison.saved->node_count + 1, sizeof(tly_node));
        status = comparison.matches ? match_layers(&comparison) : OUT_OF_MEMORY();
    }
    free(comparison.matches);
    tly_graph_free(comparison.saved);
    free(lines);
    return status;
}
