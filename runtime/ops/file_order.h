// Moves a parameter's values between the order in memory and the order in files, a run at a time.
#pragma once

#include "ops/node.h"

enum { RUN_VALUES = 8192 }; // small enough for the stack, large enough to hide the system calls

struct file_order {
    struct axis axes[MOST_AXES]; // fastest first
    int64_t indices[MOST_AXES];
    int axis_count;
    int64_t position;
};

// Begins at the parameter's first value; each call below goes on from the one before.
struct file_order file_order_begin(const struct parameter *parameter);
void file_order_gather(struct file_order *order, const float *memory, float *run, int64_t count);
void file_order_scatter(struct file_order *order, float *memory, const float *run, int64_t count);
