// Every method, against a naive loop in double precision.
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/blas.h"
#include "kernels/methods.h"
#include "tests/kernels/arrays.h"

// A layer with its arrays, and the right answers.
struct layer {
    struct convolution shape;
    int64_t images, inputs, weight_count, outputs; // outputs as stored
    float *values, *weights, *bias, *gradient, *scales;
    uint8_t *bytes, *winners;
    bool has_bias, add;
    double *sums, *output, *input_gradient, *weight_gradient, *bias_gradient;
};

static int64_t stored(const struct convolution *shape, int64_t side) {
    return shape->pools ? side / 2 : side;
}

// Where a result before pooling is stored, or -1 if the pool drops it.
static int64_t stored_index(const struct convolution *shape, int64_t image, int64_t y, int64_t x) {
    int64_t height = stored(shape, shape->output_height),
            width = stored(shape, shape->output_width);
    if (stored(shape, y) >= height || stored(shape, x) >= width)
        return -1;
    return ((image * height + stored(shape, y)) * width + stored(shape, x)) * shape->filters;
}

// The gradient at a result before pooling.
static double gradient_at(const struct layer *layer, int64_t index, int64_t y, int64_t x) {
    if (!layer->shape.pools)
        return layer->gradient[index];
    if (layer->winners[index] % 4 != y % 2 * 2 + x % 2)
        return 0;
    return layer->gradient[index] *
           (layer->winners[index] >= 4 ? layer->shape.activation.slope : 1.0);
}

// One result, and what its gradient adds to the three gradients.
static double work_out(struct layer *layer, int64_t image, int64_t y, int64_t x, int64_t filter,
                       double gradient) {
    const struct convolution *shape = &layer->shape;
    int64_t channels = shape->channels / shape->groups;
    int64_t first = filter / (shape->filters / shape->groups) * channels;
    double sum = layer->has_bias ? layer->bias[filter] : 0;
    layer->bias_gradient[filter] += gradient;
    for (int64_t tap = 0; tap < shape->kernel_height * shape->kernel_width; tap++) {
        int64_t row = y * shape->stride_height - shape->pad_top +
                      tap / shape->kernel_width * shape->dilation_height;
        int64_t column = x * shape->stride_width - shape->pad_left +
                         tap % shape->kernel_width * shape->dilation_width;
        if (row < 0 || row >= shape->height || column < 0 || column >= shape->width)
            continue;
        int64_t input = ((image * shape->height + row) * shape->width + column) * shape->channels;
        for (int64_t channel = 0; channel < channels; channel++) {
            int64_t weight = (tap * channels + channel) * shape->filters + filter;
            sum += (double)layer->values[input + first + channel] * layer->weights[weight];
            layer->input_gradient[input + first + channel] += gradient * layer->weights[weight];
            layer->weight_gradient[weight] += gradient * layer->values[input + first + channel];
        }
    }
    return sum;
}

static void work_out_layer(struct layer *layer) {
    const struct convolution *shape = &layer->shape;
    for (int64_t pixel = 0; pixel < layer->images * shape->output_height * shape->output_width;
         pixel++) {
        int64_t x = pixel % shape->output_width, band = pixel / shape->output_width;
        int64_t y = band % shape->output_height, image = band / shape->output_height;
        int64_t index = stored_index(shape, image, y, x),
                place = shape->pools ? y % 2 * 2 + x % 2 : 0;
        for (int64_t filter = 0; index >= 0 && filter < shape->filters; filter++, index++) {
            double sum = work_out(layer, image, y, x, filter, gradient_at(layer, index, y, x));
            layer->sums[4 * index + place] = sum;
            sum *= shape->activation.kind && sum <= 0 ? shape->activation.slope : 1;
            layer->output[index] = place == 0 ? sum : fmax(sum, layer->output[index]);
        }
    }
}

