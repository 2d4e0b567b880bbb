// The tracking allocator. The plan has chosen every offset, so it only counts and traces.
#pragma once

#include "graph/graph.h"
#include "kernels/processor.h"
#include "memory/journal.h"

// A device's memory: one mapping, all of it resident, so that what is planned is what the kernel
// counts. Tensors are offsets into it, which lets it move when it grows.
struct pool {
    char *base;
    int64_t bytes;
};

struct byte_count {
    int64_t in_use_bytes, peak_bytes;
};

struct allocator {
    struct journal journal;
    struct device_memory {
        struct pool pool;
        struct byte_count tally;
        int64_t variable_bytes; // variables come first in the pool, and a plan's arena after them
    } devices[MOST_DEVICES];
    struct byte_count total;
    int64_t allocations, frees;
    bool poison;
};

struct allocation {
    int64_t id; // 0 when it is not live
    int device;
    int64_t offset, bytes;
};

// `event` says when and what; these add its kind, and what `allocation` knows.
void allocator_take(struct allocator *allocator, struct allocation *allocation,
                    struct event *event);
void allocator_release(struct allocator *allocator, struct allocation *allocation,
                       struct event *event);

// Keeps the contents that still fit. Zero bytes gives everything back, and cannot fail.
tly_status allocator_resize(struct allocator *allocator, int device, int64_t bytes, int64_t step,
                            const struct processor *processor);
int64_t allocator_reserved_bytes(const struct allocator *allocator);

static inline void *allocator_address(const struct allocator *allocator,
                                      const struct allocation *allocation) {
    return allocator->devices[allocation->device].pool.base + allocation->offset;
}
