// A PyTorch program's operations and lifetimes, held in memory so that changes can be tried on
// them. Of a long trace only an excerpt around the peak is kept.
#pragma once

#include "base/array.h"
#include "trace/query/ledger.h"

#define EACH(item, array)                                    \
    for (__typeof__(*(array).items) *(item) = (array).items; \
         (size_t)((item) - (array).items) < (array).count; (item)++)

// Whatever an operation's `op` names.
struct module {
    struct module *parent; // the nearest module on its path that was called, or NULL
    bool called;           // it is a module within a model, and so can be checkpointed
    bool upcasts;          // it runs PyTorch's plain attention, which always works in float32
    bool is_block, changes_input, checkpointed;
    int depth, call_began;
    const struct timed_operation *last_operation;
};

// Time counts operations in twos, which leaves a moment between any two for a recomputation.
struct lifespan {
    double bytes;
    int born, died; // the first and last time that it is alive
    enum category category;
    enum phase phase;
    int64_t rows; // its first dimension; 0 if it has none
    const struct memory_use *memory;
    const char *source, *variable;
    int last_use; // the last operation to read or write it, or -1
    bool is_f32;
    bool held;    // something other than autograd keeps it after its last use
    bool batched; // its size follows the batch
    bool brief;   // it is freed in the step that made it, or in the next

    // The rest is for a trial, which works on a copy.
    int needed;            // the last time that an operation uses it, after the change
    bool is_half;          // autocast makes it bfloat16
    struct lifespan *copy; // its newest cast or recomputed copy; of a cast copy, the one before
    const struct module *cast_by;
    struct checkpointed_call *call; // that makes it
    int replayed_until;             // the last time that this call's backward step reads it, or 0
};

struct timed_operation {
    int time;
    enum phase phase;
    struct module *module;     // NULL for the end of a step
    const char *action;        // without "aten::"
    size_t reads, writes, end; // where its operands lie in `operands`
};

struct excerpt {
    ARRAY(struct lifespan) spans; // in order of birth
    ARRAY(struct timed_operation) operations;
    ARRAY(int) operands; // indices of spans
    struct map texts;
    int time;
    bool has_peak;
};

// Begins as all zeros.
struct trace_timeline {
    struct excerpt open, kept; // the one being read, and the last one that had the peak
    struct map modules;
    struct event_module optimizer; // the first one; its kind is NULL if there is none
    struct map texts;
    bool is_planned; // by our own runtime, which needs no advice
    bool has_stateful_modules;
    bool time_passes; // before the next allocation or operation
    int64_t step;
};

// Comes after the summary's ledger has taken in the event. False if memory ran out.
bool timeline_add(void *timeline, const struct ledger *ledger, const struct event *event);
void timeline_free(struct trace_timeline *timeline);
