// Names and sizes what a step computes. Each value is made when an action first mentions it.
#pragma once

#include "plan/compiler.h"

struct value_index {
    struct plan *plan;
    int (*of_node)[SLOT_COUNT];
    int *of_variable; // its gradient
};

struct value_index value_index_create(const struct compiler *compiler, int most_values);

// `index` says whose gradient is meant: which input's, or which parameter's.
int value_for(struct value_index *values, int node, enum slot slot, int index);
// A copy of a value's description, under its name with a suffix.
int value_like(struct plan *plan, int value, const char *suffix);
