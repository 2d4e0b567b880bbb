// Turns each pass into correlations, and picks the method that does them.
#include "kernels/convolution.h"

#include <math.h>
#include <stddef.h>

#include "kernels/correlation.h"
#include "kernels/methods.h"

// Larger shapes are left to im2col, whose blocks have a fixed size. No method's arithmetic can then
// overflow, and the cost of more images is found by scaling.
enum { LONGEST_FAST_SIDE = 1 << 20, LONGEST_FAST_STRIDE = 8, MOST_ESTIMATED_IMAGES = 1 << 16 };

static const struct kernel *kernel_for(const struct processor *processor, int algorithm,
                                       enum convolution_pass pass) {
    bool weights = pass == PASS_WEIGHT_GRADIENT;
    switch (algorithm) {
    case DIRECT:
        return weights ? VARIANT_FOR(processor, direct_weight_gradient)
                       : VARIANT_FOR(processor, direct_correlation);
    case WINOGRAD:
        return weights ? VARIANT_FOR(processor, winograd_weight_gradient)
                       : VARIANT_FOR(processor, winograd_correlation);
    case DEPTHWISE:
        return weights ? VARIANT_FOR(processor, depthwise_weight_gradient)
                       : VARIANT_FOR(processor, depthwise_correlation);
    case SPARSE:
        return weights ? VARIANT_FOR(processor, sparse_weight_gradient) : NULL;
    case STREAMED:
        return pass == PASS_FORWARD ? VARIANT_FOR(processor, streamed_correlation) : NULL;
    default:
        return weights ? VARIANT_FOR(processor, im2col_weight_gradient)
                       : VARIANT_FOR(processor, im2col_correlation);
    }
}

bool convolution_method_calls_blas(struct convolution_method method) {
    return method.algorithm == IM2COL;
}

// As decimal digits: 10082 is 10 points down, 8 across and thrift 2.
static int pack_variation(struct variation variation) {
    return variation.vertical_points * 1000 + variation.horizontal_points * 10 + variation.thrift;
}

static struct variation unpack_variation(int packed) {
    return (struct variation){packed % 10, packed / 1000, packed / 10 % 100};
}

static struct source gradient_source(const struct convolution_call *call, const float *values,
                                     const uint8_t *winners) {
    const struct convolution *shape = call->shape;
    int shrink = shape->pools ? 2 : 1;
    return (struct source){.kind = shape->pools ? SOURCE_POOLED : SOURCE_FLOATS,
                           .values = values,
                           .images = call->images,
                           .height = shape->output_height / shrink,
                           .width = shape->output_width / shrink,
                           .channels = shape->filters,
                           .winners = winners,
                           .slope = shape->activates ? shape->slope : 1};
}

// With no array attached yet.
static struct correlation forward_correlation(const struct convolution_call *call,
                                              enum convolution_pass pass) {
    const struct convolution *shape = call->shape;
    int64_t dropped = shape->pools ? 1 : 0; // the mask of an odd last row or column
    return (struct correlation){
        .processor = call->processor,
        .variation = unpack_variation(call->method.variation),
        .workspace = call->workspace,
        .images = call->images,
        .groups = shape->groups,
        .inputs = shape->channels / shape->groups,
        .outputs = shape->filters / shape->groups,
        .vertical = {shape->output_height & ~dropped, shape->kernel_height, shape->stride_height,
                     -shape->pad_top},
        .horizontal = {shape->output_width & ~dropped, shape->kernel_width, shape->stride_width,
                       -shape->pad_left},
        .input = {.kind = shape->pixels.scale ? SOURCE_BYTES : SOURCE_FLOATS,
                  .images = call->images,
                  .height = shape->height,
                  .width = shape->width,
                  .channels = shape->channels,
                  .pixels = shape->pixels},
        .output = {.activates = shape->activates,
                   .pools = shape->pools && pass == PASS_FORWARD,
                   .slope = shape->slope},
        .output_gradient = gradient_source(call, NULL, NULL)};
}

