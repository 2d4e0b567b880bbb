// batchnorm, with the add and the activation that may be fused into it. Rows add to sums, one step
// turns those into the whole batch's statistics, and rows apply them; and the same backward.
#include <math.h>
#include <string.h>

#include "ops/coefficients.h"

enum { FORMULA_PYTORCH, FORMULA_DARKNET, FORMULA_DARKNET_V4 };
enum { WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, PARAMETER_COUNT };
// Each is an array over the channels.
enum { BATCH_MEAN = NORM_MEAN, STATISTIC_COUNT = 2 }; // the variance comes last
enum { SCALE, GRADIENT_MEAN, GRADIENT_TILT, COEFFICIENT_COUNT };

struct keys {
    double epsilon, momentum;
    int formula, affine;
};

enum { AFFINE_LEARNS, AFFINE_FIXED, AFFINE_NONE };
static const char *const affine_words[] = {"yes", "fixed", "no", NULL};

static const char *const formula_words[] = {"pytorch", "darknet", "darknet-v4", NULL};

static const struct attribute attributes[] = {
    {SETTING("eps", ATTRIBUTE_NUMBER, struct keys, epsilon), "", 1e-30, 1e6},
    {SETTING("momentum", ATTRIBUTE_NUMBER, struct keys, momentum), "0.1", 0, 1},
    {SETTING("formula", ATTRIBUTE_CHOICE, struct keys, formula), "pytorch", .words = formula_words},
    {SETTING("affine", ATTRIBUTE_CHOICE, struct keys, affine), "yes", .words = affine_words},
    {0},
};

static tly_status configure(struct node *node) {
    if (node->one_row)
        return FAIL(TLY_INVALID, "batchnorm cannot follow a bag, which leaves one row to take "
                                 "statistics over; move it before the bag");
    TRY(keep_shape(node));
    int64_t channels = node->shape.channels;
    struct parameter *parameters = node->parameters;
    add_scale_and_shift(node);
    parameters[RUNNING_MEAN] = (struct parameter){"running_mean", 1, {channels}, .statistic = true};
    parameters[RUNNING_VARIANCE] =
        (struct parameter){"running_var", 1, {channels}, .centre = 1, .statistic = true};
    parameters[RUNNING_MEAN].retained = parameters[RUNNING_VARIANCE].retained =
        (float)(1 - ((const struct keys *)node->settings)->momentum);
    // A scale and a shift that do not learn are held like statistics that no batch moves.
    int affine = ((const struct keys *)node->settings)->affine;
    for (int index = WEIGHT; affine != AFFINE_LEARNS && index <= BIAS; index++) {
        parameters[index].statistic = true;
        parameters[index].retained = 1;
        parameters[index].implied = affine == AFFINE_NONE;
    }
    node->parameter_count = PARAMETER_COUNT;
    node->extras.sum_count = size_multiply(channels, 2);
    node->extras.statistic_count = size_multiply(channels, STATISTIC_COUNT);
    return TLY_OK;
}

// ---- Arithmetic per channel ----

static bool is_darknet(const struct node *node) {
    return ((const struct keys *)node->settings)->formula == FORMULA_DARKNET;
}

static double values_per_channel(const struct call *call) {
    return (double)(call->batch_rows * call->band.whole->shape.height * call->node->shape.width);
}

// What the batch's squared deviations are divided by.
static double variance_divisor(const struct call *call) {
    bool unbiased = ((const struct keys *)call->node->settings)->formula != FORMULA_PYTORCH;
    return fmax(values_per_channel(call) - unbiased, 1);
}

// The batch's if the stage reads them, or else the running ones.
static const float *means(const struct call *call) {
    return call->statistics ? call->statistics : call->parameters[RUNNING_MEAN];
}

static float *variances(const struct call *call) {
    const struct node *node = call->node;
    return call->statistics ? call->statistics + node->extras.statistic_count - node->shape.channels
                            : call->parameters[RUNNING_VARIANCE];
}

