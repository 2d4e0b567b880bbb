// An ONNX file's messages as structs. Tensors' values stay in the file.
#ifndef FORMATS_ONNX_MODEL_H
#define FORMATS_ONNX_MODEL_H

#include "base/region.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/view.h"
#include "formats/onnx/wire.h"

enum { MOST_ONNX_ITEMS = 100000, MOST_ONNX_NAME_BYTES = 4096, MOST_METADATA_BYTES = 16 << 20 };

struct onnx_tensor {
    const char *name;
    int type, rank;
    int64_t shape[MOST_RANK];
    bool trained; // from_torch saw a training step change it
    // The values are in one of three places.
    const double *numbers; // in memory
    bool raw;              // or `bytes` is an array, in the file `path` if that is set
    const char *path;
    struct bytes bytes; // or else `bytes` is a message that lists them
};

struct onnx_attribute {
    const char *name;
    enum given_kind kind;
    int64_t count;
    double *numbers;
    const char *text;
    struct bytes message;     // a tensor or a graph
    struct onnx_graph *graph; // once it has been read
    bool was_read;            // by the translator
};

struct onnx_node {
    const char *type; // after its domain and a dot, if that is not the standard one
    const char *name;
    const char *module; // the PyTorch module that it came from, if the file says; or NULL
    int input_count, output_count, attribute_count;
    const char **inputs, **outputs; // "" for one that is left out
    struct onnx_attribute *attributes;
};

struct onnx_port {
    const char *name;
    int type, rank;
    int64_t shape[MOST_RANK]; // 0 where it is free
};

struct onnx_graph {
    int node_count, tensor_count, input_count, output_count;
    struct onnx_node *nodes;
    struct onnx_tensor *tensors;
    struct onnx_port *inputs, *outputs;
};

struct onnx_file {
    struct wire wire;
    struct region region; // jumps to wire.on_failure
    struct bytes whole;
    const char *producer;
    int64_t opset;
    bool from_torch; // Python's from_torch wrote it, and marked the tensors that are trained
    bool no_dropout; // and this is the copy that it compares with the module
    struct onnx_graph graph;
};

void onnx_read_model(struct onnx_file *file); // from `wire` and `whole`
struct onnx_graph onnx_read_graph(struct onnx_file *file, struct bytes message);
struct onnx_tensor onnx_read_tensor(struct onnx_file *file, struct bytes message);
// The value of an entry in a list of keys and values, or NULL.
const char *onnx_entry(struct onnx_file *file, struct bytes message, uint32_t list,
                       const char *key);
// A value that `convert` stored in the metadata; NULL in a file from another program.
const char *onnx_metadata(struct onnx_file *file, const char *key);

// ---- tensor.c

bool onnx_is_float(int type);
bool onnx_is_number(int type);
// Sets `bytes` and `path` from a tensor's message, and checks that the values are all there.
void onnx_locate_values(struct onnx_file *file, struct bytes message, struct onnx_tensor *tensor);
// Visits each value of a view of the tensor, with its index in the view, in the file's order.
typedef void number_visitor(void *context, int64_t index, double number);
void onnx_visit_values(struct wire *wire, const struct onnx_tensor *tensor, const struct view *view,
                       number_visitor *visit, void *context);
// Values of a raw tensor, in their own type.
void onnx_read_raw(struct wire *wire, const struct onnx_tensor *tensor, int64_t first,
                   int64_t count, void *target);

#endif
