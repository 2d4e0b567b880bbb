// The spans and memory events of a profile, sorted by time. The profiler groups its events by kind,
// so all must be read first. Those that do not fit in memory are merge-sorted in a temporary file.
#ifndef TRACE_READ_PYTORCH_ENTRIES_H
#define TRACE_READ_PYTORCH_ENTRIES_H

#include <stdio.h>

#include "base/array.h"
#include "trace/read/input.h"
#include "trace/read/pytorch/shapes.h"

// Among spans that begin and end together, the enclosing kinds come first.
enum entry_kind {
    ENTRY_STEP,      // profiler.step()
    ENTRY_OPTIMIZER, // optimizer.step()
    ENTRY_ZERO_GRAD,
    ENTRY_LOADER,
    ENTRY_LABEL, // record_function
    ENTRY_MODULE,
    ENTRY_BACKWARD, // a function of the backward pass
    ENTRY_OPERATOR,
    ENTRY_MEMORY,
    ENTRY_REFUSAL,
};

struct profile_entry {
    int64_t ns, thread;
    int64_t position; // in traceEvents, from 1
    enum entry_kind kind;
    union {
        struct {
            int64_t duration_ns;
            int64_t number; // a step's, or what links an operator to its backward function; or -1
            const char *name;
            const struct shapes *shapes; // or NULL
        };
        struct {
            int64_t bytes, address;
            int64_t total; // the device's, afterwards; -1 if it is not given
            int16_t device_type, device_index;
            bool has_address;
        };
    };
};

// Set `input` and leave the rest zero.
struct entries {
    struct input *input;
    struct profile_entry *held;
    size_t count, taken;

    FILE *file;
    ARRAY(struct sorted_run *) runs; // stretches of the file, in order of their next entries
    size_t ended_runs;
};

// Each returns false after a failure, which is in the input. entries_take is also false at the end.
bool entries_add(struct entries *entries, const struct profile_entry *entry);
bool entries_sort(struct entries *entries); // once, after adding at least one
bool entries_take(struct entries *entries, struct profile_entry *entry);
void entries_free(struct entries *entries);

#endif
