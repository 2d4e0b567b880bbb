// The peak that a change to the program would give. Each function copies the recorded lifespans,
// alters them as the change would, and adds them up again.
#pragma once

#include "trace/advice/timeline.h"

struct predictor {
    struct excerpt *recorded;
    double peak;
    int peak_time;
    int64_t batch;     // 0 if it is not known
    bool has_backward; // with operations that say what they read
    bool recomputes, on_host;

    ARRAY(struct lifespan) trial; // copies of the recorded spans, and then any new ones
    struct checkpointed_call *calls;
    double *levels; // by time
};

// Only tensors in `memory` count. False if memory ran out; call predictor_free even then.
bool predictor_begin(struct predictor *predictor, struct trace_timeline *timeline,
                     const struct memory_use *memory);
void predictor_free(struct predictor *predictor);

double predict_batch(struct predictor *predictor, double factor);
double predict_checkpoint(struct predictor *predictor); // of the modules that are `checkpointed`
double predict_autocast(struct predictor *predictor);   // 0 if no float32 product is there to cast
// The tensors of one line and variable, freed after their last use.
double predict_release(struct predictor *predictor, const struct lifespan *example);
// Weights' gradients, freed as soon as the optimizer has stepped.
double predict_early_zero_grad(struct predictor *predictor);
// An optimizer with `state_factor` times the state, whose step needs `scratch_bytes` at once.
double predict_optimizer(struct predictor *predictor, double state_factor, double scratch_bytes);
// Saved tensors exist only while an operation uses them: no budget can be lower.
double predict_floor(struct predictor *predictor);
// The peak of one category alone.
double category_peak(struct predictor *predictor, enum category category);
