// Augmentation that changes a picture's values, and `standardize`. Each image draws from its own
// key, so a replay and the backward pass repeat the draw without storing it.
#include <math.h>

#include "base/random.h"
#include "kernels/picture.h"
#include "kernels/scalar.h"
#include "ops/stages.h"

struct keys {
    double amount;
};

// One row of a call: from the input to the output, or from gradient to gradient.
struct row_arrays {
    bool backward, add;
    struct picture picture; // the output's
    const float *source;
    float *target;
};

static struct row_arrays arrays_of(const struct call *call, int64_t row) {
    int64_t input = row * shape_size(call->node->input_shapes[0]);
    int64_t output = row * shape_size(call->node->shape);
    struct picture picture = picture_of(call->node->shape);
    if (call->input_gradient)
        return (struct row_arrays){true, call->add, picture, call->output_gradient + output,
                                   call->input_gradient + input};
    return (struct row_arrays){false, false, picture, call->inputs[0] + input,
                               call->output + output};
}

// Uniform in [-amount, amount).
static double draw_amount(const struct call *call, int64_t row) {
    double amount = ((const struct keys *)call->node->settings)->amount;
    return (2 * random_unit(row_random_key(call, row)) - 1) * amount;
}

static void brighten_row(const struct call *call, int64_t row) {
    struct row_arrays arrays = arrays_of(call, row);
    picture_brighten(arrays.picture, (float)draw_amount(call, row), arrays.source, arrays.target);
}

// Of the whole picture, though a call may have only a band of it.
static double pixel_count(const struct call *call) {
    return (double)(call->band.whole->shape.height * call->node->shape.width);
}

static double *row_sums(const struct call *call, double *sums, int64_t row) {
    return sums + row * call->node->extras.row_sum_count;
}

// ---- Contrast scales each value's distance from its channel's mean. That linear map is symmetric,
// so the gradient goes through the same code.

static void sum_channels_row(const struct call *call, int64_t row) {
    int64_t channels = call->node->shape.channels, size = shape_size(call->node->shape);
    const float *values =
        (call->output_gradient ? call->output_gradient : call->inputs[0]) + row * size;
    double *sums = row_sums_to_add_to(
        call, call->output_gradient ? call->row_gradient_sums : call->row_sums, row);
    for (int64_t at = 0; at < size; at += channels)
        for (int64_t channel = 0; channel < channels; channel++)
            sums[channel] += values[at + channel];
}

// Bands overlap, and their gradients are summed. So a term that is the same for the whole picture
// is added only by the band that owns the line.
static bool is_own(const struct call *call, int64_t at) {
    int64_t line = at / (call->node->shape.width * call->node->shape.channels);
    return !call->input_gradient || (line >= call->band.own.first && line < call->band.own.end);
}

static void contrast_row(const struct call *call, int64_t row) {
    struct row_arrays arrays = arrays_of(call, row);
    const double *sums =
        row_sums(call, arrays.backward ? call->row_gradient_sums : call->row_sums, row);
    double factor = 1 + draw_amount(call, row);
    for (int64_t channel = 0; channel < arrays.picture.channels; channel++) {
        double mean = sums[channel] / pixel_count(call);
        for (int64_t at = channel; at < shape_size(call->node->shape);
             at += arrays.picture.channels)
            put_value(arrays.target + at,
                      arrays.source[at] * factor + (is_own(call, at) ? mean * (1 - factor) : 0),
                      arrays.add);
    }
}

// ---- Standardizing: (x - mean) / max(deviation, 1 / sqrt(values)), over the whole picture

// The values, or their gradients; and those times the values.
static void sum_moments_row(const struct call *call, int64_t row) {
    int64_t size = shape_size(call->node->shape);
    const float *inputs = call->inputs[0] + row * size,
                *values = call->output_gradient ? call->output_gradient + row * size : inputs;
    double *sums = row_sums_to_add_to(
        call, call->output_gradient ? call->row_gradient_sums : call->row_sums, row);
    for (int64_t at = 0; at < size; at++)
        sums[0] += values[at], sums[1] += (double)values[at] * inputs[at];
}

