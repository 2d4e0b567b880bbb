// Model files: our own .net, or by its extension Darknet's .cfg or ONNX.
#ifndef FORMATS_MODEL_FILE_H
#define FORMATS_MODEL_FILE_H

#include "ops/attributes.h"

// What an ONNX file may not be readable without. Other formats take no notice of it.
struct model_request {
    struct pair size;  // of the input; or zeros
    const char *until; // the value or layer to end at; or NULL
};

tly_status model_file_load(const char *path, struct model_request request, tly_graph **graph);

// A model line that an importer builds. One that is too long is cut, and graph_add refuses it.
struct line_text {
    char text[MOST_ATTRIBUTE_BYTES + 1];
};
void line_append(struct line_text *line, const char *before, const char *value);

#endif
