#include "tests/support/random_model.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/test.h"

struct builder {
    uint64_t *seed;
    struct random_model *model;
    int count;       // layers so far; they are named n0, n1, ...
    int first_match; // the earliest layer as high and wide as the last
    int channels[128];
    int64_t height, width;
};

static bool one_in(struct builder *builder, int odds) {
    return draw_integer(builder->seed, 1, odds) == 1;
}

static const char *any_of(struct builder *builder, const char *const *choices, int count) {
    return choices[draw_integer(builder->seed, 0, count - 1)];
}
#define ANY_OF(builder, ...)                       \
    any_of(builder, (const char *[]){__VA_ARGS__}, \
           sizeof(const char *[]){__VA_ARGS__} / sizeof(char *))

static void add_line(struct builder *builder, const char *line) {
    char *text = builder->model->text;
    size_t used = strlen(text), room = sizeof builder->model->text - used;
    assert_true((size_t)snprintf(text + used, room, "%s\n", line) < room);
}

static int add_layer(struct builder *builder, int channels, const char *line) {
    const char *device = builder->model->has_devices && one_in(builder, 3)
                             ? ANY_OF(builder, " device=cpu:0", " device=cpu:1", " device=cpu:2")
                             : "";
    add_line(builder, formatted("%s name=n%d%s", line, builder->count, device));
    builder->channels[builder->count] = channels;
    return builder->count++;
}

static int add_alike(struct builder *builder, const char *line) {
    return add_layer(builder, builder->channels[builder->count - 1], line);
}

static void add_activation(struct builder *builder) {
    add_alike(builder, ANY_OF(builder, "relu", "leaky_relu", "leaky_relu slope=0.1", "sigmoid",
                              "silu", "relu6", "gelu", "hardswish", "mish", "tanh", "prelu"));
}

static int add_convolution(struct builder *builder, int filters, bool normalised) {
    bool grouped = filters % 2 == 0 && builder->channels[builder->count - 1] % 2 == 0;
    const char *size = ANY_OF(builder, "1", "3", "3", "5", "2x3", "3 dilation=2", "4x1");
    const char *groups = grouped && one_in(builder, 4) ? " groups=2" : "";
    const char *bias = normalised || one_in(builder, 5) ? " bias=no" : "";
    const char *frozen = one_in(builder, 6) ? " frozen=yes" : "";
    int layer =
        add_layer(builder, filters,
                  formatted("conv %d pad=same size=%s%s%s%s", filters, size, groups, bias, frozen));
    return normalised
               ? add_alike(builder, one_in(builder, 8) ? "batchnorm frozen=yes" : "batchnorm")
               : layer;
}

static void add_pool(struct builder *builder) {
    if (builder->height < 4 || builder->width < 4)
        return;
    builder->first_match = add_alike(builder, ANY_OF(builder, "maxpool", "maxpool", "avgpool"));
    builder->height /= 2;
    builder->width /= 2;
}

// A window with any stride and padding, or a layer that makes the picture larger again.
static void add_resizing(struct builder *builder, int filters) {
    int64_t size = draw_integer(builder->seed, 1, 4), stride = draw_integer(builder->seed, 1, 3);
    int64_t top = draw_integer(builder->seed, 0, size - 1),
            bottom = draw_integer(builder->seed, 0, size - 1);
    const char *window =
        formatted("size=%d stride=%d pad=%d,0,%d,0", (int)size, (int)stride, (int)top, (int)bottom);
    int64_t height = (builder->height - 1) * stride + size - top - bottom,
            width = (builder->width - 1) * stride + size;
    if (height > 0 && height <= 48 && width <= 48 && one_in(builder, 2)) {
        builder->first_match =
            add_layer(builder, filters, formatted("conv_transpose %d %s", filters, window));
    } else if (builder->height >= 6 && builder->width >= 6 &&
               builder->height + top + bottom <= 48) {
        const char *kind =
            ANY_OF(builder, "conv", "conv", "maxpool", "avgpool", "avgpool count_pad=yes");
        builder->first_match =
            *kind == 'c' ? add_layer(builder, filters, formatted("conv %d %s", filters, window))
                         : add_alike(builder, formatted("%s %s", kind, window));
        height = (builder->height + top + bottom - size) / stride + 1;
        width = (builder->width - size) / stride + 1;
    } else {
        return;
    }
    builder->height = height;
    builder->width = width;
}

