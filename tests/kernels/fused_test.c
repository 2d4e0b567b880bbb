// Narrow arrays, products of pairs, fused norms, sums, gates and residuals, bundled groups and
// prepared weights, against im2col on plain floats with the rest done here. Every factor is a small
// multiple of a power of two, so bfloat16 holds it exactly and only a bf16 result is rounded.
#include "tests/support/test.h"

#include "base/arithmetic.h"
#include "kernels/blas.h"
#include "kernels/elementwise.h"
#include "kernels/methods.h"
#include "kernels/normalization.h"
#include "tests/kernels/arrays.h"

enum { MOST_PARTS = 4 };

struct layer {
    struct convolution shape;
    int64_t images, inputs, weight_count, outputs;
    float *input, *weights, *bias, *gradient, *residual, *start, *norm;
    struct view_part parts[MOST_PARTS]; // of which `input` is then the expected result
    float *numbers;                     // for the parts' norms and gates
    int part_count;
    uint8_t *winners;
    bool adds, has_residual, sums, normalises;
    float *results[PRODUCT_COUNT]; // the right ones
};

static float *eighths(int64_t count, uint64_t *seed) {
    float *values = exact_bytes(4 * count);
    for (int64_t index = 0; index < count; index++)
        values[index] = (float)draw_integer(seed, -8, 8) / 8;
    return values;
}

static float activate(struct activation activation, float x) {
    if (activation.kind == ACTIVATION_ABS)
        return fabsf(x);
    return activation.kind == ACTIVATION_CLIP ? fminf(fmaxf(x, activation.least), activation.most)
           : activation.kind && x < 0         ? x * activation.slope
                                              : x;
}

static float normalise(struct channel_norm norm, int64_t channel, float x) {
    return norm.scale ? (x - norm.mean[channel]) * norm.scale[channel] + norm.shift[channel] : x;
}

static struct channel_norm output_norm(const struct layer *layer) {
    int64_t filters = layer->shape.filters;
    return layer->normalises ? (struct channel_norm){layer->norm, layer->norm + filters,
                                                     layer->norm + 2 * filters}
                             : (struct channel_norm){0};
}

static int64_t result_count(const struct layer *layer, enum convolution_product product) {
    return product == PRODUCT_FORWARD          ? layer->outputs
           : product == PRODUCT_INPUT_GRADIENT ? layer->inputs
                                               : layer->weight_count;
}

static bool is_bf16(const struct convolution *shape, enum convolution_product product) {
    return product == PRODUCT_FORWARD ? shape->bf16_output
                                      : product == PRODUCT_INPUT_GRADIENT && shape->bf16_input;
}

// They are of the values as stored, and are added to what was there.
static void check_sums(const struct layer *layer, const void *output, const double *sums) {
    int64_t filters = layer->shape.filters;
    for (int64_t filter = 0; filter < filters; filter++) {
        double sum = 1, squares = 1;
        for (int64_t index = filter; index < layer->outputs; index += filters) {
            double value = held_value(output, index, layer->shape.bf16_output);
            sum += value, squares += value * value;
        }
        double slack = (layer->shape.bf16_output ? 1e-6 : 1e-12) * squares;
        assert_true(fabs(sums[filter] - sum) <= slack);
        assert_true(fabs(sums[filters + filter] - squares) <= slack);
    }
}

