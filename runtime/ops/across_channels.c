// lrn and channel_pool, which combine the channels of each pixel and have no weights.
#include <math.h>
#include <string.h>

#include "kernels/scalar.h"
#include "kernels/softmax.h"
#include "ops/stages.h"

enum { POOL_MEAN, POOL_MAX };

struct keys {
    int64_t size;
    double alpha, beta, bias;
    int pool;
};

// ---- lrn: x / (k + alpha * the mean square of the `size` channels around it) ^ beta ----

static struct span neighbours(const struct call *call, int64_t channel) {
    int64_t size = ((const struct keys *)call->node->settings)->size;
    return (struct span){size_max(channel - (size - 1) / 2, 0),
                         size_min(channel + size / 2 + 1, call->node->shape.channels)};
}

static float lrn_base(const struct call *call, const float *input, int64_t channel) {
    const struct keys *settings = call->node->settings;
    double squares = 0;
    for (struct span near = neighbours(call, channel); near.first < near.end; near.first++)
        squares += (double)input[near.first] * input[near.first];
    return (float)(settings->bias + settings->alpha / (double)settings->size * squares);
}

static void lrn_pixel(const struct call *call, int64_t pixel) {
    float beta = (float)((const struct keys *)call->node->settings)->beta;
    int64_t channels = call->node->shape.channels;
    const float *input = call->inputs[0] + pixel * channels;
    for (int64_t channel = 0; channel < channels; channel++)
        call->output[pixel * channels + channel] =
            input[channel] * powf(lrn_base(call, input, channel), -beta);
}

static void lrn_gradient_pixel(const struct call *call, int64_t pixel) {
    const struct keys *settings = call->node->settings;
    float growth = (float)(2 * settings->alpha * settings->beta / (double)settings->size);
    int64_t channels = call->node->shape.channels;
    const float *input = call->inputs[0] + pixel * channels;
    float *target = call->input_gradient + pixel * channels;
    if (!call->add)
        memset(target, 0, (size_t)channels * sizeof *target);
    for (int64_t channel = 0; channel < channels; channel++) {
        float base = lrn_base(call, input, channel);
        float gradient =
            call->output_gradient[pixel * channels + channel] * powf(base, (float)-settings->beta);
        target[channel] += gradient;
        gradient *= growth * input[channel] / base;
        for (struct span near = neighbours(call, channel); near.first < near.end; near.first++)
            target[near.first] -= gradient * input[near.first];
    }
}

static void run_lrn(const struct call *call) {
    for_each_pixel(call, call->input_gradient ? lrn_gradient_pixel : lrn_pixel);
}

static const struct stage lrn_stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .run = run_lrn},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | INPUT, INPUT_GRADIENT,
     .why = "needs its input, because every value damped its neighbours", .run = run_lrn},
    {0},
};

static const struct attribute lrn_attributes[] = {
    {SETTING("size", ATTRIBUTE_INTEGER, struct keys, size), "5", 1, 4096},
    {SETTING("alpha", ATTRIBUTE_NUMBER, struct keys, alpha), "1e-4", 0, 1e6},
    {SETTING("beta", ATTRIBUTE_NUMBER, struct keys, beta), "0.75", 0, 1e6},
    {SETTING("k", ATTRIBUTE_NUMBER, struct keys, bias), "1", 1e-30, 1e6},
    {0},
};

const struct operation lrn_operation = {ONE_INPUT("lrn", lrn_attributes, keep_shape, table_stages),
                                        .stage_table = lrn_stages, .flags = BY_LINES};

// ---- channel_pool ----

static bool takes_max(const struct node *node) {
    return ((const struct keys *)node->settings)->pool == POOL_MAX;
}

static tly_status configure_pool(struct node *node) {
    if (takes_max(node) && node->input_shapes[0].channels > INT32_MAX)
        return FAIL(TLY_INVALID, "it chooses among at most %d channels", INT32_MAX);
    TRY(keep_shape(node));
    node->shape.channels = 1;
    if (takes_max(node))
        node->extras = (struct extras){size_multiply(shape_size(node->shape), sizeof(int32_t)),
                                       "winners", .saved_type = TLY_I32};
    return TLY_OK;
}

static void pool_pixel(const struct call *call, int64_t pixel) {
    int64_t channels = call->node->input_shapes[0].channels;
    const float *input = call->inputs[0] + pixel * channels;
    if (takes_max(call->node)) {
        int64_t winner = scores_argmax(&(struct score_row){1, channels, {0, channels}, 1}, input);
        call->output[pixel] = input[winner];
        if (call->saved)
            ((int32_t *)call->saved)[pixel] = (int32_t)winner;
        return;
    }
    double total = 0;
    for (int64_t channel = 0; channel < channels; channel++)
        total += input[channel];
    call->output[pixel] = (float)(total / (double)channels);
}

static void pool_gradient_pixel(const struct call *call, int64_t pixel) {
    int64_t channels = call->node->input_shapes[0].channels;
    const int32_t *winners = call->saved;
    float gradient = call->output_gradient[pixel] / (winners ? 1 : (float)channels);
    for (int64_t channel = 0; channel < channels; channel++)
        put_value(call->input_gradient + pixel * channels + channel,
                  !winners || winners[pixel] == channel ? gradient : 0, call->add);
}

static void run_pool(const struct call *call) {
    for_each_pixel(call, call->input_gradient ? pool_gradient_pixel : pool_pixel);
}

static int list_pool(const struct node *node, struct situation situation,
                     const struct stage **stages) {
    static const struct stage plain[] = {
        {"forward", .reads = INPUT, .writes = OUTPUT, .run = run_pool},
        {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = run_pool},
    };
    static const struct stage by_winners[] = {
        {"forward", .reads = INPUT, .writes = OUTPUT | SAVED, .run = run_pool},
        {"input gradient", BACKWARD, OUTPUT_GRADIENT | SAVED, INPUT_GRADIENT,
         .why = "needs each pixel's winner to send the gradient back to it", .run = run_pool},
    };
    const struct stage *pair = takes_max(node) && situation.needs_backward ? by_winners : plain;
    return LIST_STAGES(stages, &pair[0], &pair[1]);
}

static const char *const pool_words[] = {"mean", "max", NULL};
static const struct attribute pool_attributes[] = {
    {SETTING("kind", ATTRIBUTE_CHOICE, struct keys, pool), .words = pool_words, .bare = true},
    {0},
};

const struct operation channel_pool_operation = {
    ONE_INPUT("channel_pool", pool_attributes, configure_pool, list_pool), .flags = BY_LINES};
