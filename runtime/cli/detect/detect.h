// The detector's side of the commands: class names, boxes and average precision.
#ifndef CLI_DETECT_DETECT_H
#define CLI_DETECT_DETECT_H

#include "cli/commands/scores.h"

extern const struct option_row detector_options[]; // for `predict`

// ---- setup.c

// Refuses detector options for other models, and layers that would move a picture under its boxes.
tly_status detect_check(const struct job *job);
// The names from --names or, if `stored` is NULL, from a classes.txt in a detector's data folder.
// They replace `*stored`, an array of strings.
tly_status detect_read_names(const struct job *job, json_t **stored);
// What jittering pictures, and finding, scoring and drawing boxes may add to the process; 0 for
// other models.
int64_t detect_bytes(const struct job *job);

// ---- detect.c: for one example of the step that job_infer has just run

// Valid until the next call.
const struct detections *detect_boxes(const struct job *job, int64_t position, double threshold);
// With --json it prints the members `input` and `boxes`, and leaves the object open.
tly_status detect_print(const struct job *job, int64_t example, int64_t position);

// ---- scores.c: these stand in for their namesakes in scores.h

tly_status detect_scores_gather(struct job *job, int order, struct scores *scores);
tly_status detect_scores_print(const struct job *job, const struct scores *scores);
tly_status detect_scores_print_json(const struct job *job, const struct scores *scores);

#endif
