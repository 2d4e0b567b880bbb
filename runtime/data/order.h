// Which examples each step gets. It is a pure function of these fields and the step, so a resumed
// run needs only its step.
#pragma once

#include "data/split.h"

struct order {
    const struct dataset *dataset;
    int64_t batch; // examples in a step, which may be bags
    bool shuffle;
    uint64_t seed; // of the shuffle and the split

    struct split_request split;
    bool held; // go through the examples that are held out, instead of the others

    bool repeats;  // the run goes through it more than once, so a cache would pay
    bool training; // windows are drawn, one from each picture; otherwise they cover it
    bool balanced; // each class is drawn equally often
    struct cover {
        struct pair offset, size; // of what the model shows of a window
        struct pair stride;
        int64_t grain; // windows start on a multiple of this, even if the last overhangs; or 0
    } cover;
    int rank, ranks; // which share of each step this process takes; 0 of 0 for all

    // Set by order_arrange, unless the order takes every example as it comes.
    struct order_table {
        int64_t count, classes;
        int32_t *examples;     // ascending; if `balanced`, within each class
        int32_t *class_starts; // if `balanced`
    } table;
    struct split_summary split_summary;
};

// A split or balanced order needs this, and again whenever the dataset's examples change. Until
// then its counts are estimates, which serve to plan with.
tly_status order_arrange(struct order *order);
// Leaves out the examples that are in either set, unless that is all of them, and counts them.
// `other` may be NULL.
tly_status order_leave_out(struct order *order, struct hash_set *set, struct hash_set *other,
                           int64_t *count);
void order_release(struct order *order);
int64_t order_bytes(const struct order *order); // beside split_bytes

int64_t order_examples(const struct order *order); // in an epoch; a split may leave none
int64_t order_steps(const struct order *order);    // in an epoch
// The dataset's number for each of those examples, unshuffled.
static inline int64_t order_listed(const struct order *order, int64_t index) {
    return order->table.examples ? order->table.examples[index] : index;
}
// What to plan for: the most rows that a process runs at once, or that one of its bags has.
int64_t order_largest_step(const struct order *order);
int64_t order_most_examples(const struct order *order); // that a process has in a step
bool order_covers(const struct order *order);           // a step's rows are one picture's windows

// Steps count from 0 and run on through the epochs. Positions count within this process's share.
struct span order_share(const struct order *order, int64_t step);      // among the step's examples
int64_t order_first_position(const struct order *order, int64_t step); // within the epoch
int64_t order_step_examples(const struct order *order, int64_t step);
int64_t order_step_rows(const struct order *order, int64_t step);
// The dataset's number for a step's example, or row, at `position`.
int64_t order_example(const struct order *order, int64_t step, int64_t position);
int64_t order_row(const struct order *order, int64_t step, int64_t position);
struct piece order_piece(const struct order *order, int64_t step, int64_t position);
// The part of the picture that a covering window predicts: the part nearest its centre.
struct rectangle order_own_part(const struct order *order, int64_t step, int64_t position);

// Every example of the order's dataset.
static inline struct order order_without_split(const struct order *order) {
    return (struct order){order->dataset, order->batch, .cover = order->cover};
}

// The same order, for all processes together.
static inline struct order order_whole(const struct order *order) {
    struct order whole = *order;
    whole.rank = whole.ranks = 0;
    return whole;
}
