// An ONNX file's messages as structs. Tensors' values stay in the file.
#pragma once

#include "formats/onnx/schema.h"
#include "formats/onnx/view.h"
#include "formats/onnx/wire.h"
#include "formats/safetensors.h"

enum { MOST_ONNX_ITEMS = 100000, MOST_ONNX_NAME_BYTES = 4096, MOST_METADATA_BYTES = 16 << 20 };

struct onnx_tensor {
    const char *name;
    int type, rank;
    int64_t shape[MOST_RANK];
    bool trained; // from_torch saw a training step change it
    // The values are in one of three places.
    double *numbers;        // in memory
    bool raw;               // or `bytes` is an array
    struct wire_span bytes; // or else `bytes` is a message that lists them
};

struct onnx_attribute {
    const char *name;
    enum given_kind kind;
    int64_t count;
    double *numbers;
    const char *text;
    struct wire_span message; // a tensor or a graph
    struct onnx_graph *graph; // once it has been read
    bool was_read;            // by the translator
};

struct onnx_node {
    const char *type; // after its domain and a dot, if that is not the standard one
    const char *name;
    const char *module; // the PyTorch module that it came from, if the file says; or NULL
    int input_count, output_count, attribute_count;
    const char **inputs, **outputs; // "" for one that is left out
    const char *output;             // the first, or ""
    struct onnx_attribute *attributes;
};

struct onnx_graph {
    int node_count, tensor_count, input_count, output_count;
    struct onnx_node *nodes;
    struct onnx_tensor *tensors;
    struct onnx_tensor *inputs, *outputs; // without values, and with 0 for a free side
};

struct onnx_model {
    const char *producer;
    int64_t opset;
    bool from_torch; // Python's from_torch wrote it, and marked the tensors that are trained
    bool no_dropout; // and this is the copy that it compares with the module
    struct onnx_graph graph;
};

struct onnx_model onnx_read_model(struct wire_span message);
struct onnx_graph onnx_read_graph(struct wire_span message);
void onnx_read_tensor(struct wire_span message, void *tensor);
// The value of an entry in a list of keys and values, or NULL.
const char *onnx_entry(struct wire_span message, uint32_t list, const char *key);
// A value that `convert` stored in the metadata; NULL in a file from another program.
const char *onnx_metadata(struct wire_span model, const char *key);

// ---- tensor.c

bool onnx_is_float(int type);
bool onnx_is_number(int type);
// Sets `raw` and `bytes` from a tensor's message, and checks that the values are all there.
void onnx_locate_values(struct wire_span message, struct onnx_tensor *tensor);
// Visits each value of a view of the tensor, with its index in the view, in the file's order.
typedef void number_visitor(void *context, int64_t index, double number);
void onnx_visit_values(const struct onnx_tensor *tensor, const struct strided_view *view,
                       number_visitor *visit, void *context);
