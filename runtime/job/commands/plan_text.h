// `plan`, for people.
#ifndef JOB_COMMANDS_PLAN_TEXT_H
#define JOB_COMMANDS_PLAN_TEXT_H

#include "job/job.h"

// A layer's output for the largest batch, as floats.
int64_t layer_output_bytes(const struct plan *plan, const struct node *node);

tly_status print_plan(const struct job *job);
tly_status print_curve(const struct job *job, const struct curve_point *points, int count);

#endif
