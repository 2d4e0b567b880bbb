// A detector's boxes, for one example of the step that job_infer has just run.
#ifndef JOB_DETECT_H
#define JOB_DETECT_H

#include "job/answer.h"

// Valid until the next call.
const struct detections *detect_boxes(const struct job *job, int64_t position, double threshold);
// With --json it prints the members `input` and `boxes`, and leaves the object open.
tly_status detect_print(const struct job *job, int64_t example, int64_t position);

#endif
