// What a checkpoint remembers of its run, so that --resume ends on the same bits.
#ifndef JOB_RESUME_H
#define JOB_RESUME_H

#include "job/job.h"

// Gives `options` what the earlier run had, where they say nothing themselves. They then point into
// `stored`, the checkpoint's metadata, which the caller releases afterwards.
tly_status resume_recall(struct options *options, json_t **stored);

// Puts the started job's run in its session's metadata. Against `stored`, unless that is NULL, it
// refuses other data and warns of whatever will change the bits.
tly_status resume_record(const struct job *job, const json_t *stored);

// For `eval --validation`: warns unless that is the split that the weights' run set aside.
tly_status resume_compare_split(const struct job *job);

#endif
