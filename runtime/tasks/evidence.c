// Grad-CAM: where in a picture the evidence for a class lies. The last feature map is weighted,
// channel by channel, by the mean gradient of the class's score.
//
// Only training computes gradients, and it would drop values at random and change the weights. So
// the layers after the feature map are copied into a small frozen graph with a session of its own.
#include "tasks/task.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "ops/stages.h"

struct evidence {
    tly_graph graph;
    tly_session *session;
    tly_node loss;
    int64_t output;                      // whose score is explained
    float *gradient, *targets, *weights; // of the feature map; for the loss; of the map's cells
};

static const struct node *feature_map(const struct model *model) {
    return model->graph->nodes[model->outputs[model->output_count].node];
}

// It is the last layer that has more than one pixel, and that all paths to the output go through.
tly_status evidence_open(struct model *model, const struct settings *settings) {
    const tly_graph *graph = model->graph;
    if (!settings->draw || model->bag)
        return TLY_OK;
    tly_node earliest_read = model->outputs[model->output_count - 1].node;
    bool is_flat = shape_size(model_output(model)->shape) == model_output(model)->shape.channels;
    for (tly_node handle = earliest_read; is_flat && handle >= 0; handle--) {
        const struct node *node = graph->nodes[handle];
        if (handle == earliest_read && node->shape.height * node->shape.width > 1) {
            model->outputs[model->output_count] = (tly_fetch){.node = handle};
            model->has_feature_map = true;
            return TLY_OK;
        }
        for (int index = 0; index < node->input_count; index++)
            earliest_read = (tly_node)size_min(earliest_read, node->inputs[index]);
    }
    return FAIL(TLY_INVALID, "--draw: %s has no feature map that leads to one score for each class",
                graph->path);
}

// The gradient of one raw score by all the scores.
static tly_status pick_score(void *context, const int64_t shape[4], const float *scores,
                             const void *labels, float *loss, float *gradient) {
    (void)labels;
    const struct evidence *evidence = context;
    memset(gradient, 0, (size_t)shape[3] * sizeof(float));
    gradient[evidence->output] = 1;
    *loss = scores[evidence->output];
    return TLY_OK;
}

static tly_status copy_head(const struct model *model, struct evidence *evidence) {
    tly_graph *graph = &evidence->graph;
    *graph = *model->graph;
    graph->subdivisions = 1;
    graph->schedule = (struct schedule){0};
    TRY(graph_copy_layers(graph));
    const struct node *scores = graph->nodes[model->outputs[model->output_count - 1].node];
    while (output_is_probabilities(scores) || node_is(scores, "argmax"))
        scores = graph->nodes[scores->inputs[0]];
    tly_node map = model->outputs[model->output_count].node;
    TRY(graph_insert(graph, graph_handle(graph, scores) + 1, "loss", "sse name=evidence.loss"));
    const struct node *loss = graph->nodes[graph_handle(graph, scores) + 1];
    TRY(graph_insert(
        graph, map + 1, "input",
        name_format("%s name=evidence.map", shape_text(feature_map(model)->shape).text).text));
    graph_redirect(graph, map, map + 1);
    TRY(graph_cut(graph, graph_handle(graph, loss)));
    for (tly_node handle = graph->node_count - 1; handle >= 0; handle--) {
        graph->nodes[handle]->frozen = true;
        if (node_is_random(graph->nodes[handle]))
            graph_remove(graph, handle);
    }
    evidence->loss = graph->node_count - 1;
    return tly_graph_set_loss(graph, pick_score, evidence);
}

static tly_status open_head(const struct model *model, struct evidence *evidence) {
    TRY(copy_head(model, evidence));
    TRY(tly_session_open(&evidence->graph, &evidence->session));
    return tly_session_set(evidence->session, "threads", "1");
}

static void close_head(struct evidence *evidence) {
    tly_session_close(evidence->session);
    graph_free_layers(&evidence->graph);
}

