// One line of a trace. Writers take events and readers give them; neither owns the strings.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum category {
    CATEGORY_INPUT,
    CATEGORY_WEIGHT,
    CATEGORY_OPTIMIZER,
    CATEGORY_ACTIVATION,
    CATEGORY_GRADIENT,
    CATEGORY_WEIGHT_GRADIENT,
    CATEGORY_WORKSPACE,
    CATEGORY_COUNT,                   // the categories that we write
    CATEGORY_UNKNOWN = CATEGORY_COUNT // for other frameworks' logs
};

enum phase {
    PHASE_SETUP,
    PHASE_LOAD,
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_RECOMPUTE,
    PHASE_UPDATE,
    PHASE_TEARDOWN,
    PHASE_COUNT,
    PHASE_UNKNOWN = PHASE_COUNT
};

// Both include "unknown" and end with NULL.
extern const char *const category_names[CATEGORY_COUNT + 2];
extern const char *const phase_names[PHASE_COUNT + 2];

enum event_kind {
    EVENT_LAYER,   // a node of the graph, announced once before its first use
    EVENT_PLAN,    // a plan was compiled
    EVENT_EXTEND,  // the session took in nodes added since its last run
    EVENT_POOL,    // a device's pool took memory from the system
    EVENT_RUN,     // a run begins
    EVENT_ALLOC,   // comes before the op that first writes the tensor
    EVENT_OP,      // an operation begins; it lasts until the session's next event
    EVENT_FREE,    // comes after the op that last reads the tensor
    EVENT_STEP,    // a run ended
    EVENT_EVAL,    // one score of an evaluation
    EVENT_REFUSED, // an allocation did not fit
    // Only from other frameworks' logs: records that cannot be matched with their other half.
    EVENT_UNPAIRED_ALLOC,
    EVENT_UNPAIRED_FREE,
    EVENT_DAMAGED, // a record that other output broke into
    EVENT_NOTE,    // what the recording cannot show, or a leak that it found
    EVENT_STOP,    // the recording ends, and its program goes on; `step` is the last whole one
    // Only from recordings of other frameworks.
    EVENT_START,     // a recording begins. If no STOP follows, its process was killed
    EVENT_MODULE,    // a module of the user's, announced by the end of its first call
    EVENT_OPTIMIZER, // an optimizer, announced once, by the end of its first step
};

struct event_tensor { // ALLOC and REFUSED; FREE has only id, name and device
    int64_t id;       // the runtime counts from 1, since TensorFlow's syntax takes 0 for "unknown"
    const char *name, *dtype, *device;
    const char *layer; // NULL if the name tells
    int64_t shape[5];
    int rank;              // -1 if the shape is unknown
    int64_t bytes, offset; // offset is -1 if unknown
    enum category category;
    const char *kept_for; // the layer that reads it last, or NULL
    const char *why;      // "conv2's backward step needs its input to compute the weight gradient"
    const char *source;   // the user's line that made it, "train.py:12", or NULL
    const char *variable; // the user's variable that holds it, or NULL
    // REFUSED, each 0 if unknown: the limit that it ran into, what the allocator held then, and
    // what the device still had free.
    int64_t limit_bytes, reserved_bytes, device_free_bytes;
};

// Work in place shows as a write to an id that is also read, under a new name.
struct event_access {
    int64_t id;
    const char *name;
    const char *why; // a sentence, for reads that explain a lifetime; else NULL
};

struct event_operation {
    const char *action; // "forward", "weight gradient", "update"
    const char *device;
    const char *const *layers; // all that a fused step covers; none if not fused
    size_t layer_count;
    const struct event_access *reads, *writes;
    size_t read_count, write_count;
    int64_t first_row, rows;
    int64_t band, bands;      // of each picture's lines, from 1; both 0 for whole pictures
    int64_t recomputed_flops; // a replay's
    int64_t duration_ns;      // only where a profiler measured it; else 0
};

struct event_layer {
    const char *name, *kind, *device;
    const char *const *inputs;
    size_t input_count;
    int64_t shape[3], parameters;
};

struct event_plan { // PLAN; EXTEND has graph_version, nodes_added and duration_ns; RUN has mode,
                    // batch
    const char *model, *mode, *policy;
    bool dry_run;
    int64_t batch, graph_version, nodes_added, duration_ns;
    int64_t tensor_peak_bytes, arena_bytes, flops, recomputed_flops;
    int64_t budget_bytes;   // for the whole process; 0 if none
    int64_t overhead_bytes; // the part of the process that is not tensors, as predicted
};

struct event_usage { // POOL (one device), STEP (all devices) and START
    const char *device, *mode;
    int64_t in_use_bytes, reserved_bytes;
    int64_t resident_bytes;      // measured, for the whole process; 0 if it was not
    double loss;                 // STEP; NaN if there is none
    int64_t duration_ns;         // STEP
    int64_t peak_resident_bytes; // the most so far; 0 if it was not measured
};

struct event_module {   // MODULE and OPTIMIZER
    const char *name;   // a module's path, as the `op` of its operations has it
    const char *kind;   // its class
    const char *source; // the user's line that first called it, or NULL
    bool root;          // MODULE: no other module called it
    bool compiled;      // MODULE: by torch.compile, but it was recorded uncompiled
    bool stateful; // MODULE: it is handed a list or a cache, which a second call may find changed
    bool foreach, fused; // OPTIMIZER: how its step really ran
};

struct event_score {
    const char *name; // a key of `eval --json`
    double value;
};

struct event_note {
    const char *text;
    bool leak;
};

struct event {
    enum event_kind kind;
    int64_t ns, step;
    int session; // 0 where a file has one session
    enum phase phase;
    const char *op;            // ALLOC, OP, FREE and REFUSED: one layer's name
    const char *operator_name; // PyTorch's operator or backward function within `op`, or NULL
    int64_t line;              // set by readers: where the file has it, from 1
    union {
        struct event_tensor tensor;
        struct event_operation operation;
        struct event_layer layer;
        struct event_plan plan;
        struct event_usage usage;
        struct event_module module;
        struct event_score score;
        struct event_note note;
    };
};
