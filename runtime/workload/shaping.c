// The settings that change a model's layers: its input, its augmentation, its end and its loss.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "ops/stages.h"
#include "workload/workload.h"

tly_status shaping_input_size(const struct settings *settings, struct pair *size) {
    static const struct attribute table[] = {
        {"size", ATTRIBUTE_PAIR, 0, NULL, 1, LARGEST_EXTENT, .bare = true}, {0}};
    *size = (struct pair){0};
    if (!settings->input)
        return TLY_OK;
    struct short_text text;
    snprintf(text.text, sizeof text.text, "%s", settings->input);
    return attributes_read(text.text, "--input", &(struct attribute_set){table, size}, 1);
}

static tly_status change_input(tly_graph *graph, const struct settings *settings) {
    struct node *input = graph_first(graph, "input");
    struct shape *shape = (struct shape *)node_setting(input, "shape");
    struct pair size;
    TRY(shaping_input_size(settings, &size));
    if (settings->input)
        *shape = (struct shape){size.height, size.width, shape->channels};
    if (settings->mean)
        TRY(node_set(input, "mean", settings->mean));
    if (settings->deviation)
        TRY(node_set(input, "std", settings->deviation));
    if (settings->level)
        TRY(node_set(input, "level", settings->level));
    return settings->resize ? node_set(input, "resize", settings->resize) : TLY_OK;
}

// ---- Augmentation

static bool is_augmentation(const struct node *node) {
    return strncmp(node->operation->kind, "random_", strlen("random_")) == 0;
}

static tly_status insert_augmentation(tly_graph *graph, tly_node position, const char *kind,
                                      const char *attributes) {
    TRY(graph_insert(graph, position, kind, attributes));
    const struct node *node = graph->nodes[position];
    if (node->parameter_count > 0 || node->operation->flags & (IS_LOSS | IS_INPUT | JOINS_ROWS))
        return FAIL(TLY_INVALID, "%s is no augmentation, such as random_flip", kind);
    graph_redirect(graph, position - 1, position);
    return TLY_OK;
}

static tly_status replace_augmentation(tly_graph *graph, const char *lines) {
    for (tly_node handle = graph->node_count - 1; handle >= 0; handle--)
        if (is_augmentation(graph->nodes[handle]))
            graph_remove(graph, handle);
    char *copy = strdup(lines);
    if (!copy)
        return OUT_OF_MEMORY();
    tly_node position = graph_handle(graph, graph_first(graph, "input")) + 1;
    tly_status status = TLY_OK;
    for (char *rest = copy; rest && status == TLY_OK;) {
        char *attributes, *kind = strtok_r(strsep(&rest, ";\n"), " \t\r", &attributes);
        if (kind && !text_same_word(kind, "none"))
            status = insert_augmentation(graph, position++, kind, attributes);
    }
    free(copy);
    return status == TLY_OK ? TLY_OK : FAIL(status, "--augment: %s", tly_error());
}

// ---- The head

// Finds the layers with weights that `node` comes from. LR-ASPP, for one, adds up two.
static tly_status replace_head(tly_graph *graph, struct node *node, bool *visited) {
    if (node_output_count(node)) {
        *node_output_count(node) = SIZED_BY_CLASSES;
        node->frozen = false;
        return TLY_OK;
    }
    bool passes_scores_on = node->input_count > 0 && node->parameter_count == 0;
    for (int index = 0; index < node->input_count; index++)
        passes_scores_on &= node->input_shapes[index].channels == node->shape.channels;
    if (!passes_scores_on)
        return FAIL(TLY_INVALID,
                    "--head replace: the model ends in %s (%s), not in a dense layer or a "
                    "convolution; --head add appends one",
                    node->name, node->operation->kind);
    for (int index = 0; index < node->input_count; index++) {
        tly_node input = node->inputs[index];
        if (!visited[input])
            TRY(replace_head(graph, graph->nodes[input], visited));
        visited[input] = true;
    }
    return TLY_OK;
}

