// What each kind of layer is in ONNX, at inference.
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "formats/onnx/export/exporter.h"
#include "ops/darknet/heads.h"
#include "ops/rearrange.h"
#include "ops/window.h"

#define KEY(type, key) (*(const type *)node_setting(node, key))
#define PAIR "%" PRId64 ",%" PRId64

// Along one axis of x. An end of 0 is the axis's own.
static void emit_slice(struct exporter *exporter, int axis, int64_t first, int64_t end,
                       int64_t step) {
    emit(exporter, "Slice(x, [%" PRId64 "], [%" PRId64 "], [%d], [%" PRId64 "])", first,
         end ? end : INT32_MAX, axis, step);
}

// ---- Windows ----

static struct window window_of(const struct node *node) {
    struct window window = {KEY(struct pair, "size"), KEY(struct pair, "stride"),
                            KEY(struct sides, "pad"), .dilation = {1, 1}};
    window.stride = window.stride.height ? window.stride : window.size;
    if (node_setting(node, "dilation"))
        window.dilation = KEY(struct pair, "dilation");
    else
        window.rounds_up = KEY(bool, "ceil");
    return window;
}

static const char *window_keys(struct exporter *exporter, struct window window, struct sides pad) {
    return region_format(exporter->region,
                         "kernel_shape=[" PAIR "], strides=[" PAIR "], pads=[" PAIR "," PAIR "]",
                         window.size.height, window.size.width, window.stride.height,
                         window.stride.width, pad.top, pad.left, pad.bottom, pad.right);
}

// How far the last window reaches past the large picture's end.
static struct pair overhang(struct window window, struct sides pad, struct shape large,
                            struct shape small) {
    struct pair reach = window_reach(window);
    return (struct pair){
        (small.height - 1) * window.stride.height + reach.height - pad.top - large.height,
        (small.width - 1) * window.stride.width + reach.width - pad.left - large.width};
}

static void convolution(struct exporter *exporter, const struct node *node) {
    struct window window = window_of(node);
    bool transposed = node_is(node, "conv_transpose");
    struct sides pad = window_place(window, transposed ? node->shape : node->input_shapes[0]).pad;
    const char *more = "";
    if (transposed) {
        struct pair over = overhang(window, pad, node->shape, node->input_shapes[0]);
        pad.bottom = size_max(over.height, 0);
        pad.right = size_max(over.width, 0);
        more = region_format(exporter->region, "output_padding=[" PAIR "]",
                             pad.bottom - over.height, pad.right - over.width);
    }
    emit(exporter, "%s(x, %s, w1, %s, dilations=[" PAIR "], group=$groups, %s)",
         transposed ? "ConvTranspose" : "Conv",
         node->parameters->rank == 3 ? "Unsqueeze(w0, [2])" : "w0",
         window_keys(exporter, window, pad), window.dilation.height, window.dilation.width, more);
}

// Pads, and then crops where a side is negative.
static void emit_padding(struct exporter *exporter, struct sides pad, const char *value,
                         const char *mode) {
    if (size_max(size_max(pad.top, pad.left), size_max(pad.bottom, pad.right)) > 0)
        emit(exporter, "Pad(x, [0,0," PAIR ",0,0," PAIR "], %s, mode=%s)", size_max(pad.top, 0),
             size_max(pad.left, 0), size_max(pad.bottom, 0), size_max(pad.right, 0), value, mode);
    if (pad.top < 0 || pad.bottom < 0)
        emit_slice(exporter, 2, size_max(-pad.top, 0), size_min(pad.bottom, 0), 1);
    if (pad.left < 0 || pad.right < 0)
        emit_slice(exporter, 3, size_max(-pad.left, 0), size_min(pad.right, 0), 1);
}

