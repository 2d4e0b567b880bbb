// `crop`, `upsample` and `reorg` compute nothing: each output value is one of the input's. So each
// only says where values come from, and one routine copies them or sends their gradients back.
#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "ops/darknet/rows.h"

// One image's arrays: the input and the output, or the output's gradient and the input's.
struct transfer {
    const float *source;
    float *target;
    bool backward;
};

static void transfer(struct transfer arrays, int64_t output, int64_t input, int64_t count) {
    if (!arrays.backward)
        memcpy(arrays.target + output, arrays.source + input, (size_t)count * sizeof(float));
    else
        for (int64_t i = 0; i < count; i++)
            arrays.target[input + i] += arrays.source[output + i];
}

struct rearrangement {
    void (*walk)(const struct call *, int64_t row, struct transfer);
    struct pair size;
    int64_t stride;
    bool flip, reverse, flatten;
};
#define FIELD(name) offsetof(struct rearrangement, name)

static void forward_row(const struct call *call, int64_t row) {
    const struct node *node = call->node;
    const struct rearrangement *settings = node->settings;
    settings->walk(call, row,
                   (struct transfer){call->inputs[0] + row * shape_size(node->input_shapes[0]),
                                     call->output + row * shape_size(node->shape), false});
}

static void backward_row(const struct call *call, int64_t row) {
    const struct rearrangement *settings = call->node->settings;
    settings->walk(call, row,
                   (struct transfer){call->output_gradient + row * shape_size(call->node->shape),
                                     input_gradient_row(call, row), true});
}

static void forward(const struct call *call) {
    for_each_row(call, forward_row);
}

static void backward(const struct call *call) {
    for_each_row(call, backward_row);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage both[] = {
        {"forward", .reads = INPUT, .writes = OUTPUT, .run = forward},
        {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = backward},
    };
    return LIST_STAGES(stages, &both[0], &both[1]);
}

// ---- crop: a window at a random place in training, and at the centre otherwise ----

static void walk_crop(const struct call *call, int64_t row, struct transfer arrays) {
    const struct rearrangement *settings = call->node->settings;
    struct shape in = call->node->input_shapes[0], out = call->node->shape;
    int64_t top = (in.height - out.height) / 2, left = (in.width - out.width) / 2;
    bool flipped = false;
    if (call->training) {
        uint64_t key = row_random_key(call, row);
        top = (int64_t)(random_mix(key, 0) % (uint64_t)(in.height - out.height + 1));
        left = (int64_t)(random_mix(key, 1) % (uint64_t)(in.width - out.width + 1));
        flipped = settings->flip && random_mix(key, 2) % 2;
    }
    for (int64_t y = 0; y < out.height; y++)
        for (int64_t x = 0; x < out.width; x++) {
            int64_t column = flipped ? in.width - 1 - left - x : left + x;
            transfer(arrays, (y * out.width + x) * out.channels,
                     ((top + y) * in.width + column) * in.channels, in.channels);
        }
}

static tly_status configure_crop(struct node *node) {
    struct rearrangement *settings = node->settings;
    struct shape in = node->input_shapes[0];
    if (settings->size.height > in.height || settings->size.width > in.width)
        return FAIL(TLY_INVALID,
                    "a crop of %" PRId64 "x%" PRId64 " does not fit in %" PRId64 "x%" PRId64,
                    settings->size.height, settings->size.width, in.height, in.width);
    node->shape = (struct shape){settings->size.height, settings->size.width, in.channels};
    settings->walk = walk_crop;
    return TLY_OK;
}

const struct operation crop_operation = {
    .kind = "crop",
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes =
        (const struct attribute[]){
            {"size", ATTRIBUTE_PAIR, FIELD(size), NULL, 1, INT32_MAX, .bare = true},
            {"flip", ATTRIBUTE_FLAG, FIELD(flip), .fallback = "no"},
            {0},
        },
    .settings_size = sizeof(struct rearrangement),
    .configure = configure_crop,
    .stages = list,
};

// ---- upsample: nearest neighbour ----

