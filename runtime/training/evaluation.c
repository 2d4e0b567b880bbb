#include "training/evaluation.h"

#include "base/error.h"

tly_status evaluation_add(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table) {
    int64_t steps = order_steps(&runner->loading->orders[order]);
    scores->first_position = (int64_t)scores->totals.examples;
    for (int64_t step = 0; step < steps && !runner_stopped(runner); step++) {
        TRY(runner_infer(runner, order, step, scores->task->score_pixels, scores));
        TRY(scores_add_step(scores, runner_example(runner, order, step), table));
    }
    return TLY_OK;
}

tly_status evaluation_run(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table) {
    TRY(scores_begin(scores, runner->model, &runner->loading->orders[order], runner->ranks,
                     runner->console));
    if (table && scores->task->tabulate && runner->ranks->count == 1)
        scores->worst = json_array();
    TRY(evaluation_add(runner, order, scores, table));
    return runner_stopped(runner) ? TLY_OK : scores_finish(scores, runner->ranks);
}
