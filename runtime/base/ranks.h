// A process that is one of several. Alone, it is rank 0 of 1, and these functions change nothing.
#pragma once

#include <stdbool.h>

#include "tensortally.h"

enum { MOST_RANKS = 1024 };

struct ranks {
    int rank, count;
    tly_summer *sum; // NULL if the job was not shared
    void *context;
    int64_t bytes, exchanges; // summed so far
    bool another_failed;
};

// The first rank writes the files that all have in common.
static inline bool ranks_is_first(const struct ranks *ranks) {
    return ranks->rank == 0;
}

tly_summer ranks_sum; // its context is the ranks
// Fails with "ranks 0 and N differ in `what`" unless all give the same hash.
tly_status ranks_agree(struct ranks *ranks, const char *what, uint64_t hash);
// Replaces each rank's value by the one that `choose`, such as size_min, picks among all.
tly_status ranks_choose(struct ranks *ranks, int64_t (*choose)(int64_t, int64_t), int64_t *value);
