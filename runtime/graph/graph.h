// A network as its author wrote it: nodes in an order that can be run, and how to train them.
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "base/map.h"
#include "graph/training.h"
#include "ops/node.h"

enum { MOST_NODES = 10000, MOST_OUTPUTS = 8, MOST_DEVICES = 16 };

extern const char *const device_names[MOST_DEVICES + 1]; // "cpu:0" and so on, then NULL

struct tly_graph {
    struct node **nodes;
    int node_count;
    size_t node_capacity;
    // Handles by name in lower case, so that reading many lines takes linear time. It is used only
    // while it has every layer, and an edit that moves layers empties it.
    struct map handles;
    int64_t version;
    char *path; // the file that it came from, or NULL

    int64_t batch;        // images per update
    int64_t subdivisions; // parts that share an update, each with batch statistics of its own
    int64_t classes;      // the size of `dense classes`; 0 until a `classes N` line gives it
    struct optimizer optimizer;
    struct schedule schedule;
    tly_node outputs[MOST_OUTPUTS]; // from an `output a,b` line
    int output_count, output_line;
    struct output_form {      // how `predict` shows each, from that line's keys
        char name[NAME_SIZE]; // or empty, for the layer's
        bool channels_last;
    } output_forms[MOST_OUTPUTS];

    char *until;           // where an ONNX model was cut, which finding its weights needs; or NULL
    int64_t reading_bytes; // what reading that file again, for its weights, holds for a moment
    bool looks_folded;     // its exporter seems to have folded batch norm into the convolutions
    bool keeps_output;     // its weights go back to a module, so no loss may change what it outputs
    bool normalization_unknown; // its weights are pretrained, and nothing says on what pixels

    char *warnings; // lines for the user, each ending in a newline; or NULL
};

// The lines that are not layers.
enum { SETTING_COUNT = 5 };
extern const char *const setting_names[SETTING_COUNT + 1];

// tly_graph_add, for a line of graph->path. Settings replace earlier ones.
tly_status graph_add(tly_graph *graph, int line, const char *kind, const char *attributes,
                     tly_node *node);
// Its two halves, for a layer. Appending takes the node over, also if it fails.
tly_status graph_read_layer(const tly_graph *graph, int line, const char *kind,
                            const char *attributes, struct node **node);
tly_status graph_append(tly_graph *graph, struct node *node);
tly_status graph_set_classes(tly_graph *graph, int64_t classes); // a failure changes nothing
tly_status graph_reshape(const tly_graph *graph); // works out every layer's shape again
void graph_free_layers(tly_graph *graph);
tly_status graph_warn(tly_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Puts "path:line: name: " before the current error and returns `status`.
tly_status graph_blame(const tly_graph *graph, const struct node *node, tly_status status);

tly_status graph_check_node(const tly_graph *graph, tly_node node);
tly_node graph_named(const tly_graph *graph, const char *name); // in any letter case; or -1
// The first node of a kind ("input", "loss", "bag"), or NULL.
struct node *graph_first(const tly_graph *graph, const char *kind);
// What `predict` shows: the `output` line, or else what the loss reads, or else the last layer.
int graph_outputs(const tly_graph *graph, tly_node outputs[MOST_OUTPUTS]);
bool graph_needs_classes(const tly_graph *graph); // it has `dense classes`, and no size for it yet
int64_t graph_parameter_count(const tly_graph *graph);

#endif
