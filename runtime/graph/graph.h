// A network as its author wrote it: nodes in an order that can be run, and how to train them.
#pragma once

#include <stdio.h>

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
    int64_t reading_bytes; // the memory needed to read that file again, for its weights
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
// The two halves of graph_add, for a layer. Appending takes the node over, also if it fails.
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

bool node_is(const struct node *node, const char *kind);
bool node_is_random(const struct node *node); // in training
// The row of a node's key, and its field; NULL if it has no such key.
const struct attribute *node_attribute(const struct node *node, const char *key);
const void *node_setting(const struct node *node, const char *key);

// ---- edit.c. After these changes, graph_reshape works out the shapes again.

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

// ---- describe.c: back into lines of the model format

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
// A whole .net file.
void describe_graph(FILE *text, const tly_graph *graph);
