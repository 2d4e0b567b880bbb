// The options that change a model's lines. Whatever the model's format, its graph is written out
// and read again, a line at a time, with those changes.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "graph/describe.h"
#include "job/job.h"
#include "ops/loss.h"

struct shaping {
    const struct options *options;
    const tly_graph *old;
    tly_graph *graph;
    const struct node *loss; // the old graph's first, or NULL
    tly_node end;            // what the loss is to read, unless a head is added
    bool cuts;               // nothing is kept that the end does not need
    struct mark {
        bool kept, is_head;
        tly_node stands_for; // the new node that its readers read
    } * marks;
    FILE *line;
    char text[MOST_ATTRIBUTE_BYTES + 1];
};

static bool wants_head(const struct options *options, const char *how) {
    return options->head && strcmp(options->head, how) == 0;
}

static bool is_kind(const struct node *node, const char *kind) {
    return strcmp(node->operation->kind, kind) == 0;
}

static const char *new_name(const struct shaping *shaping, tly_node old) {
    return shaping->graph->nodes[shaping->marks[old].stands_for]->name;
}

// Adds what has been written to shaping->line, and starts that anew.
static tly_status add_line(struct shaping *shaping, int number, const char *kind) {
    fflush(shaping->line);
    shaping->text[size_min(ftell(shaping->line), MOST_ATTRIBUTE_BYTES)] = '\0';
    rewind(shaping->line);
    return graph_add(shaping->graph, number, kind, shaping->text, NULL);
}

// ---- Choosing ----

// The layers with weights that the end comes from; LR-ASPP, for one, adds up two.
static tly_status mark_heads(struct shaping *shaping) {
    const tly_graph *old = shaping->old;
    shaping->marks[shaping->end].is_head = true;
    for (tly_node handle = shaping->end; handle >= 0; handle--) {
        const struct node *node = old->nodes[handle];
        if (!shaping->marks[handle].is_head || node_attribute(node, "filters") ||
            node_attribute(node, "units"))
            continue;
        bool passes = node->input_count > 0 && node->parameter_count == 0;
        for (int index = 0; passes && index < node->input_count; index++) {
            passes = node->input_shapes[index].channels == node->shape.channels;
            shaping->marks[node->inputs[index]].is_head = true;
        }
        if (!passes)
            return FAIL(TLY_INVALID,
                        "--head replace: the model ends in %s (%s), not in a dense layer or a "
                        "convolution; --head add appends one",
                        node->name, node->operation->kind);
        shaping->marks[handle].is_head = false;
    }
    return TLY_OK;
}

static tly_status choose_layers(struct shaping *shaping, const char *until) {
    const tly_graph *old = shaping->old;
    tly_node outputs[MOST_OUTPUTS];
    shaping->loss = graph_first(old, "loss");
    shaping->end =
        shaping->loss ? shaping->loss->inputs[0] : outputs[graph_outputs(old, outputs) - 1];
    if (until && tly_graph_find(old, until, &shaping->end) != TLY_OK)
        return FAIL(TLY_INVALID, "--until: %s", tly_error());
    if (old->nodes[shaping->end]->operation->flags & IS_LOSS)
        return FAIL(TLY_INVALID, "--until: %s is a loss; name a layer before it", until);
    shaping->cuts = until || wants_head(shaping->options, "add");
    shaping->marks[shaping->end].kept = true;
    for (tly_node handle = old->node_count - 1; handle >= 0; handle--) {
        const struct node *node = old->nodes[handle];
        if (!(shaping->marks[handle].kept |= !shaping->cuts))
            continue;
        shaping->marks[node->owner].kept = true;
        for (int index = 0; index < node->input_count; index++)
            shaping->marks[node->inputs[index]].kept = true;
        if (node->needs_classes && old->classes == 0 && wants_head(shaping->options, "add"))
            return FAIL(TLY_INVALID, "--head add: %s is sized for the data's classes already",
                        node->name);
    }
    return wants_head(shaping->options, "replace") ? mark_heads(shaping) : TLY_OK;
}

// ---- Writing ----

