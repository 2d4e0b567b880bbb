// Runs steps: it feeds a session from the data, and fetches the losses or the outputs.
#pragma once

#include "base/spill.h"
#include "workload/workload.h"

// The outputs of a frozen encoder: for each row of each dataset, each of model->encoder_outputs.
struct features {
    struct spill spill;
    const struct model *model;
    const struct data *data;
    bool is_computed;
};

// Set the members up to `features`, which it borrows, and leave the rest zero.
struct runner {
    const struct model *model;
    const struct loader_request *loading;
    const struct settings *settings;
    struct ranks *ranks;
    struct console *console;
    tly_session *session;
    const struct features *features; // if the loader is without pictures
    bool encodes;                    // its inference computes those features, and not the outputs

    struct loader *loader;
    struct work_buffer buffer; // holds the outputs and the two buffers below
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

// ---- features.c

// Sets the model's encoder_outputs, and the data's without_pictures, if keeping them pays.
void features_choose(struct model *model, struct data *data, const struct settings *settings,
                     int64_t passes);
int64_t features_bytes(const struct model *model, const struct data *data);
// How the pictures are read to compute them, and how many go through the encoder at a time.
struct loader_request features_loading(const struct data *data);
int64_t features_batch(const struct model *model, const struct data *data);
// Keeps them in memory or in a scratch file. Close their spill even if this fails.
tly_status features_compute(struct features *features, struct runner encoder, int64_t loader_bytes,
                            bool in_memory);
int64_t features_offset(const struct features *features, const struct dataset *dataset, int64_t row,
                        int output);

// ---- turning.c

tly_status turning_take_over(struct model *model); // sets turned_count, and the layers' flags
int64_t turning_bytes(const struct model *model);  // of the runner's turning_buffer
// As loader_read in a training step, with the picture turned. `image` is the row's number among
// those of all ranks.
tly_status turning_read(const struct runner *runner, int64_t step, int64_t row, int64_t image,
                        enum part part, struct span lines, void *values);
