// What each kind of layer is in ONNX, at inference.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/export/exporter.h"
#include "ops/darknet/heads.h"
#include "ops/rearrange.h"

const char *exported_value(struct exporter *exporter, tly_node layer, bool flat) {
    const struct exported *made = &exporter->layers[layer];
    if (made->flat == flat)
        return made->value;
    return flat ? NODE(exporter, "Flatten", "", made->value)
                : NODE(exporter, "Reshape", "", made->value,
                       INTEGERS(exporter, 0, exporter->graph->nodes[layer]->shape.channels, 1, 1));
}

const char *exported_weight(struct exporter *exporter, tly_node owner, int parameter) {
    const struct node *node = exporter->graph->nodes[owner];
    exporter->layers[owner].has_weights = true;
    return TEXT(exporter, "%s%s%s", node->name, *node->parameters[parameter].suffix ? "." : "",
                node->parameters[parameter].suffix);
}

const char *layer_weight(struct exporter *exporter, const struct node *node, int parameter) {
    return parameter < node->parameter_count ? exported_weight(exporter, node->owner, parameter)
                                             : NULL;
}

static const char *by_channel(struct exporter *exporter, const struct node *node, int parameter) {
    return NODE(exporter, "Reshape", "", layer_weight(exporter, node, parameter),
                INTEGERS(exporter, -1, 1, 1));
}

static const char *in_shape(struct exporter *exporter, const char *x, struct shape shape) {
    return NODE(exporter, "Reshape", "", x,
                INTEGERS(exporter, 0, shape.channels, shape.height, shape.width));
}

const char *add_slice(struct exporter *exporter, const char *x, int axis, int64_t first,
                      int64_t end, int64_t step) {
    return NODE(exporter, "Slice", "", x, INTEGERS(exporter, first), INTEGERS(exporter, end),
                INTEGERS(exporter, axis), INTEGERS(exporter, step));
}

static const char *scaled(struct exporter *exporter, const char *x, double factor, double shift) {
    x = factor == 1 ? x : NODE(exporter, "Mul", "", x, NUMBER(exporter, factor));
    return shift == 0 ? x : NODE(exporter, "Add", "", x, NUMBER(exporter, shift));
}

// ---- Weights ----

static const char *dense(struct exporter *exporter, const struct node *node, const char *x) {
    if (node_setting(node, "order") && KEY(int, "order")) {
        x = exported_value(exporter, node->inputs[0], false);
        x = NODE(exporter, "Flatten", "", NODE(exporter, "Transpose", "perm=I0,2,3,1", x));
    }
    return NODE(exporter, "Gemm", "transB=i1", x, layer_weight(exporter, node, 0),
                layer_weight(exporter, node, 1));
}

static const char *epsilon_key(struct exporter *exporter, const struct node *node) {
    return TEXT(exporter, "epsilon=f%s",
                text_of_number(KEY(double, "eps") > 0 ? KEY(double, "eps") : 1e-5).text);
}

static const char *filled(struct exporter *exporter, int64_t count, float value) {
    float *values = REGION_ARRAY(&exporter->region, float, count);
    for (int64_t index = 0; index < count; index++)
        values[index] = value;
    return add_constant(exporter, ONNX_F32, 1, count, values);
}

// pointwise and layernorm, which work on the last axis.
static const char *by_pixel(struct exporter *exporter, const struct node *node, const char *x) {
    x = NODE(exporter, "Transpose", "perm=I0,2,3,1", x);
    if (is_kind(node, "layernorm")) {
        x = NODE(exporter, "LayerNormalization", epsilon_key(exporter, node), x,
                 node->parameter_count ? layer_weight(exporter, node, 0)
                                       : filled(exporter, node->shape.channels, 1),
                 layer_weight(exporter, node, 1));
    } else {
        x = NODE(exporter, "MatMul", "", x,
                 NODE(exporter, "Transpose", "", layer_weight(exporter, node, 0)));
        x = node->parameter_count > 1
                ? NODE(exporter, "Add", "", x, layer_weight(exporter, node, 1))
                : x;
    }
    return NODE(exporter, "Transpose", "perm=I0,3,1,2", x);
}