static void *run(const struct layer *layer, const struct processor *processor,
                 enum convolution_product product, struct convolution_method method) {
    const struct convolution *shape = &layer->shape;
    int64_t count = result_count(layer, product);
    void *input =
        shape->reads_view ? NULL : held_copy(layer->input, layer->inputs, shape->bf16_input);
    void *gradient = held_copy(layer->gradient, layer->outputs, shape->bf16_output);
    void *residual = held_copy(layer->residual, layer->outputs, shape->bf16_residual);
    void *result = held_copy(layer->start, count, is_bf16(shape, product));
    struct convolution_call call = {
        processor,
        shape,
        method,
        layer->images,
        exact_bytes(convolution_workspace(processor, shape, product, method, layer->images)),
        exact_bytes(convolution_prepared(processor, shape, method)),
        {layer->parts, layer->part_count},
        output_norm(layer),
        .residual = layer->has_residual ? residual : NULL};
    if (layer->sums && product == PRODUCT_FORWARD) {
        call.partials = exact_bytes(normalization_partials(processor->threads, shape->filters));
        call.sums = exact_bytes(16 * shape->filters);
        for (int64_t index = 0; index < 2 * shape->filters; index++)
            call.sums[index] = 1;
    }
    if (method.variation.prepared)
        convolution_prepare(&call, layer->weights);
    if (product == PRODUCT_FORWARD)
        convolution_forward(&call, input, method.variation.prepared ? NULL : layer->weights,
                            layer->bias, result, NULL);
    else if (product == PRODUCT_INPUT_GRADIENT)
        convolution_input_gradient(&call, gradient, layer->winners, layer->weights, result,
                                   layer->adds);
    else
        convolution_weight_gradient(&call, input, gradient, layer->winners, result, NULL);
    if (call.sums)
        check_sums(layer, result, call.sums);
    free(call.sums), free(call.partials);
    free(input), free(gradient), free(residual), free(call.workspace), free(call.prepared);
    return result;
}

static void work_out(struct layer *layer) {
    const struct convolution *shape = &layer->shape;
    struct layer plain = *layer;
    plain.shape.bf16_input = plain.shape.bf16_output = plain.shape.reads_view = false;
    plain.has_residual = plain.normalises = false;
    plain.part_count = 0;
    plain.shape.activation.kind = shape->pools ? shape->activation.kind : ACTIVATION_NONE;
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++)
        layer->results[product] = run(&plain, &(struct processor){.threads = 1}, product,
                                      (struct convolution_method){.algorithm = IM2COL});
    float *output = layer->results[PRODUCT_FORWARD];
    for (int64_t index = 0; !shape->pools && index < layer->outputs; index++) {
        float value = normalise(output_norm(layer), index % shape->filters, output[index]);
        output[index] =
            activate(shape->activation, value + (layer->has_residual ? layer->residual[index] : 0));
    }
}

static const struct activation activations[] = {{.kind = ACTIVATION_NONE},
                                                {.kind = ACTIVATION_RECTIFIER},
                                                {ACTIVATION_RECTIFIER, .slope = 0.25F},
                                                {ACTIVATION_CLIP, .most = 1.5F},
                                                {.kind = ACTIVATION_ABS}};

// Draws a part's stored values and what is done to them, and writes its channels of the input.
static void add_part(struct layer *layer, struct span channels, uint64_t *seed) {
    const struct convolution *shape = &layer->shape;
    int64_t width = span_length(channels), zoom = draw_integer(seed, 1, 3);
    zoom = shape->width % zoom == 0 ? zoom : 1;
    struct view_part part = {
        .channels = width, draw_integer(seed, 0, 1), .zoom = zoom, draw_integer(seed, 0, zoom - 1)};
    int64_t rows = divide_up(shape->height + part.skipped_rows, zoom),
            columns = shape->width / zoom;
    int64_t pixels = layer->images * rows * columns, kind = draw_integer(seed, 0, 4);
    const float *numbers = layer->numbers + channels.first;
    if (kind == 1 || kind == 2)
        part.norm = (struct channel_norm){numbers, numbers + width, numbers + 2 * width};
    if (kind == 2) { // with scales of 1 or -1, so that bfloat16 still holds the results
        float *moments = eighths(2 * pixels, seed);
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            moments[2 * pixel + 1] = moments[2 * pixel + 1] < 0 ? -1 : 1;
        part.pixel_norm = moments;
    }
    part.activation = activations[kind >= 1 && kind <= 3 ? draw_integer(seed, 0, 4) : 0];
    part.gate = kind == 4 ? numbers : NULL;
    float *stored = eighths(pixels * width, seed);
    part.values = held_copy(stored, pixels * width, part.bf16);
    for (int64_t index = 0; index < layer->inputs / shape->channels * width; index++) {
        int64_t channel = index % width, at = index / width,
                image = at / shape->width / shape->height;
        int64_t y = at / shape->width % shape->height, x = at % shape->width;
        int64_t pixel = (image * rows + (y + part.skipped_rows) / zoom) * columns + x / zoom;
        float value = stored[pixel * width + channel];
        if (part.pixel_norm)
            value = (value - part.pixel_norm[2 * pixel]) * part.pixel_norm[2 * pixel + 1];
        value = activate(part.activation, normalise(part.norm, channel, value));
        layer->input[at * shape->channels + channels.first + channel] =
            part.gate ? value * part.gate[image * width + channel] : value;
    }
    free(stored);
    layer->parts[layer->part_count++] = part;
}