// Along one axis, the inputs that are read through the taps `residue`, `residue + stride`, ...
struct phase {
    struct axis axis;
    int64_t first_input, last_tap;
};

static struct phase phase_of(struct axis forward, int64_t inputs, int64_t residue) {
    int64_t stride = forward.stride, pad = -forward.origin;
    int64_t first = (residue - pad % stride + stride) % stride;
    int64_t taps = pieces_of(larger(forward.taps - residue, 0), stride);
    struct axis axis = {pieces_of(larger(inputs - first, 0), stride), taps, 1,
                        (first + pad - residue) / stride - (taps - 1)};
    return (struct phase){axis, first, residue + (taps - 1) * stride};
}

static struct correlation backward_correlation(const struct correlation *forward, struct phase down,
                                               struct phase across) {
    struct correlation backward = *forward;
    backward.inputs = forward->outputs;
    backward.outputs = forward->inputs;
    backward.vertical = down.axis;
    backward.horizontal = across.axis;
    backward.input = forward->output_gradient;
    backward.output = (struct sink){0};
    backward.weights.transposed = true;
    // A phase may be left with one tap, which needs no transform.
    if (down.axis.taps == 1 && forward->vertical.taps > forward->vertical.stride)
        backward.variation.vertical_points = 1;
    if (across.axis.taps == 1 && forward->horizontal.taps > forward->horizontal.stride)
        backward.variation.horizontal_points = 1;
    return backward;
}

static bool is_empty(const struct correlation *correlation) {
    return correlation->images == 0 || correlation->vertical.outputs == 0 ||
           correlation->horizontal.outputs == 0 || correlation->vertical.taps == 0 ||
           correlation->horizontal.taps == 0;
}

static struct estimate estimate_one(const struct kernel *kernel,
                                    const struct correlation *correlation) {
    return is_empty(correlation) ? (struct estimate){0} : kernel->estimate(correlation);
}

static struct estimate estimate_phases(const struct kernel *kernel,
                                       const struct correlation *forward) {
    int64_t rows = smaller(forward->vertical.stride, forward->vertical.taps);
    int64_t columns = smaller(forward->horizontal.stride, forward->horizontal.taps);
    struct estimate total = {0};
    if (larger(forward->vertical.stride, forward->horizontal.stride) > LONGEST_FAST_STRIDE) {
        // Only im2col comes here, and the phase with the most taps stands for them all.
        struct phase down = phase_of(forward->vertical, forward->input.height, 0);
        struct phase across = phase_of(forward->horizontal, forward->input.width, 0);
        down.axis.outputs = pieces_of(forward->input.height, forward->vertical.stride);
        across.axis.outputs = pieces_of(forward->input.width, forward->horizontal.stride);
        struct correlation backward = backward_correlation(forward, down, across);
        total = estimate_one(kernel, &backward);
        total.cycles *= (double)rows * (double)columns;
        return total;
    }
    for (int64_t phase = 0; phase < rows * columns; phase++) {
        struct correlation backward = backward_correlation(
            forward, phase_of(forward->vertical, forward->input.height, phase / columns),
            phase_of(forward->horizontal, forward->input.width, phase % columns));
        struct estimate one = estimate_one(kernel, &backward);
        total.cycles += one.cycles;
        total.workspace_floats = larger(total.workspace_floats, one.workspace_floats);
    }
    return total;
}

static struct estimate estimate_pass(const struct processor *processor,
                                     const struct convolution *shape, enum convolution_pass pass,
                                     struct convolution_method method, int64_t images) {
    struct convolution_call call = {processor, shape, method,
                                    smaller(images, MOST_ESTIMATED_IMAGES), NULL};
    const struct kernel *kernel = kernel_for(processor, method.algorithm, pass);
    struct correlation forward = forward_correlation(&call, pass);
    struct estimate total = pass == PASS_INPUT_GRADIENT ? estimate_phases(kernel, &forward)
                                                        : estimate_one(kernel, &forward);
    if (pass == PASS_WEIGHT_GRADIENT) {
        struct estimate bias = estimate_one(VARIANT_FOR(processor, bias_gradient), &forward);
        total.workspace_floats = larger(total.workspace_floats, bias.workspace_floats);
    }
    if (images > call.images)
        total.cycles *= (double)images / (double)call.images;
    return total;
}

