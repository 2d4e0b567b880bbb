#include <math.h>

#include "kernels/update_step.h"
#include "kernels/vector/streaming.h"

static inline floats square_root(floats values) {
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = sqrtf(values[lane]);
    return values;
}

static void descend(struct update_step step, struct span share) {
    float rate = (float)step.update->learning_rate, decay = (float)step.update->weight_decay;
    float momentum = (float)step.update->momentum;
    bool remembers = step.update->rule == UPDATE_MOMENTUM;
    for (int64_t at = share.first; at < share.end; at += LANES) {
        int64_t left = share.end - at;
        floats weights = load_streaming(step.weights + at, left);
        floats direction = load_streaming(step.gradient + at, left) + decay * weights;
        if (remembers) {
            direction += momentum * load_streaming(step.first + at, left);
            store_some(step.first + at, direction, left);
        }
        store_some(step.weights + at, weights - rate * direction, left);
    }
}

static void adam(struct update_step step, struct span share) {
    const struct update *update = step.update;
    float rate = (float)(update->learning_rate / (1 - pow(update->beta1, (double)update->step)));
    float correction = (float)(1 / sqrt(1 - pow(update->beta2, (double)update->step)));
    float first_share = (float)(1 - update->beta1), second_share = (float)(1 - update->beta2);
    float epsilon = (float)update->epsilon;
    // AdamW shrinks the weights themselves, where Adam adds the decay to the gradient.
    bool shrinks = update->rule == UPDATE_ADAMW;
    float decay = shrinks ? 0 : (float)update->weight_decay;
    float shrinkage = shrinks ? (float)(update->learning_rate * update->weight_decay) : 0;
    for (int64_t at = share.first; at < share.end; at += LANES) {
        int64_t left = share.end - at;
        floats weights = load_streaming(step.weights + at, left);
        floats gradient = load_streaming(step.gradient + at, left) + decay * weights;
        floats first = load_streaming(step.first + at, left),
               second = load_streaming(step.second + at, left);
        first += first_share * (gradient - first);
        second += second_share * (gradient * gradient - second);
        store_some(step.first + at, first, left);
        store_some(step.second + at, second, left);
        weights -= shrinkage * weights;
        floats direction = first / (square_root(second) * correction + epsilon);
        store_some(step.weights + at, weights - rate * direction, left);
    }
}

static void step_share(void *context, int thread, int threads) {
    const struct update_step *step = context;
    struct span share = line_share(step->count, thread, threads);
    if (step->update->rule == UPDATE_ADAM || step->update->rule == UPDATE_ADAMW)
        adam(*step, share);
    else
        descend(*step, share);
}

const struct update_kernels VARIANT(update) = {step_share};
