// Turns each product into correlations, and picks the method that does them.
#include "kernels/convolution.h"

#include <math.h>
#include <string.h>

#include "kernels/correlation.h"
#include "kernels/elementwise.h"
#include "kernels/methods.h"
#include "kernels/normalization.h"

// Larger shapes are left to im2col, whose blocks have a fixed size. No method's arithmetic can then
// overflow, and the cost of more images is found by scaling.
enum { LONGEST_FAST_SIDE = 1 << 20, LONGEST_FAST_STRIDE = 8, MOST_ESTIMATED_IMAGES = 1 << 16 };

// A transposed convolution exchanges the two products that are not of the weights.
static bool runs_by_phases(const struct convolution *shape, enum convolution_product product) {
    return product == (shape->transposed ? PRODUCT_FORWARD : PRODUCT_INPUT_GRADIENT);
}

static const struct kernel *kernel_for(const struct processor *processor,
                                       const struct convolution *shape, int algorithm,
                                       enum convolution_product product) {
    bool weights = product == PRODUCT_WEIGHT_GRADIENT;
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
    case STREAMED:
        return weights || runs_by_phases(shape, product)
                   ? NULL
                   : VARIANT_FOR(processor, streamed_correlation);
    default:
        return weights ? VARIANT_FOR(processor, im2col_weight_gradient)
                       : VARIANT_FOR(processor, im2col_correlation);
    }
}

bool convolution_method_calls_blas(struct convolution_method method) {
    return method.algorithm == IM2COL;
}

// Makes `source` the layer's own input.
static void attach_view(const struct convolution_call *call, struct image_source *source) {
    const struct view_part *first = call->view.parts;
    source->is_view = call->shape->reads_view;
    source->view = call->view;
    if (call->view.part_count == 1 && first->zoom == 1) {
        source->values = first->values;
        source->bf16 = first->bf16;
    }
}

static struct image_source gradient_source(const struct convolution_call *call, const void *values,
                                           const uint8_t *winners) {
    const struct convolution *shape = call->shape;
    int shrink = shape->pools ? 2 : 1;
    struct image_source source = {.kind = shape->pools ? SOURCE_POOLED : SOURCE_FLOATS,
                                  .values = values,
                                  .images = call->images,
                                  .height = shape->output_height / shrink,
                                  .width = shape->output_width / shrink,
                                  .channels = shape->filters,
                                  .winners = winners,
                                  .slope = shape->activation.kind ? shape->activation.slope : 1,
                                  .bf16 =
                                      shape->transposed ? shape->bf16_input : shape->bf16_output};
    if (shape->transposed)
        attach_view(call, &source);
    return source;
}

static int64_t bundle_of(const struct convolution_call *call) {
    static const int64_t lanes[SET_COUNT] = {
        [SET_PORTABLE] = 4, [SET_AVX2] = 8, [SET_AVX512] = 16, [SET_NEON] = 4};
    const struct convolution *shape = call->shape;
    if (call->method.algorithm != DIRECT && call->method.algorithm != WINOGRAD)
        return 1;
    int64_t width = size_max(shape->channels, shape->filters) / shape->groups;
    int64_t wanted = lanes[call->processor->set] *
                     (call->method.variation.multiplier == MULTIPLIER_TILES ? 2 : 1);
    int64_t bundle = size_max(wanted / width, 1);
    while (shape->groups % bundle != 0)
        bundle--;
    return bundle;
}

// The weights and the output are not attached yet.
static struct correlation forward_correlation(const struct convolution_call *call,
                                              enum convolution_product product, const void *input) {
    const struct convolution *shape = call->shape;
    int64_t dropped = shape->pools ? 1 : 0; // the mask of an odd last row or column
    int64_t bundle = bundle_of(call), groups = shape->groups / bundle;
    struct correlation forward = {
        .processor = call->processor,
        .variation = call->method.variation,
        .workspace = call->workspace,
        .images = call->images,
        .groups = groups,
        .inputs = shape->channels / groups,
        .outputs = shape->filters / groups,
        .bundle = bundle,
        .prepared = call->prepared,
        .vertical = {shape->output_height & ~dropped, shape->kernel_height, shape->stride_height,
                     -shape->pad_top, shape->kernel_height > 1 ? shape->dilation_height : 1},
        .horizontal = {shape->output_width & ~dropped, shape->kernel_width, shape->stride_width,
                       -shape->pad_left, shape->kernel_width > 1 ? shape->dilation_width : 1},
        .input = {.kind = shape->pixels.scale ? SOURCE_BYTES : SOURCE_FLOATS,
                  .values = input,
                  .images = call->images,
                  .height = shape->height,
                  .width = shape->width,
                  .channels = shape->channels,
                  .pixels = shape->pixels,
                  .bf16 = shape->transposed ? shape->bf16_output : shape->bf16_input},
        .output = {.activation = shape->activation,
                   .pools = shape->pools && product == PRODUCT_FORWARD},
        .output_gradient = gradient_source(call, NULL, NULL)};
    if (!shape->transposed)
        attach_view(call, &forward.input);
    return forward;
}