int64_t convolution_workspace(const struct processor *processor, const struct convolution *shape,
                              enum convolution_pass pass, struct convolution_method method,
                              int64_t images) {
    return estimate_pass(processor, shape, pass, method, images).workspace_floats *
           (int64_t)sizeof(float);
}

double convolution_seconds(const struct processor *processor, const struct convolution *shape,
                           enum convolution_pass pass, struct convolution_method method,
                           int64_t images) {
    return estimate_pass(processor, shape, pass, method, images).cycles / CYCLES_PER_SECOND;
}

static bool suits_fast_methods(const struct convolution *shape) {
    double depth =
        (double)shape->kernel_height * (double)shape->kernel_width * (double)shape->channels;
    int64_t side = larger(larger(shape->height, shape->output_height),
                          larger(shape->width, shape->output_width));
    return depth <= LONGEST_FAST_SIDE && larger(side, shape->filters) <= LONGEST_FAST_SIDE &&
           larger(shape->stride_height, shape->stride_width) <= LONGEST_FAST_STRIDE;
}

int convolution_methods(const struct processor *processor, const struct convolution *shape,
                        enum convolution_pass pass,
                        struct convolution_method methods[MOST_METHODS]) {
    int count = 0;
    for (int algorithm = 0; algorithm < (suits_fast_methods(shape) ? ALGORITHM_COUNT : 1);
         algorithm++) {
        int most = algorithm == WINOGRAD ? MOST_WINOGRAD_POINTS : 1;
        for (int pair = 0; pair < most * most && kernel_for(processor, algorithm, pass); pair++) {
            struct variation variation = {0, 1 + pair / most, 1 + pair % most};
            if (algorithm == WINOGRAD && pair == 0)
                continue; // nothing is transformed
            struct convolution_method method = {algorithm, pack_variation(variation)};
            if (isinf(estimate_pass(processor, shape, pass, method, 1).cycles))
                continue;
            for (; variation.thrift < THRIFTS; variation.thrift++)
                methods[count++] =
                    (struct convolution_method){algorithm, pack_variation(variation)};
        }
    }
    return count;
}

// So many mebibytes and so many more for each thread, in floats.
static int64_t workspace_of(const struct processor *processor, int64_t shared, int64_t each) {
    return (shared + each * processor->threads) << 18;
}

struct convolution_method convolution_choose(const struct processor *processor,
                                             const struct convolution *shape,
                                             enum convolution_pass pass, int64_t images,
                                             struct convolution_limits limits) {
    struct convolution_method methods[MOST_METHODS] = {0};
    int count = convolution_methods(processor, shape, pass, methods);
    int64_t allowed =
        smaller(limits.workspace_bytes / (int64_t)sizeof(float), workspace_of(processor, 20, 2));
    // Starting OpenBLAS takes memory too, so im2col stands in only for a method that is far too
    // large.
    int64_t tolerated = larger(allowed, workspace_of(processor, 4, 1));
    int best = 0;
    int64_t least_excess = INT64_MAX;
    double least_cycles = INFINITY;
    for (int index = 0; index < count; index++) {
        bool general = methods[index].algorithm == IM2COL;
        struct estimate estimate = estimate_pass(processor, shape, pass, methods[index], images);
        if (!general && (limits.general_only || estimate.workspace_floats > tolerated))
            continue;
        int64_t excess = larger(estimate.workspace_floats - allowed, 0);
        if ((!general && methods[best].algorithm == IM2COL) || excess < least_excess ||
            (excess == least_excess && estimate.cycles < least_cycles)) {
            best = index;
            least_excess = excess;
            least_cycles = estimate.cycles;
        }
    }
    return methods[best];
}

