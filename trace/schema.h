// The keys of each event in a trace file. The writer and the reader both walk these tables.
#pragma once

#include "trace/event.h"

#define TRACE_FORMAT "tensortally-trace"
enum { TRACE_VERSION = 1, EVENT_KIND_COUNT = EVENT_OPTIMIZER + 1 };

enum field_type {
    FIELD_TEXT,     // left out if NULL
    FIELD_INTEGER,  // always written
    FIELD_REQUIRED, // an integer that a reader cannot do without
    FIELD_NONZERO,  // an integer, left out if 0
    FIELD_OFFSET,   // an integer, left out if negative
    FIELD_SESSION,
    FIELD_FLAG,
    FIELD_NUMBER, // left out unless finite
    FIELD_CATEGORY,
    FIELD_PHASE,
    FIELD_TENSOR_SHAPE,
    FIELD_LAYER_SHAPE,
    FIELD_NAMES, // lists are left out if empty
    FIELD_ACCESSES,
};

struct event_field {
    const char *key;         // NULL ends a table
    const char *after_comma; // ,"key":
    enum field_type type;
    size_t at, count_at; // within struct event; only lists have a count
};

struct event_schema {
    const char *name;
    const struct event_field *fields;
};

extern const struct event_schema event_schemas[EVENT_KIND_COUNT];

// An element type under our name, TensorFlow's, and the name and the c10::ScalarType code that
// PyTorch's profiler gives it.
struct dtype {
    const char *name, *tensorflow, *profiler, *code;
    int64_t bytes;
};

const struct dtype *dtype_named(const char *any_name); // NULL for NULL, or if we lack it

static inline bool phase_is_backward(enum phase phase) {
    return phase == PHASE_BACKWARD || phase == PHASE_RECOMPUTE;
}
