// A job that is one of several processes. Alone, it is rank 0 of 1, and all of this does nothing.
#ifndef JOB_RANKS_H
#define JOB_RANKS_H

#include "tensortally.h"

enum { MOST_RANKS = 4096 };

struct ranks {
    int rank, count;
    tly_summer *sum;
    void *context;
    int64_t bytes, exchanges; // summed so far
};

#endif