static const char *batch_norm(struct exporter *exporter, const struct node *node, const char *x) {
    const char *variance = layer_weight(exporter, node, 3), *epsilon = epsilon_key(exporter, node);
    if (strcmp(WORD("formula"), "darknet") == 0) { // its epsilon is outside the root
        variance = scaled(exporter, NODE(exporter, "Sqrt", "", variance), 1,
                          KEY(double, "eps") > 0 ? KEY(double, "eps") : 1e-6);
        variance = NODE(exporter, "Mul", "", variance, variance);
        epsilon = "epsilon=f0";
    }
    bool plain = node->parameters->implied;
    return NODE(exporter, "BatchNormalization",
                TEXT(exporter, "%s momentum=f%s", epsilon,
                     text_of_number(1 - KEY(double, "momentum")).text),
                x,
                plain ? filled(exporter, node->shape.channels, 1) : layer_weight(exporter, node, 0),
                plain ? filled(exporter, node->shape.channels, 0) : layer_weight(exporter, node, 1),
                layer_weight(exporter, node, 2), variance);
}

static const char *affine(struct exporter *exporter, const struct node *node, const char *x) {
    static const char *const types[2][2] = {{"Add", "Mul"}, {"Sub", "Div"}};
    bool inverse = node_setting(node, "inverse") && KEY(bool, "inverse");
    for (int step = 0; step < node->parameter_count; step++) {
        int index = inverse ? node->parameter_count - 1 - step : step;
        x = NODE(exporter, types[inverse][node->parameters[index].centre == 1], "", x,
                 by_channel(exporter, node, index));
    }
    return x;
}

static const char *group_norm(struct exporter *exporter, const struct node *node, const char *x) {
    int64_t groups = KEY(int64_t, "groups");
    const char *grouped = NODE(exporter, "Reshape", "", x, INTEGERS(exporter, 0, groups, -1));
    grouped = NODE(exporter, "InstanceNormalization", epsilon_key(exporter, node), grouped,
                   filled(exporter, groups, 1), filled(exporter, groups, 0));
    return affine(exporter, node,
                  NODE(exporter, "Reshape", "", grouped, NODE(exporter, "Shape", "", x)));
}

static const char *prelu(struct exporter *exporter, const struct node *node, const char *x) {
    return NODE(exporter, "PRelu", "", x, by_channel(exporter, node, 0));
}

// The images of a batch are one bag.
static const char *bag(struct exporter *exporter, const struct node *node, const char *x) {
    if (node->parameter_count == 0) {
        const char *kind = WORD("kind");
        return NODE(exporter,
                    strcmp(kind, "mean") == 0  ? "ReduceMean"
                    : strcmp(kind, "max") == 0 ? "ReduceMax"
                                               : "ReduceLogSumExp",
                    "", x, INTEGERS(exporter, 0));
    }
    const char *rows = NODE(exporter, "Flatten", "", x),
               *hidden = NODE(exporter, "Tanh", "", dense(exporter, node, rows));
    if (KEY(bool, "gated"))
        hidden = NODE(exporter, "Mul", "", hidden,
                      NODE(exporter, "Sigmoid", "",
                           NODE(exporter, "Gemm", "transB=i1", rows,
                                layer_weight(exporter, node, 3), layer_weight(exporter, node, 4))));
    const char *shares =
        NODE(exporter, "Softmax", "axis=i0",
             NODE(exporter, "Gemm", "transB=i1", hidden, layer_weight(exporter, node, 2)));
    return in_shape(exporter, NODE(exporter, "Gemm", "transA=i1", shares, rows), node->shape);
}

// ---- Functions ----

static const char *activation(struct exporter *exporter, const struct node *node, const char *x) {
    if (is_kind(node, "relu6"))
        return NODE(exporter, "Clip", "", x, NUMBER(exporter, 0), NUMBER(exporter, 6));
    if (is_kind(node, "clip"))
        return NODE(exporter, "Clip", "", x, NUMBER(exporter, KEY(double, "min")),
                    NUMBER(exporter, KEY(double, "max")));
    if (is_kind(node, "silu"))
        return NODE(exporter, "Mul", "", x, NODE(exporter, "Sigmoid", "", x));
    if (is_kind(node, "ramp"))
        return NODE(exporter, "Add", "", NODE(exporter, "Relu", "", x),
                    scaled(exporter, x, 0.1, 0));
    if (is_kind(node, "power"))
        return NODE(exporter, "Pow", "", x, NUMBER(exporter, KEY(double, "exponent")));
    if (is_kind(node, "dropout"))
        return NODE(exporter, "Dropout", "", x, NUMBER(exporter, KEY(double, "rate")));
    return scaled(exporter, x, KEY(double, "factor"), KEY(double, "shift"));
}