// Layers that keep the picture's size, and most of them its channels.
static void add_mixing(struct builder *builder) {
    int last = builder->count - 1, channels = builder->channels[last], gate;
    int groups = channels % 3 == 0 ? 3 : channels % 2 == 0 ? 2 : 1;
    switch (draw_integer(builder->seed, 0, 5)) {
    case 0: // squeeze and excite
        add_alike(builder, "avgpool global");
        add_alike(builder, formatted("pointwise %d", channels));
        gate = add_alike(builder, "hardsigmoid");
        builder->first_match = add_alike(builder, formatted("multiply from=n%d,n%d", last, gate));
        if (channels % 2 == 0) // which then applies the gate itself
            add_convolution(builder, channels, channels % 4 == 0);
        break;
    case 1: // a gate for each pixel
        add_layer(builder, 1,
                  ANY_OF(builder, "channel_pool mean", "channel_pool max", "conv 1 pad=1"));
        gate = add_alike(builder, "sigmoid");
        add_layer(builder, channels, formatted("multiply from=n%d,n%d", gate, last));
        break;
    case 2:
        add_alike(builder, formatted("shuffle %d", groups));
        add_layer(builder, (channels + 1) / 2,
                  formatted("slice %d step=%d", (channels + 1) / 2, 1 + one_in(builder, 2)));
        break;
    case 3:
        add_alike(builder, one_in(builder, 2) ? "layernorm eps=0.1"
                                              : formatted("groupnorm %d eps=0.01", groups));
        break;
    default:
        add_alike(builder, ANY_OF(builder, "affine", "affine inverse=yes", "affine weight=no",
                                  "lrn size=3 alpha=1", "drop images rate=0.25",
                                  "drop channels rate=0.25", "channel_softmax", "log_softmax"));
    }
}

static void add_resampling(struct builder *builder) {
    int64_t height = draw_integer(builder->seed, builder->height / 2 + 1, 2 * builder->height),
            width = draw_integer(builder->seed, 2, builder->width + 3);
    int channels = builder->channels[builder->count - 1];
    const char *line =
        formatted("upsample size=%dx%d %s", (int)height, (int)width,
                  ANY_OF(builder, "", "mode=bilinear", "mode=bilinear coordinates=align_corners",
                         "coordinates=half_pixel round=half_down"));
    if (one_in(builder, 3) && builder->height > 3 && builder->width > 3) {
        line =
            formatted("pad 2,-1,1,2 mode=%s", ANY_OF(builder, "constant", "reflect", "replicate"));
        height = builder->height + 3, width = builder->width + 1;
    } else if (one_in(builder, 2) && builder->height % 2 == 0 && builder->width % 2 == 0 &&
               channels <= 10) {
        line = "pixel_shuffle 2 reverse=yes";
        height = builder->height / 2, width = builder->width / 2, channels *= 4;
    }
    if (height > 48 || width > 48)
        return;
    builder->first_match = add_layer(builder, channels, line);
    builder->height = height, builder->width = width;
}

// Layers that the convolution after them applies as it reads. Their channels are whole vectors.
static void add_inlined(struct builder *builder, int filters, bool normalised) {
    int skip = add_convolution(builder, 16, normalised);
    if (one_in(builder, 2)) {
        add_activation(builder);
        skip++;
    }
    if (builder->height % 2 == 0 && builder->width % 2 == 0 && one_in(builder, 3)) {
        add_alike(builder, "avgpool");
        add_convolution(builder, 16, normalised);
        builder->first_match = add_alike(builder, "upsample");
    } else if (builder->height <= 24 && builder->width <= 24 && one_in(builder, 3)) {
        builder->first_match = add_alike(builder, "upsample");
        builder->height *= 2, builder->width *= 2;
        skip = add_convolution(builder, 16, normalised);
    } else {
        add_convolution(builder, 16, false);
        add_alike(builder, ANY_OF(builder, "gelu", "layernorm eps=0.1",
                                  "layernorm eps=0.1 affine=no", "relu"));
    }
    if (!one_in(builder, 4))
        add_layer(builder, 32, formatted("concat from=n%d,n%d", skip, builder->count - 1));
    if (normalised && one_in(builder, 2)) {
        add_alike(builder, "batchnorm");
        add_activation(builder);
    }
    if (one_in(builder, 4))
        add_layer(builder, filters, formatted("conv_transpose %d size=3 stride=1 pad=1", filters));
    else
        add_convolution(builder, filters, normalised);
}

