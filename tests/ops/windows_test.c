// Convolution, pooling and dense layers against plain loops.
#include <math.h>

#include "tests/support/layer.h"

enum { SAME = -1, WEIGHT = LAYER_INPUTS, BIAS };

struct keys {
    int size[2], stride[2], pad, groups;
    bool takes_max, counts_padding, rounds_up;
    int gap, end_pad; // the dilation less one, and more padding at the bottom and right
};

static struct keys draw_keys(uint64_t *seed, int trial) {
    struct keys keys = {.groups = 1, .takes_max = trial % 3 != 0};
    for (int axis = 0; axis < 2; axis++) {
        keys.size[axis] = (int)draw_integer(seed, 1, 3);
        keys.stride[axis] = (int)draw_integer(seed, 1, 3);
    }
    keys.pad = (int)draw_integer(seed, SAME, size_min(keys.size[0], keys.size[1]) - 1);
    if (keys.pad != SAME)
        keys.end_pad =
            (int)draw_integer(seed, -keys.pad, size_min(keys.size[0], keys.size[1]) - 1 - keys.pad);
    return keys;
}

static const char *keys_text(struct keys keys) {
    int end = keys.pad + keys.end_pad;
    return formatted("size=%dx%d stride=%dx%d pad=%s", keys.size[0], keys.size[1], keys.stride[0],
                     keys.stride[1],
                     keys.pad == SAME ? "same"
                                      : formatted("%d,%d,%d,%d", keys.pad, keys.pad, end, end));
}

// The input position under `cell` of window `window`, or -1 in the padding.
static int64_t under(const struct keys *keys, int axis, int64_t extent, int64_t window, int cell) {
    int64_t last_start = (extent - 1) / keys->stride[axis] * keys->stride[axis];
    int64_t pad =
        keys->pad == SAME
            ? size_max(last_start + (keys->size[axis] - 1) * (1 + keys->gap) + 1 - extent, 0) / 2
            : keys->pad;
    int64_t position = window * keys->stride[axis] - pad + cell * (1 + keys->gap);
    return position >= 0 && position < extent ? position : -1;
}

struct point {
    int64_t row, y, x, channel;
};

static struct point point_at(struct shape shape, int64_t at) {
    int64_t pixel = at / shape.channels;
    return (struct point){pixel / shape.width / shape.height, pixel / shape.width % shape.height,
                          pixel % shape.width, at % shape.channels};
}

// The first channel of a cell of the window at `point`, or NULL in the padding.
static const double *cell_of(const struct layer *layer, const struct keys *keys,
                             const double *input, struct point point, int cell) {
    struct shape shape = layer->node.input_shapes[0];
    int64_t y = under(keys, 0, shape.height, point.y, cell / keys->size[1]);
    int64_t x = under(keys, 1, shape.width, point.x, cell % keys->size[1]);
    if (y < 0 || x < 0)
        return NULL;
    return input + ((point.row * shape.height + y) * shape.width + x) * shape.channels;
}

// The cells of a window that lie in the picture or its padding.
static int64_t padded_cells(const struct keys *keys, int axis, int64_t extent, int64_t window) {
    int64_t room = extent + 2 * keys->pad + keys->end_pad - window * keys->stride[axis];
    return keys->pad == SAME ? keys->size[axis] : size_min(room, keys->size[axis]);
}

static void pool(const struct layer *layer, const void *context, double *const *operands,
                 double *output) {
    const struct keys *keys = context;
    for (int64_t at = 0; at < layer->output_count; at++) {
        struct point point = point_at(layer->node.shape, at);
        double best = -INFINITY, total = 0, count = 0;
        for (int cell = 0; cell < keys->size[0] * keys->size[1]; cell++) {
            const double *values = cell_of(layer, keys, operands[0], point, cell);
            if (!values)
                continue;
            best = fmax(best, values[point.channel]);
            total += values[point.channel];
            count++;
        }
        struct shape input = layer->node.input_shapes[0];
        if (keys->counts_padding)
            count = (double)(padded_cells(keys, 0, input.height, point.y) *
                             padded_cells(keys, 1, input.width, point.x));
        output[at] = keys->takes_max ? best : total / count;
    }
}