static void standardize_row(const struct call *call, int64_t row) {
    struct row_arrays arrays = arrays_of(call, row);
    const float *inputs = call->inputs[0] + row * shape_size(call->node->shape);
    const double *sums = row_sums(call, call->row_sums, row);
    double count = pixel_count(call) * (double)arrays.picture.channels, mean = sums[0] / count;
    double squares = sums[1] - mean * sums[0], scale = sqrt(count / fmax(squares, 1)), shift = mean,
           tilt = 0;
    if (arrays.backward) {
        sums = row_sums(call, call->row_gradient_sums, row);
        shift = sums[0] / count;
        tilt = squares < 1 ? 0 : (sums[1] - mean * sums[0]) / squares;
    }
    for (int64_t at = 0; at < shape_size(call->node->shape); at++)
        put_value(arrays.target + at,
                  scale * (arrays.source[at] -
                           (is_own(call, at) ? shift + tilt * (inputs[at] - mean) : 0)),
                  arrays.add);
}

// ---- Stages

static int list_brightness(const struct node *node, struct situation situation,
                           const struct stage **stages) {
    (void)node;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .overwrites = INPUT, .run_row = brighten_row};
    return situation.training ? LIST_STAGES(stages, &forward, &identity_gradient)
                              : LIST_STAGES(stages, &identity_forward);
}

static const struct stage contrast_stages[] = {
    {"sums", 0, INPUT, ROW_SUMS, .run_row = sum_channels_row},
    {"forward", 0, INPUT | ROW_SUMS, OUTPUT, .overwrites = INPUT, .run_row = contrast_row},
    {"gradient sums", BACKWARD, OUTPUT_GRADIENT, ROW_GRADIENT_SUMS, .run_row = sum_channels_row},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | ROW_GRADIENT_SUMS, INPUT_GRADIENT,
     .overwrites = OUTPUT_GRADIENT, .run_row = contrast_row},
    {0},
};

static const char why[] =
    "needs its input, because every value moved the image's mean and deviation";
static const struct stage standardize_stages[] = {
    {"sums", 0, INPUT, ROW_SUMS, .run_row = sum_moments_row},
    {"forward", 0, INPUT | ROW_SUMS, OUTPUT, .overwrites = INPUT, .run_row = standardize_row},
    {"gradient sums", BACKWARD, OUTPUT_GRADIENT | INPUT, ROW_GRADIENT_SUMS, .why = why,
     .run_row = sum_moments_row},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | INPUT | ROW_SUMS | ROW_GRADIENT_SUMS,
     INPUT_GRADIENT, .overwrites = OUTPUT_GRADIENT | INPUT, .why = why, .run_row = standardize_row},
    {0},
};

static tly_status configure_contrast(struct node *node) {
    node->extras.row_sum_count = node->input_shapes[0].channels;
    return keep_shape(node);
}

static tly_status configure_standardize(struct node *node) {
    node->extras.row_sum_count = 2;
    return keep_shape(node);
}

static const struct attribute brightness_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct keys, amount), "0.2", 0, 1e6, .bare = true},
    {0},
};

static const struct attribute contrast_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct keys, amount), "0.2", 0, 1, .bare = true},
    {0},
};

const struct operation random_brightness_operation = {
    ONE_INPUT("random_brightness", brightness_attributes, keep_shape, list_brightness),
    .flags = BY_LINES};
const struct operation random_contrast_operation = {
    ONE_INPUT("random_contrast", contrast_attributes, configure_contrast, training_stages),
    .stage_table = contrast_stages, .flags = BY_LINES};
const struct operation standardize_operation = {
    ONE_INPUT("standardize", NULL, configure_standardize, table_stages),
    .stage_table = standardize_stages, .flags = BY_LINES};