static void pool(struct exporter *exporter, const struct node *node) {
    bool averages = node_is(node, "avgpool"), counts = averages && KEY(bool, "count_pad");
    struct window window = window_of(node);
    struct sides pad = window_place(window, node->input_shapes[0]).pad;
    struct pair over = overhang(window, pad, node->input_shapes[0], node->shape);
    // Runtimes differ over ceil_mode's last window, so padding that is not counted says the same.
    if (counts && (over.height > pad.bottom || over.width > pad.right)) {
        emit_padding(exporter, pad, "0", "constant");
        over = (struct pair){over.height - pad.bottom, over.width - pad.right};
        pad = (struct sides){0};
        counts = false;
    }
    pad.bottom = size_max(pad.bottom, over.height);
    pad.right = size_max(pad.right, over.width);
    emit(exporter, "%s(x, %s, %s)", averages ? "AveragePool" : "MaxPool",
         window_keys(exporter, window, pad), counts ? "count_include_pad=1" : "");
}

static void upsample(struct exporter *exporter, const struct node *node) {
    static const char *const roundings[] = {"floor", "ceil", "round_prefer_floor",
                                            "round_prefer_ceil"};
    bool linear = KEY(int, "mode"), by_stride = KEY(struct pair, "size").height == 0;
    struct pair stride = KEY(struct pair, "stride");
    if (by_stride)
        emit(exporter, "s = {1,1," PAIR "}", stride.height, stride.width);
    else
        emit(exporter, "s = Concat(Shape(x, end=2), [" PAIR "], axis=0)", node->shape.height,
             node->shape.width);
    const char *usual = linear ? "half_pixel" : "asymmetric";
    emit(exporter, "Resize(x, _, %s, mode=%s, coordinate_transformation_mode=%s, nearest_mode=%s)",
         by_stride ? "s" : "_, s", linear ? "linear" : "nearest",
         KEY(int, "coordinates") ? "$coordinates" : usual, roundings[KEY(int, "round")]);
}

static void pad(struct exporter *exporter, const struct node *node) {
    static const char *const modes[] = {"constant", "reflect", "edge"};
    emit_padding(exporter, KEY(struct sides, "sides"), "$value", modes[KEY(int, "mode")]);
}

static void crop(struct exporter *exporter, const struct node *node) {
    struct picture_map map = node->operation->map(node, 0, false);
    emit_slice(exporter, 2, map.top, map.top + node->shape.height, 1);
    emit_slice(exporter, 3, map.left, map.left + node->shape.width, 1);
}

// ---- Other layers that need arithmetic ----

static void batch_norm(struct exporter *exporter, const struct node *node) {
    bool is_darknet = strcmp(layer_key(exporter, node, "formula"), "darknet") == 0;
    const char *epsilon = KEY(double, "eps") > 0 ? "$eps" : is_darknet ? "1e-6" : "1e-5";
    emit(exporter, "v = w3");
    if (is_darknet) // its epsilon is outside the root
        emit(exporter, "v = Add(Sqrt(v), %s); v = Mul(v, v)", epsilon);
    emit(exporter, "BatchNormalization(x, %s, w2, v, epsilon=%s, momentum=%s)",
         node->parameters->implied ? "Expand(1, [$channels]), Expand(0, [$channels])" : "w0, w1",
         is_darknet ? "0" : epsilon, text_of_number(1 - KEY(double, "momentum")).text);
}

static void affine(struct exporter *exporter, const struct node *node) {
    static const char *const types[2][2] = {{"Add", "Mul"}, {"Sub", "Div"}};
    bool inverse = node_setting(node, "inverse") && KEY(bool, "inverse");
    for (int step = 0; step < node->parameter_count; step++) {
        int index = inverse ? node->parameter_count - 1 - step : step;
        emit(exporter, "%s(x, Reshape(w%d, [-1,1,1]))",
             types[inverse][node->parameters[index].centre == 1], index);
    }
}

static void softmax(struct exporter *exporter, const struct node *node) {
    if (KEY(int64_t, "groups") == 1 && node->shape.channels == shape_size(node->shape))
        emit(exporter, "Softmax(x, axis=1)");
    else
        emit(exporter, "Reshape(Softmax(Reshape(x, [0,$groups,-1]), axis=2), Shape(x))");
}

static void add(struct exporter *exporter, const struct node *node) {
    emit(exporter, "%s(x, others)", node->input_count == 2 ? "Add" : "Sum");
}

