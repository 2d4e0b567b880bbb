// Norms, scales, products and the layers that move values, against plain loops.
#include <math.h>
#include <string.h>

#include "tests/support/layer.h"

enum { WEIGHT = LAYER_INPUTS, BIAS, TRIALS = 6 };

struct place {
    int64_t row, y, x, channel;
};

static struct place place_of(struct shape shape, int64_t at) {
    return (struct place){at / shape_size(shape), at / shape.channels / shape.width % shape.height,
                          at / shape.channels % shape.width, at % shape.channels};
}

static int64_t index_of(struct shape shape, struct place place) {
    return ((place.row * shape.height + place.y) * shape.width + place.x) * shape.channels +
           place.channel;
}

// ---- Norms and scales ----

// With 0 groups, each pixel is normalised by itself.
static void normalise(const struct layer *layer, const void *keys, double *const *operands,
                      double *output) {
    int64_t groups = *(const int64_t *)keys, channels = layer->node.shape.channels;
    int64_t size = groups ? shape_size(layer->node.shape) : channels,
            members = channels / size_max(groups, 1);
    for (int64_t start = 0; start < layer->output_count; start += size)
        for (int64_t group = 0; group < size_max(groups, 1); group++) {
            double count = 0, sum = 0, squares = 0;
            for (int64_t at = start; at < start + size; at++)
                if (at % channels / members == group)
                    count++, sum += operands[0][at], squares += operands[0][at] * operands[0][at];
            for (int64_t at = start; at < start + size; at++) {
                if (at % channels / members != group)
                    continue;
                output[at] = (operands[0][at] - sum / count) /
                             sqrt(squares / count - sum * sum / count / count + 0.01);
                if (layer->node.parameter_count)
                    output[at] = output[at] * operands[WEIGHT][at % channels] +
                                 operands[BIAS][at % channels];
            }
        }
}

static void norms_match(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct shape shape = draw_shape(&seed, trial);
        int64_t groups = (int64_t[]){1, 3, 2, 7, 1, 5}[trial];
        const char *keys = trial % 3 == 1 ? "eps=0.01 affine=no" : "eps=0.01";
        layer_check(
            layer_on(&seed, 1 + trial % 3, shape, formatted("groupnorm %d %s", (int)groups, keys)),
            normalise, &groups);
        layer_check(layer_on(&seed, 1 + trial % 3, shape, formatted("layernorm %s", keys)),
                    normalise, &(int64_t){0});
    }
}

static void scale(const struct layer *layer, const void *line, double *const *operands,
                  double *output) {
    bool weighs = !strstr(line, "weight=no"), shifts = !strstr(line, "bias=no");
    for (int64_t at = 0; at < layer->output_count; at++) {
        int64_t channel = strstr(line, "shared") ? 0 : at % layer->node.shape.channels;
        double x = operands[0][at], weight = weighs ? operands[WEIGHT][channel] : 1;
        if (strstr(line, "prelu")) {
            output[at] = x > 0 ? x : weight * x;
            continue;
        }
        double bias = shifts ? operands[WEIGHT + weighs][channel] : 0;
        output[at] = strstr(line, "inverse") ? (x - bias) / weight : x * weight + bias;
    }
}

static void scales_match(void **state) {
    (void)state;
    static const char *const lines[] = {"affine",
                                        "affine bias=no bare=3",
                                        "affine weight=no",
                                        "affine inverse=yes",
                                        "affine inverse=yes bias=no",
                                        "affine inverse=yes weight=no",
                                        "affine shared=yes",
                                        "affine shared=yes weight=no bare=0",
                                        "prelu",
                                        "prelu shared=yes"};
    uint64_t seed = 2;
    for (size_t index = 0; index < COUNT_OF(lines); index++)
        for (int trial = 0; trial < 4; trial++)
            layer_check(layer_on(&seed, 1 + trial % 3, draw_shape(&seed, trial), lines[index]),
                        scale, lines[index]);
}

static void multiply(const struct layer *layer, const void *keys, double *const *operands,
                     double *output) {
    (void)keys;
    for (int64_t at = 0; at < layer->output_count; at++) {
        struct place place = place_of(layer->node.shape, at);
        output[at] = 1;
        for (int input = 0; input < 2; input++) {
            struct shape shape = layer->node.input_shapes[input];
            output[at] *= operands[input][index_of(
                shape, (struct place){place.row, place.y % shape.height, place.x % shape.width,
                                      place.channel % shape.channels})];
        }
    }
}