static tly_status add_augmentation(struct shaping *shaping) {
    const char *rest = shaping->options->augment;
    for (size_t length; *(rest += strspn(rest, "; \t\r\n")); rest += length) {
        length = strcspn(rest, ";\n");
        int word = (int)strcspn(rest, "; \t\r\n");
        struct short_text kind;
        snprintf(kind.text, sizeof kind.text, "%.*s", word, rest);
        if (text_same_word(kind.text, "none"))
            continue;
        fprintf(shaping->line, "%.*s", (int)length - word, rest + word);
        int before = shaping->graph->node_count;
        if (add_line(shaping, 0, kind.text) != TLY_OK)
            return FAIL(TLY_INVALID, "--augment: %s", tly_error());
        const struct node *node = shaping->graph->nodes[shaping->graph->node_count - 1];
        if (shaping->graph->node_count == before || node->parameter_count > 0 ||
            node->operation->flags & (IS_LOSS | IS_INPUT | JOINS_ROWS))
            return FAIL(TLY_INVALID, "--augment: %s is no augmentation, such as random_flip",
                        kind.text);
    }
    return TLY_OK;
}

// The losses of masks and of boxes fit only the layers that they were written for, and a head for
// the data's classes overturns a guess that there are none.
static bool outlives_options(const struct shaping *shaping, const struct node *loss) {
    bool adds = wants_head(shaping->options, "add"),
         is_flat = shape_size(loss->input_shapes[0]) == loss->input_shapes[0].channels;
    switch (loss_kind_of(loss)) {
    case LOSS_DETECTION:
        return !shaping->cuts;
    case LOSS_PIXELS:
        return !adds;
    default:
        return !(loss->assumed && shaping->options->head && (adds || is_flat));
    }
}