// What a centred value is divided by.
static double deviation(const struct node *node, double variance) {
    double epsilon = ((const struct keys *)node->settings)->epsilon;
    if (is_darknet(node))
        return sqrt(variance) + (epsilon > 0 ? epsilon : 1e-6);
    return sqrt(variance + (epsilon > 0 ? epsilon : 1e-5));
}

// Twice the derivative of log(deviation) by the variance.
static double deviation_growth(const struct node *node, double variance) {
    double divisor = deviation(node, variance);
    double root = is_darknet(node) ? sqrt(variance) : divisor;
    return root == 0 ? 0 : 1 / (root * divisor);
}

static void find_scales(const struct call *call, const float *variances, float *scales) {
    for (int64_t channel = 0; channel < call->node->shape.channels; channel++)
        scales[channel] =
            (float)(call->parameters[WEIGHT][channel] / deviation(call->node, variances[channel]));
}

static void write_norm(const struct call *call, const float *variances) {
    int64_t channels = call->node->shape.channels;
    find_scales(call, variances, call->statistics + NORM_SCALE * channels);
    memcpy(call->statistics + NORM_SHIFT * channels, call->parameters[BIAS],
           (size_t)channels * sizeof(float));
}

static void run_running_for_reader(const struct call *call) {
    memcpy(call->statistics, call->parameters[RUNNING_MEAN],
           (size_t)call->node->shape.channels * sizeof(float));
    write_norm(call, call->parameters[RUNNING_VARIANCE]);
}

static void run_statistics(const struct call *call) {
    int64_t channels = call->node->shape.channels;
    double count = values_per_channel(call);
    for (int64_t channel = 0; channel < channels; channel++) {
        double mean = call->sums[channel] / count;
        double squares = call->sums[channels + channel] - mean * call->sums[channel];
        call->statistics[BATCH_MEAN * channels + channel] = (float)mean;
        variances(call)[channel] = squares < 0 ? 0 : (float)(squares / variance_divisor(call));
    }
    if (call->fusion->inlined)
        write_norm(call, variances(call));
}

static void run_commit(const struct call *call) {
    double momentum = ((const struct keys *)call->node->settings)->momentum;
    double count = values_per_channel(call);
    for (int64_t channel = 0; channel < call->node->shape.channels; channel++) {
        float *mean = &call->parameters[RUNNING_MEAN][channel];
        float *variance = &call->parameters[RUNNING_VARIANCE][channel];
        *mean = (float)((1 - momentum) * *mean + momentum * means(call)[channel]);
        if (count > 1) { // one value says nothing of the spread
            double unbiased = variances(call)[channel] * variance_divisor(call) / (count - 1);
            *variance = (float)((1 - momentum) * *variance + momentum * unbiased);
        }
    }
}

static void run_weight_gradient(const struct call *call) {
    int64_t channels = call->node->shape.channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        call->parameter_gradients[WEIGHT][channel] +=
            (float)(call->gradient_sums[channels + channel] /
                    deviation(call->node, variances(call)[channel]));
        call->parameter_gradients[BIAS][channel] += (float)call->gradient_sums[channel];
    }
}

// ---- Loops over rows ----

static int64_t coefficient_bytes(const struct call *call) {
    return coefficient_workspace(call, COEFFICIENT_COUNT);
}

static int64_t summing_bytes(const struct call *call) {
    return summing_workspace(call, COEFFICIENT_COUNT);
}

static struct normalization reading_job(const struct call *call, struct view_part *parts) {
    struct normalization job = normalization_of(call, COEFFICIENT_COUNT);
    job.view = view_of(call, parts);
    return job;
}

static struct normalization normalizing_job(const struct call *call, struct view_part *parts) {
    float *scale = coefficients(call, SCALE);
    find_scales(call, variances(call), scale);
    struct normalization job = reading_job(call, parts);
    job.mean = means(call);
    job.scale = scale;
    job.shift = call->parameters[BIAS];
    if (!call->inner_gradient)
        job.activation = call->fusion->activation;
    return job;
}

static void run_sum(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    struct normalization job = reading_job(call, parts);
    job.sums = call->sums;
    normalization_kernels(call)->sum(call->processor, job);
}

