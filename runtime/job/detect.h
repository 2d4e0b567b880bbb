// The detector's side of the commands: boxes and average precision.
#ifndef JOB_DETECT_H
#define JOB_DETECT_H

#include "job/scores.h"

// ---- detect.c: for one example of the step that job_infer has just run

// Valid until the next call.
const struct detections *detect_boxes(const struct job *job, int64_t position, double threshold);
// With --json it prints the members `input` and `boxes`, and leaves the object open.
tly_status detect_print(const struct job *job, int64_t example, int64_t position);

// ---- detect_scores.c: these stand in for their namesakes in scores.h

tly_status detect_scores_gather(struct job *job, int order, struct scores *scores);
tly_status detect_scores_print(const struct job *job, const struct scores *scores);
tly_status detect_scores_print_json(const struct job *job, const struct scores *scores);

#endif
