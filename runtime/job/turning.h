// A flip along y, or a turn, needs all of a picture before it can give a line. So where a model
// begins with those, a large picture is turned as it is read instead, by the same draws.
#ifndef JOB_TURNING_H
#define JOB_TURNING_H

#include "job/job.h"

tly_status turning_take_over(struct job *job); // sets job->turned_count, and the layers' flags
int64_t turning_bytes(const struct job *job);  // of job->turning_buffer
// loader_read, for a training step. `image` is the row's number among all processes'.
tly_status turning_read(const struct job *job, enum part part, int64_t step, int64_t image,
                        int64_t row, struct span lines, void *values);

#endif