// Inputs are mostly positive, as they are behind an activation.
static struct layer make_layer(struct convolution shape, int64_t images, bool bytes,
                               uint64_t *seed) {
    struct layer layer = {.shape = shape, .images = images};
    layer.inputs = images * shape.height * shape.width * shape.channels;
    layer.weight_count =
        shape.kernel_height * shape.kernel_width * shape.channels / shape.groups * shape.filters;
    layer.outputs = images * stored(&shape, shape.output_height) *
                    stored(&shape, shape.output_width) * shape.filters;
    layer.has_bias = draw_integer(seed, 0, 1);
    layer.add = draw_integer(seed, 0, 1);
    layer.values = random_floats(layer.inputs, seed);
    layer.weights = random_floats(layer.weight_count, seed);
    layer.bias = random_floats(shape.filters, seed);
    layer.gradient = random_floats(layer.outputs, seed);
    layer.scales = random_floats(2 * shape.channels, seed);
    layer.bytes = exact_bytes(layer.inputs);
    layer.winners = exact_bytes(layer.outputs);
    for (int64_t index = 0; index < layer.outputs; index++)
        layer.winners[index] = (uint8_t)draw_integer(seed, 0, shape.activation.kind ? 7 : 3);
    for (int64_t channel = 0; channel < shape.channels; channel++)
        layer.scales[channel] /= 100;
    for (int64_t index = 0; index < layer.inputs; index++) {
        const float *scale = layer.scales + index % shape.channels;
        layer.bytes[index] = (uint8_t)draw_integer(seed, 0, 255);
        layer.values[index] = bytes ? (float)layer.bytes[index] * scale[0] + scale[shape.channels]
                                    : layer.values[index] + 0.5F;
    }
    if (bytes)
        layer.shape.pixels = (struct pixel_scale){layer.scales, layer.scales + shape.channels};
    layer.sums = zero_doubles(4 * layer.outputs);
    layer.output = zero_doubles(layer.outputs);
    layer.input_gradient = zero_doubles(layer.inputs);
    layer.weight_gradient = zero_doubles(layer.weight_count);
    layer.bias_gradient = zero_doubles(shape.filters);
    work_out_layer(&layer);
    return layer;
}

static void free_layer(struct layer *layer) {
    void *arrays[] = {layer->values,
                      layer->weights,
                      layer->bias,
                      layer->gradient,
                      layer->scales,
                      layer->bytes,
                      layer->winners,
                      layer->sums,
                      layer->output,
                      layer->input_gradient,
                      layer->weight_gradient,
                      layer->bias_gradient};
    for (size_t index = 0; index < sizeof arrays / sizeof arrays[0]; index++)
        free(arrays[index]);
}

static const void *input_of(const struct layer *layer) {
    return layer->shape.pixels.scale ? (const void *)layer->bytes : layer->values;
}

static void check_winners(const struct layer *layer, const float *output, const uint8_t *winners) {
    double slack = 4e-5 * largest_of(layer->sums, 4 * layer->outputs);
    for (int64_t index = 0; index < layer->outputs; index++) {
        const double *window = layer->sums + 4 * index;
        for (int place = 0; place < 4; place++)
            assert_true(window[winners[index] % 4] >= window[place] - slack);
        assert_int_equal(winners[index] / 4, layer->shape.activation.kind && !(output[index] > 0));
    }
}

static double forward_error(const struct layer *layer, struct convolution_call call) {
    const float *bias = layer->has_bias ? layer->bias : NULL;
    float *output = exact_bytes(4 * layer->outputs), *alone = exact_bytes(4 * layer->outputs);
    uint8_t *winners = exact_bytes(layer->outputs);
    convolution_forward(&call, input_of(layer), layer->weights, bias, output, winners);
    // The scale is the convolution's, since an activation may leave next to nothing of it.
    double error = largest_difference(output, layer->output, 0, layer->outputs) /
                   largest_of(layer->sums, 4 * layer->outputs);
    if (layer->shape.pools && error <= TOLERANCE)
        check_winners(layer, output, winners);

    int64_t skipped = layer->inputs / layer->images * (layer->images - 1);
    int64_t each = layer->outputs / layer->images;
    call.images = 1;
    convolution_forward(
        &call, (const char *)input_of(layer) + skipped * (layer->shape.pixels.scale ? 1 : 4),
        layer->weights, bias, alone, NULL);
    assert_memory_equal(alone, output + layer->outputs - each, (size_t)each * sizeof(float));
    free(output), free(alone), free(winners);
    return error;
}

static double input_gradient_error(const struct layer *layer, struct convolution_call call) {
    float *result = filled_floats(layer->inputs, layer->add ? START : NAN);
    convolution_input_gradient(&call, layer->gradient, layer->winners, layer->weights, result,
                               layer->add);
    double error =
        relative_error(result, layer->input_gradient, layer->add ? START : 0, layer->inputs);
    free(result);
    return error;
}