static double convolve_at(const struct layer *layer, const struct keys *keys,
                          double *const *operands, struct point point) {
    int64_t depth = layer->node.input_shapes[0].channels / keys->groups;
    int64_t group = point.channel / (layer->node.shape.channels / keys->groups);
    int cells = keys->size[0] * keys->size[1];
    double total = layer->counts[BIAS] ? operands[BIAS][point.channel] : 0;
    for (int cell = 0; cell < cells; cell++) {
        const double *values = cell_of(layer, keys, operands[0], point, cell);
        for (int64_t channel = 0; values && channel < depth; channel++)
            total += values[group * depth + channel] *
                     operands[WEIGHT][(point.channel * depth + channel) * cells + cell];
    }
    return total;
}

static void convolve(const struct layer *layer, const void *keys, double *const *operands,
                     double *output) {
    struct fusion fusion = layer->fusion;
    int side = fusion.pools ? 2 : 1;
    for (int64_t at = 0; at < layer->output_count; at++) {
        double best = -INFINITY;
        for (int cell = 0; cell < side * side; cell++) {
            struct point point = point_at(layer->node.shape, at);
            point.y = point.y * side + cell / side;
            point.x = point.x * side + cell % side;
            best = fmax(best, convolve_at(layer, keys, operands, point));
        }
        output[at] = fusion.activation.kind && best < 0 ? best * fusion.activation.slope : best;
    }
}

static void pools_match(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 30; trial++) {
        struct keys keys = draw_keys(&seed, trial / 6);
        keys.rounds_up = draw_integer(&seed, 0, 1);
        keys.counts_padding = !keys.takes_max && trial % 3;
        const char *line =
            formatted("%spool %s ceil=%d%s", keys.takes_max ? "max" : "avg", keys_text(keys),
                      keys.rounds_up, keys.counts_padding ? " count_pad=yes" : "");
        layer_check(layer_on(&seed, 1 + trial % 4, draw_shape(&seed, trial), line), pool, &keys);
    }
}

static void global_pools_match(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int side = 15; side <= 17; side++) // either side of what a byte can number
        for (int takes_max = 0; takes_max < 2; takes_max++) {
            struct keys keys = {{16, side}, {1, 1}, .takes_max = takes_max};
            const char *line = takes_max ? "maxpool global" : "avgpool global";
            layer_check(layer_on(&seed, 2, (struct shape){16, side, 19}, line), pool, &keys);
        }
}

static void first_maximum_or_nan_wins(void **state) {
    (void)state;
    const float rows[3][4] = {
        {1, 5, 5, 5}, {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, {1, 2, NAN, 9}};
    const int winners[] = {1, 0, 2};
    uint64_t seed = 3;
    struct layer layer =
        layer_on(&seed, 3, (struct shape){2, 2, 1}, "maxpool size=3 stride=2 pad=1");
    for (int at = 0; at < 12; at++)
        layer.operands[0][at] = rows[at / 4][at % 4];
    for (int trial = 0; trial < 2 * processor_count; trial++) {
        struct layer_result result =
            layer_run(&layer, (struct layer_mode){&processors[trial / 2], .lean = trial % 2});
        assert_true(result.output[0] == 5 && result.output[1] == -INFINITY &&
                    isnan(result.output[2]));
        for (int at = 0; at < 12; at++)
            assert_true(result.gradients[0][at] ==
                        (at % 4 == winners[at / 4] ? layer.output_gradient[at / 4] : 0));
        layer_result_free(&result);
    }
    layer_free(&layer);
}

static void convolutions_match(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int trial = 0; trial < 24; trial++) {
        struct keys keys = draw_keys(&seed, trial);
        keys.groups = (int)draw_integer(&seed, 1, 3);
        keys.gap = trial % 3 == 2;
        int64_t depth = draw_integer(&seed, 1, 4);
        int filters = keys.groups * (int)draw_integer(&seed, 1, 6);
        struct shape shapes[] = {{8 + trial % 3, 8 + trial % 5, keys.groups * depth}, {0}};
        struct fusion fusion = {.pools = trial & 1,
                                .activation = {trial & 2 ? ACTIVATION_RECTIFIER : ACTIVATION_NONE,
                                               .slope = trial & 4 ? 0.25F : 0}};
        const char *line =
            formatted("conv %d %s dilation=%d groups=%d bias=%s", filters, keys_text(keys),
                      1 + keys.gap, keys.groups, trial % 5 ? "yes" : "no");
        layer_check(layer_create(&seed, 1 + trial % 3, shapes, fusion, line), convolve, &keys);
    }
}

