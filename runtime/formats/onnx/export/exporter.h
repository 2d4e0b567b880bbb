// The exporter writes each layer as a few ONNX nodes, channels first. The nodes are gathered in
// memory, and the weights then streamed after them.
#ifndef FORMATS_ONNX_EXPORT_EXPORTER_H
#define FORMATS_ONNX_EXPORT_EXPORTER_H

#include <string.h>

#include "base/region.h"
#include "formats/onnx/schema.h"
#include "graph/describe.h"
#include "ops/operation.h"

struct message {
    uint8_t *bytes;
    size_t size, capacity;
};

struct exporter {
    const tly_graph *graph;
    struct region region;
    struct message nodes;
    int64_t node_count;
    bool normalizes; // the file itself does what the `input` line does
    tly_node layer;  // the one being written
    struct exported {
        const char *value; // NULL if no output needs the layer
        bool flat;         // [batch, channels], not [batch, channels, height, width]
        bool needed, has_weights;
    } * layers;
};
#define TEXT(exporter, ...) region_format(&(exporter)->region, __VA_ARGS__)

// ---- messages.c

void message_number(struct exporter *exporter, struct message *message, uint32_t field,
                    int64_t number);
void message_text(struct exporter *exporter, struct message *message, uint32_t field,
                  const char *text);
// A field that holds `part`, and then `more` bytes that the caller will write.
void message_part(struct exporter *exporter, struct message *message, uint32_t field,
                  struct message part, int64_t more);
// A tensor's message up to where its values begin.
struct message tensor_head(struct exporter *exporter, const char *name, enum onnx_type type,
                           int rank, const int64_t *shape);

// Adds a node, and returns its output, which is named `output` unless that is NULL. `attributes` is
// such as "group=i2 pads=I1,1,1,1 alpha=f$slope mode=slinear", where a letter gives the type and
// $slope is that key of the current layer. `inputs` ends with NULL.
const char *add_node(struct exporter *exporter, const char *type, const char *attributes,
                     const char *const *inputs, const char *output);
#define NODE(exporter, type, attributes, ...) \
    add_node(exporter, type, attributes, (const char *[]){__VA_ARGS__, NULL}, NULL)
// A rank of 0 or 1.
const char *add_constant(struct exporter *exporter, enum onnx_type type, int rank, int64_t count,
                         const void *values);
#define INTEGERS(exporter, ...)                                               \
    add_constant(exporter, ONNX_I64, 1, COUNT_OF(((int64_t[]){__VA_ARGS__})), \
                 (int64_t[]){__VA_ARGS__})
#define NUMBER(exporter, number) add_constant(exporter, ONNX_F32, 0, 1, &(float){(float)(number)})

// ---- layers.c

#define KEY(type, key) (*(const type *)node_setting(node, key))
#define WORD(key) (node_attribute(node, key)->words[KEY(int, key)])

// Takes the value that the node reads first, and returns the one that it makes; NULL if it cannot.
typedef const char *layer_writer(struct exporter *exporter, const struct node *node, const char *x);

static inline bool is_kind(const struct node *node, const char *kind) {
    return strcmp(node->operation->kind, kind) == 0;
}

tly_status export_layer(struct exporter *exporter);
const char *exported_value(struct exporter *exporter, tly_node layer, bool flat);
const char *exported_weight(struct exporter *exporter, tly_node owner, int parameter);
// NULL past the last, which ends a list of inputs.
const char *layer_weight(struct exporter *exporter, const struct node *node, int parameter);
const char *add_slice(struct exporter *exporter, const char *x, int axis, int64_t first,
                      int64_t end, int64_t step);

// ---- windows.c

layer_writer export_convolution, export_pool, export_upsample, export_pad, export_crop;

#endif
