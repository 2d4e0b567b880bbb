// A run's datasets, and the orders in which it goes through them.
#ifndef WORKLOAD_DATA_H
#define WORKLOAD_DATA_H

#include "data/loader.h"

// The first order is the data to work on. Training may have a second, to evaluate on.
struct data {
    struct dataset *sets[MOST_ORDERS];
    struct loader_request loading;
    bool evaluates_trained; // every example of the second order is trained on
    int64_t history_bytes;  // for the hashes of what is trained on, and for splitting by them
    int64_t drawing_bytes;  // for the largest picture that --draw writes
};

// The order that inference goes through, which is the last; or NULL if there is only training.
static inline const struct order *inference_order(const struct loader_request *loading) {
    const struct order *last = &loading->orders[loading->order_count - 1];
    return last->training ? NULL : last;
}

#endif