// Each input value is spread over the window that a convolution would have read it from.
static void transpose(const struct layer *layer, const void *context, double *const *operands,
                      double *output) {
    const struct keys *keys = context;
    struct shape in = layer->node.input_shapes[0], out = layer->node.shape;
    int64_t depth = out.channels / keys->groups;
    int cells = keys->size[0] * keys->size[1];
    for (int64_t at = 0; at < layer->output_count; at++)
        output[at] = layer->counts[BIAS] ? operands[BIAS][at % out.channels] : 0;
    for (int64_t at = 0; at < layer->counts[0]; at++) {
        struct point point = point_at(in, at);
        int64_t first = point.channel / (in.channels / keys->groups) * depth;
        for (int cell = 0; cell < cells; cell++) {
            int64_t y = under(keys, 0, out.height, point.y, cell / keys->size[1]);
            int64_t x = under(keys, 1, out.width, point.x, cell % keys->size[1]);
            for (int64_t filter = 0; y >= 0 && x >= 0 && filter < depth; filter++)
                output[((point.row * out.height + y) * out.width + x) * out.channels + first +
                       filter] += operands[0][at] *
                                  operands[WEIGHT][(point.channel * depth + filter) * cells + cell];
        }
    }
}

static void transposed_convolutions_match(void **state) {
    (void)state;
    uint64_t seed = 6;
    for (int trial = 0; trial < 24; trial++) {
        struct keys keys = draw_keys(&seed, trial);
        keys.groups = (int)draw_integer(&seed, 1, 3);
        keys.gap = trial % 4 == 3;
        int64_t depth = trial % 6 ? draw_integer(&seed, 1, 9) : 1;
        int filters = keys.groups * (trial % 6 ? (int)draw_integer(&seed, 1, 20) : 1);
        const char *line =
            formatted("conv_transpose %d %s dilation=%d groups=%d output_pad=%d bias=%d", filters,
                      keys_text(keys), 1 + keys.gap, keys.groups, keys.pad != SAME && trial % 2,
                      trial % 5 > 0);
        struct shape shape = {4 + trial % 3, 4 + trial % 4, keys.groups * depth};
        layer_check(layer_on(&seed, 1 + trial % 3, shape, line), transpose, &keys);
    }
}

// The sides are PyTorch's.
static void outputs_have_their_size(void **state) {
    (void)state;
    static const struct {
        const char *line;
        int64_t height, width;
    } cases[] = {
        {"maxpool size=3 stride=2 ceil=yes", 3, 3},
        {"maxpool pad=1 ceil=yes", 4, 4},
        {"avgpool size=7 stride=2 ceil=yes", 1, 1},
        {"maxpool size=1 stride=3 ceil=yes", 2, 3},
        {"conv 1 dilation=2x3", 2, 1},
        {"conv 1 stride=2 pad=0,0,1,2", 3, 4},
        {"conv_transpose 1", 12, 14},
        {"conv_transpose 1 size=3 pad=1 output_pad=1x0", 12, 13},
        {"conv_transpose 1 size=3 dilation=2 stride=3", 20, 23},
        {"conv_transpose 1 size=5 pad=same", 12, 14},
    };
    uint64_t seed = 7;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer = layer_on(&seed, 1, (struct shape){6, 7, 1}, cases[index].line);
        assert_int_equal(layer.node.shape.height, cases[index].height);
        assert_int_equal(layer.node.shape.width, cases[index].width);
        layer_free(&layer);
    }
}

// With weights in PyTorch's order, a dense layer is a convolution as large as its input.
static void dense_layers_match(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (int trial = 0; trial < 6; trial++) {
        struct shape shape = draw_shape(&seed, trial);
        struct keys keys = {{(int)shape.height, (int)shape.width}, {1, 1}, .groups = 1};
        const char *line = formatted("dense %d bias=%s", 1 + 4 * trial, trial % 2 ? "yes" : "no");
        layer_check(layer_on(&seed, 1 + trial, shape, line), convolve, &keys);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pools_match),
        cmocka_unit_test(global_pools_match),
        cmocka_unit_test(first_maximum_or_nan_wins),
        cmocka_unit_test(convolutions_match),
        cmocka_unit_test(transposed_convolutions_match),
        cmocka_unit_test(outputs_have_their_size),
        cmocka_unit_test(dense_layers_match),
    };
    return cmocka_run_group_tests(tests, processors_start, processors_stop);
}