static void make_view(struct layer *layer, uint64_t *seed) {
    int64_t channels = layer->shape.channels, unit = draw_integer(seed, 0, 2) ? VIEW_ALIGNMENT : 1;
    layer->numbers = eighths((layer->images + 3) * channels, seed);
    for (struct span part = {0, 0}; part.end < channels; part.first = part.end) {
        part.end += round_up(draw_integer(seed, 1, channels), unit);
        part.end = layer->part_count == MOST_PARTS - 1 ? channels : size_min(part.end, channels);
        add_part(layer, part, seed);
    }
}

static struct convolution random_shape(uint64_t *seed) {
    static const int widths[][3] = {{1, 2, 5},   {1, 3, 16},    {1, 16, 24}, {1, 34, 70},
                                    {1, 64, 32}, {1, 300, 150}, {8, 4, 4},   {6, 2, 6},
                                    {3, 32, 16}, {37, 1, 1},    {80, 1, 1},  {10, 1, 2}};
    const int *width = widths[draw_integer(seed, 0, 11)];
    int64_t kernel = 1 + 2 * draw_integer(seed, 0, width[1] > 30 ? 1 : 3),
            stride = draw_integer(seed, 0, 2) ? 1 : 2;
    int64_t height = draw_integer(seed, 3, 10),
            length = draw_integer(seed, 3, width[1] > 100 ? 8 : 23);
    struct convolution shape = {height,
                                length,
                                width[0] * width[1],
                                (height - 1) / stride + 1,
                                (length - 1) / stride + 1,
                                width[0] * width[2],
                                kernel,
                                kernel,
                                stride,
                                stride,
                                kernel / 2,
                                kernel / 2,
                                width[0],
                                1,
                                1,
                                .rounds = true};
    shape.pools = draw_integer(seed, 0, 4) == 0;
    shape.activation = activations[draw_integer(seed, 0, shape.pools ? 2 : 4)];
    shape.reads_view = draw_integer(seed, 0, 2);
    shape.bf16_input = draw_integer(seed, 0, 2);
    shape.bf16_output = draw_integer(seed, 0, 1);
    shape.bf16_residual = draw_integer(seed, 0, 1);
    return shape;
}

static struct layer make_layer(uint64_t *seed) {
    struct convolution shape = random_shape(seed);
    struct layer layer = {shape, .images = draw_integer(seed, 1, 5)};
    int64_t shrink = shape.pools ? 2 : 1;
    layer.inputs = layer.images * shape.height * shape.width * shape.channels;
    layer.outputs = layer.images * (shape.output_height / shrink) * (shape.output_width / shrink) *
                    shape.filters;
    layer.weight_count =
        shape.kernel_height * shape.kernel_width * shape.channels / shape.groups * shape.filters;
    layer.input = eighths(layer.inputs, seed);
    layer.weights = eighths(layer.weight_count, seed);
    layer.bias = draw_integer(seed, 0, 1) ? eighths(shape.filters, seed) : NULL;
    layer.gradient = eighths(layer.outputs, seed);
    layer.residual = eighths(layer.outputs, seed);
    layer.start = eighths(layer.inputs + layer.outputs + layer.weight_count, seed);
    layer.norm = eighths(3 * shape.filters, seed);
    layer.normalises = !shape.pools && draw_integer(seed, 0, 2) == 0;
    if (shape.reads_view)
        make_view(&layer, seed);
    layer.sums = !shape.pools && draw_integer(seed, 0, 1);
    layer.winners = exact_bytes(layer.outputs);
    for (int64_t index = 0; index < layer.outputs; index++)
        layer.winners[index] = (uint8_t)draw_integer(seed, 0, shape.activation.kind ? 7 : 3);
    layer.adds = draw_integer(seed, 0, 1);
    layer.has_residual = !shape.pools && draw_integer(seed, 0, 2) == 0;
    work_out(&layer);
    return layer;
}