static const char *gelu(struct exporter *exporter, const struct node *node, const char *x) {
    const char *curve;
    if (KEY(int, "form")) {
        curve =
            NODE(exporter, "Add", "", x,
                 scaled(exporter, NODE(exporter, "Pow", "", x, NUMBER(exporter, 3)), 0.044715, 0));
        curve = NODE(exporter, "Tanh", "", scaled(exporter, curve, sqrt(M_2_PI), 0));
    } else {
        curve = NODE(exporter, "Erf", "", scaled(exporter, x, M_SQRT1_2, 0));
    }
    return NODE(exporter, "Mul", "", x, scaled(exporter, curve, 0.5, 0.5));
}

static const char *softmax(struct exporter *exporter, const struct node *node, const char *x) {
    x = scaled(exporter, x, 1 / KEY(double, "temperature"), 0);
    if (KEY(int64_t, "groups") == 1 && node->shape.channels == shape_size(node->shape))
        return NODE(exporter, "Softmax", "axis=i1", x);
    const char *groups =
        NODE(exporter, "Reshape", "", x, INTEGERS(exporter, 0, KEY(int64_t, "groups"), -1));
    return NODE(exporter, "Reshape", "", NODE(exporter, "Softmax", "axis=i2", groups),
                NODE(exporter, "Shape", "", x));
}

static const char *argmax(struct exporter *exporter, const struct node *node, const char *x) {
    (void)node;
    return NODE(exporter, "Cast", "to=i1", NODE(exporter, "ArgMax", "axis=i1", x));
}

static const char *standardize(struct exporter *exporter, const struct node *node, const char *x) {
    const char *axes = INTEGERS(exporter, 1, 2, 3),
               *centred = NODE(exporter, "Sub", "", x, NODE(exporter, "ReduceMean", "", x, axes));
    const char *deviation =
        NODE(exporter, "Sqrt", "",
             NODE(exporter, "ReduceMean", "", NODE(exporter, "Mul", "", centred, centred), axes));
    return NODE(exporter, "Div", "", centred,
                NODE(exporter, "Max", "", deviation,
                     NUMBER(exporter, 1 / sqrt((double)shape_size(node->shape)))));
}

// ---- Channels ----

static const char *channel_pool(struct exporter *exporter, const struct node *node, const char *x) {
    return NODE(exporter, KEY(int, "kind") ? "ReduceMax" : "ReduceMean", "", x,
                INTEGERS(exporter, 1));
}

static const char *slice(struct exporter *exporter, const struct node *node, const char *x) {
    int64_t first = KEY(int64_t, "first"), step = KEY(int64_t, "step");
    return add_slice(exporter, x, 1, first, first + (node->shape.channels - 1) * step + 1, step);
}

static const char *shuffle(struct exporter *exporter, const struct node *node, const char *x) {
    const char *groups = NODE(exporter, "Reshape", "", x,
                              INTEGERS(exporter, 0, KEY(int64_t, "groups"),
                                       node->shape.channels / KEY(int64_t, "groups"), -1));
    return NODE(exporter, "Reshape", "", NODE(exporter, "Transpose", "perm=I0,2,1,3", groups),
                NODE(exporter, "Shape", "", x));
}

static const char *reshape(struct exporter *exporter, const struct node *node, const char *x) {
    if (!KEY(int, "order"))
        return in_shape(exporter, x, node->shape);
    x = NODE(exporter, "Reshape", "", NODE(exporter, "Transpose", "perm=I0,2,3,1", x),
             INTEGERS(exporter, 0, node->shape.height, node->shape.width, node->shape.channels));
    return NODE(exporter, "Transpose", "perm=I0,3,1,2", x);
}

// Any rearrangement, by running it on each value's index.
static const char *gathered(struct exporter *exporter, const struct node *node, const char *x) {
    struct shape in = node->input_shapes[0];
    if (size_max(shape_size(in), shape_size(node->shape)) > 1 << 24)
        return NULL;
    float *from = REGION_ARRAY(&exporter->region, float, shape_size(in)),
          *to = REGION_ARRAY(&exporter->region, float, shape_size(node->shape));
    int32_t *indices = REGION_ARRAY(&exporter->region, int32_t, shape_size(node->shape));
    for (int64_t index = 0; index < shape_size(in); index++)
        from[channels_last(in, index)] = (float)index;
    (*(image_walk *const *)node->settings)(node, (struct transfer){from, to, false});
    for (int64_t index = 0; index < shape_size(node->shape); index++)
        indices[index] = (int32_t)to[channels_last(node->shape, index)];
    return in_shape(exporter,
                    NODE(exporter, "Gather", "axis=i1", NODE(exporter, "Flatten", "", x),
                         add_constant(exporter, ONNX_I32, 1, shape_size(node->shape), indices)),
                    node->shape);
}

