// The two ways in which threads share a product.
#pragma once

#include "base/arithmetic.h"
#include "kernels/processor.h"

// The multiple of `unit` that cuts `size` as evenly as it can into pieces of at most about `most`.
static inline int64_t even_piece(int64_t size, int64_t most, int64_t unit) {
    int64_t pieces = divide_up(size, size_max(most / unit, 1) * unit);
    return round_up(divide_up(size, pieces), unit);
}

static inline struct span piece_at(int64_t size, int64_t piece, int64_t index) {
    return (struct span){index * piece, size_min(size, (index + 1) * piece)};
}

// Work whose items are independent. For each slab, the threads first prepare what they will all
// read, then take blocks of items.
struct sweep {
    int64_t slabs, items;
    int64_t granule, capacity; // a block is whole granules, and at most `capacity` items
    void (*prepare)(const void *context, int thread, int64_t slab); // optional
    void (*work)(const void *context, int thread, int64_t slab, struct span items);
    bool ready;    // each slab has a place of its own, which sweep_prepare() has filled
    bool fixed;    // threads keep to their own shares, as a sum that they take on the way needs
    bool by_block; // if they need no preparing, a thread takes a block through all the slabs
};

int64_t sweep_blocks(const struct sweep *, int threads); // in each slab
// The time of a slab, over all threads, in full blocks. Those with nothing to do wait all the same.
double sweep_length(const struct sweep *, int threads);
void sweep_prepare(const struct sweep *, const struct processor *, const void *context);
void sweep_run(const struct sweep *, const struct processor *, const void *context);

// A sum over items, cut into parts that each fit a thread's own `sums`. Threads that share a part
// take fixed shares of its items, so the order of additions never varies. Sums are flushed every
// so often, which keeps rounding errors from growing with the batch.
struct reduction {
    int64_t parts, items, capacity;
    float *sums;                  // thread 0's
    int64_t length, thread_pitch; // in floats
    // Writes the block's contribution to `sums`, or adds it.
    void (*work)(const void *context, int thread, int64_t part, struct span items, bool add);
    // Adds the `member`th of `members` shares of `sums` to the result, and may spoil it.
    void (*flush)(const void *context, int64_t part, float *sums, int member, int members);
};

// How many times each part's sums are written and read, over all threads.
double reduction_flushes(const struct reduction *, int threads);
void reduction_run(const struct reduction *, const struct processor *, const void *context);
