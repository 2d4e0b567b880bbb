// --profile: where a training step's time goes.
#ifndef COMMANDS_PROFILE_H
#define COMMANDS_PROFILE_H

#include <stdio.h>

#include "tensortally.h"

// GFLOP/s on one core. It needs memory of its own, so call it before the arena is mapped.
tly_status profile_measure_sgemm(double *gigaflops);
tly_status profile_print(const tly_session *session, double sgemm_gigaflops, FILE *stream);

#endif
