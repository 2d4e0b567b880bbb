// Serves any step's rows and labels. All its memory is one reservation, resident from the start: a
// buffer to decode in, and as far as its size allows, threads that work a step ahead and a cache.
#pragma once

#include "data/order.h"

enum { MOST_ORDERS = 2 };

struct loader_request {
    struct order orders[MOST_ORDERS]; // training and evaluation take turns in one reservation
    int order_count;
    bool without_pictures; // only labels will be read
    int threads;
    int64_t cache_bytes; // the most to spend on decoded pictures
};

// What a loader adds to the process, beside each dataset's index_bytes, if it may take up to
// `allowed`: 0 gives the least that works, TOO_LARGE all that it wants. Allocates nothing.
int64_t loader_bytes(const struct loader_request *request, int64_t allowed);

struct loader;
// Takes loader_bytes(request, allowed). The datasets must be prepared, and outlive it.
tly_status loader_open(const struct loader_request *request, int64_t allowed,
                       struct loader **loader);
void loader_close(struct loader *loader); // NULL is allowed

// Makes that step the one that is read, in any ranges and any number of times, by one thread.
void loader_begin(struct loader *loader, int order, int64_t step);
tly_status loader_read(struct loader *loader, enum part part, int64_t position, struct span lines,
                       void *values);
// The label of the step's example at `position`, unless it is a mask.
tly_status loader_read_label(struct loader *loader, int64_t position, void *label);