static void add_block(struct builder *builder, bool normalised) {
    int last = builder->count - 1, channels = builder->channels[last];
    int earlier = (int)draw_integer(builder->seed, builder->first_match, last);
    int filters = (int)draw_integer(builder->seed, 2, 20), layer;
    switch (draw_integer(builder->seed, 0, 14)) {
    case 0: // residual
        add_convolution(builder, filters, normalised);
        add_activation(builder);
        layer = add_convolution(builder, channels, normalised);
        add_layer(builder, channels, formatted("add from=n%d,n%d", layer, last));
        break;
    case 1: // a link from further back, or the same layer twice
        layer = add_convolution(builder, builder->channels[earlier], normalised);
        add_alike(builder, formatted("add from=n%d,n%d%s", earlier, layer,
                                     one_in(builder, 3) ? formatted(",n%d", layer) : ""));
        break;
    case 2: // densely linked
        layer = add_convolution(builder, filters, normalised);
        add_layer(builder, filters + builder->channels[earlier],
                  formatted("concat from=n%d,n%d", earlier, layer));
        break;
    case 3: // one set of weights, used twice
        layer = add_alike(builder, formatted("conv %d pad=1", channels));
        add_activation(builder);
        add_alike(builder, formatted("conv %d pad=1 share=n%d", channels, layer));
        break;
    case 4:
        add_alike(builder, ANY_OF(builder, "dropout rate=0.25", "maxpool size=3 stride=1 pad=1"));
        return;
    case 5:
    case 6:
        add_resizing(builder, filters);
        break;
    case 7:
    case 8:
        add_convolution(builder, filters, normalised);
        add_mixing(builder);
        break;
    case 9:
        add_convolution(builder, filters, normalised);
        add_resampling(builder);
        break;
    case 10:
    case 11:
    case 12:
        add_inlined(builder, filters, normalised);
        break;
    default:
        add_convolution(builder, filters, normalised);
        if (one_in(builder, 2))
            add_pool(builder);
    }
    if (!one_in(builder, 5))
        add_activation(builder);
}

static void add_head(struct builder *builder, bool tall) {
    if (tall || one_in(builder, 3) || builder->height * builder->width > 200)
        add_alike(builder, ANY_OF(builder, "avgpool global", "maxpool global"));
    if (one_in(builder, 2)) {
        add_layer(builder, 24, "dense 24");
        add_activation(builder);
    }
    if (builder->model->has_bag)
        add_alike(builder, ANY_OF(builder, "bag mean", "bag max", "bag logsumexp",
                                  "bag attention hidden=5", "bag attention hidden=5 gated=yes"));
    if (one_in(builder, 4))
        add_alike(builder, "dropout rate=0.25");
    add_line(builder, formatted("dense %d name=logits\nloss softmax %s", RANDOM_CLASSES,
                                ANY_OF(builder, "", "", "smoothing=0.1", "weights=1,0.5,2")));
}

struct random_model draw_model(uint64_t *seed, int most_blocks, bool tall) {
    struct random_model model = {0};
    struct builder builder = {.seed = seed, .model = &model};
    model.has_bag = one_in(&builder, 4);
    model.subdivisions = !model.has_bag && one_in(&builder, 5) ? 2 : 1;
    model.batch =
        model.subdivisions * (tall ? draw_integer(seed, 1, 2)
                                   : draw_integer(seed, 2, MOST_RANDOM_ROWS / model.subdivisions));
    add_line(&builder,
             formatted("batch %d subdivisions=%d", (int)model.batch, (int)model.subdivisions));
    // A large epsilon keeps Adam from blowing rounding errors up to whole steps.
    add_line(&builder, ANY_OF(&builder, "optimizer sgd lr=0.02", "optimizer adam lr=0.01 eps=0.1",
                              "optimizer momentum lr=0.02 weight_decay=0.01"));
    builder.height = tall ? draw_integer(seed, 29, 48) : draw_integer(seed, 5, 12);
    builder.width = tall ? draw_integer(seed, 29, 48) : draw_integer(seed, 5, 12);
    int channels = (int)draw_integer(seed, 1, 3);
    add_layer(&builder, channels,
              formatted("input %dx%dx%d mean=0.5 std=0.3", (int)builder.height, (int)builder.width,
                        channels));
    if (one_in(&builder, 3))
        add_alike(&builder,
                  ANY_OF(&builder, "random_flip", "random_crop pad=2", "random_brightness",
                         "random_contrast", "random_flip axis=both",
                         builder.height == builder.width ? "random_turn" : "random_flip axis=y"));
    model.has_devices = one_in(&builder, 5);
    bool normalised = one_in(&builder, 3);
    for (int64_t blocks = draw_integer(seed, 1, most_blocks); blocks > 0; blocks--)
        add_block(&builder, normalised && !one_in(&builder, 4));
    add_head(&builder, tall);
    return model;
}