static void run_apply(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    struct normalization job = normalizing_job(call, parts);
    job.residual = call->fusion->adds ? call->inputs[1] : NULL;
    normalization_kernels(call)->apply(call->processor, job);
}

static void run_sum_gradient(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    struct normalization job = normalizing_job(call, parts);
    job.sums = call->gradient_sums;
    normalization_kernels(call)->sum_gradient(call->processor, job);
}

static void run_activation_gradient(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    struct normalization job = normalizing_job(call, parts);
    job.activation = call->fusion->activation;
    job.gradient = call->output_gradient;
    job.result = call->inner_gradient;
    job.bf16.result = call->bf16.output;
    job.add = call->add;
    job.sums = call->gradient_sums;
    normalization_kernels(call)->sum_gradient(call->processor, job);
}

static void run_input_gradient(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    struct normalization job = normalizing_job(call, parts);
    float *mean = coefficients(call, GRADIENT_MEAN), *tilt = coefficients(call, GRADIENT_TILT);
    double count = values_per_channel(call), divisor = variance_divisor(call);
    for (int64_t channel = 0; channel < job.channels; channel++) {
        mean[channel] = (float)(call->gradient_sums[channel] / count);
        tilt[channel] = (float)(call->gradient_sums[job.channels + channel] *
                                deviation_growth(call->node, variances(call)[channel]) / divisor);
    }
    job.gradient_mean = mean;
    job.gradient_tilt = tilt;
    run_normalized_gradient(call, job);
}

static void run_fixed_input_gradient(const struct call *call) {
    struct view_part parts[MOST_VIEW_ARRAYS];
    normalization_kernels(call)->fixed_input_gradient(call->processor,
                                                      normalizing_job(call, parts));
}

// ---- Stages ----

#define APPLY_STAGE(statistics)                                                                    \
    {                                                                                              \
        "forward", .reads = INPUT | WEIGHTS | (statistics), .writes = OUTPUT, .overwrites = INPUT, \
                   .run = run_apply, .workspace = coefficient_bytes                                \
    }

static const struct stage sum = {"sums", .reads = FIRST_INPUT, .writes = SUMS, .run = run_sum,
                                 .workspace = summing_bytes};
static const struct stage statistics = {"statistics", WHOLE, SUMS, STATISTICS,
                                        .run = run_statistics};
static const struct stage statistics_for_reader = {"statistics", WHOLE, SUMS | WEIGHTS, STATISTICS,
                                                   .run = run_statistics};
static const struct stage running_for_reader = {"statistics", WHOLE | EARLY | LASTING, WEIGHTS,
                                                STATISTICS, .run = run_running_for_reader};
static const struct stage apply_batch = APPLY_STAGE(STATISTICS);
static const struct stage apply_running = APPLY_STAGE(0);
static const struct stage commit = {"running statistics", WHOLE | COMMIT, STATISTICS, WEIGHTS,
                                    .run = run_commit};
static const struct stage weight_gradient = {
    .action = "weight gradient",
    .flags = BACKWARD | WHOLE,
    .reads = GRADIENT_SUMS | STATISTICS,
    .writes = WEIGHT_GRADIENT,
    .parameters = 1 << WEIGHT | 1 << BIAS,
    .why = "needs the batch's variance to compute the gradient of its scale",
    .run = run_weight_gradient,
};

struct backward_stages {
    struct stage sum, input, fixed_input, residual;
};

