// Model files: our own .net, or by its extension Darknet's .cfg or ONNX.
#pragma once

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

enum wanted_file { WANTED_MODEL, WANTED_WEIGHTS };

// For a file that was just refused. If it is another framework's, the message becomes the format's
// name and the line that exports what was wanted. Returns TLY_INVALID.
tly_status foreign_explain(const char *path, enum wanted_file wanted);
