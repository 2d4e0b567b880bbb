// Finds a graph's detection heads and turns their outputs into boxes.
#include "tasks/boxes/boxes.h"

#include <math.h>

#include "ops/darknet/heads.h"

static const struct anchor_head *anchor_head_of(const struct node *node) {
    bool anchored = node->operation == &region_operation || node->operation == &yolo_operation;
    return anchored ? node->settings : NULL;
}

struct detector detector_of(const tly_graph *graph) {
    struct detector found = {.graph = graph};
    for (tly_node node = 0; node < graph->node_count && found.head_count < MOST_OUTPUTS; node++) {
        const struct grid_head *grid = grid_head_of(graph->nodes[node]);
        const struct anchor_head *anchored = anchor_head_of(graph->nodes[node]);
        if (!grid && !anchored)
            continue;
        found.classes = size_max(found.classes, grid ? grid->classes : anchored->classes);
        found.fetches[found.head_count] = grid ? graph->nodes[node]->inputs[0] : node;
        found.heads[found.head_count++] = node;
    }
    return found;
}

static void decode_grid(const struct node *node, const float *values, struct detections *found) {
    const struct grid_head *head = grid_head_of(node);
    for (int64_t index = 0; index < head->side * head->side; index++) {
        struct grid_cell cell = grid_cell_at(node, values, index);
        for (int64_t box = 0; box < head->boxes; box++) {
            struct detection detection = {.box = grid_box(&cell, box)};
            // Both factors are linear outputs, and two negative ones are no sign of an object.
            float confidence = fmaxf(grid_confidence(&cell, box), 0);
            for (; detection.class_index < head->classes; detection.class_index++) {
                detection.probability =
                    confidence * grid_class_probability(&cell, detection.class_index);
                detections_offer(found, detection);
            }
        }
    }
}

static float side_of(const struct anchor_head *head, float value) {
    return head->new_coords ? 4 * value * value : expf(value);
}

// `unit` is the picture's size in the anchors' unit.
static void decode_anchors(const struct node *node, struct shape unit, const float *values,
                           struct detections *found) {
    const struct anchor_head *head = anchor_head_of(node);
    for (int64_t y = 0; y < node->shape.height; y++)
        for (int64_t x = 0; x < node->shape.width; x++)
            for (int i = 0; i < head->anchors.count;
                 i += 2, values += ANCHOR_CLASSES + head->classes) {
                if (values[ANCHOR_OBJECTNESS] <= found->threshold)
                    continue;
                const double *anchor = &head->anchors.values[i];
                struct detection detection = {
                    .box = {((float)x + values[ANCHOR_X]) / (float)node->shape.width,
                            ((float)y + values[ANCHOR_Y]) / (float)node->shape.height,
                            side_of(head, values[ANCHOR_WIDTH]) * (float)anchor[0] /
                                (float)unit.width,
                            side_of(head, values[ANCHOR_HEIGHT]) * (float)anchor[1] /
                                (float)unit.height}};
                for (; detection.class_index < head->classes; detection.class_index++) {
                    detection.probability =
                        values[ANCHOR_OBJECTNESS] * values[ANCHOR_CLASSES + detection.class_index];
                    detections_offer(found, detection);
                }
            }
}

void detector_decode(const struct detector *detector, const tly_fetch *fetches, int64_t row,
                     float threshold, struct detections *found) {
    found->count = 0;
    found->threshold = threshold;
    for (int i = 0; i < detector->head_count; i++) {
        const struct node *head = detector->graph->nodes[detector->heads[i]];
        const float *values = fetches[i].data + row * shape_size(head->input_shapes[0]);
        if (head->operation == &yolo_operation)
            decode_anchors(head, graph_first(detector->graph, "input")->shape, values, found);
        else if (head->operation == &region_operation)
            decode_anchors(head, head->shape, values, found);
        else
            decode_grid(head, values, found);
    }
}
