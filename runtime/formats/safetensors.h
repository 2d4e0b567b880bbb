// The safetensors container: a JSON header, then packed little-endian arrays. Only the header is
// ever held in memory.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/map.h"
#include "base/text.h"

enum { MOST_STORED_AXES = 8, MOST_HEADER_BYTES = 16 << 20 };

// Of a safetensors file, only these types are read; others are allowed in it.
enum stored_type {
    STORED_U8,
    STORED_I8,
    STORED_U16,
    STORED_I16,
    STORED_U32,
    STORED_I32,
    STORED_I64,
    STORED_F16,
    STORED_BF16,
    STORED_F32,
    STORED_F64,
    STORED_U64,
};
const char *stored_type_name(enum stored_type type);
bool stored_type_is_float(enum stored_type type);
int64_t stored_type_bytes(enum stored_type type);
double stored_number(enum stored_type type, const void *value); // which need not be aligned

struct stored_tensor {
    const char *name;
    enum stored_type type;
    int rank;
    int64_t shape[MOST_STORED_AXES];
    int64_t count, offset; // values, and where in the file they begin; not needed for writing
};
int64_t stored_bytes(const struct stored_tensor *tensor);
struct short_text stored_shape_text(int rank, const int64_t *shape); // "[32, 1, 5, 5]"

struct safetensors {
    char *path;
    int descriptor;
    struct map indices;            // from a name to its int64_t index in `tensors`
    json_t *metadata;              // an object of strings, or NULL
    struct stored_tensor *tensors; // in file order
    int64_t tensor_count;
};

// The header's length, from a file's first nine bytes; 0 if they are not this format's.
int64_t safetensors_header_bytes(const void *opening);
// Checks that the tensors fill the file exactly. Every message names the file.
tly_status safetensors_open(const char *path, struct safetensors *file);
void safetensors_close(struct safetensors *file); // harmless if zeroed, or if opening failed
const struct stored_tensor *safetensors_find(const struct safetensors *file, const char *name);
// A metadata value that is a JSON list of strings, such as "class_names".
tly_status metadata_parse_names(const char *text, json_t **names);

// Values [first, first + count) of a tensor of any of those types.
tly_status safetensors_read_floats(const struct safetensors *file,
                                   const struct stored_tensor *tensor, int64_t first, int64_t count,
                                   float *values);

// Writes the header. The caller then writes each tensor's values with fwrite, in this order, and
// checks the stream. `metadata` is an object of strings, or NULL. `path` is for messages.
tly_status safetensors_write_header(FILE *stream, const char *path,
                                    const struct stored_tensor *tensors, int64_t tensor_count,
                                    json_t *metadata);