static tly_status add_loss(struct shaping *shaping, const char *from) {
    const struct node *old = shaping->loss;
    const char *given = shaping->options->loss;
    if (given)
        fputs(given, shaping->line);
    else if (old && outlives_options(shaping, old))
        describe_settings(shaping->line, old->operation->attributes, old->settings, NULL);
    fprintf(shaping->line, " from=%s", from);
    if (old && !given)
        fprintf(shaping->line, " name=%s device=%s", old->name, device_names[old->device]);
    if (add_line(shaping, old && !given ? old->line : 0, "loss") != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", given ? "--loss" : shaping->old->path, tly_error());
    struct node *loss = shaping->graph->nodes[shaping->graph->node_count - 1];
    loss->assumed = !given && (!old || old->assumed);
    loss->placed = old && !given && old->placed;
    return TLY_OK;
}

static tly_status copy_layer(struct shaping *shaping, tly_node handle, bool is_input) {
    const struct options *options = shaping->options;
    const struct node *node = shaping->old->nodes[handle];
    bool is_head = shaping->marks[handle].is_head;
    struct short_text shape, count = text_of_integer(node->shape.channels);
    struct pair size;
    TRY(job_input_size(options, &size));
    snprintf(shape.text, sizeof shape.text, "%lldx%lldx%lld", (long long)size.height,
             (long long)size.width, (long long)node->shape.channels);
    // `classes` is to mean the new head's.
    const char *units = is_head                                                         ? "classes"
                        : options->head && shaping->old->classes && node->needs_classes ? count.text
                                                                                        : NULL;
    const struct override of_input[] = {{"shape", options->input ? shape.text : NULL},
                                        {"mean", options->mean},
                                        {"std", options->deviation},
                                        {"resize", options->resize},
                                        {0}};
    const struct override of_others[] = {{"units", units}, {"filters", units}, {0}};
    const char *inputs[MOST_INPUTS];
    for (int index = 0; index < node->input_count; index++)
        inputs[index] = new_name(shaping, node->inputs[index]);
    describe_settings(shaping->line, node->operation->attributes, node->settings,
                      is_input ? of_input : of_others);
    describe_links(shaping->line, shaping->old, handle, inputs);
    if (add_line(shaping, node->line, node->operation->kind) != TLY_OK)
        return FAIL(TLY_INVALID, "%s, as the options shape it: %s", shaping->old->path,
                    tly_error());
    struct node *copy = shaping->graph->nodes[shaping->graph->node_count - 1];
    copy->device = node->device, copy->placed = node->placed, copy->assumed = node->assumed;
    copy->frozen = node->frozen && !is_head;
    return is_input && options->augment ? add_augmentation(shaping) : TLY_OK;
}

static tly_status add_head(struct shaping *shaping) {
    const char *name = graph_named(shaping->graph, HEAD_NAME) < 0 ? HEAD_NAME : "new_" HEAD_NAME;
    fprintf(shaping->line, "classes name=%s from=%s", name, new_name(shaping, shaping->end));
    if (add_line(shaping, 0, "dense") != TLY_OK)
        return FAIL(TLY_INVALID, "--head add: %s", tly_error());
    return add_loss(shaping, name);
}

// A softmax or sigmoid that only the output reads shows the old loss's scores as probabilities.
static bool suits_loss(const struct shaping *shaping, const struct node *output) {
    const struct node *loss = graph_first(shaping->graph, "loss");
    if (!loss || !shaping->loss || loss_kind_of(loss) == loss_kind_of(shaping->loss) ||
        !(output->operation->flags & SQUASHES) || output->inputs[0] != shaping->end)
        return true;
    enum loss_kind kind = loss_kind_of(loss);
    return is_kind(output, "sigmoid") ? kind == LOSS_BINARY
                                      : kind == LOSS_SOFTMAX || kind == LOSS_PIXELS;
}

static tly_status copy_layers(struct shaping *shaping) {
    const tly_graph *old = shaping->old;
    tly_graph *graph = shaping->graph;
    const struct node *input = graph_first(old, "input");
    for (tly_node handle = 0; handle < old->node_count; handle++) {
        const struct node *node = old->nodes[handle];
        if (!shaping->marks[handle].kept)
            continue;
        if (shaping->options->augment &&
            strncmp(node->operation->kind, "random_", strlen("random_")) == 0) {
            shaping->marks[handle].stands_for = shaping->marks[node->inputs[0]].stands_for;
            continue;
        }
        TRY(node == shaping->loss ? add_loss(shaping, new_name(shaping, shaping->end))
                                  : copy_layer(shaping, handle, node == input));
        shaping->marks[handle].stands_for = graph->node_count - 1;
    }
    if (wants_head(shaping->options, "add"))
        return add_head(shaping);
    bool ends_in_head = old->nodes[shaping->end]->operation->flags & IS_HEAD;
    if (!graph_first(graph, "loss") && (shaping->options->loss || !ends_in_head))
        TRY(add_loss(shaping, new_name(shaping, shaping->end)));
    graph->output_count = shaping->cuts ? 0 : old->output_count;
    for (int index = 0; index < graph->output_count; index++) {
        tly_node output = suits_loss(shaping, old->nodes[old->outputs[index]]) ? old->outputs[index]
                                                                               : shaping->end;
        graph->outputs[index] = shaping->marks[output].stands_for;
        graph->output_forms[index] = old->output_forms[index];
    }
    return TLY_OK;
}

static tly_status rebuild(struct shaping *shaping, const char *until) {
    const tly_graph *old = shaping->old;
    TRY(tly_graph_create(&shaping->graph));
    tly_graph *graph = shaping->graph;
    *graph = (tly_graph){.batch = old->batch,
                         .subdivisions = old->subdivisions,
                         .classes = shaping->options->head ? 0 : old->classes,
                         .optimizer = old->optimizer,
                         .schedule = old->schedule,
                         .path = strdup(old->path),
                         .until = old->until ? strdup(old->until) : NULL,
                         .reading_bytes = old->reading_bytes,
                         .looks_folded = old->looks_folded};
    shaping->marks = calloc((size_t)old->node_count, sizeof *shaping->marks);
    shaping->line = fmemopen(shaping->text, sizeof shaping->text, "w");
    if (!shaping->marks || !shaping->line || !graph->path || (old->until && !graph->until))
        return OUT_OF_MEMORY();
    TRY(choose_layers(shaping, until));
    return copy_layers(shaping);
}

tly_status job_input_size(const struct options *options, struct pair *size) {
    static const struct attribute table[] = {
        {"size", ATTRIBUTE_PAIR, 0, NULL, 1, 1e12, .bare = true}, {0}};
    struct short_text text;
    snprintf(text.text, sizeof text.text, "%s", options->input ? options->input : "");
    *size = (struct pair){0};
    return options->input
               ? attributes_read(text.text, "--input", &(struct attribute_set){table, size}, 1)
               : TLY_OK;
}

tly_status job_shape_model(struct job *job, const struct options *options) {
    if (!options->input && !options->mean && !options->deviation && !options->resize &&
        !options->augment && !options->loss && !options->until && !options->head)
        return TLY_OK;
    struct shaping *shaping = calloc(1, sizeof *shaping);
    if (!shaping)
        return OUT_OF_MEMORY();
    shaping->options = options, shaping->old = job->graph;
    tly_status status = rebuild(shaping, options->until);
    if (shaping->line)
        fclose(shaping->line);
    tly_graph_free(job->graph);
    job->graph = shaping->graph;
    free(shaping->marks);
    free(shaping);
    return status;
}
