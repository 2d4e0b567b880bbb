// Darknet's .cfg and .weights files. docs/darknet.md says what is read and what is refused.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "tensortally.h"

// Adds the network in the file graph->path to an empty graph.
tly_status darknet_read_network(tly_graph *graph);

struct darknet_weights {
    int64_t seen;           // images trained on; divided by the batch, it is the step
    tly_node first_missing; // nodes from here on got nothing; the node count if none is left out
};

struct darknet_request {
    bool backbone; // the file may end after any layer
    bool spare;    // or go on after the last
    tly_node end;  // the first node that is not wanted
};

// A refused file changes no weight.
tly_status darknet_load_weights(tly_session *session, const char *path,
                                struct darknet_request request, struct darknet_weights *loaded);

// Refuses a graph whose parameters have no place in a .weights file. Worth asking before training.
tly_status darknet_check_savable(const tly_graph *graph);
// `seen` is the session's step times the graph's batch. `path` names the file in messages.
tly_status darknet_save_weights(tly_session *session, FILE *file, const char *path);