static void run(const struct convolution_call *call, enum convolution_pass pass,
                const struct correlation *correlation) {
    if (!is_empty(correlation))
        kernel_for(call->processor, call->method.algorithm, pass)->run(correlation);
}

static struct taps taps_of(const struct convolution *shape, const float *weights) {
    int64_t step = shape->channels / shape->groups * shape->filters;
    return (struct taps){weights, shape->kernel_width * step, step, shape->filters, false};
}

void convolution_forward(const struct convolution_call *call, const void *input,
                         const float *weights, const float *bias, float *output, uint8_t *winners) {
    struct correlation forward = forward_correlation(call, PASS_FORWARD);
    forward.input.values = input;
    forward.weights = taps_of(call->shape, weights);
    struct sink *sink = &forward.output;
    sink->values = output;
    sink->winners = winners;
    sink->bias = bias;
    sink->pixel_pitch = call->shape->filters;
    sink->row_pitch = forward.output_gradient.width * sink->pixel_pitch;
    sink->image_pitch = forward.output_gradient.height * sink->row_pitch;
    run(call, PASS_FORWARD, &forward);
}

struct zeros {
    float *values;
    int64_t count;
};

static void write_zeros(void *context, int thread, int threads) {
    const struct zeros *zeros = context;
    struct span share = thread_share(zeros->count, thread, threads);
    for (int64_t index = share.first; index < share.end; index++)
        zeros->values[index] = 0;
}

void convolution_input_gradient(const struct convolution_call *call, const float *output_gradient,
                                const uint8_t *winners, const float *weights, float *input_gradient,
                                bool add) {
    const struct convolution *shape = call->shape;
    struct correlation forward = forward_correlation(call, PASS_INPUT_GRADIENT);
    forward.output_gradient = gradient_source(call, output_gradient, winners);
    int64_t row_pitch = shape->width * shape->channels, image_pitch = shape->height * row_pitch;
    int64_t rows = smaller(shape->stride_height, shape->kernel_height);
    int64_t columns = smaller(shape->stride_width, shape->kernel_width);
    if (!add && (rows < shape->stride_height || columns < shape->stride_width)) // some are not read
        processor_run(call->processor, write_zeros,
                      &(struct zeros){input_gradient, call->images * image_pitch});

    struct taps taps = taps_of(shape, weights);
    for (int64_t phase = 0; phase < rows * columns; phase++) {
        struct phase down = phase_of(forward.vertical, shape->height, phase / columns);
        struct phase across = phase_of(forward.horizontal, shape->width, phase % columns);
        struct correlation backward = backward_correlation(&forward, down, across);
        if (is_empty(&backward))
            continue;
        backward.weights = (struct taps){
            weights + down.last_tap * taps.row_step + across.last_tap * taps.column_step,
            -taps.row_step * smaller(shape->stride_height, shape->kernel_height),
            -taps.column_step * smaller(shape->stride_width, shape->kernel_width), taps.pitch,
            true};
        backward.output = (struct sink){.values = input_gradient + down.first_input * row_pitch +
                                                  across.first_input * shape->channels,
                                        .image_pitch = image_pitch,
                                        .row_pitch = row_pitch * shape->stride_height,
                                        .pixel_pitch = shape->channels * shape->stride_width,
                                        .add = add};
        run(call, PASS_INPUT_GRADIENT, &backward);
    }
}

void convolution_weight_gradient(const struct convolution_call *call, const void *input,
                                 const float *output_gradient, const uint8_t *winners,
                                 float *weight_gradient, float *bias_gradient) {
    struct correlation forward = forward_correlation(call, PASS_WEIGHT_GRADIENT);
    forward.input.values = input;
    forward.output_gradient = gradient_source(call, output_gradient, winners);
    forward.weights = taps_of(call->shape, NULL);
    forward.weight_gradient = weight_gradient;
    if (weight_gradient)
        run(call, PASS_WEIGHT_GRADIENT, &forward);
    forward.weight_gradient = bias_gradient;
    if (bias_gradient && !is_empty(&forward))
        VARIANT_FOR(call->processor, bias_gradient)->run(&forward);
}
