// The profiler gives the shapes of an operator's inputs, and none for an allocation. An allocation
// takes the shape of its own size from the operators around it.
#ifndef TRACE_READ_PYTORCH_SHAPES_H
#define TRACE_READ_PYTORCH_SHAPES_H

#include "trace/read/items.h"

enum { MOST_SHAPES = 6 };

struct shape {
    const char *dtype;
    int64_t bytes, rank, sizes[5];
};

struct shapes {
    int64_t count;
    int64_t results; // how many of the first are the operator's result, not its inputs
    struct shape items[MOST_SHAPES];
};

// Returns how many bytes of `shapes` are in use, or 0 if the arguments give no shape.
size_t shapes_read(struct shapes *shapes, const char *operator_name, const struct item *arguments);

// The first from `first` on that takes a block of `bytes`, or NULL. A GPU's blocks are `rounded`.
const struct shape *shapes_find(const struct shapes *shapes, int64_t first, int64_t bytes,
                                bool rounded);

#endif
