// Runs steps: it feeds a session from the data, and fetches the losses or the outputs.
#ifndef WORKLOAD_RUNNER_H
#define WORKLOAD_RUNNER_H

#include "base/ranks.h"
#include "tasks/task.h"
#include "workload/features.h"

// Set the first seven members, which it borrows, and leave the rest zero.
struct runner {
    const struct model *model;
    const struct loader_request *loading;
    const struct settings *settings;
    struct ranks *ranks;
    struct console *console;
    tly_session *session;
    const struct features *features; // if the loader is without pictures

    struct loader *loader;
    struct work_buffer buffer; // cut into the three below
    tly_fetch outputs[MOST_OUTPUTS + 1];
    uint8_t *jitter_buffer, *turning_buffer;
    int64_t *bag_ends;
    bool some_rank_stopped; // as of the last step
};

// These two need only the first three members.
int64_t runner_bytes(const struct runner *runner); // beside its loader's
// What an order's steps of that many rows ask of a session, as the planner takes it.
tly_status runner_plan_request(const struct runner *runner, const struct order *order, int64_t rows,
                               struct plan_request *request);

tly_status runner_open(struct runner *runner, int64_t loader_bytes);
void runner_close(struct runner *runner); // harmless if it is zeros
bool runner_stopped(const struct runner *runner);

// Steps count from 0. Training goes through the first order.
tly_status runner_train(struct runner *runner, int64_t step, double *loss);
// The first example of a step of inference.
struct example runner_example(const struct runner *runner, int order, int64_t step);
// Leaves the step's outputs for its examples to read, averaged over any windows. A mask's scores go
// to `listener` instead, and are kept as well only if they will be printed.
tly_status runner_infer(struct runner *runner, int order, int64_t step, pixel_listener *listener,
                        void *context);

#endif
