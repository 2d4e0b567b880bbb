// Scores a session's weights on one of a runner's orders.
#ifndef TRAINING_EVALUATION_H
#define TRAINING_EVALUATION_H

#include "tasks/scores.h"
#include "workload/runner.h"

// The scores have no figures if it was interrupted. Free them either way. With a `table`, open or
// not, they also list the worst mistakes.
tly_status evaluation_run(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table);
// Adds the order's examples to scores that have begun, and to `table` unless that is NULL.
tly_status evaluation_add(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table);

#endif
