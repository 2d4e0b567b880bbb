// ONNX files, in and out. docs/onnx.md says what is read and what is refused.
#pragma once

#include "formats/model_file.h"
#include "formats/safetensors.h"
#include "ops/node.h"

static inline bool names_onnx(const char *path) {
    return text_ends_with(path, ".onnx");
}

// Adds the network in the file graph->path to an empty graph. It reads no weights.
tly_status onnx_read_network(tly_graph *graph, struct model_request request);
// Adds what `convert` stored of the training, such as the class names, to the object.
tly_status onnx_read_metadata(const char *path, json_t *metadata);

// Lists the weights of the layers that onnx_read_network makes, as if they were a safetensors
// file's. Unless `*weights` is NULL, close them even if this fails; that frees the list too.
struct onnx_weights;
tly_status onnx_open_weights(const char *path, struct model_request request,
                             struct onnx_weights **weights, struct safetensors *list);
// Reads one of those into the memory of a parameter of its shape.
tly_status onnx_read_weight(struct onnx_weights *weights, const struct stored_tensor *tensor,
                            const struct parameter *parameter, float *memory);
void onnx_close_weights(struct onnx_weights *weights);
bool onnx_keeps_weights_in(const char *path, const char *other); // itself, or its external data

// All or nothing. The class names come from the session's metadata. The file takes normalised
// pixels, or with `normalizes` pixels from 0 to 1.
tly_status onnx_save(tly_session *session, const char *path, bool normalizes);
