// The exporter writes each layer as a few ONNX nodes, channels first. The nodes are gathered in
// memory, and the weights then streamed after them.
#pragma once

#include "base/region.h"
#include "formats/onnx/schema.h"
#include "graph/graph.h"
#include "ops/operation.h"

// A protobuf message, which grows in its region.
struct message {
    struct region *region;
    uint8_t *bytes;
    size_t size, capacity;
};
void message_number(struct message *message, uint32_t field, int64_t number);
void message_text(struct message *message, uint32_t field, const char *text);
// A field that holds `part`, and then `more` bytes that the caller will write.
void message_part(struct message *message, uint32_t field, struct message part, int64_t more);

struct exporter {
    const tly_graph *graph;
    struct region *region;
    struct message nodes;
    int64_t node_count, weight_bytes;
    const struct node *layer;       // the one being written
    const char *variables['z' + 1]; // the names of ONNX values, by letter
    bool flat;                      // x is [batch, channels], not [batch, channels, height, width]
    struct exported {
        const char *value;
        bool flat, needed;
        struct message weights[MOST_PARAMETERS]; // each up to its values; empty if no node reads it
    } * layers;
};

// Adds nodes for the current layer, from a text such as "s = Sigmoid(x); Mul(x, s)". A result that
// is given no letter becomes x, which starts as the layer's input and ends as its output.
//
//     0.5  {1,2}  [1,2]   constants: a float, a list of floats, and a list of integers
//     w0  others  _       a parameter of the layer, its inputs after the first, and no input
//     axis=1              an attribute
//     $slope              a key of the layer's line
//     $output  $values    its output's $channels,$height,$width, and their product
void emit(struct exporter *exporter, const char *format, ...) __attribute__((format(printf, 2, 3)));
void emit_output(struct exporter *exporter, const char *name); // gives x that name
void emit_rank(struct exporter *exporter, bool flat);          // reshapes x, if need be
// A rank of 0 or 1. Returns the value's name.
const char *emit_constant(struct exporter *exporter, enum onnx_type type, int rank, int64_t count,
                          const void *values);
// One key of a layer's line as text, or with NULL all that differ from their defaults.
const char *layer_key(struct exporter *exporter, const struct node *layer, const char *key);

bool export_layer(struct exporter *exporter); // false if ONNX cannot say it
