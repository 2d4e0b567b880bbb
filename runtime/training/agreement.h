// Ranks that share a run must start from the same model, data and plan.
#ifndef TRAINING_AGREEMENT_H
#define TRAINING_AGREEMENT_H

#include "budget/estimate.h"
#include "workload/workload.h"

// In this order: once the model is read, before planning, and when all is ready for the first step.
tly_status agree_on_model(const struct workload *work);
tly_status agree_on_machine(struct ranks *ranks, struct scenario *scenario);
tly_status agree_on_run(const struct workload *work, const struct plan *plan);

#endif
