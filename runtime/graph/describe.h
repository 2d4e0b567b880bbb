// Turns a graph back into lines of the model format.
#ifndef GRAPH_DESCRIBE_H
#define GRAPH_DESCRIBE_H

#include <stdio.h>

#include "graph/graph.h"

// What to write for a key instead of its own value. A list ends with one that has no key.
struct override {
    const char *key, *value; // a value of NULL overrides nothing
};

// " 32 size=5", leaving out defaults. `overrides` may be NULL.
void describe_settings(FILE *text, const struct attribute *table, const void *settings,
                       const struct override *overrides);
void describe_value(FILE *text, const struct attribute *attribute, const void *field);
// " name=conv1 from=a,b share=c", where it reads the layers that `inputs` names.
void describe_links(FILE *text, const tly_graph *graph, tly_node node, const char *const *inputs);
void describe_outputs(FILE *text, const tly_graph *graph); // what follows the word `output`
// A whole .net file.
void describe_graph(FILE *text, const tly_graph *graph);

bool node_is(const struct node *node, const char *kind);
// The row of a node's key, and its field; NULL if it has no such key.
const struct attribute *node_attribute(const struct node *node, const char *key);
const void *node_setting(const struct node *node, const char *key);

#endif
