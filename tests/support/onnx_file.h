// Writes ONNX files for tests, from a few lines of text, without the exporter's help:
//
//     producer pytorch
//     opset 13
//     input x 0,3,8,8          a side of 0 is free
//     weight w 4,3,3,3         seeded values from -1 to 1; `positive` has them from 0.5 to 1.5
//     floats c 0.5             a scalar, or with commas a list; `integers` likewise
//     outside v 2,2 FILE       a weight that lies at the start of another file
//     Conv x,w y pads=I1,1,1,1 inputs, outputs, and attributes: i, I, f or s, and the value
//     output y
#pragma once

#include <stdio.h>

#include "tests/support/test.h"

const char *scratch_onnx(const char *name, const char *text);

// A protobuf field.
void field_number(FILE *message, int field, int64_t number);
void field_bytes(FILE *message, int field, const void *bytes, size_t size);