static void products_match_however_they_broadcast(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int ones = 0; ones < 64; ones++) { // a bit for each side of each input
        struct shape whole = draw_shape(&seed, 1 + ones % 5), shapes[3] = {0};
        for (int input = 0, bits = ones; input < 2; input++, bits >>= 3)
            shapes[input] = (struct shape){bits & 1 ? 1 : whole.height, bits & 2 ? 1 : whole.width,
                                           bits & 4 ? 1 : whole.channels};
        layer_check(layer_create(&seed, 1 + ones % 3, shapes, (struct fusion){0}, "multiply"),
                    multiply, NULL);
    }
}

// ---- Across channels ----

static const char *const across_lines[] = {"channel_pool mean", "channel_pool max",
                                           "channel_softmax", "log_softmax",
                                           "lrn size=4 alpha=0.5 beta=0.6 k=2"};

static void combine_channels(const struct layer *layer, const void *keys, double *const *operands,
                             double *output) {
    int64_t channels = layer->node.input_shapes[0].channels, width = layer->node.shape.channels;
    for (int64_t at = 0; at < layer->output_count; at++) {
        const double *pixel = operands[0] + at / width * channels, x = pixel[at % width];
        double sum = 0, largest = -INFINITY, exponentials = 0, near = 0;
        for (int64_t other = 0; other < channels; other++) {
            sum += pixel[other], exponentials += exp(pixel[other]),
                largest = fmax(largest, pixel[other]);
            near += other >= at % width - 1 && other <= at % width + 2 ? pixel[other] * pixel[other]
                                                                       : 0;
        }
        output[at] = (double[]){sum / (double)channels, largest, exp(x) / exponentials,
                                x - log(exponentials),
                                x / pow(2 + 0.5 / 4 * near, 0.6)}[*(const size_t *)keys];
    }
}

static void channels_combine(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (size_t index = 0; index < COUNT_OF(across_lines); index++)
        for (int trial = 0; trial < 4; trial++)
            layer_check(
                layer_on(&seed, 1 + trial % 3, draw_shape(&seed, trial), across_lines[index]),
                combine_channels, &index);
}

// ---- Moving values: each case says, as PyTorch's manual does, where an output comes from ----

static const struct shape MOVED = {4, 6, 12};

static int64_t by_chw(struct shape shape, struct place place) {
    return (place.channel * shape.height + place.y) * shape.width + place.x;
}

static struct place at_chw(int64_t row, int64_t index) {
    return (struct place){row, index / MOVED.width % MOVED.height, index % MOVED.width,
                          index / MOVED.width / MOVED.height};
}

static int64_t held(int64_t at, int64_t side, bool reflects) {
    return reflects ? (at < 0       ? -at
                       : at >= side ? 2 * side - 2 - at
                                    : at)
                    : size_min(size_max(at, 0), side - 1);
}

static const char *const moving_lines[] = {
    "slice 5 first=3",
    "slice 4 first=1 step=3",
    "shuffle 3",
    "reshape 8x4x9",
    "reshape 8x4x9 order=hwc",
    "view 6x2x3 of=4x6x12 offset=53 extents=3,6,2 strides=24,-1,12",
    "pixel_shuffle 2",
    "pixel_shuffle 2 order=dcr",
    "pixel_shuffle 2 reverse=yes",
    "pad 1,2,3,0 mode=reflect",
    "pad 1,2,-1,5 mode=replicate",
    "pad 2,-1,0,3 value=0.5",
};

static void move(const struct layer *layer, const void *keys, double *const *operands,
                 double *output) {
    struct shape out = layer->node.shape;
    for (int64_t at = 0; at < layer->output_count; at++) {
        struct place to = place_of(out, at);
        int64_t row = to.row, y = to.y, x = to.x, channel = to.channel, cell = y % 2 * 2 + x % 2;
        const struct place sources[COUNT_OF(moving_lines)] =
            {
                {row, y, x, 3 + channel},
                {row, y, x, 1 + 3 * channel},
                {row, y, x, channel % 3 * 4 + channel / 3},
                at_chw(row, by_chw(out, to)),
                place_of(MOVED, at),
                {row, 2 * x, 5 - y, 2 + channel},
                {row, y / 2, x / 2, 4 * channel + cell},
                {row, y / 2, x / 2, 3 * cell + channel},
                {row, 2 * y + channel % 4 / 2, 2 * x + channel % 2, channel / 4},
                {row, held(y - 1, 4, true), held(x - 2, 6, true), channel},
                {row, held(y - 1, 4, false), held(x - 2, 6, false), channel},
                {row, y - 2, x + 1, channel},
            },
                           from = sources[*(const size_t *)keys];
        output[at] = from.y < 0 || from.x >= MOVED.width ? 0.5 : operands[0][index_of(MOVED, from)];
    }
}