static void walk_upsample(const struct call *call, int64_t row, struct transfer arrays) {
    (void)row;
    int64_t stride = ((const struct rearrangement *)call->node->settings)->stride;
    struct shape in = call->node->input_shapes[0], out = call->node->shape;
    for (int64_t y = 0; y < out.height; y++)
        for (int64_t x = 0; x < out.width; x++)
            transfer(arrays, (y * out.width + x) * out.channels,
                     (y / stride * in.width + x / stride) * in.channels, in.channels);
}

static struct shape enlarged(struct shape shape, int64_t stride, int64_t channels) {
    return (struct shape){size_multiply(shape.height, stride), size_multiply(shape.width, stride),
                          channels};
}

static tly_status configure_upsample(struct node *node) {
    struct rearrangement *settings = node->settings;
    node->shape = enlarged(node->input_shapes[0], settings->stride, node->input_shapes[0].channels);
    settings->walk = walk_upsample;
    return TLY_OK;
}

const struct operation upsample_operation = {
    .kind = "upsample",
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes =
        (const struct attribute[]){
            {"stride", ATTRIBUTE_INTEGER, FIELD(stride), "2", 1, .most = INT32_MAX},
            {0},
        },
    .settings_size = sizeof(struct rearrangement),
    .configure = configure_upsample,
    .stages = list,
};

// ---- reorg ----

// It has the shape of space-to-depth but not its order: Darknet applies depth-to-space to flat
// channel-first arrays with their sizes swapped, and YOLOv2's weights were trained on the result.
static void walk_reorg(const struct call *call, int64_t row, struct transfer arrays) {
    (void)row;
    const struct rearrangement *settings = call->node->settings;
    struct shape in = call->node->input_shapes[0], out = call->node->shape;
    int64_t stride = settings->stride, planes = in.channels / (stride * stride), deep = 0;
    for (int64_t channel = 0; channel < in.channels; channel++)
        for (int64_t y = 0; y < in.height; y++)
            for (int64_t x = 0; x < in.width; x++, deep++) {
                int64_t phase = channel / planes;
                int64_t line = (channel % planes * in.height + y) * stride + phase / stride;
                int64_t wide = (line * in.width + x) * stride + phase % stride;
                transfer(arrays, channels_last(out, settings->reverse ? wide : deep),
                         channels_last(in, settings->reverse ? deep : wide), 1);
            }
}

// Relabels the values so that channel, row, column order visits each pixel's channels together.
static void walk_flatten(const struct call *call, int64_t row, struct transfer arrays) {
    (void)row;
    for (int64_t index = 0; index < shape_size(call->node->shape); index++)
        transfer(arrays, channels_last(call->node->shape, index), index, 1);
}

static tly_status configure_reorg(struct node *node) {
    struct rearrangement *settings = node->settings;
    struct shape in = node->input_shapes[0];
    int64_t stride = settings->stride, area = stride * stride;
    if (settings->flatten && (stride != 1 || settings->reverse))
        return FAIL(TLY_INVALID, "flatten goes with stride=1, and without reverse");
    if (in.channels % area != 0)
        return FAIL(TLY_INVALID,
                    "its %" PRId64 " channels must divide by the stride's square, %" PRId64,
                    in.channels, area);
    if (!settings->reverse && (in.height % stride != 0 || in.width % stride != 0))
        return FAIL(TLY_INVALID,
                    "its %" PRId64 "x%" PRId64 " input must divide by the stride, %" PRId64,
                    in.height, in.width, stride);
    node->shape = settings->reverse ? enlarged(in, stride, in.channels / area)
                                    : (struct shape){in.height / stride, in.width / stride,
                                                     size_multiply(in.channels, area)};
    settings->walk = settings->flatten ? walk_flatten : walk_reorg;
    return TLY_OK;
}

const struct operation reorg_operation = {
    .kind = "reorg",
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes =
        (const struct attribute[]){
            {"stride", ATTRIBUTE_INTEGER, FIELD(stride), "2", 1, .most = INT32_MAX},
            {"reverse", ATTRIBUTE_FLAG, FIELD(reverse), .fallback = "no"},
            {"flatten", ATTRIBUTE_FLAG, FIELD(flatten), .fallback = "no"},
            {0},
        },
    .settings_size = sizeof(struct rearrangement),
    .configure = configure_reorg,
    .stages = list,
};
