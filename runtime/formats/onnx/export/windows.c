// The layers that move a window over a picture or change its size, in ONNX.
#include <inttypes.h>

#include "formats/onnx/export/exporter.h"
#include "ops/window.h"

#define TWO "I%" PRId64 ",%" PRId64
#define FOUR TWO ",%" PRId64 ",%" PRId64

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
    return TEXT(exporter, "kernel_shape=" TWO " strides=" TWO " pads=" FOUR, window.size.height,
                window.size.width, window.stride.height, window.stride.width, pad.top, pad.left,
                pad.bottom, pad.right);
}

// How far the last window reaches past the large picture's end.
static struct pair overhang(struct window window, struct sides pad, struct shape large,
                            struct shape small) {
    struct pair reach = window_reach(window);
    return (struct pair){
        (small.height - 1) * window.stride.height + reach.height - pad.top - large.height,
        (small.width - 1) * window.stride.width + reach.width - pad.left - large.width};
}

const char *export_convolution(struct exporter *exporter, const struct node *node, const char *x) {
    struct window window = window_of(node);
    bool transposed = is_kind(node, "conv_transpose");
    struct sides pad = window_place(window, transposed ? node->shape : node->input_shapes[0]).pad;
    const char *more = "";
    if (transposed) {
        struct pair over = overhang(window, pad, node->shape, node->input_shapes[0]);
        pad.bottom = size_max(over.height, 0), pad.right = size_max(over.width, 0);
        more =
            TEXT(exporter, "output_padding=" TWO, pad.bottom - over.height, pad.right - over.width);
    }
    const char *keys = TEXT(exporter, "%s dilations=" TWO " group=i%" PRId64 " %s",
                            window_keys(exporter, window, pad), window.dilation.height,
                            window.dilation.width, KEY(int64_t, "groups"), more);
    const char *weight = layer_weight(exporter, node, 0);
    if (node->parameters->rank == 3)
        weight = NODE(exporter, "Unsqueeze", "", weight, INTEGERS(exporter, 2));
    return NODE(exporter, transposed ? "ConvTranspose" : "Conv", keys, x, weight,
                layer_weight(exporter, node, 1));
}

// Pads, and then crops where a side is negative.
static const char *padded(struct exporter *exporter, const char *x, struct sides pad,
                          const char *mode, double value) {
    if (size_max(size_max(pad.top, pad.left), size_max(pad.bottom, pad.right)) > 0)
        x = NODE(exporter, "Pad", TEXT(exporter, "mode=s%s", mode), x,
                 INTEGERS(exporter, 0, 0, size_max(pad.top, 0), size_max(pad.left, 0), 0, 0,
                          size_max(pad.bottom, 0), size_max(pad.right, 0)),
                 NUMBER(exporter, value));
    if (pad.top < 0 || pad.bottom < 0)
        x = add_slice(exporter, x, 2, size_max(-pad.top, 0),
                      pad.bottom < 0 ? pad.bottom : INT32_MAX, 1);
    return pad.left < 0 || pad.right < 0 ? add_slice(exporter, x, 3, size_max(-pad.left, 0),
                                                     pad.right < 0 ? pad.right : INT32_MAX, 1)
                                         : x;
}

const char *export_pool(struct exporter *exporter, const struct node *node, const char *x) {
    bool averages = is_kind(node, "avgpool"), counts = averages && KEY(bool, "count_pad");
    if (KEY(int, "extent"))
        return NODE(exporter, averages ? "GlobalAveragePool" : "GlobalMaxPool", "", x);
    struct window window = window_of(node);
    struct sides pad = window_place(window, node->input_shapes[0]).pad;
    struct pair over = overhang(window, pad, node->input_shapes[0], node->shape);
    // Runtimes differ over ceil_mode's last window, so padding that is not counted says the same.
    if (counts && (over.height > pad.bottom || over.width > pad.right)) {
        x = padded(exporter, x, pad, "constant", 0);
        over = (struct pair){over.height - pad.bottom, over.width - pad.right};
        pad = (struct sides){0};
        counts = false;
    }
    pad.bottom = size_max(pad.bottom, over.height), pad.right = size_max(pad.right, over.width);
    return NODE(exporter, averages ? "AveragePool" : "MaxPool",
                TEXT(exporter, "%s %s", window_keys(exporter, window, pad),
                     counts ? "count_include_pad=i1" : ""),
                x);
}

const char *export_upsample(struct exporter *exporter, const struct node *node, const char *x) {
    static const char *const roundings[] = {"floor", "ceil", "round_prefer_floor",
                                            "round_prefer_ceil"};
    bool linear = KEY(int, "mode");
    const char *rule = KEY(int, "coordinates") ? WORD("coordinates")
                       : linear                ? "half_pixel"
                                               : "asymmetric";
    const char *keys =
        TEXT(exporter, "mode=s%s coordinate_transformation_mode=s%s nearest_mode=s%s",
             linear ? "linear" : "nearest", rule, roundings[KEY(int, "round")]);
    struct pair stride = KEY(struct pair, "stride");
    if (KEY(struct pair, "size").height == 0)
        return NODE(exporter, "Resize", keys, x, "",
                    add_constant(exporter, ONNX_F32, 1, 4,
                                 (float[]){1, 1, (float)stride.height, (float)stride.width}));
    const char *sizes = NODE(exporter, "Concat", "axis=i0", NODE(exporter, "Shape", "end=i2", x),
                             INTEGERS(exporter, node->shape.height, node->shape.width));
    return NODE(exporter, "Resize", keys, x, "", "", sizes);
}

const char *export_pad(struct exporter *exporter, const struct node *node, const char *x) {
    return padded(exporter, x, KEY(struct sides, "sides"),
                  (const char *[]){"constant", "reflect", "edge"}[KEY(int, "mode")],
                  KEY(double, "value"));
}

const char *export_crop(struct exporter *exporter, const struct node *node, const char *x) {
    struct picture_map map = node->operation->map(node, 0, false);
    struct shape in = node->input_shapes[0];
    return padded(exporter, x,
                  (struct sides){-map.top, -map.left, map.top + node->shape.height - in.height,
                                 map.left + node->shape.width - in.width},
                  "constant", 0);
}
