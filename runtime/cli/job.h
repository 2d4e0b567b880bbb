// What every command on a model does first: read the model and the data, then plan within the
// budget.
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "cli/options.h"
#include "execution/session.h"

struct job {
    struct options options; // a copy: policy, budget and trace may change between plans
    tly_mode mode;          // and so may this
    tly_graph *graph;
    tly_session *session;
};

// Loads options->model and applies the options to it, opening the data; `synthetic` if none is
// given. Call job_close even if it fails.
tly_status job_open(struct job *job, const struct options *options, tly_mode mode);

// Closes the job's session if it has one, opens another and plans the job in it. It allocates no
// tensor and prints nothing. After TLY_NO_MEMORY, session_plan() still has the plan, unless the
// model is too large to count.
tly_status job_plan(struct job *job);

// Closes the session alone, which finishes its trace.
tly_status job_close_session(struct job *job);
// Frees everything. Returns `status`, or if that is TLY_OK, the status of finishing the trace.
tly_status job_close(struct job *job, tly_status status);

#endif
