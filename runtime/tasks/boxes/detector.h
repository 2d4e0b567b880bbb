// Finds a graph's detection heads and turns their outputs into boxes.
#ifndef TASKS_BOXES_DETECTOR_H
#define TASKS_BOXES_DETECTOR_H

#include "graph/graph.h"
#include "ops/darknet/box.h"

struct detector {
    const tly_graph *graph;
    int64_t classes; // the most that any head has
    int head_count;
    tly_node heads[MOST_OUTPUTS];   // `loss detection`, `region` and `yolo` nodes
    tly_node fetches[MOST_OUTPUTS]; // what each is decoded from
};

// False if the graph has no such head. `detector` may be NULL.
bool detector_find(const tly_graph *graph, struct detector *detector);

// Replaces `found` with the boxes likelier than `threshold` in one row of the fetched outputs.
void detector_decode(const struct detector *detector, const tly_fetch *fetches, int64_t row,
                     float threshold, struct detections *found);

#endif
