// PyTorch's profiler JSON, read an event at a time.
#ifndef TRACE_READ_PYTORCH_PROFILE_H
#define TRACE_READ_PYTORCH_PROFILE_H

#include "base/map.h"
#include "trace/read/input.h"
#include "trace/read/pytorch/entries.h"

// Set `input` and leave the rest zero.
struct profile {
    struct input *input;
    struct entries entries;
    int64_t events, counts[ENTRY_REFUSAL + 1];
    bool has_shapes, lacks_addresses;

    struct store { // each name, or list of shapes, once
        struct map map;
        size_t bytes;
    } names, shapes;
};

// Leaves the entries sorted. Call profile_free even if it fails.
bool profile_load(struct profile *profile);
void profile_free(struct profile *profile);

#endif
