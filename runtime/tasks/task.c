#include "tasks/task.h"

#include "base/error.h"
#include "ops/input.h"
#include "tasks/boxes/boxes.h"

static tly_status refuse_foreign_settings(const struct model *model,
                                          const struct settings *settings) {
    const char *path = model->graph->path;
    if (settings->jitter > 0 && model->task != &box_task)
        return FAIL(TLY_INVALID, "--jitter is for detectors, and %s is not one", path);
    if (settings->mask_values && model->task != &mask_task)
        return FAIL(TLY_INVALID, "--mask-values is for a model with `loss pixel_softmax`");
    if (settings->bags > 1 && !model->bag)
        return FAIL(TLY_INVALID, "--bags is for a model with a `bag`; --batch sets the pictures "
                                 "for each update");
    if (input_resize(model_input(model)) == INPUT_TILES && !model->bag)
        return graph_blame(model->graph, model_input(model),
                           FAIL(TLY_INVALID, "resize=tiles makes a bag, so the model needs a `bag` "
                                             "line; resize=window needs none"));
    return TLY_OK;
}

static const struct task *task_of(const struct model *model, const struct settings *settings) {
    if (detector_of(model->graph).head_count > 0)
        return &box_task;
    if (model_has_loss(model, LOSS_PIXELS) || settings->masks)
        return &mask_task;
    if (model_has_loss(model, LOSS_BINARY))
        return &yes_no_task;
    return model_loss(model) && model_loss(model)->extras.label_type == TLY_F32 ? &number_task
                                                                                : &class_task;
}

tly_status task_choose(struct model *model, const struct settings *settings) {
    const tly_graph *graph = model->graph;
    tly_node outputs[MOST_OUTPUTS];
    model->output_count = graph_outputs(graph, outputs);
    for (int index = 0; index < model->output_count; index++)
        model->outputs[index].node = outputs[index];
    model->input = graph_handle(graph, graph_first(graph, "input"));
    model->task = task_of(model, settings);
    model->bag = graph_first(graph, "bag") ? &bag_task : NULL;
    TRY(model->task->open(model, settings));
    if (model->bag)
        TRY(model->bag->open(model, settings));
    return refuse_foreign_settings(model, settings);
}

// The layer that made a node's values, before any that only rescale, choose or pool them.
static const struct node *source_of(const tly_graph *graph, const struct node *node) {
    while (node->input_count == 1 &&
           (node->parameter_count == 0 || node->operation->flags & JOINS_ROWS))
        node = graph->nodes[node->inputs[0]];
    return node;
}

bool task_output_is_scored(const struct model *model, int output) {
    const tly_graph *graph = model->graph;
    const struct node *source = source_of(graph, graph->nodes[model->outputs[output].node]);
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        if (graph->nodes[handle]->operation->flags & IS_LOSS &&
            source_of(graph, graph->nodes[handle]) == source)
            return true;
    return false;
}

tly_status task_check_output(const struct model *model) {
    const tly_graph *graph = model->graph;
    const struct node *loss = model_loss(model), *output = model_output(model);
    for (int index = 0; index < model->output_count; index++)
        if (!loss || task_output_is_scored(model, index))
            return TLY_OK;
    if (graph->output_line == 0 || source_of(graph, loss)->line < graph->output_line)
        return TLY_OK;
    const char *scores = graph->nodes[loss->inputs[0]]->name;
    return FAIL(TLY_INVALID,
                "%s: the loss and the output disagree: the loss reads %s, but the `output` line "
                "names %s. Remove that line; or to see %s, move it to the end",
                graph->path, scores, output->name, output->name);
}

int64_t task_label_classes(const struct model *model) {
    enum label_kind kind = model->task->labels(model).kind;
    bool has_classes = kind == LABEL_CLASS || kind == LABEL_MASK;
    return has_classes && model_loss(model) && !graph_needs_classes(model->graph)
               ? model->task->classes(model)
               : 0;
}
