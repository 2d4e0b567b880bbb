// Scores a session's weights on one of a runner's orders.
#ifndef TRAINING_EVALUATION_H
#define TRAINING_EVALUATION_H

#include "tasks/scores.h"
#include "workload/runner.h"

// The scores have no figures if it was interrupted. Free them either way.
tly_status evaluation_run(struct runner *runner, int order, struct scores *scores);

#endif