static double weight_gradient_error(const struct layer *layer, struct convolution_call call) {
    float *weights = filled_floats(layer->weight_count, START);
    float *again = filled_floats(layer->weight_count, START);
    float *bias = filled_floats(layer->shape.filters, START);
    convolution_weight_gradient(&call, input_of(layer), layer->gradient, layer->winners, weights,
                                bias);
    convolution_weight_gradient(&call, input_of(layer), layer->gradient, layer->winners, again,
                                NULL);
    assert_memory_equal(weights, again, (size_t)layer->weight_count * sizeof(float));
    assert_true(relative_error(bias, layer->bias_gradient, START, layer->shape.filters) <=
                TOLERANCE);
    double error = relative_error(weights, layer->weight_gradient, START, layer->weight_count);
    free(weights), free(again), free(bias);
    return error;
}

static void check_method(const struct layer *layer, const struct processor *processor,
                         enum convolution_product product, struct convolution_method method) {
    const struct convolution *shape = &layer->shape;
    int64_t bytes = convolution_workspace(processor, shape, product, method, layer->images);
    assert_true(bytes >= convolution_workspace(processor, shape, product, method, 1));
    struct convolution_call call = {processor, shape, method, layer->images,
                                    .workspace = exact_bytes(bytes)};
    double error = product == PRODUCT_FORWARD          ? forward_error(layer, call)
                   : product == PRODUCT_INPUT_GRADIENT ? input_gradient_error(layer, call)
                                                       : weight_gradient_error(layer, call);
    free(call.workspace);
    if (!(error <= TOLERANCE))
        fail_msg("%s %dx%d, tier %d, product %d, %s, %d threads: error %g on %dx%dx%dx%d, %d "
                 "filters of %dx%d",
                 convolution_method_name(method), method.variation.vertical_points,
                 method.variation.horizontal_points, method.variation.tier, product,
                 instruction_set_names[processor->set], processor->threads, error,
                 (int)layer->images, (int)shape->height, (int)shape->width, (int)shape->channels,
                 (int)shape->filters, (int)shape->kernel_height, (int)shape->kernel_width);
}

// For each product: the chosen method, and a random variation of every algorithm that applies.
static void check_layer(const struct layer *layer, struct processor processor, uint64_t *seed,
                        int runs[ALGORITHM_COUNT]) {
    assert_true(processor_start(&processor));
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
        struct convolution_limits limits = {.workspace_bytes = INT64_MAX};
        check_method(layer, &processor, product,
                     convolution_choose(&processor, &layer->shape, product, layer->images, limits));
        struct convolution_method methods[MOST_METHODS];
        int count = convolution_methods(&processor, &layer->shape, product, methods);
        for (int first = 0, end = 0; runs && first < count; first = end) {
            while (end < count && methods[end].algorithm == methods[first].algorithm)
                end++;
            check_method(layer, &processor, product, methods[draw_integer(seed, first, end - 1)]);
            runs[methods[first].algorithm]++;
        }
    }
    processor_stop(&processor);
}

// Every algorithm and tile size, with its largest workspace.
static void check_every_method(const struct layer *layer, const struct processor *processor) {
    for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
        struct convolution_method methods[MOST_METHODS];
        int count = convolution_methods(processor, &layer->shape, product, methods);
        for (int index = 0; index < count; index += WORKSPACE_TIERS)
            check_method(layer, processor, product, methods[index]);
    }
}

static int64_t draw_among(uint64_t *seed, const int *choices, int count) {
    return choices[draw_integer(seed, 0, count - 1)];
}

static struct convolution random_shape(uint64_t *seed) {
    static const int widths[] = {1, 1, 2, 3, 3, 5, 8, 16, 20, 33, 70};
    static const int kernels[] = {1, 1, 2, 3, 3, 3, 4, 5, 5, 7},
                     strides[] = {1, 1, 1, 1, 2, 2, 3, 9};
    static const int groups[] = {1, 1, 1, 1, 1, 2, 3, 19};
    struct convolution shape = {.groups = draw_among(seed, groups, 8), 1, 1};
    shape.channels = shape.groups * (shape.groups > 3 ? 1 : draw_among(seed, widths, 11));
    shape.filters = shape.groups * (shape.groups > 3 ? 1 : draw_among(seed, widths, 11));
    shape.kernel_height = draw_among(seed, kernels, 10);
    shape.stride_height = draw_among(seed, strides, 8);
    bool square = draw_integer(seed, 0, 3) > 0;
    shape.kernel_width = square ? shape.kernel_height : draw_among(seed, kernels, 10);
    shape.stride_width = square ? shape.stride_height : draw_among(seed, strides, 8);
    shape.pools = draw_integer(seed, 0, 2) == 0;
    shape.activation.kind = draw_integer(seed, 0, 1) ? ACTIVATION_RECTIFIER : ACTIVATION_NONE;
    shape.activation.slope = draw_integer(seed, 0, 1) ? 0.1F : 0;
    int64_t longest = shape.channels * shape.filters / shape.groups > 200 ? 7 : 21;
    shape.output_height = draw_integer(seed, shape.pools ? 2 : 1, longest);
    shape.output_width = draw_integer(seed, shape.pools ? 2 : 1, longest);
    shape.pad_top = draw_integer(seed, 0, (shape.kernel_height + square) / 2);
    shape.pad_left = draw_integer(seed, 0, shape.kernel_width / 2);
    shape.height = (shape.output_height - 1) * shape.stride_height + shape.kernel_height -
                   shape.pad_top + draw_integer(seed, -shape.pad_top, shape.stride_height - 1);
    shape.width = (shape.output_width - 1) * shape.stride_width + shape.kernel_width -
                  shape.pad_left + draw_integer(seed, -shape.pad_left, shape.stride_width - 1);
    shape.height = shape.height > 0 ? shape.height : 1;
    shape.width = shape.width > 0 ? shape.width : 1;
    return shape;
}

