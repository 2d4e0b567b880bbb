#include "kernels/update.h"

#include <string.h>

#include "kernels/elementwise.h"
#include "kernels/update_step.h"

void update_weights(const struct processor *processor, const struct update *update, int64_t count,
                    float *weights, const float *gradient, float *first, float *second) {
    struct update_step step = {update, count, weights, gradient, first, second};
    processor_run(processor, VARIANT_FOR(processor, update)->step, &step);
}

struct bytes {
    char *start;
    int64_t count;
};

static void fill_share(void *context, int thread, int threads) {
    const struct bytes *bytes = context;
    struct span share = thread_share(bytes->count, thread, threads);
    memset(bytes->start + share.first, 0, (size_t)(share.end - share.first));
}

void fill_zero(const struct processor *processor, void *target, int64_t bytes) {
    enum { WORTH_SHARING = 64 * 1024 };
    if (bytes < WORTH_SHARING)
        memset(target, 0, (size_t)bytes);
    else
        processor_run(processor, fill_share, &(struct bytes){target, bytes});
}

void add_floats(const struct processor *processor, int64_t count, const float *source,
                float *target) {
    struct elementwise job = {ELEMENTWISE_COPY, count, source, .result = target, .add = true};
    VARIANT_FOR(processor, elementwise)->apply(processor, job);
}

void add_doubles(int64_t count, const double *source, double *target) {
    for (int64_t at = 0; at < count; at++)
        target[at] += source[at];
}