static void slice(struct exporter *exporter, const struct node *node) {
    int64_t first = KEY(int64_t, "first"), step = KEY(int64_t, "step");
    emit_slice(exporter, 1, first, first + (node->shape.channels - 1) * step + 1, step);
}

// Any rearrangement, by running it on each value's index.
static void gather(struct exporter *exporter, const struct node *node) {
    int64_t inputs = shape_size(node->input_shapes[0]), outputs = shape_size(node->shape);
    float *from = REGION_ARRAY(exporter->region, float, inputs);
    float *to = REGION_ARRAY(exporter->region, float, outputs);
    int32_t *indices = REGION_ARRAY(exporter->region, int32_t, outputs);
    for (int64_t index = 0; index < inputs; index++)
        from[channels_last(node->input_shapes[0], index)] = (float)index;
    (*(image_walk *const *)node->settings)(node, (struct transfer){from, to, false});
    for (int64_t index = 0; index < outputs; index++)
        indices[index] = (int32_t)to[channels_last(node->shape, index)];
    exporter->variables['i'] = emit_constant(exporter, ONNX_I32, 1, outputs, indices);
    emit(exporter, "Reshape(Gather(Flatten(x), i, axis=1), [0,$output])");
}

static void shortcut(struct exporter *exporter, const struct node *node) {
    struct shape first = node->shape, second = node->input_shapes[1];
    int64_t step = second.width / first.width, both = size_min(first.channels, second.channels);
    emit(exporter, "a = x; Identity(others)");
    emit_slice(exporter, 2, 0, first.height * step, step);
    emit_slice(exporter, 3, 0, first.width * step, step);
    emit_slice(exporter, 1, 0, both, 1);
    emit(exporter, "Add(Mul(Slice(a, [0], [%" PRId64 "], [1]), $alpha), Mul(x, $beta))", both);
    if (first.channels > both)
        emit(exporter, "Concat(x, Slice(a, [%" PRId64 "], [$channels], [1]), axis=1)", both);
}

// For each anchor: a centre, a size, the objectness, and the classes.
static void anchors(struct exporter *exporter, const struct node *node) {
    const struct anchor_head *head = node->settings;
    int64_t size = ANCHOR_CLASSES + head->classes;
    emit(exporter, "Reshape(x, [0,%d,%" PRId64 ",-1]); s = %s", head->anchors.count / 2, size,
         head->new_coords ? "x" : "Sigmoid(x)");
    emit(exporter, "c = Slice(%s, [5], [%" PRId64 "], [2])", head->softmax ? "x" : "s", size);
    if (head->softmax)
        emit(exporter, "c = Softmax(c, axis=2)");
    emit(exporter, "p = Add(Mul(Slice(s, [0], [2], [2]), $scale_x_y), %s)",
         text_of_number((1 - head->scale_xy) / 2).text);
    emit(exporter, "Concat(p, Slice(x, [2], [4], [2]), Slice(s, [4], [5], [2]), c, axis=2)");
    emit(exporter, "Reshape(x, [0,$output])");
}

// ---- All layers ----

#define TO_LAST "Transpose(x, perm=[0,2,3,1])"
#define TO_FIRST "Transpose(x, perm=[0,3,1,2])"

