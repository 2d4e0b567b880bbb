// What a job can be asked to do. Each takes a job that has its options and nothing else, and
// leaves it for the caller to close.
#ifndef JOB_COMMANDS_COMMANDS_H
#define JOB_COMMANDS_COMMANDS_H

#include "job/job.h"

tly_status run_plan(struct job *job);
tly_status run_train(struct job *job);
tly_status run_eval(struct job *job);
tly_status run_predict(struct job *job);
tly_status run_report(struct job *job);
tly_status run_convert(struct job *job);
tly_status run_trace(struct job *job, trace_query_function *run);

#endif