// Along one axis, taps that are this far apart read the same inputs.
static int64_t period_of(struct tap_axis forward) {
    int64_t divisor = forward.stride;
    for (int64_t rest = forward.dilation; rest > 0;) {
        int64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return forward.stride / divisor;
}

static int64_t phase_count(struct tap_axis forward) {
    return size_min(period_of(forward), forward.taps);
}

// The inputs that are read through the taps `residue`, `residue + period`, ...
struct stride_phase {
    struct tap_axis axis;
    int64_t first_input, last_tap;
};

static struct stride_phase phase_of(struct tap_axis forward, int64_t inputs, int64_t residue) {
    int64_t stride = forward.stride, period = period_of(forward);
    int64_t start = forward.origin + residue * forward.dilation; // what output 0 reads through it
    int64_t first = (start % stride + stride) % stride;
    int64_t taps = divide_up(forward.taps - residue, period);
    int64_t dilation = taps > 1 ? forward.dilation / (stride / period) : 1;
    struct tap_axis axis = {divide_up(size_max(inputs - first, 0), stride), taps, 1,
                            (first - start) / stride - (taps - 1) * dilation, dilation};
    return (struct stride_phase){axis, first, residue + (taps - 1) * period};
}

static struct correlation backward_correlation(const struct correlation *forward,
                                               struct stride_phase down,
                                               struct stride_phase across) {
    struct correlation backward = *forward;
    backward.inputs = forward->outputs;
    backward.outputs = forward->inputs;
    backward.vertical = down.axis;
    backward.horizontal = across.axis;
    backward.input = forward->output_gradient;
    backward.output = (struct sink){0};
    backward.weights.transposed = true;
    // A phase may be left with one tap, which needs no transform.
    if (down.axis.taps == 1 && forward->vertical.taps > period_of(forward->vertical))
        backward.variation.vertical_points = 1;
    if (across.axis.taps == 1 && forward->horizontal.taps > period_of(forward->horizontal))
        backward.variation.horizontal_points = 1;
    return backward;
}

static bool is_empty(const struct correlation *correlation) {
    return correlation->images == 0 || correlation->vertical.outputs == 0 ||
           correlation->horizontal.outputs == 0 || correlation->vertical.taps == 0 ||
           correlation->horizontal.taps == 0;
}

static struct kernel_cost estimate_one(const struct kernel *kernel,
                                       const struct correlation *correlation) {
    return is_empty(correlation) ? (struct kernel_cost){0} : kernel->estimate(correlation);
}

static struct kernel_cost estimate_phases(const struct kernel *kernel,
                                          const struct correlation *forward) {
    int64_t rows = phase_count(forward->vertical);
    int64_t columns = phase_count(forward->horizontal);
    struct kernel_cost total = {0};
    if (size_max(forward->vertical.stride, forward->horizontal.stride) > LONGEST_FAST_STRIDE) {
        // Only im2col comes here, and the phase with the most taps stands for them all.
        struct stride_phase down = phase_of(forward->vertical, forward->input.height, 0);
        struct stride_phase across = phase_of(forward->horizontal, forward->input.width, 0);
        down.axis.outputs = divide_up(forward->input.height, forward->vertical.stride);
        across.axis.outputs = divide_up(forward->input.width, forward->horizontal.stride);
        struct correlation backward = backward_correlation(forward, down, across);
        total = estimate_one(kernel, &backward);
        total.cycles *= (double)rows * (double)columns;
        return total;
    }
    for (int64_t phase = 0; phase < rows * columns; phase++) {
        struct correlation backward = backward_correlation(
            forward, phase_of(forward->vertical, forward->input.height, phase / columns),
            phase_of(forward->horizontal, forward->input.width, phase % columns));
        struct kernel_cost one = estimate_one(kernel, &backward);
        total.cycles += one.cycles;
        total.workspace_floats = size_max(total.workspace_floats, one.workspace_floats);
    }
    return total;
}

static struct kernel_cost estimate_product(const struct processor *processor,
                                           const struct convolution *shape,
                                           enum convolution_product product,
                                           struct convolution_method method, int64_t images) {
    struct convolution_call call = {processor, shape, method,
                                    .images = size_min(images, MOST_ESTIMATED_IMAGES)};
    const struct kernel *kernel = kernel_for(processor, shape, method.algorithm, product);
    struct correlation forward = forward_correlation(&call, product, NULL);
    struct kernel_cost total = runs_by_phases(shape, product) ? estimate_phases(kernel, &forward)
                                                              : estimate_one(kernel, &forward);
    if (product == PRODUCT_WEIGHT_GRADIENT) {
        forward.output_gradient = shape->transposed ? forward.input : forward.output_gradient;
        struct kernel_cost bias = estimate_one(VARIANT_FOR(processor, bias_gradient), &forward);
        total.workspace_floats = size_max(total.workspace_floats, bias.workspace_floats);
    }
    if (images > call.images)
        total.cycles *= (double)images / (double)call.images;
    return total;
}

int64_t convolution_workspace(const struct processor *processor, const struct convolution *shape,
                              enum convolution_product product, struct convolution_method method,
                              int64_t images) {
    return estimate_product(processor, shape, product, method, images).workspace_floats *
           (int64_t)sizeof(float);
}

int64_t convolution_prepared(const struct processor *processor, const struct convolution *shape,
                             struct convolution_method method) {
    if (!method.variation.prepared)
        return 0;
    struct correlation forward = forward_correlation(
        &(struct convolution_call){processor, shape, method, .images = 1}, PRODUCT_FORWARD, NULL);
    return kernel_for(processor, shape, method.algorithm, PRODUCT_FORWARD)
               ->prepared_floats(&forward) *
           (int64_t)sizeof(float);
}

double convolution_seconds(const struct processor *processor, const struct convolution *shape,
                           enum convolution_product product, struct convolution_method method,
                           int64_t images) {
    return estimate_product(processor, shape, product, method, images).cycles / CYCLES_PER_SECOND;
}

static bool suits_fast_methods(const struct convolution *shape) {
    double depth =
        (double)shape->kernel_height * (double)shape->kernel_width * (double)shape->channels;
    int64_t side = size_max(size_max(shape->height, shape->output_height),
                            size_max(shape->width, shape->output_width));
    double reach = fmax((double)shape->kernel_height * (double)shape->dilation_height,
                        (double)shape->kernel_width * (double)shape->dilation_width);
    return fmax(depth, reach) <= LONGEST_FAST_SIDE &&
           size_max(side, shape->filters) <= LONGEST_FAST_SIDE &&
           size_max(shape->stride_height, shape->stride_width) <= LONGEST_FAST_STRIDE;
}

// An algorithm's variations, but for the tier. Returns false for a number that has none.
static bool variation_at(const struct processor *processor, const struct convolution *shape,
                         int algorithm, int number, struct variation *variation) {
    *variation = (struct variation){.vertical_points = 1, .horizontal_points = 1};
    if (algorithm == WINOGRAD) {
        variation->vertical_points += number / MOST_WINOGRAD_POINTS;
        variation->horizontal_points += number % MOST_WINOGRAD_POINTS;
        return number > 0; // or nothing is transformed
    }
    variation->multiplier = (enum multiplier)number;
    return number == 0 ||
           (shape->rounds && multiplier_speed(processor->set, variation->multiplier) > 0);
}

int convolution_methods(const struct processor *processor, const struct convolution *shape,
                        enum convolution_product product,
                        struct convolution_method methods[MOST_METHODS]) {
    int count = 0;
    for (int algorithm = 0; algorithm < (suits_fast_methods(shape) ? ALGORITHM_COUNT : 1);
         algorithm++) {
        int most = !kernel_for(processor, shape, algorithm, product) ? 0
                   : algorithm == WINOGRAD ? MOST_WINOGRAD_POINTS * MOST_WINOGRAD_POINTS
                   : algorithm == DIRECT   ? MULTIPLIER_COUNT
                                           : 1;
        for (int number = 0; number < most; number++) {
            struct convolution_method method = {.algorithm = algorithm};
            if (!variation_at(processor, shape, algorithm, number, &method.variation) ||
                isinf(estimate_product(processor, shape, product, method, 1).cycles))
                continue;
            for (; method.variation.tier < WORKSPACE_TIERS; method.variation.tier++)
                methods[count++] = method;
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
                                             enum convolution_product product, int64_t images,
                                             struct convolution_limits limits) {
    struct convolution_method methods[MOST_METHODS] = {0};
    int count = convolution_methods(processor, shape, product, methods);
    int64_t allowed =
        size_min(limits.workspace_bytes / (int64_t)sizeof(float), workspace_of(processor, 20, 2));
    // Starting OpenBLAS takes memory too, so im2col stands in only for a method that is far too
    // large.
    int64_t tolerated = size_max(allowed, workspace_of(processor, 4, 1));
    bool prepares = limits.may_prepare && product == PRODUCT_FORWARD && !shape->transposed;
    struct convolution_method best = methods[0];
    int64_t least_excess = INT64_MAX;
    double least_cycles = INFINITY;
    for (int index = 0; index < (prepares ? 2 * count : count); index++) {
        struct convolution_method method = methods[index % count];
        method.variation.prepared = index >= count;
        if (method.variation.prepared &&
            !kernel_for(processor, shape, method.algorithm, product)->prepare)
            continue;
        bool general = method.algorithm == IM2COL;
        struct kernel_cost estimate = estimate_product(processor, shape, product, method, images);
        if (!general && (limits.general_only || estimate.workspace_floats > tolerated))
            continue;
        int64_t excess = size_max(estimate.workspace_floats - allowed, 0);
        if ((!general && best.algorithm == IM2COL) || excess < least_excess ||
            (excess == least_excess && estimate.cycles < least_cycles)) {
            best = method;
            least_excess = excess;
            least_cycles = estimate.cycles;
        }
    }
    return best;
}

static void run(const struct convolution_call *call, enum convolution_product product,
                const struct correlation *correlation) {
    if (!is_empty(correlation))
        kernel_for(call->processor, call->shape, call->method.algorithm, product)->run(correlation);
}

static struct taps taps_of(const struct convolution *shape, const float *weights) {
    int64_t step =
        size_max(shape->weight_channels, shape->channels) / shape->groups * shape->filters;
    return (struct taps){weights, shape->kernel_width * step, step, shape->filters, false};
}

// From the convolution's input to its output. The caller's `sink` needs no pitches.
static void gather(const struct convolution_call *call, enum convolution_product product,
                   const void *input, const float *weights, struct sink sink) {
    struct correlation forward = forward_correlation(call, product, input);
    forward.weights = taps_of(call->shape, weights);
    sink.activation = call->shape->activation;
    sink.pools = call->shape->pools;
    sink.pixel_pitch = call->shape->filters;
    sink.row_pitch = forward.output_gradient.width * sink.pixel_pitch;
    sink.image_pitch = forward.output_gradient.height * sink.row_pitch;
    forward.output = sink;
    run(call, product, &forward);
}

struct blank {
    struct sink sink;
    int64_t pixels, channels;
    enum instruction_set set;
};

static void write_blank(void *context, int thread, int threads) {
    const struct blank *blank = context;
    struct span share = thread_share(blank->pixels, thread, threads);
    const struct sink *sink = &blank->sink;
    void *target = held_at(sink->values, share.first * blank->channels, sink->bf16);
    if (!sink->bias) {
        memset(target, 0, (size_t)(span_length(share) * blank->channels * held_bytes(sink->bf16)));
        return;
    }
    struct processor alone = {.set = blank->set, .threads = 1};
    VARIANT_FOR(&alone, elementwise)
        ->copy_channels(&alone,
                        (struct channel_copy){span_length(share), blank->channels, sink->bias, 0,
                                              target, blank->channels, .bf16_target = sink->bf16});
}

// The other way.
static void scatter(const struct convolution_call *call, enum convolution_product product,
                    struct image_source source, const float *weights, struct sink sink) {
    const struct convolution *shape = call->shape;
    struct correlation forward = forward_correlation(call, product, NULL);
    forward.output_gradient = source;
    int64_t rows = phase_count(forward.vertical), columns = phase_count(forward.horizontal);
    bool leaves_gaps = rows < shape->stride_height || columns < shape->stride_width;
    if (leaves_gaps && !sink.add)
        processor_run(call->processor, write_blank,
                      &(struct blank){sink, call->images * shape->height * shape->width,
                                      shape->channels, call->processor->set});

    int64_t row_pitch = shape->width * shape->channels;
    sink.image_pitch = shape->height * row_pitch;
    sink.row_pitch = row_pitch * shape->stride_height;
    sink.pixel_pitch = shape->channels * shape->stride_width;
    struct taps taps = taps_of(shape, weights);
    for (int64_t phase = 0; phase < rows * columns; phase++) {
        struct stride_phase down = phase_of(forward.vertical, shape->height, phase / columns);
        struct stride_phase across = phase_of(forward.horizontal, shape->width, phase % columns);
        struct correlation backward = backward_correlation(&forward, down, across);
        if (is_empty(&backward))
            continue;
        backward.weights = (struct taps){
            weights + down.last_tap * taps.row_step + across.last_tap * taps.column_step,
            -taps.row_step * rows, -taps.column_step * columns, taps.pitch, true};
        backward.output = sink;
        backward.output.values =
            held_at(sink.values,
                    down.first_input * row_pitch + across.first_input * shape->channels, sink.bf16);
        run(call, product, &backward);
    }
}

void convolution_prepare(const struct convolution_call *call, const float *weights) {
    struct correlation forward = forward_correlation(call, PRODUCT_FORWARD, NULL);
    forward.weights = taps_of(call->shape, weights);
    kernel_for(call->processor, call->shape, call->method.algorithm, PRODUCT_FORWARD)
        ->prepare(&forward);
}

void convolution_forward(const struct convolution_call *call, const void *input,
                         const float *weights, const float *bias, void *output, uint8_t *winners) {
    struct sink sink = {.values = output,
                        .winners = winners,
                        .bias = bias,
                        .norm = call->norm,
                        .residual = call->residual,
                        .bf16 = call->shape->bf16_output,
                        .bf16_residual = call->shape->bf16_residual};
    int threads = call->processor->threads;
    if (call->sums)
        sink.partials = memset(call->partials, 0,
                               (size_t)normalization_partials(threads, call->shape->filters));
    if (call->shape->transposed)
        scatter(call, PRODUCT_FORWARD, gradient_source(call, input, NULL), weights, sink);
    else
        gather(call, PRODUCT_FORWARD, input, weights, sink);
    if (call->sums)
        add_partials(call->sums, call->partials, threads, call->shape->filters);
}

void convolution_input_gradient(const struct convolution_call *call, const void *output_gradient,
                                const uint8_t *winners, const float *weights, void *input_gradient,
                                bool add) {
    struct sink sink = {.values = input_gradient, .add = add, .bf16 = call->shape->bf16_input};
    if (call->shape->transposed)
        gather(call, PRODUCT_INPUT_GRADIENT, output_gradient, weights, sink);
    else
        scatter(call, PRODUCT_INPUT_GRADIENT, gradient_source(call, output_gradient, winners),
                weights, sink);
}

void convolution_weight_gradient(const struct convolution_call *call, const void *input,
                                 const void *output_gradient, const uint8_t *winners,
                                 float *weight_gradient, float *bias_gradient) {
    bool transposed = call->shape->transposed;
    struct correlation forward =
        forward_correlation(call, PRODUCT_WEIGHT_GRADIENT, transposed ? output_gradient : input);
    forward.output_gradient = gradient_source(call, transposed ? input : output_gradient, winners);
    forward.weights = taps_of(call->shape, NULL);
    forward.weight_gradient = weight_gradient;
    if (weight_gradient)
        run(call, PRODUCT_WEIGHT_GRADIENT, &forward);
    forward.output_gradient = transposed ? forward.input : forward.output_gradient;
    forward.weight_gradient = bias_gradient;
    if (bias_gradient && !is_empty(&forward))
        VARIANT_FOR(call->processor, bias_gradient)->run(&forward);
}
