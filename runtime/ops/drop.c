// drop images|channels: dropout of whole images, which on a residual branch is stochastic depth, or
// of each image's whole channels. The backward pass repeats the draws, so nothing is kept.
#include "base/random.h"
#include "kernels/scalar.h"
#include "ops/stages.h"

enum { IMAGES, CHANNELS };

struct keys {
    int unit;
    double rate;
};

static const char *const unit_names[] = {"images", "channels", NULL};

static const struct attribute attributes[] = {
    {SETTING("unit", ATTRIBUTE_CHOICE, struct keys, unit), .words = unit_names, .bare = true},
    {SETTING("rate", ATTRIBUTE_NUMBER, struct keys, rate), "0.5", 0, 0.999999},
    {0},
};

static void drop_row(const struct call *call, int64_t row) {
    enum { BLOCK = 256 };
    const struct keys *settings = call->node->settings;
    int64_t size = shape_size(call->node->shape),
            period = settings->unit == CHANNELS ? call->node->shape.channels : 1;
    bool backward = call->input_gradient != NULL, add = backward && call->add;
    const float *from = (backward ? call->output_gradient : call->inputs[0]) + row * size;
    float *to = (backward ? call->input_gradient : call->output) + row * size, factors[BLOCK];
    uint64_t key = row_random_key(call, row);
    for (int64_t first = 0, width = call->node->shape.channels; first < width; first += BLOCK) {
        int64_t count = size_min(BLOCK, width - first);
        for (int64_t each = 0; each < count; each++)
            factors[each] =
                random_unit(random_mix(key, (uint64_t)((first + each) % period))) < settings->rate
                    ? 0
                    : (float)(1 / (1 - settings->rate));
        for (int64_t start = first; start < size; start += width)
            for (int64_t each = 0; each < count; each++)
                put_value(to + start + each, from[start + each] * factors[each], add);
    }
}

static const struct stage stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .overwrites = INPUT, .run_row = drop_row},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .overwrites = OUTPUT_GRADIENT,
     .run_row = drop_row},
    {0},
};

const struct operation drop_operation = {ONE_INPUT("drop", attributes, keep_shape, training_stages),
                                         .stage_table = stages, .flags = BY_LINES};
