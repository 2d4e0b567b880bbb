// The placer's view of its problem: blocks to stack on a floor that runs along time.
//
// Both methods fill the skyline from below. A valley is a level stretch of it with higher ground on
// each side; it takes a block that lies wholly inside it, or else is given up and raised to its
// lower neighbour. Some such sequence of moves reaches the smallest arena.
#pragma once

#include <stdbool.h>

#include "plan/placer.h"

struct placer_block {
    int first, last; // moments, both included
    int64_t bytes;
    int64_t offset;  // in the attempt under way
    double priority; // likewise; positive
    struct placed_buffer *buffer;
};

// Time is cut down to the moments when a largest set of blocks is live together.
struct packing {
    struct placer_block *blocks; // in order of `first`
    int block_count, moment_count;
    int *starts;         // for each moment and one more: the first block that starts then or later
    int64_t *live_bytes; // for each moment
    int64_t lower_bound;
    int64_t best_bytes; // the arena that the buffers' offsets need
};

struct skyline_segment {
    int first, last;
    int64_t height;
};

// Hands the blocks' offsets to the buffers, if they are the best so far.
void packing_offer(struct packing *packing);
bool packing_is_tight(const struct packing *packing);

// Gives each valley its block of highest priority, in about n log n steps, and offers the result.
tly_status packing_fill(struct packing *packing);
// Backtracks over the moves, aiming ever lower.
tly_status packing_search(struct packing *packing, int64_t effort);