static void values_move(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (size_t index = 0; index < COUNT_OF(moving_lines); index++)
        layer_check(layer_on(&seed, 3, MOVED, moving_lines[index]), move, &index);
}

// What an input pixel counts for in an output pixel, along one side.
static double share_of(const char *line, int64_t input, int64_t inputs, int64_t output,
                       int64_t outputs) {
    bool linear = strstr(line, "bilinear");
    double to = (double)output, at = to * (double)inputs / (double)outputs;
    if (strstr(line, "align_corners"))
        at = outputs > 1 ? to * (double)(inputs - 1) / (double)(outputs - 1) : 0;
    else if (strstr(line, "half_pixel") || (linear && !strstr(line, "asymmetric")))
        at = (to + 0.5) * (double)inputs / (double)outputs - 0.5;
    at = fmin(fmax(at, 0), (double)inputs - 1);
    if (linear)
        return fmax(1 - fabs(at - (double)input), 0);
    return (double)input == (strstr(line, "half_down") ? ceil(at - 0.5)
                             : strstr(line, "half_up") ? floor(at + 0.5)
                             : strstr(line, "ceil")    ? ceil(at)
                                                       : floor(at));
}

static void resample(const struct layer *layer, const void *line, double *const *operands,
                     double *output) {
    struct shape in = layer->node.input_shapes[0], out = layer->node.shape;
    for (int64_t at = 0; at < layer->output_count; at += out.channels) {
        struct place to = place_of(out, at);
        memset(output + at, 0, (size_t)out.channels * sizeof *output);
        for (int64_t y = 0; y < in.height; y++) {
            double down = share_of(line, y, in.height, to.y, out.height);
            for (int64_t x = 0; down > 0 && x < in.width; x++) {
                double share = down * share_of(line, x, in.width, to.x, out.width);
                for (int64_t channel = 0; channel < out.channels; channel++)
                    output[at + channel] +=
                        share * operands[0][index_of(in, (struct place){to.row, y, x, channel})];
            }
        }
    }
}

static void upsampling_matches(void **state) {
    (void)state;
    static const char *const lines[] = {"upsample",
                                        "upsample stride=3x1 mode=bilinear",
                                        "upsample size=5x11",
                                        "upsample size=2x13 mode=bilinear",
                                        "upsample mode=bilinear coordinates=align_corners",
                                        "upsample size=1x7 mode=bilinear coordinates=align_corners",
                                        "upsample mode=bilinear coordinates=asymmetric",
                                        "upsample stride=4 round=half_down",
                                        "upsample size=9x4 coordinates=half_pixel round=half_up",
                                        "upsample size=7 round=ceil"};
    uint64_t seed = 6;
    for (size_t index = 0; index < COUNT_OF(lines); index++)
        for (int trial = 0; trial < 4; trial += 3)
            layer_check(layer_on(&seed, 2, draw_shape(&seed, trial), lines[index]), resample,
                        lines[index]);
}

// ---- Draws ----

static void whole_images_and_channels_are_dropped(void **state) {
    (void)state;
    uint64_t seed = 7;
    for (int by_channel = 0; by_channel < 2; by_channel++) {
        struct shape shape = {2, 1, 300};
        struct layer layer = layer_on(
            &seed, 400, shape, by_channel ? "drop channels rate=0.2" : "drop images rate=0.2");
        struct layer_result result = layer_run(&layer, (struct layer_mode){processors, .chunk = 7});
        double dropped = 0, mixed = 0;
        for (int64_t at = 0; at < layer.output_count; at++) {
            struct place place = place_of(shape, at);
            float factor =
                result.output[index_of(
                    shape, (struct place){place.row, 0, 0, by_channel ? place.channel : 0})] == 0
                    ? 0
                    : 1.25F;
            assert_true(result.output[at] == factor * layer.operands[0][at]);
            assert_true(result.gradients[0][at] == factor * layer.output_gradient[at]);
            dropped += factor == 0;
            mixed += (factor == 0) != (result.output[place.row * shape_size(shape)] == 0);
        }
        assert_true(fabs(dropped / (double)layer.output_count - 0.2) < 0.06);
        assert_int_equal(mixed > 0, by_channel);
        layer_result_free(&result);
        layer_free(&layer);
    }
}

