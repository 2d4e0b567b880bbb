// Gives buffers with known lifetimes offsets in one arena, as small as it can find.
#pragma once

#include "tensortally.h"

struct placed_buffer {
    int first, last; // both included
    int64_t bytes;   // offsets are sums of these, so aligned sizes give aligned offsets
    int64_t offset;  // the result
};

// Stops at the lower bound, or within a thousandth of it, or after `effort` units of work, a unit
// being about a nanosecond; never by the clock, so the result is the same on every run. With no
// effort it is greedy.
tly_status place(struct placed_buffer *buffers, int count, int64_t effort, int64_t *arena_bytes);