static void every_method_agrees_on_random_shapes(void **state) {
    (void)state;
    uint64_t seed = 1;
    int runs[ALGORITHM_COUNT] = {0};
    for (int trial = 0; trial < 160; trial++) {
        struct convolution shape = random_shape(&seed);
        struct layer layer = make_layer(shape, 1 + trial % 4, trial % 5 == 0, &seed);
        for (enum instruction_set set = 0; set < SET_COUNT; set++) {
            uint64_t own_seed = seed; // so that every machine tries the same layers
            if (instruction_set_runs_here(set))
                check_layer(&layer, (struct processor){set, 1 + trial % 3, NULL}, &own_seed, runs);
        }
        free_layer(&layer);
    }
    for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
        assert_true(runs[algorithm] >= 15);
}

// Dilations that share a factor with the stride, and that reach past the picture.
static void every_method_agrees_on_dilated_shapes(void **state) {
    (void)state;
    uint64_t seed = 5;
    int runs[ALGORITHM_COUNT] = {0};
    for (int trial = 0; trial < 60; trial++) {
        struct convolution shape = random_shape(&seed);
        shape.dilation_height = draw_integer(&seed, 1, 6);
        shape.dilation_width = draw_integer(&seed, 1, 6);
        shape.pad_top *= shape.dilation_height;
        shape.pad_left *= shape.dilation_width;
        shape.height += shape.dilation_height * (shape.kernel_height / 2);
        shape.width += shape.dilation_width * (shape.kernel_width / 2);
        struct layer layer = make_layer(shape, 1 + trial % 3, trial % 5 == 0, &seed);
        check_layer(&layer, (struct processor){instruction_set_best(), 1 + trial % 2, NULL}, &seed,
                    runs);
        free_layer(&layer);
    }
    assert_true(runs[DIRECT] >= 15 && runs[DEPTHWISE] > 0 && runs[STREAMED] > 0);
}

static struct convolution same_size(int64_t side, int64_t channels, int64_t filters,
                                    int64_t kernel) {
    return (struct convolution){side,       side,       channels,    side, side,
                                filters,    kernel,     kernel,      1,    1,
                                kernel / 2, kernel / 2, .groups = 1, 1,    1};
}

// Several slabs, parts, boxes and flushes, and more threads than there is work for.
static void every_method_agrees_when_the_work_is_cut(void **state) {
    (void)state;
    uint64_t seed = 2;
    struct convolution shapes[] = {same_size(5, 300, 50, 3),  same_size(4, 20, 540, 3),
                                   same_size(6, 530, 270, 1), same_size(20, 1, 3, 19),
                                   same_size(150, 2, 3, 3),   same_size(90, 3, 9, 5),
                                   same_size(9, 300, 300, 3)};
    shapes[5].pools = true;
    shapes[6].groups = 300;
    int runs[ALGORITHM_COUNT] = {0};
    for (size_t index = 0; index < sizeof shapes / sizeof shapes[0]; index++) {
        struct layer layer = make_layer(shapes[index], 2, false, &seed);
        for (int threads = 1; threads <= 7; threads += 3)
            check_layer(&layer, (struct processor){instruction_set_best(), threads, NULL}, &seed,
                        runs);
        free_layer(&layer);
    }
}

