// Batch norm in training mode needs all of a batch before it can go on, so under a tight budget it
// is what makes a plan replay so much.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "job/job.h"

static double work_of(const struct job *job) {
    return session_plan(job->session)->flops + session_plan(job->session)->recomputed_flops;
}

static void advise(const struct job *job, struct job *frozen) {
    const struct plan *plan = job_plan(frozen) == TLY_OK ? session_plan(frozen->session) : NULL;
    if (plan && plan->flops > 0 &&
        (!job->footprint.fits || 3 * work_of(frozen) <= 2 * work_of(job)))
        job_note(job,
                 "With --freeze batchnorm it %s, at %.1f%% extra FLOPs. Those layers then keep "
                 "their running statistics, which suits trained weights.",
                 job->footprint.fits ? "is much cheaper" : "fits",
                 100 * plan->recomputed_flops / plan->flops);
}

tly_status job_suggest_freezing(const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    if (job->mode != TLY_TRAIN || !graph_first(job->graph, "batchnorm") ||
        (job->footprint.fits && 2 * plan->recomputed_flops < plan->flops))
        return TLY_OK;
    bool *was_frozen = calloc((size_t)job->graph->node_count, sizeof *was_frozen), changes = false;
    if (!was_frozen)
        return OUT_OF_MEMORY();
    struct node **nodes = job->graph->nodes;
    for (tly_node node = 0; node < job->graph->node_count; node++) {
        was_frozen[node] = nodes[node]->frozen;
        nodes[node]->frozen |= strcmp(nodes[node]->operation->kind, "batchnorm") == 0;
        changes |= nodes[node]->frozen != was_frozen[node];
    }
    struct job trial = *job;
    trial.session = NULL, trial.options.trace = NULL;
    if (changes)
        advise(job, &trial);
    tly_status status = job_close_session(&trial);
    for (tly_node node = 0; node < job->graph->node_count; node++)
        nodes[node]->frozen = was_frozen[node];
    free(was_frozen);
    return status;
}