static const char *pixel_shuffle(struct exporter *exporter, const struct node *node,
                                 const char *x) {
    int64_t side = KEY(int64_t, "factor");
    if (!KEY(bool, "reverse"))
        return NODE(exporter, "DepthToSpace",
                    TEXT(exporter, "blocksize=i%" PRId64 " mode=s%s", side,
                         KEY(int, "order") ? "DCR" : "CRD"),
                    x);
    x = NODE(exporter, "Reshape", "", x,
             INTEGERS(exporter, 0, 0, node->shape.height, side, node->shape.width, side));
    return in_shape(exporter,
                    NODE(exporter, "Transpose",
                         KEY(int, "order") ? "perm=I0,3,5,1,2,4" : "perm=I0,1,3,5,2,4", x),
                    node->shape);
}

static const char *join(struct exporter *exporter, const struct node *node, const char *x) {
    const char *inputs[MOST_INPUTS + 1] = {x};
    for (int index = 1; index < node->input_count; index++)
        inputs[index] =
            exported_value(exporter, node->inputs[index], exporter->layers[exporter->layer].flat);
    bool stacks = is_kind(node, "concat");
    return add_node(exporter,
                    stacks                      ? "Concat"
                    : is_kind(node, "multiply") ? "Mul"
                    : node->input_count == 2    ? "Add"
                                                : "Sum",
                    stacks ? "axis=i1" : "", inputs, NULL);
}

// ---- Darknet's ----

static const char *shortcut(struct exporter *exporter, const struct node *node, const char *x) {
    struct shape first = node->shape, second = node->input_shapes[1];
    int64_t step = second.width / first.width, both = size_min(first.channels, second.channels);
    if (step == 0)
        return NULL;
    const char *added = exported_value(exporter, node->inputs[1], false);
    if (second.height != first.height || second.width != first.width)
        added = add_slice(exporter, add_slice(exporter, added, 2, 0, first.height * step, step), 3,
                          0, first.width * step, step);
    added =
        scaled(exporter, second.channels > both ? add_slice(exporter, added, 1, 0, both, 1) : added,
               KEY(double, "beta"), 0);
    added = NODE(exporter, "Add", "",
                 scaled(exporter, first.channels > both ? add_slice(exporter, x, 1, 0, both, 1) : x,
                        KEY(double, "alpha"), 0),
                 added);
    return first.channels > both ? NODE(exporter, "Concat", "axis=i1", added,
                                        add_slice(exporter, x, 1, both, first.channels, 1))
                                 : added;
}

static const char *anchors(struct exporter *exporter, const struct node *node, const char *x) {
    const struct anchor_head *head = node->settings;
    int64_t size = ANCHOR_CLASSES + head->classes;
    const char *raw =
        NODE(exporter, "Reshape", "", x, INTEGERS(exporter, 0, head->anchors.count / 2, size, -1));
    const char *squashed = head->new_coords ? raw : NODE(exporter, "Sigmoid", "", raw);
    const char *classes =
        add_slice(exporter, head->softmax ? raw : squashed, 2, ANCHOR_CLASSES, size, 1);
    const char *whole =
        NODE(exporter, "Concat", "axis=i2",
             scaled(exporter, add_slice(exporter, squashed, 2, ANCHOR_X, ANCHOR_WIDTH, 1),
                    head->scale_xy, (1 - head->scale_xy) / 2),
             add_slice(exporter, raw, 2, ANCHOR_WIDTH, ANCHOR_OBJECTNESS, 1),
             add_slice(exporter, squashed, 2, ANCHOR_OBJECTNESS, ANCHOR_CLASSES, 1),
             head->softmax ? NODE(exporter, "Softmax", "axis=i2", classes) : classes);
    return in_shape(exporter, whole, node->shape);
}

// The rank that a layer's nodes read and write.
enum rank { AS_PICTURE, AS_ROW, AS_GIVEN };