// Returns a bit for each symmetry of the square that some image took: 1 mirrors left to right, 2
// top to bottom, and 4 transposes.
static unsigned symmetries_taken(const char *line) {
    enum { SIDE = 3, ROWS = 64 };
    uint64_t seed = 8;
    struct shape shape = {SIDE, SIDE, 2};
    struct layer layer = layer_on(&seed, ROWS, shape, line);
    struct layer_result result = layer_run(&layer, (struct layer_mode){.processor = processors});
    unsigned taken = 0;
    for (int64_t row = 0; row < ROWS; row++) {
        unsigned fitting = 0xFF;
        for (unsigned way = 0; way < 8; way++)
            for (int64_t at = row * shape_size(shape); at < (row + 1) * shape_size(shape); at++) {
                struct place to = place_of(shape, at);
                int64_t y = way & 2 ? SIDE - 1 - to.y : to.y, x = way & 1 ? SIDE - 1 - to.x : to.x;
                int64_t from = index_of(
                    shape, (struct place){row, way & 4 ? x : y, way & 4 ? y : x, to.channel});
                if (result.output[at] != layer.operands[0][from] ||
                    result.gradients[0][from] != layer.output_gradient[at])
                    fitting &= ~(1U << way);
            }
        assert_int_not_equal(fitting, 0);
        taken |= fitting;
    }
    layer_result_free(&result);
    layer_free(&layer);
    return taken;
}

static void flips_and_turns_take_their_symmetries(void **state) {
    (void)state;
    assert_int_equal(symmetries_taken("random_flip"), 1 << 0 | 1 << 1);
    assert_int_equal(symmetries_taken("random_flip axis=y"), 1 << 0 | 1 << 2);
    assert_int_equal(symmetries_taken("random_flip axis=both"), 0x0F);
    assert_int_equal(symmetries_taken("random_turn"), 1 << 0 | 1 << 3 | 1 << 5 | 1 << 6);
}

static void attend_gated(const struct layer *layer, const void *keys, double *const *operands,
                         double *output) {
    enum { HIDDEN = 3, SCORE = BIAS + 1, GATE, GATE_BIAS };
    (void)keys;
    int64_t size = layer->output_count;
    double total = 0;
    memset(output, 0, (size_t)size * sizeof *output);
    for (const double *x = operands[0]; x < operands[0] + layer->rows * size; x += size) {
        double score = 0;
        for (int unit = 0; unit < HIDDEN; unit++) {
            double hidden = operands[BIAS][unit], gate = operands[GATE_BIAS][unit];
            for (int64_t at = 0; at < size; at++)
                hidden += operands[WEIGHT][unit * size + at] * x[at],
                    gate += operands[GATE][unit * size + at] * x[at];
            score += operands[SCORE][unit] * tanh(hidden) / (1 + exp(-gate));
        }
        total += exp(score);
        for (int64_t at = 0; at < size; at++)
            output[at] += exp(score) * x[at];
    }
    for (int64_t at = 0; at < size; at++)
        output[at] /= total;
}

static void gated_attention_matches(void **state) {
    (void)state;
    uint64_t seed = 9;
    for (int rows = 1; rows < 8; rows += 3)
        layer_check(layer_on(&seed, rows, (struct shape){1, 1, 5 * (int64_t)rows},
                             "bag attention hidden=3 gated=yes"),
                    attend_gated, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms_match),
        cmocka_unit_test(scales_match),
        cmocka_unit_test(products_match_however_they_broadcast),
        cmocka_unit_test(channels_combine),
        cmocka_unit_test(values_move),
        cmocka_unit_test(upsampling_matches),
        cmocka_unit_test(whole_images_and_channels_are_dropped),
        cmocka_unit_test(flips_and_turns_take_their_symmetries),
        cmocka_unit_test(gated_attention_matches),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
