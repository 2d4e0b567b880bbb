// A job's model and the weights that it starts from.
#ifndef JOB_MODEL_H
#define JOB_MODEL_H

#include "tensortally.h"

struct job;

// model.c
tly_status job_load_model(struct job *job); // sets job->graph

// weights.c
const char *job_weights_path(const struct job *job); // --resume, --init or --weights; or NULL
tly_status job_check_weights(const struct job *job); // inference must have some
tly_status job_load_weights(struct job *job);        // into the session, if there are any

#endif
