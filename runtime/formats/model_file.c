#include "formats/model_file.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/darknet.h"
#include "formats/onnx.h"
#include "graph/graph.h"
#include "ops/operation.h"

#define MOST_MODEL_BYTES (4 * MIB)

void line_append(struct line_text *line, const char *before, const char *value) {
    size_t used = strlen(line->text);
    snprintf(line->text + used, sizeof line->text - used, "%s%s", before, value);
}

struct net_file {
    tly_graph *graph;
    int setting_lines[SETTING_COUNT];
};

static tly_status read_line(void *context, char *line, int number) {
    struct net_file *reading = context;
    line[strcspn(line, "#")] = '\0';
    for (char *space = line; (space = strstr(space, "\xC2\xA0"));) // as pasted from a web page
        space[0] = space[1] = ' ';
    char *attributes = NULL, *kind = strtok_r(line, " \t", &attributes);
    if (!kind)
        return TLY_OK;
    if (kind[0] == '[')
        return FAIL(TLY_INVALID, "this looks like Darknet's format, whose files end in .cfg");
    int setting = text_find_word(kind, setting_names);
    if (setting >= 0 && reading->setting_lines[setting])
        return FAIL(TLY_INVALID, "%s is already set on line %d", setting_names[setting],
                    reading->setting_lines[setting]);
    if (setting >= 0)
        reading->setting_lines[setting] = number;
    return graph_add(reading->graph, number, kind, attributes, NULL);
}

static tly_status assume_loss(tly_graph *graph) {
    for (int index = 0; index < graph->node_count; index++)
        if (graph->nodes[index]->operation->flags & (IS_LOSS | IS_HEAD))
            return TLY_OK;
    int last_line = graph->nodes[graph->node_count - 1]->line;
    tly_status status = graph_add(graph, last_line, "loss", "softmax", NULL);
    if (status != TLY_OK)
        return FAIL(status, "%s:%d: %s", graph->path, last_line, tly_error());
    graph->nodes[graph->node_count - 1]->assumed = true;
    return TLY_OK;
}

// 3x256x256 is how PyTorch writes a picture. One row of many channels may well be a sequence.
static tly_status warn_if_channels_first(tly_graph *graph) {
    enum { MOST_COLOURS = 4, LEAST_SIDE = 8 };
    const struct node *input = graph->nodes[0];
    long long first = input->shape.height, second = input->shape.width,
              third = input->shape.channels;
    if (first > MOST_COLOURS || size_min(second, third) < LEAST_SIDE ||
        (first != 3 && second != third) || text_ends_with(graph->path, ".cfg"))
        return TLY_OK;
    return graph_warn(graph,
                      "%s:%d: input %lldx%lldx%lld looks channels-first; the line takes height x "
                      "width x channels, as in %lldx%lldx%lld",
                      graph->path, input->line, first, second, third, second, third, first);
}

static tly_status read_model(tly_graph *graph, const char *path, struct model_request request) {
    graph->path = strdup(path);
    if (!graph->path)
        return OUT_OF_MEMORY();
    if (names_onnx(path))
        return onnx_read_network(graph, request);
    TRY(text_ends_with(path, ".cfg") ? darknet_read_network(graph)
                                     : text_read_lines(path, MOST_MODEL_BYTES, read_line,
                                                       &(struct net_file){.graph = graph}));
    if (graph->node_count == 0)
        return FAIL(TLY_INVALID,
                    "%s: there are no layers: a model begins with a line such as 'input 28x28x1'",
                    path);
    TRY(warn_if_channels_first(graph));
    return assume_loss(graph);
}

tly_status model_file_load(const char *path, struct model_request request, tly_graph **graph) {
    TRY(tly_graph_create(graph));
    tly_status status =
        path ? read_model(*graph, path, request) : FAIL(TLY_INVALID, "no model file is named");
    if (status == TLY_INVALID && path)
        foreign_explain(path, WANTED_MODEL);
    if (status != TLY_OK) {
        tly_graph_free(*graph);
        *graph = NULL;
    }
    return status;
}

tly_status tly_graph_load(const char *path, tly_graph **graph) {
    return model_file_load(path, (struct model_request){0}, graph);
}
