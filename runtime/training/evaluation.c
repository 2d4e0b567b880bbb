#include "training/evaluation.h"

#include "base/error.h"

tly_status evaluation_run(struct runner *runner, int order, struct scores *scores) {
    const struct model *model = runner->model;
    TRY(scores_begin(scores, model, &runner->loading->orders[order], runner->ranks,
                     runner->console));
    for (int64_t step = 0; step < order_steps(scores->order) && !runner_stopped(runner); step++) {
        TRY(runner_infer(runner, order, step, model->task->score_pixels, scores));
        TRY(scores_add_step(scores, runner_example(runner, order, step)));
    }
    return runner_stopped(runner) ? TLY_OK : scores_finish(scores, runner->ranks);
}