// Without a writer, a layer is one node of that type; without either, it does nothing at inference.
// clang-format off
static const struct {
    const char *kind;
    enum rank rank;
    layer_writer *write;
    const char *type, *attributes;
} rows[] = {
#define WRITTEN(kind, rank, write) {kind, rank, write, NULL, NULL}
#define SIMPLY(kind, type, attributes) {kind, AS_GIVEN, NULL, type, attributes}
    WRITTEN("conv", AS_PICTURE, export_convolution),     WRITTEN("conv_transpose", AS_PICTURE, export_convolution),
    WRITTEN("maxpool", AS_PICTURE, export_pool),         WRITTEN("avgpool", AS_PICTURE, export_pool),
    WRITTEN("upsample", AS_PICTURE, export_upsample),    WRITTEN("pad", AS_PICTURE, export_pad),
    WRITTEN("crop", AS_PICTURE, export_crop),            WRITTEN("random_crop", AS_PICTURE, export_crop),
    WRITTEN("dense", AS_ROW, dense),              WRITTEN("pointwise", AS_PICTURE, by_pixel),
    WRITTEN("layernorm", AS_PICTURE, by_pixel),   WRITTEN("batchnorm", AS_GIVEN, batch_norm),
    WRITTEN("groupnorm", AS_PICTURE, group_norm), WRITTEN("affine", AS_PICTURE, affine),
    WRITTEN("prelu", AS_PICTURE, prelu),          WRITTEN("bag", AS_PICTURE, bag),
    WRITTEN("relu6", AS_GIVEN, activation),       WRITTEN("channel_pool", AS_GIVEN, channel_pool),
    WRITTEN("clip", AS_GIVEN, activation),        WRITTEN("silu", AS_GIVEN, activation),
    WRITTEN("ramp", AS_GIVEN, activation),        WRITTEN("power", AS_GIVEN, activation),
    WRITTEN("dropout", AS_GIVEN, activation),     WRITTEN("scale", AS_GIVEN, activation),
    WRITTEN("gelu", AS_GIVEN, gelu),              WRITTEN("softmax", AS_GIVEN, softmax),
    WRITTEN("argmax", AS_ROW, argmax),            WRITTEN("standardize", AS_PICTURE, standardize),
    WRITTEN("slice", AS_GIVEN, slice),            WRITTEN("shuffle", AS_PICTURE, shuffle),
    WRITTEN("reshape", AS_PICTURE, reshape),      WRITTEN("view", AS_PICTURE, gathered),
    WRITTEN("reorg", AS_PICTURE, gathered),       WRITTEN("pixel_shuffle", AS_PICTURE, pixel_shuffle),
    WRITTEN("add", AS_GIVEN, join),               WRITTEN("concat", AS_GIVEN, join),
    WRITTEN("multiply", AS_PICTURE, join),        WRITTEN("shortcut", AS_PICTURE, shortcut),
    WRITTEN("region", AS_PICTURE, anchors),       WRITTEN("yolo", AS_PICTURE, anchors),
    SIMPLY("relu", "Relu", ""),                   SIMPLY("sigmoid", "Sigmoid", ""),
    SIMPLY("hardswish", "HardSwish", ""),         SIMPLY("mish", "Mish", ""),
    SIMPLY("tanh", "Tanh", ""),                   SIMPLY("softplus", "Softplus", ""),
    SIMPLY("exp", "Exp", ""),                     SIMPLY("abs", "Abs", ""),
    SIMPLY("channel_softmax", "Softmax", "axis=i1"), SIMPLY("log_softmax", "LogSoftmax", "axis=i1"),
    SIMPLY("random_flip", NULL, NULL),            SIMPLY("random_turn", NULL, NULL),
    SIMPLY("random_brightness", NULL, NULL),      SIMPLY("random_contrast", NULL, NULL),
    SIMPLY("drop", NULL, NULL),                   SIMPLY("elu", "Elu", "alpha=f$alpha"),
    SIMPLY("leaky_relu", "LeakyRelu", "alpha=f$slope"),
    SIMPLY("hardsigmoid", "HardSigmoid", "alpha=f$slope beta=f$shift"),
    {"lrn", AS_PICTURE, NULL, "LRN", "size=i$size alpha=f$alpha beta=f$beta bias=f$k"},
};
// clang-format on

tly_status export_layer(struct exporter *exporter) {
    const struct node *node = exporter->graph->nodes[exporter->layer];
    struct exported *made = &exporter->layers[exporter->layer];
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        if (!is_kind(node, rows[index].kind))
            continue;
        made->flat = rows[index].rank == AS_GIVEN ? exporter->layers[node->inputs[0]].flat
                                                  : rows[index].rank == AS_ROW;
        const char *x = exported_value(exporter, node->inputs[0], made->flat);
        made->value = rows[index].write ? rows[index].write(exporter, node, x)
                      : rows[index].type
                          ? NODE(exporter, rows[index].type, rows[index].attributes, x)
                          : x;
    }
    if (made->value)
        return TLY_OK;
    error_set("this %s layer cannot be written as ONNX; --until ends the model before it",
              node->operation->kind);
    return graph_blame(exporter->graph, node, TLY_INVALID);
}
