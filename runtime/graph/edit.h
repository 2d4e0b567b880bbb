// Changes to a graph that has been built. After them, graph_reshape works out the shapes again.
#ifndef GRAPH_EDIT_H
#define GRAPH_EDIT_H

#include "graph/graph.h"

enum { SIZED_BY_CLASSES = -1 }; // as a count of units or filters

#define ATTENTION_HEAD_NAME "head_attention" // of the bag that --head attention adds

tly_node graph_handle(const tly_graph *graph, const struct node *node);

// Sets one key of a layer from the text that would follow "key=" on its line.
tly_status node_set(struct node *node, const char *key, const char *value);
// The field that holds a dense layer's units or a convolution's filters; NULL for other layers.
int64_t *node_output_count(const struct node *node);

// Adds a layer as if its line stood before the layer at `position`, which moves up by one.
tly_status graph_insert(tly_graph *graph, tly_node position, const char *kind,
                        const char *attributes);
// The layers after `to`, and the outputs, that read `from` read `to` instead.
void graph_redirect(tly_graph *graph, tly_node from, tly_node to);
void graph_move(tly_graph *graph, tly_node from, tly_node to);
// What read the layer reads the layer's first input instead.
void graph_remove(tly_graph *graph, tly_node node);
// Removes every layer that `end` does not need, and the `output` line.
tly_status graph_cut(tly_graph *graph, tly_node end);

// `layers` is a list as --freeze takes it: names, kinds, module paths, `body`, and ranges.
tly_status graph_freeze(tly_graph *graph, const char *layers);

bool graph_freeze_kind(tly_graph *graph, const char *kind); // false if none has weights
// Gives a graph that a job has trained the batch, optimizer and frozen layers of `other`, and has
// it do again what the job's data did for it.
void graph_restore_training(tly_graph *graph, const tly_graph *other);

// Gives a copy of a graph's struct layers of its own, so that they can be changed. It still borrows
// the rest, so release it with graph_free_layers, even if this fails.
tly_status graph_copy_layers(tly_graph *copy);

#endif