#define BACKWARD_STAGES(gradient)                                                                 \
    {                                                                                             \
        .sum = {"gradient sums",                                                                  \
                BACKWARD,                                                                         \
                (gradient) | FIRST_INPUT | WEIGHTS | STATISTICS,                                  \
                GRADIENT_SUMS,                                                                    \
                .why = "needs its input and the batch's statistics to compute the gradient of "   \
                       "its scale",                                                               \
                .run = run_sum_gradient,                                                          \
                .workspace = summing_bytes},                                                      \
        .input = {"input gradient",                                                               \
                  BACKWARD,                                                                       \
                  (gradient) | FIRST_INPUT | WEIGHTS | STATISTICS | GRADIENT_SUMS,                \
                  INPUT_GRADIENT,                                                                 \
                  .overwrites = (gradient) | FIRST_INPUT,                                         \
                  .why = "needs its input and the batch's statistics, because every value moved " \
                         "the mean and the variance",                                             \
                  .run = run_input_gradient,                                                      \
                  .workspace = coefficient_bytes},                                                \
        .fixed_input = {"input gradient",                                                         \
                        BACKWARD,                                                                 \
                        (gradient) | WEIGHTS,                                                     \
                        INPUT_GRADIENT,                                                           \
                        .overwrites = (gradient),                                                 \
                        .run = run_fixed_input_gradient,                                          \
                        .workspace = coefficient_bytes},                                          \
        .residual = {                                                                             \
            "residual gradient",      BACKWARD,         (gradient),          INPUT_GRADIENT,      \
            .overwrites = (gradient), .input_index = 1, .run = copy_gradient},                    \
    }

static const struct backward_stages from_output = BACKWARD_STAGES(OUTPUT_GRADIENT);
static const struct backward_stages from_inner = BACKWARD_STAGES(INNER_GRADIENT);

static const struct stage activation_gradient = {
    .action = "activation gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | FIRST_INPUT | WEIGHTS | STATISTICS,
    .writes = INNER_GRADIENT,
    .overwrites = OUTPUT_GRADIENT,
    .may_write = GRADIENT_SUMS,
    .why = "needs its input to find the slope of the activation fused into it",
    .run = run_activation_gradient,
    .workspace = summing_bytes,
};

static const struct stage fixed_through_activation = {
    .action = "input gradient",
    .flags = BACKWARD,
    .reads = OUTPUT_GRADIENT | FIRST_INPUT | WEIGHTS,
    .writes = INPUT_GRADIENT,
    .overwrites = OUTPUT_GRADIENT | FIRST_INPUT,
    .why = "needs its input to find the slope of the activation fused into it",
    .run = run_fixed_input_gradient,
    .workspace = coefficient_bytes,
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    bool learns = situation.training && !node->frozen;
    bool inlined = situation.fusion.inlined;
    int count = learns ? LIST_STAGES(stages, &sum, inlined ? &statistics_for_reader : &statistics,
                                     &apply_batch, &commit)
                : inlined ? LIST_STAGES(stages, &running_for_reader, &apply_running)
                          : LIST_STAGES(stages, &apply_running);
    if (!situation.needs_backward)
        return count;

    struct activation activation = situation.fusion.activation;
    if (!learns && activation_needs_input(activation))
        return LIST_STAGES(stages, &apply_running, &fixed_through_activation);

    // The input is kept anyway while it learns, and without an add it gives the activation's slope.
    // A slope that takes many steps is applied once, and the others in both passes.
    const struct backward_stages *backward = &from_output;
    if (activation.kind && (situation.fusion.adds || !learns)) {
        stages[count++] = fused_activation_gradient(activation);
        backward = &from_inner;
    } else if (activation_needs_input(activation)) {
        stages[count++] = &activation_gradient;
        backward = &from_inner;
    }
    if (learns)
        stages[count++] = &backward->sum;
    stages[count++] = learns ? &backward->input : &backward->fixed_input;
    if (situation.fusion.adds)
        stages[count++] = &backward->residual;
    if (learns && !node->parameters[WEIGHT].statistic)
        stages[count++] = &weight_gradient;
    return count;
}

// A frozen one's backward step may need its output. In training the variances follow the reader's
// arrays.
static struct inlining inlining(const struct node *node, bool training) {
    return (struct inlining){training && node->frozen ? NOT_INLINED : INLINE_BATCH_NORM,
                             .statistic_count =
                                 size_multiply(node->shape.channels, NORM_ARRAYS + training)};
}

const struct operation batchnorm_operation = {
    .kind = "batchnorm",
    .flags = BY_LINES | TAKES_BF16 | TAKES_ADD | TAKES_ACTIVATION | REPEATS_FORWARD |
             IS_BATCH_NORM | TAKES_CONCAT,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = list,
    .inlining = inlining,
};