// A layer is written by every row that describes it, in this order.
static const struct export_row {
    const char *layer;                // a kind, and conditions on its keys
    enum { ANY, PICTURE, FLAT } rank; // that x must have
    const char *nodes;                // for `emit`; or else
    void (*write)(struct exporter *, const struct node *);
} rows[] = {
    {"conv", PICTURE, .write = convolution},
    {"conv_transpose", PICTURE, .write = convolution},
    {"maxpool extent=window", PICTURE, .write = pool},
    {"avgpool extent=window", PICTURE, .write = pool},
    {"maxpool extent=global", PICTURE, .nodes = "GlobalMaxPool(x)"},
    {"avgpool extent=global", PICTURE, .nodes = "GlobalAveragePool(x)"},
    {"upsample", PICTURE, .write = upsample},
    {"pad", PICTURE, .write = pad},
    {"crop", PICTURE, .write = crop},
    {"random_crop", PICTURE, .write = crop},

    {"dense order=hwc", PICTURE, .nodes = TO_LAST},
    {"dense", FLAT, .nodes = "Gemm(x, w0, w1, transB=1)"},
    {"pointwise", PICTURE, .nodes = "MatMul(" TO_LAST ", Transpose(w0))"},
    {"pointwise bias=yes", .nodes = "Add(x, w1)"},
    {"pointwise", .nodes = TO_FIRST},
    {"affine", PICTURE, .write = affine},
    {"prelu", PICTURE, .nodes = "PRelu(x, Reshape(w0, [-1,1,1]))"},

    {"batchnorm", .write = batch_norm},
    {"layernorm affine=yes", .nodes = "s = w0"},
    {"layernorm affine=no", .nodes = "s = Expand(1, [$channels])"},
    {"layernorm", PICTURE,
     .nodes = "LayerNormalization(" TO_LAST ", s, w1, epsilon=$eps); " TO_FIRST},
    {"groupnorm", PICTURE, .nodes = "g = Reshape(x, [0,$groups,-1]); n = [$groups]"},
    {"groupnorm",
     .nodes = "g = InstanceNormalization(g, Expand(1, n), Expand(0, n), epsilon=$eps)"},
    {"groupnorm", .nodes = "Reshape(g, Shape(x))"},
    {"groupnorm", .write = affine},
    {"lrn", PICTURE, .nodes = "LRN(x, size=$size, alpha=$alpha, beta=$beta, bias=$k)"},
    {"standardize", PICTURE, .nodes = "Sub(x, ReduceMean(x, [1,2,3]))"},
    {"standardize", .nodes = "d = Sqrt(ReduceMean(Mul(x, x), [1,2,3]))"},
    {"standardize", .nodes = "Div(x, Max(d, Pow($values, -0.5)))"},

    {"relu", .nodes = "Relu(x)"},
    {"relu6", .nodes = "Clip(x, 0, 6)"},
    {"clip", .nodes = "Clip(x, $min, $max)"},
    {"leaky_relu", .nodes = "LeakyRelu(x, alpha=$slope)"},
    {"ramp", .nodes = "Add(Relu(x), Mul(x, 0.1))"},
    {"elu", .nodes = "Elu(x, alpha=$alpha)"},
    {"sigmoid", .nodes = "Sigmoid(x)"},
    {"hardsigmoid", .nodes = "HardSigmoid(x, alpha=$slope, beta=$shift)"},
    {"silu", .nodes = "Mul(x, Sigmoid(x))"},
    {"hardswish", .nodes = "HardSwish(x)"},
    {"gelu form=exact", .nodes = "c = Erf(Mul(x, 0.707106781))"},
    {"gelu form=tanh", .nodes = "c = Tanh(Mul(Add(x, Mul(Pow(x, 3), 0.044715)), 0.797884561))"},
    {"gelu", .nodes = "Mul(x, Add(Mul(c, 0.5), 0.5))"},
    {"mish", .nodes = "Mish(x)"},
    {"tanh", .nodes = "Tanh(x)"},
    {"softplus", .nodes = "Softplus(x)"},
    {"exp", .nodes = "Exp(x)"},
    {"abs", .nodes = "Abs(x)"},
    {"power", .nodes = "Pow(x, $exponent)"},
    {"scale factor!=1", .nodes = "Mul(x, $factor)"},
    {"scale shift!=0", .nodes = "Add(x, $shift)"},

    {"softmax temperature!=1", .nodes = "Div(x, $temperature)"},
    {"softmax", .write = softmax},
    {"channel_softmax", .nodes = "Softmax(x, axis=1)"},
    {"log_softmax", .nodes = "LogSoftmax(x, axis=1)"},
    {"argmax", FLAT, .nodes = "Cast(ArgMax(x, axis=1), to=1)"},
    {"channel_pool kind=mean", .nodes = "ReduceMean(x, [1])"},
    {"channel_pool kind=max", .nodes = "ReduceMax(x, [1])"},

    // The images of a batch are one bag.
    {"bag kind=mean", .nodes = "ReduceMean(x, [0])"},
    {"bag kind=max", .nodes = "ReduceMax(x, [0])"},
    {"bag kind=logsumexp", .nodes = "ReduceLogSumExp(x, [0])"},
    {"bag kind=attention", PICTURE, .nodes = "r = Flatten(x); h = Tanh(Gemm(r, w0, w1, transB=1))"},
    {"bag kind=attention gated=yes", .nodes = "h = Mul(h, Sigmoid(Gemm(r, w3, w4, transB=1)))"},
    {"bag kind=attention", .nodes = "s = Softmax(Gemm(h, w2, transB=1), axis=0)"},
    {"bag kind=attention", .nodes = "Reshape(Gemm(s, r, transA=1), [0,$output])"},

    {"add", .write = add},
    {"multiply", PICTURE, .nodes = "Mul(x, others)"},
    {"concat", .nodes = "Concat(x, others, axis=1)"},
    {"slice", .write = slice},
    {"shuffle", PICTURE, .nodes = "g = Reshape(x, [0,$groups,-1,$height,$width])"},
    {"shuffle", .nodes = "Reshape(Transpose(g, perm=[0,2,1,3,4]), Shape(x))"},
    {"reshape order=chw", PICTURE, .nodes = "Reshape(x, [0,$output])"},
    {"reshape order=hwc", PICTURE,
     .nodes = "Reshape(" TO_LAST ", [0,$height,$width,-1]); " TO_FIRST},
    {"pixel_shuffle reverse=no order=crd", PICTURE,
     .nodes = "DepthToSpace(x, blocksize=$factor, mode=CRD)"},
    {"pixel_shuffle reverse=no order=dcr", PICTURE, .nodes = "DepthToSpace(x, blocksize=$factor)"},
    {"pixel_shuffle reverse=yes order=dcr", PICTURE, .nodes = "SpaceToDepth(x, blocksize=$factor)"},
    {"pixel_shuffle reverse=yes order=crd", PICTURE,
     .nodes = "Reshape(x, [0,0,$height,$factor,$width,$factor]); "
              "Reshape(Transpose(x, perm=[0,1,3,5,2,4]), [0,$output])"},
    {"view", PICTURE, .write = gather},

    {"reorg", PICTURE, .write = gather},
    {"shortcut", PICTURE, .write = shortcut},
    {"region", PICTURE, .write = anchors},
    {"yolo", PICTURE, .write = anchors},

    {"dropout", .nodes = "Dropout(x, $rate)"},
    {"drop", .nodes = ""},
    {"random_flip", .nodes = ""},
    {"random_turn", .nodes = ""},
    {"random_brightness", .nodes = ""},
    {"random_contrast", .nodes = ""},
};

static bool conditions_hold(struct exporter *exporter, char *conditions) {
    while (conditions) {
        char *value = strsep(&conditions, " ");
        bool differs = strchr(value, '!');
        const char *found = layer_key(exporter, exporter->layer, strsep(&value, "!="));
        if ((strcmp(found, value + differs) != 0) != differs)
            return false;
    }
    return true;
}

bool export_layer(struct exporter *exporter) {
    const struct node *node = exporter->layer;
    int64_t values = size_max(shape_size(node->input_shapes[0]), shape_size(node->shape));
    if (node_is(node, "shortcut") && node->input_shapes[1].width < node->shape.width)
        return false;
    bool known = false;
    for (const struct export_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        struct short_text copy = text_lower(row->layer);
        char *conditions = copy.text;
        if (!node_is(node, strsep(&conditions, " ")))
            continue;
        if (row->write == gather && values > 1 << 24) // its indices pass through floats
            return false;
        known = true;
        if (!conditions_hold(exporter, conditions))
            continue;
        emit_rank(exporter, row->rank == ANY ? exporter->flat : row->rank == FLAT);
        if (row->write)
            row->write(exporter, node);
        else
            emit(exporter, "%s", row->nodes);
    }
    return known;
}
