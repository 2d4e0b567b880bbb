// affine: a scale and a shift for each channel, or their inverse.
#include <string.h>

#include "ops/coefficients.h"

// Two arrays of doubles, for the sums of the gradient, come first.
enum { ZEROS = 4, SCALES, BIASES, COEFFICIENT_COUNT };

struct keys {
    bool weight, bias, inverse, shared;
    int64_t bare_rank;
};

static const char *const not_bare[] = {"no", NULL};

static const struct attribute attributes[] = {
    {SETTING("weight", ATTRIBUTE_FLAG, struct keys, weight), "yes"},
    {SETTING("bias", ATTRIBUTE_FLAG, struct keys, bias), "yes"},
    {SETTING("inverse", ATTRIBUTE_FLAG, struct keys, inverse), "no"},
    {SETTING("shared", ATTRIBUTE_FLAG, struct keys, shared), "no"},
    {SETTING("bare", ATTRIBUTE_INTEGER, struct keys, bare_rank), "no", 0, 4, not_bare},
    {0},
};

static tly_status configure(struct node *node) {
    const struct keys *settings = node->settings;
    if (!settings->weight && !settings->bias)
        return FAIL(TLY_INVALID, "it would change nothing; give it a weight, a bias, or both");
    if (settings->bare_rank == 0 && !settings->shared)
        return FAIL(TLY_INVALID, "bare=0 is one number, so it needs shared=yes");
    if (settings->bare_rank >= 0 && settings->weight && settings->bias)
        return FAIL(TLY_INVALID, "bare= names one tensor, so it needs weight=no or bias=no");
    TRY(keep_shape(node));
    add_scale_and_shift(node);
    int64_t count = settings->shared ? 1 : node->shape.channels;
    node->parameters[0].shape[0] = node->parameters[1].shape[0] = count;
    node->parameter_count = settings->weight + settings->bias;
    struct parameter *first = node->parameters;
    *first = node->parameters[!settings->weight];
    if (settings->bare_rank >= 0) {
        first->suffix = "";
        first->rank = (int)settings->bare_rank;
        for (int axis = 0; axis < first->rank; axis++)
            first->shape[axis] = axis == (first->rank % 2 == 0) ? count : 1;
    }
    return TLY_OK;
}

static struct normalization job_of(const struct call *call) {
    const struct keys *settings = call->node->settings;
    float *zeros = coefficients(call, ZEROS), *scales = coefficients(call, SCALES),
          *bias = coefficients(call, BIASES);
    for (int64_t channel = 0; channel < call->node->shape.channels; channel++) {
        int64_t at = settings->shared ? 0 : channel;
        float weight = settings->weight ? call->parameters[0][at] : 1;
        zeros[channel] = 0;
        scales[channel] = settings->inverse ? 1 / weight : weight;
        bias[channel] = settings->bias ? call->parameters[settings->weight][at] : 0;
    }
    struct normalization job = normalization_of(call, COEFFICIENT_COUNT);
    job.mean = settings->inverse ? bias : zeros;
    job.scale = scales;
    job.shift = settings->inverse ? zeros : bias;
    return job;
}

static void run_forward(const struct call *call) {
    normalization_kernels(call)->apply(call->processor, job_of(call));
}

static void run_input_gradient(const struct call *call) {
    normalization_kernels(call)->fixed_input_gradient(call->processor, job_of(call));
}

static void run_weight_gradient(const struct call *call) {
    const struct keys *settings = call->node->settings;
    struct normalization job = job_of(call);
    job.input = settings->weight ? job.input : job.gradient; // whose products go unused
    job.bf16.input = is_bf16(call, job.input);
    job.sums = memset(call->workspace, 0, 2 * (size_t)job.channels * sizeof(double));
    normalization_kernels(call)->sum_gradient(call->processor, job);
    for (int64_t channel = 0; channel < job.channels; channel++) {
        double scale = job.scale[channel];
        int64_t at = settings->shared ? 0 : channel;
        if (settings->weight)
            call->parameter_gradients[0][at] += (float)(job.sums[job.channels + channel] *
                                                        (settings->inverse ? -scale * scale : 1));
        if (settings->bias)
            call->parameter_gradients[settings->weight][at] +=
                (float)(job.sums[channel] * (settings->inverse ? -scale : 1));
    }
}

static int64_t coefficient_bytes(const struct call *call) {
    return coefficient_workspace(call, COEFFICIENT_COUNT);
}

static int64_t summing_bytes(const struct call *call) {
    return summing_workspace(call, COEFFICIENT_COUNT);
}

#define WEIGHT_STAGE(kept, reason)                                                        \
    {                                                                                     \
        "weight gradient", BACKWARD, OUTPUT_GRADIENT | WEIGHTS | (kept), WEIGHT_GRADIENT, \
            .why = (reason), .run = run_weight_gradient, .workspace = summing_bytes       \
    }

static const struct stage forward = {"forward",          .reads = INPUT | WEIGHTS,
                                     .writes = OUTPUT,   .overwrites = INPUT,
                                     .run = run_forward, .workspace = coefficient_bytes};
static const struct stage weight_gradient =
    WEIGHT_STAGE(INPUT, "needs its input to compute the gradient of its scale");
static const struct stage bias_gradient = WEIGHT_STAGE(0, NULL);
static const struct stage input_gradient = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | WEIGHTS,
    .writes = INPUT_GRADIENT,
    .overwrites = OUTPUT_GRADIENT,
    .run = run_input_gradient,
    .workspace = coefficient_bytes,
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    if (((const struct keys *)node->settings)->weight)
        return LIST_STAGES(stages, &forward, &weight_gradient, &input_gradient);
    return LIST_STAGES(stages, &forward, &bias_gradient, &identity_gradient);
}

const struct operation affine_operation = {ONE_INPUT("affine", attributes, configure, list),
                                           .flags = BY_LINES | TAKES_BF16};