static void check(const struct layer *layer, const struct processor *processor,
                  enum convolution_product product, struct convolution_method method) {
    void *result = run(layer, processor, product, method);
    const float *right = layer->results[product];
    bool bf16 = is_bf16(&layer->shape, product);
    // Only Winograd's sums are not exact.
    double slack = method.algorithm == WINOGRAD ? 3e-3 : 0;
    for (int64_t index = 0; index < result_count(layer, product); index++) {
        double value = held_value(result, index, bf16);
        if (!(fabs(value - right[index]) <= slack + (bf16 ? fabsf(right[index]) / 256 : 0)))
            fail_msg("%s, multiplier %d, product %d, %s: value %d is %g, not %g, with %d channels "
                     "and %d filters of %d",
                     convolution_method_name(method), method.variation.multiplier, product,
                     instruction_set_names[processor->set], (int)index, value, right[index],
                     (int)layer->shape.channels, (int)layer->shape.filters,
                     (int)layer->shape.kernel_width);
    }
    free(result);
}

static bool same_kind(struct convolution_method one, struct convolution_method other) {
    return one.algorithm == other.algorithm &&
           one.variation.multiplier == other.variation.multiplier;
}

// A random variation of every algorithm and multiplier that applies.
static void check_methods(const struct layer *layer, const struct processor *processor,
                          uint64_t seed, int runs[MULTIPLIER_COUNT]) {
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
        struct convolution_method methods[MOST_METHODS];
        int count = convolution_methods(processor, &layer->shape, product, methods);
        for (int first = 0, end = 0; first < count; first = end) {
            while (end < count && same_kind(methods[end], methods[first]))
                end++;
            struct convolution_method method = methods[draw_integer(&seed, first, end - 1)];
            method.variation.prepared =
                product == PRODUCT_FORWARD &&
                (method.algorithm == DIRECT || method.algorithm == WINOGRAD) &&
                draw_integer(&seed, 0, 1);
            check(layer, processor, product, method);
            runs[method.variation.multiplier]++;
        }
    }
}

static void every_method_agrees_with_the_steps_done_apart(void **state) {
    (void)state;
    uint64_t seed = 11;
    int runs[MULTIPLIER_COUNT] = {0};
    for (int trial = 0; trial < 150; trial++) {
        struct layer layer = make_layer(&seed);
        for (enum instruction_set set = 0; set < SET_COUNT; set++)
            if (instruction_set_runs_here(set))
                check_methods(&layer, &(struct processor){set, 1 + trial % 3, NULL}, seed, runs);
        void *arrays[] = {layer.input,      layer.weights,    layer.bias,       layer.gradient,
                          layer.residual,   layer.start,      layer.norm,       layer.winners,
                          layer.results[0], layer.results[1], layer.results[2], layer.numbers};
        for (size_t index = 0; index < sizeof arrays / sizeof arrays[0]; index++)
            free(arrays[index]);
        for (int part = 0; part < layer.part_count; part++)
            free((void *)layer.parts[part].values), free((void *)layer.parts[part].pixel_norm);
    }
    assert_true(runs[MULTIPLIER_PAIRS] > 200);
    assert_int_equal(runs[MULTIPLIER_TILES] > 200,
                     multiplier_speed(instruction_set_best(), MULTIPLIER_TILES) > 0);
}

static void rounding_goes_to_the_nearest_and_ties_to_even(void **state) {
    (void)state;
    const uint32_t bits[] = {0x3F807FFF, 0x3F808000, 0x3F808001, 0x3F818000, 0xBF818000,
                             0x7F7FFFFF, 0xFF800000, 0xFFFFFFFF, 0x7FFFFFFF};
    const uint16_t right[] = {0x3F80, 0x3F80, 0x3F81, 0x3F82, 0xBF82,
                              0x7F80, 0xFF80, 0xFFFF, 0x7FFF};
    for (struct processor processor = {.threads = 1}; processor.set < SET_COUNT; processor.set++) {
        uint16_t halves[9];
        if (!instruction_set_runs_here(processor.set))
            continue;
        VARIANT_FOR(&processor, elementwise)
            ->apply(&processor, (struct elementwise){ELEMENTWISE_COPY, 9, bits, .result = halves,
                                                     .bf16_result = true});
        assert_memory_equal(halves, right, sizeof right);
    }
}

int main(void) {
    blas_prepare();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_agrees_with_the_steps_done_apart),
        cmocka_unit_test(rounding_goes_to_the_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
