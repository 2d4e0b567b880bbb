// The training loop. It borrows a workload, and a runner with its session.
#ifndef TRAINING_TRAINING_H
#define TRAINING_TRAINING_H

#include "training/best.h"
#include "training/evaluation.h"
#include "training/saving.h"

struct training {
    const struct workload *work;
    struct runner *runner;
    struct saving saving;
    struct best best;
    struct scores scores; // the latest evaluation

    bool *recorded; // for each example: the session's history has it

    int64_t first_step, step, last_step;
    double seconds, images; // in all the steps so far
    double epoch_loss;      // summed over epoch_steps
    int64_t epoch_steps;
    int64_t summed_bytes, exchanges; // over ranks, in the latest step
};

// Refuses now what would otherwise fail after hours. It needs no session.
tly_status training_check(const struct workload *work);
// Takes the steps that the settings ask for, saving and evaluating on the way. A run that fails
// saves its last whole step, unless those weights are what went wrong. Free `training` either way.
tly_status training_run(struct training *training, const struct workload *work,
                        struct runner *runner);
void training_free(struct training *training);

// An evaluation's figures as training's results have them, where `loss` is the training loss.
const char *training_figure_key(const struct figure *figure);
void training_put_figures(const struct scores *scores, json_t **object);

#endif
