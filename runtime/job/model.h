// A job's model and the weights that it starts from.
#ifndef JOB_MODEL_H
#define JOB_MODEL_H

#include "ops/attributes.h"

struct job;
struct options;

// model.c
tly_status job_load_model(struct job *job); // sets job->graph

// shaping.c
#define HEAD_NAME "head" // of the layer that --head add appends
tly_status job_input_size(const struct options *options,
                          struct pair *size);                               // zeros without --input
tly_status job_shape_model(struct job *job, const struct options *options); // replaces job->graph

// weights.c
const char *
job_weights_path(const struct job *job); // --resume, --init, --weights or an ONNX model; or NULL
tly_status job_check_weights(const struct job *job); // inference must have some
tly_status job_load_weights(struct job *job);        // into the session, if there are any
// For the files that the session saves: the names of the classes, and how the model was shaped.
tly_status job_store_origin(const struct job *job, bool with_shaping);

#endif