// From now on `classes` means the new head's, so older layers that used it keep the size they have.
static tly_status release_classes(tly_graph *graph, int head) {
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        struct node *node = graph->nodes[handle];
        if (node->needs_classes && graph->classes > 0)
            *node_output_count(node) = graph->classes;
        else if (node->needs_classes && head != HEAD_REPLACE)
            return FAIL(TLY_INVALID, "--head add: %s is sized for the data's classes already",
                        node->name);
    }
    graph->classes = 0;
    return TLY_OK;
}

static tly_status append_layer(tly_graph *graph, struct node **end, const char *kind,
                               const char *value, const char *name) {
    char attributes[64];
    snprintf(attributes, sizeof attributes, "%s name=%s%s", value,
             graph_named(graph, name) < 0 ? "" : "new_", name);
    tly_node position = graph_handle(graph, *end) + 1;
    if (graph_insert(graph, position, kind, attributes) != TLY_OK)
        return FAIL(TLY_INVALID, "--head: %s", tly_error());
    graph_redirect(graph, position - 1, position);
    *end = graph->nodes[position];
    return TLY_OK;
}

// The layer whose raw scores a model ends in; NULL if it ends in features, as it does when an
// activation or a norm follows its last weights.
static struct node *find_classifier(const tly_graph *graph, struct node *node) {
    static const char *const passing[] = {"avgpool", "upsample", "reshape", "dropout",
                                          "add",     "softmax",  "sigmoid", NULL};
    while (text_find_word(node->operation->kind, passing) >= 0)
        node = graph->nodes[node->inputs[0]];
    return node_output_count(node) ? node : NULL;
}

// `end` becomes the layer that the loss is to read.
static tly_status change_head(tly_graph *graph, int head, struct node **end) {
    TRY(release_classes(graph, head));
    if (head == HEAD_REPLACE) {
        bool *visited = calloc((size_t)graph->node_count, sizeof *visited);
        tly_status status = visited ? replace_head(graph, *end, visited) : OUT_OF_MEMORY();
        free(visited);
        return status;
    }
    bool is_map = (*end)->shape.height * (*end)->shape.width > 1;
    if (head == HEAD_ATTENTION && is_map)
        TRY(append_layer(graph, end, "avgpool", "global", "head_pool"));
    if (head == HEAD_ATTENTION)
        TRY(append_layer(graph, end, "bag", "attention", ATTENTION_HEAD_NAME));
    return append_layer(graph, end, "dense", "classes", "head");
}

// ---- The loss

// The losses of masks and of boxes fit only the layers that they were written for. A loss that was
// only assumed is replaced when --head says that there are classes.
static bool loss_still_fits(const struct node *loss, const struct settings *settings, int head) {
    bool adds_head = head == HEAD_ADD || head == HEAD_ATTENTION;
    bool is_flat = shape_size(loss->input_shapes[0]) == loss->input_shapes[0].channels;
    switch (loss_kind_of(loss)) {
    case LOSS_DETECTION:
        return !adds_head && !settings->until;
    case LOSS_PIXELS:
        return !adds_head;
    default:
        return !(loss->assumed && head != NOT_GIVEN && (adds_head || is_flat));
    }
}

// A softmax or a sigmoid at the output may have suited only the old loss.
static void drop_outputs_of_other_loss(tly_graph *graph, struct node *loss) {
    enum loss_kind kind = loss_kind_of(loss);
    for (int index = 0; index < graph->output_count; index++) {
        const struct node *output = graph->nodes[graph->outputs[index]];
        bool suits = node_is(output, "sigmoid") ? kind == LOSS_BINARY
                                                : kind == LOSS_SOFTMAX || kind == LOSS_PIXELS;
        if (!output_is_probabilities(output) || output->inputs[0] != loss->inputs[0] || suits)
            continue;
        if (graph->keeps_output && kind != LOSS_SOFTMAX && kind != LOSS_PIXELS &&
            kind != LOSS_BINARY)
            loss->inputs[0] = graph->outputs[index];
        else
            graph->outputs[index] = loss->inputs[0];
    }
}

