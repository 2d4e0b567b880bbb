// What a checkpoint stores of its run, so that --resume ends with exactly the same weights.
#ifndef TRAINING_RESUME_H
#define TRAINING_RESUME_H

#include "workload/workload.h"

// Puts the run's settings and data in the metadata of its session, which has its plans. With
// --resume it refuses other data, and warns of whatever will change the result.
tly_status resume_record(const struct workload *work, tly_session *session);

#endif
