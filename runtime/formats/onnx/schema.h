// The part of ONNX's protobuf schema that is read and written: field numbers and enumerations.
#pragma once

#include "formats/checkpoint.h"

// clang-format off
enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7,
       MODEL_OPSET = 8, MODEL_METADATA = 14 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_TYPE = 4, NODE_ATTRIBUTE = 5,
       NODE_DOMAIN = 7, NODE_METADATA = 9 };
// An attribute of kind K holds its value in field K + 1.
enum { GIVEN_NAME = 1, GIVEN_KIND = 20 };
enum given_kind { GIVEN_FLOAT = 1, GIVEN_INTEGER, GIVEN_TEXT, GIVEN_TENSOR, GIVEN_GRAPH,
                  GIVEN_FLOATS, GIVEN_INTEGERS };
enum { TENSOR_SHAPE = 1, TENSOR_TYPE = 2, TENSOR_FLOATS = 4, TENSOR_INTEGERS = 5, TENSOR_LONGS = 7,
       TENSOR_NAME = 8, TENSOR_RAW = 9, TENSOR_DOUBLES = 10, TENSOR_UNSIGNED = 11,
       TENSOR_DOC = 12, TENSOR_EXTERNAL = 13, TENSOR_LOCATION = 14 };
// A graph's input or output: its type holds a tensor type, which holds a shape, which holds sides.
enum { PORT_NAME = 1, PORT_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2,
       SHAPE_SIDE = 1, SIDE_NUMBER = 1, SIDE_NAME = 2 };
enum onnx_type { ONNX_F32 = 1, ONNX_U8, ONNX_I8, ONNX_U16, ONNX_I16, ONNX_I32, ONNX_I64,
                 ONNX_BOOL = 9, ONNX_F16, ONNX_F64, ONNX_U32, ONNX_U64, ONNX_BF16 = 16,
                 ONNX_TYPE_COUNT };
// clang-format on

#define ONNX_PRODUCER "tensortally"

// These keys pass as they are between a model's metadata and a session's.
#define METADATA_OF_TRAINING \
    { "class_names", "mask_classes", "pixel_range", METADATA_OF_SPLIT, NULL }