// `line` is the user's, or NULL for the default loss, which keeps the old one's name and device.
static tly_status replace_loss(tly_graph *graph, const struct node *end, const char *line) {
    const struct node *first = graph_first(graph, "loss");
    struct node old = first ? *first : (struct node){0};
    int old_kind = first ? (int)loss_kind_of(first) : NOT_GIVEN;
    tly_node position = first ? graph_handle(graph, first) : graph->node_count;
    if (first)
        graph_remove(graph, position);
    char attributes[MOST_ATTRIBUTE_BYTES];
    snprintf(attributes, sizeof attributes, "from=%s %s", end->name, line ? line : "");
    if (graph_insert(graph, position, "loss", attributes) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", line ? "--loss" : graph->path, tly_error());
    struct node *loss = graph->nodes[position];
    loss->assumed = !line && (!first || old.assumed);
    if (first && !line) {
        memcpy(loss->name, old.name, sizeof loss->name);
        loss->line = old.line;
        loss->device = old.device;
        loss->placed = old.placed;
    }
    if (first && old_kind != (int)loss_kind_of(loss))
        drop_outputs_of_other_loss(graph, loss);
    return TLY_OK;
}

// ---- The end

static tly_status find_end(const tly_graph *graph, const struct settings *settings,
                           struct node **end) {
    const struct node *loss = graph_first(graph, "loss");
    tly_node outputs[MOST_OUTPUTS];
    tly_node handle = loss ? loss->inputs[0] : outputs[graph_outputs(graph, outputs) - 1];
    if (settings->until && tly_graph_find(graph, settings->until, &handle) != TLY_OK)
        return FAIL(TLY_INVALID, "--until: %s", tly_error());
    if (graph->nodes[handle]->operation->flags & IS_LOSS)
        return FAIL(TLY_INVALID, "--until: %s is a loss; name a layer before it", settings->until);
    *end = graph->nodes[handle];
    return TLY_OK;
}

// Keeps what `end` needs, and the first loss, which then reads it.
static tly_status cut_after(tly_graph *graph, const struct node *end) {
    struct node *loss = graph_first(graph, "loss");
    if (!loss)
        return graph_cut(graph, graph_handle(graph, end));
    graph_move(graph, graph_handle(graph, loss), graph->node_count - 1);
    loss->inputs[0] = graph_handle(graph, end);
    return graph_cut(graph, graph->node_count - 1);
}

tly_status shaping_apply(tly_graph *graph, const struct settings *settings) {
    if (!settings->input && !settings->mean && !settings->deviation && !settings->resize &&
        !settings->level && !settings->augment && !settings->loss && !settings->until &&
        settings->head == NOT_GIVEN)
        return TLY_OK;
    const struct node *loss = graph_first(graph, "loss");
    if (change_input(graph, settings) != TLY_OK)
        return FAIL(TLY_INVALID, "%s, as the options shape it: %s", graph->path, tly_error());
    if (settings->augment)
        TRY(replace_augmentation(graph, settings->augment));
    struct node *end;
    TRY(find_end(graph, settings, &end));
    int head = settings->head;
    const struct node *classifier = find_classifier(graph, end);
    if (head == HEAD_NEW)
        head = classifier ? HEAD_REPLACE : HEAD_ADD;
    if (head == HEAD_ATTENTION && classifier && !settings->until)
        end = graph->nodes[classifier->inputs[0]];
    bool keeps_loss = loss && !settings->loss && loss_still_fits(loss, settings, head);
    if (settings->until || head == HEAD_ADD || head == HEAD_ATTENTION)
        TRY(cut_after(graph, end));
    if (head != NOT_GIVEN)
        TRY(change_head(graph, head, &end));
    bool ends_in_detector = end->operation->flags & IS_HEAD;
    if (!keeps_loss && (loss || settings->loss || !ends_in_detector))
        TRY(replace_loss(graph, end, settings->loss));
    if (graph_reshape(graph) != TLY_OK)
        return FAIL(TLY_INVALID, "as the options shape it, %s", tly_error());
    return TLY_OK;
}
