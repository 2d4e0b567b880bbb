// groupnorm GROUPS, with an activation that may be fused into it. Each image's pixels add to its
// sums, from which its coefficients follow, and batch norm's kernels apply them; and the same
// backward.
#include <inttypes.h>
#include <math.h>

#include "ops/coefficients.h"

enum { WEIGHT, BIAS };
enum { MEAN, SCALE, SHIFT, GRADIENT_MEAN, GRADIENT_TILT, COEFFICIENT_COUNT };

struct keys {
    int64_t groups;
    double epsilon;
    bool affine;
};

static const struct attribute attributes[] = {
    {SETTING("groups", ATTRIBUTE_INTEGER, struct keys, groups), NULL, 1, LARGEST_EXTENT,
     .bare = true},
    {SETTING("eps", ATTRIBUTE_NUMBER, struct keys, epsilon), "1e-5", 1e-30, 1e6},
    {SETTING("affine", ATTRIBUTE_FLAG, struct keys, affine), "yes"},
    {0},
};

static tly_status configure(struct node *node) {
    const struct keys *settings = node->settings;
    TRY(keep_shape(node));
    if (node->shape.channels % settings->groups != 0)
        return FAIL(TLY_INVALID, "its %" PRId64 " groups must divide its %" PRId64 " channels",
                    settings->groups, node->shape.channels);
    if (settings->affine)
        add_scale_and_shift(node);
    node->extras.row_sum_count = size_multiply(node->shape.channels, 2);
    return TLY_OK;
}

// ---- Arithmetic per group ----

struct channel_group {
    struct span channels;
    double count, mean, deviation;
};

// Moves on to an image's next group, from one of all zeros.
static bool next_group(const struct call *call, int64_t row, struct channel_group *group) {
    const struct keys *settings = call->node->settings;
    struct shape shape = call->node->shape;
    if (group->channels.end == shape.channels)
        return false;
    int64_t size = shape.channels / settings->groups;
    group->channels = (struct span){group->channels.end, group->channels.end + size};
    const double *sums = call->row_sums + 2 * row * shape.channels;
    double plain = 0, squares = 0;
    for (int64_t channel = group->channels.first; channel < group->channels.end; channel++) {
        plain += sums[channel];
        squares += sums[shape.channels + channel];
    }
    group->count = (double)(call->band.whole->shape.height * shape.width * size);
    group->mean = plain / group->count;
    double variance = squares / group->count - group->mean * group->mean;
    group->deviation = sqrt((variance < 0 ? 0 : variance) + settings->epsilon);
    return true;
}

// The gradient's kernel multiplies all its terms by the weight, so those that do not depend on it
// are divided by it first. A weight this near 0 computes the same as 0 does.
static double weight_of(const struct call *call, int64_t channel) {
    double weight = call->node->parameter_count ? call->parameters[WEIGHT][channel] : 1;
    return fabs(weight) < 1e-18 ? 1e-18 : weight;
}

static struct normalization image_job(const struct call *call, int64_t row) {
    int64_t pixels = call->node->shape.height * call->node->shape.width;
    struct normalization job = normalization_of(call, COEFFICIENT_COUNT);
    job.pixels = (struct span){row * pixels, (row + 1) * pixels};
    return job;
}

static struct normalization normalizing_job(const struct call *call, int64_t row) {
    float *mean = coefficients(call, MEAN), *scale = coefficients(call, SCALE),
          *shift = coefficients(call, SHIFT);
    for (struct channel_group group = {0}; next_group(call, row, &group);) {
        for (int64_t channel = group.channels.first; channel < group.channels.end; channel++) {
            mean[channel] = (float)group.mean;
            scale[channel] = (float)(weight_of(call, channel) / group.deviation);
            shift[channel] = call->node->parameter_count ? call->parameters[BIAS][channel] : 0;
        }
    }
    struct normalization job = image_job(call, row);
    job.mean = mean;
    job.scale = scale;
    job.shift = shift;
    job.activation = call->fusion->activation;
    return job;
}

// ---- Loops over rows ----

static void run_sum(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++) {
        struct normalization job = image_job(call, row);
        job.sums = row_sums_to_add_to(call, call->row_sums, row);
        normalization_kernels(call)->sum(call->processor, job);
    }
}