static tly_status run_head(const struct evidence *evidence, const float *map,
                           tly_status (*run)(tly_session *, const tly_request *)) {
    tly_node input = graph_handle(&evidence->graph, graph_first(&evidence->graph, "input"));
    tly_feed feeds[] = {{input, TLY_F32, 1, map, NULL},
                        {evidence->loss, TLY_F32, 1, evidence->targets, NULL}};
    tly_fetch fetch = {input, evidence->gradient, "grad"};
    return run(evidence->session, &(tly_request){TLY_TRAIN, feeds, 2, &fetch, .fetch_count = 1});
}

static int64_t float_count(const struct model *model) {
    struct shape map = feature_map(model)->shape;
    return shape_size(map) + map.height * map.width + model->task->classes(model);
}

tly_status evidence_bytes(const struct model *model, const struct dataset *dataset,
                          int64_t *bytes) {
    enum { SESSION_BYTES = MIB };
    if (input_resize(model_input(model)) == INPUT_WINDOW)
        return FAIL(TLY_INVALID,
                    "--draw cannot show the evidence in a picture that is read in windows");
    TRY(picture_drawing_bytes(model, dataset, bytes));
    struct evidence evidence = {0};
    int64_t arena = 0;
    tly_status status = open_head(model, &evidence);
    if (status == TLY_OK)
        status = run_head(&evidence, NULL, tly_session_plan_request);
    if (status == TLY_OK)
        status = tly_session_statistic(evidence.session, "planned_arena_bytes", &arena);
    close_head(&evidence);
    *bytes += SESSION_BYTES + arena + float_count(model) * (int64_t)sizeof(float);
    return status;
}

tly_status evidence_begin(struct predictions *predictions) {
    const struct model *model = predictions->example.model;
    if (!model->has_feature_map)
        return TLY_OK;
    struct evidence *evidence = predictions->state =
        calloc(1, sizeof *evidence + (size_t)float_count(model) * sizeof(float));
    if (!evidence)
        return OUT_OF_MEMORY();
    evidence->gradient = (float *)(evidence + 1);
    evidence->targets = evidence->gradient + shape_size(feature_map(model)->shape);
    evidence->weights = evidence->targets + model->task->classes(model);
    TRY(open_head(model, evidence));
    struct left_out left_out;
    return checkpoint_load_session(evidence->session, predictions->session,
                                   (struct load_options){.spare = true, .head = true}, &left_out);
}

void evidence_free(struct predictions *predictions) {
    close_head(predictions->state);
}

static float find_cell(const void *context, int64_t index, struct rectangle *place) {
    const struct predictions *predictions = context;
    const struct evidence *evidence = predictions->state;
    int64_t width = feature_map(predictions->example.model)->shape.width;
    *place = (struct rectangle){index / width, index % width, 1, 1};
    return evidence->weights[index];
}

tly_status evidence_draw(struct predictions *predictions, int64_t output) {
    const struct example *example = &predictions->example;
    struct evidence *evidence = predictions->state;
    if (!example->model->has_feature_map)
        return TLY_OK;
    struct output_row map = example_output(example, example->model->output_count);
    int64_t channels = map.node->shape.channels, cells = map.count / channels;
    evidence->output = output;
    TRY(run_head(evidence, map.values, tly_session_run_request));
    memset(evidence->weights, 0, (size_t)cells * sizeof(float));
    for (int64_t channel = 0; channel < channels; channel++) {
        float importance = 0;
        for (int64_t cell = 0; cell < cells; cell++)
            importance += evidence->gradient[cell * channels + channel] / (float)cells;
        for (int64_t cell = 0; cell < cells; cell++)
            evidence->weights[cell] += importance * map.values[cell * channels + channel];
    }
    struct thumbnail_request request = {.tile_count = cells,
                                        .grid = {map.node->shape.height, map.node->shape.width},
                                        .tile = find_cell,
                                        .context = predictions};
    return picture_draw(predictions, request);
}