// Blocks then start in the middle of a row, and whole vectors are read where they lie.
static void each_axis_has_its_own_stride(void **state) {
    (void)state;
    uint64_t seed = 4;
    struct processor processor = {instruction_set_best(), 2, NULL};
    assert_true(processor_start(&processor));
    for (int strided_axis = 0; strided_axis < 2; strided_axis++) {
        struct convolution shape = same_size(21, 16, 16, 3);
        *(strided_axis ? &shape.stride_width : &shape.stride_height) = 2;
        *(strided_axis ? &shape.output_width : &shape.output_height) = 11;
        struct layer layer = make_layer(shape, 2, false, &seed);
        check_every_method(&layer, &processor);
        free_layer(&layer);
    }
    processor_stop(&processor);
}

// Winograd's error grows with its tiles, so each is tried on a layer of a realistic depth.
static void every_tile_size_is_accurate(void **state) {
    (void)state;
    uint64_t seed = 3;
    struct processor processor = {instruction_set_best(), 1, NULL};
    assert_true(processor_start(&processor));
    for (int kernel = 2; kernel <= 9; kernel++) {
        struct layer layer =
            make_layer(same_size(12, kernel <= 5 ? 64 : 16, 16, kernel), 1, false, &seed);
        check_every_method(&layer, &processor);
        free_layer(&layer);
    }
    processor_stop(&processor);
}

static void a_tie_goes_to_the_first_and_nan_gets_through(void **state) {
    (void)state;
    struct convolution shape = same_size(4, 1, 1, 1);
    shape.pools = true;
    shape.activation.kind = ACTIVATION_RECTIFIER;
    const float input[] = {1, 2, -3, -3, 2, 2, -3, -3, NAN, 5, 9, 8, 6, 7, 7, NAN}, weight = 1;
    for (enum instruction_set set = 0; set < SET_COUNT; set++) {
        struct processor processor = {set, 1, NULL};
        if (!instruction_set_runs_here(set))
            continue;
        assert_true(processor_start(&processor));
        struct convolution_method method = {.algorithm = DIRECT};
        void *workspace =
            exact_bytes(convolution_workspace(&processor, &shape, PRODUCT_FORWARD, method, 1));
        float output[4];
        uint8_t winners[4];
        convolution_forward(
            &(struct convolution_call){&processor, &shape, method, 1, .workspace = workspace},
            input, &weight, NULL, output, winners);
        assert_true(output[0] == 2 && output[1] == 0 && isnan(output[2]) && isnan(output[3]));
        assert_int_equal(winners[0], 1);
        assert_int_equal(winners[1], 4);
        free(workspace);
        processor_stop(&processor);
    }
}

static void workspace_is_bounded_and_obeys_its_limit(void **state) {
    (void)state;
    const int64_t mebibyte = 1 << 20;
    struct convolution shapes[] = {
        same_size(4222, 1, 30, 127),  same_size(224, 64, 3, 9),
        same_size(7, 1024, 1024, 3),  same_size(80, 128, 256, 5),
        same_size(3000, 500, 8, 999), same_size(2000000000, 3, 2000000000, 3)};
    for (size_t index = 0; index < sizeof shapes / sizeof shapes[0]; index++) {
        for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++) {
            const struct convolution *shape = &shapes[index];
            for (int threads = 2; threads <= MOST_THREADS; threads *= 32) {
                struct processor processor = {instruction_set_best(), threads, NULL};
                struct convolution_method method =
                    convolution_choose(&processor, shape, product, 4000000000,
                                       (struct convolution_limits){false, INT64_MAX, false});
                assert_in_range(
                    convolution_workspace(&processor, shape, product, method, 4000000000), 1,
                    (20 + 2 * threads) * mebibyte);
                double seconds =
                    convolution_seconds(&processor, shape, product, method, 4000000000);
                assert_true(seconds > 1 && isfinite(seconds));
            }
            struct processor processor = {instruction_set_best(), 2, NULL};
            struct convolution_method method =
                convolution_choose(&processor, shape, product, 16,
                                   (struct convolution_limits){false, 8 * mebibyte, false});
            assert_in_range(convolution_workspace(&processor, shape, product, method, 16), 1,
                            8 * mebibyte);
            method = convolution_choose(&processor, shape, product, 16,
                                        (struct convolution_limits){true, INT64_MAX, false});
            assert_string_equal(convolution_method_name(method), "im2col");
        }
    }
}

int main(void) {
    blas_prepare();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_agrees_on_random_shapes),
        cmocka_unit_test(every_method_agrees_on_dilated_shapes),
        cmocka_unit_test(every_method_agrees_when_the_work_is_cut),
        cmocka_unit_test(each_axis_has_its_own_stride),
        cmocka_unit_test(every_tile_size_is_accurate),
        cmocka_unit_test(a_tie_goes_to_the_first_and_nan_gets_through),
        cmocka_unit_test(workspace_is_bounded_and_obeys_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
