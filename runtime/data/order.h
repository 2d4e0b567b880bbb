// Which examples each step gets. It is a pure function of these fields and the step, with no
// table behind it, so a resumed run needs only its step.
#ifndef DATA_ORDER_H
#define DATA_ORDER_H

#include "data/dataset.h"

struct order {
    const struct dataset *dataset;
    int64_t batch; // ignored for bags: a step is one bag
    bool shuffle;
    uint64_t seed; // of the shuffle and the split

    // A validation split: this share of the examples, at least one, is set aside.
    double held_share;
    bool held; // go through those, instead of the others

    bool repeats; // the run goes through it more than once, so a cache would pay
};

int64_t order_examples(const struct order *order);     // in an epoch; a split may leave none
int64_t order_steps(const struct order *order);        // in an epoch
int64_t order_largest_step(const struct order *order); // rows: what to plan for

// Steps count from 0 and run on through the epochs.
int64_t order_step_examples(const struct order *order, int64_t step);
int64_t order_step_rows(const struct order *order, int64_t step);
// The dataset's number for a step's example, or row, at `position`.
int64_t order_example(const struct order *order, int64_t step, int64_t position);
int64_t order_row(const struct order *order, int64_t step, int64_t position);

#endif