static void run_apply(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++)
        normalization_kernels(call)->apply(call->processor, normalizing_job(call, row));
}

static void run_sum_gradient(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++) {
        struct normalization job = normalizing_job(call, row);
        job.sums = row_sums_to_add_to(call, call->row_gradient_sums, row);
        normalization_kernels(call)->sum_gradient(call->processor, job);
    }
}

static void run_weight_gradient(const struct call *call) {
    int64_t channels = call->node->shape.channels;
    for (int64_t row = 0; row < call->rows; row++) {
        const double *sums = call->row_gradient_sums + 2 * row * channels;
        for (struct channel_group group = {0}; next_group(call, row, &group);) {
            for (int64_t channel = group.channels.first; channel < group.channels.end; channel++) {
                call->parameter_gradients[WEIGHT][channel] +=
                    (float)(sums[channels + channel] / group.deviation);
                call->parameter_gradients[BIAS][channel] += (float)sums[channel];
            }
        }
    }
}

static void find_gradient_terms(const struct call *call, int64_t row, struct channel_group group) {
    int64_t channels = call->node->shape.channels;
    const double *sums = call->row_gradient_sums + 2 * row * channels;
    double mean = 0, tilt = 0;
    for (int64_t channel = group.channels.first; channel < group.channels.end; channel++) {
        mean += weight_of(call, channel) * sums[channel] / group.count;
        tilt += weight_of(call, channel) * sums[channels + channel] / group.count;
    }
    tilt /= group.deviation * group.deviation;
    for (int64_t channel = group.channels.first; channel < group.channels.end; channel++) {
        coefficients(call, GRADIENT_MEAN)[channel] = (float)(mean / weight_of(call, channel));
        coefficients(call, GRADIENT_TILT)[channel] = (float)(tilt / weight_of(call, channel));
    }
}

static void run_input_gradient(const struct call *call) {
    for (int64_t row = 0; row < call->rows; row++) {
        struct normalization job = normalizing_job(call, row);
        for (struct channel_group group = {0}; next_group(call, row, &group);)
            find_gradient_terms(call, row, group);
        job.gradient_mean = coefficients(call, GRADIENT_MEAN);
        job.gradient_tilt = coefficients(call, GRADIENT_TILT);
        run_normalized_gradient(call, job);
    }
}

// ---- Stages ----

static int64_t workspace(const struct call *call) {
    return summing_workspace(call, COEFFICIENT_COUNT);
}

static const struct stage sum = {"sums", .reads = INPUT, .writes = ROW_SUMS, .run = run_sum,
                                 .workspace = workspace};
static const struct stage apply = {"forward",        .reads = INPUT | ROW_SUMS | WEIGHTS,
                                   .writes = OUTPUT, .overwrites = INPUT,
                                   .run = run_apply, .workspace = workspace};

static const struct stage sum_gradient = {
    .action = "gradient sums",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | INPUT | ROW_SUMS | WEIGHTS,
    .writes = ROW_GRADIENT_SUMS,
    .why = "needs its input and each image's sums to see how the gradient moves their statistics",
    .run = run_sum_gradient,
    .workspace = workspace,
};

static const struct stage weight_gradient = {
    .action = "weight gradient",
    .flags = BACKWARD,
    .reads = ROW_GRADIENT_SUMS | ROW_SUMS,
    .writes = WEIGHT_GRADIENT,
    .why = "needs each image's variances to compute the gradient of its scale",
    .run = run_weight_gradient,
};

static const struct stage input_gradient = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | INPUT | ROW_SUMS | ROW_GRADIENT_SUMS | WEIGHTS,
    .writes = INPUT_GRADIENT,
    .overwrites = OUTPUT_GRADIENT | INPUT,
    .why = "needs its input and each image's sums, because every value moved its group's mean and "
           "variance",
    .run = run_input_gradient,
    .workspace = workspace,
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    if (node->parameter_count == 0)
        return LIST_STAGES(stages, &sum, &apply, &sum_gradient, &input_gradient);
    return LIST_STAGES(stages, &sum, &apply, &sum_gradient, &weight_gradient, &input_gradient);
}

const struct operation groupnorm_operation = {
    .kind = "groupnorm",
    .flags = BY_LINES | TAKES_BF16 | TAKES_ACTIVATION | REPEATS_FORWARD,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = list,
};
