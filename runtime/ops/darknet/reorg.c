// Darknet's reorg.
#include <inttypes.h>

#include "ops/rearrange.h"

struct keys {
    image_walk *walk;
    int64_t stride;
    bool reverse, flatten;
};

// It has the shape of space-to-depth but not its order: Darknet applies depth-to-space to flat
// channel-first arrays with their sizes swapped, and YOLOv2's weights were trained on the result.
static void walk_reorg(const struct node *node, struct transfer arrays) {
    const struct keys *settings = node->settings;
    struct shape in = node->input_shapes[0], out = node->shape;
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
static void walk_flatten(const struct node *node, struct transfer arrays) {
    for (int64_t index = 0; index < shape_size(node->shape); index++)
        transfer(arrays, channels_last(node->shape, index), index, 1);
}

static tly_status configure_reorg(struct node *node) {
    struct keys *settings = node->settings;
    struct shape in = node->input_shapes[0];
    int64_t stride = settings->stride, area = stride * stride;
    if (settings->flatten && (stride != 1 || settings->reverse))
        return FAIL(TLY_INVALID, "flatten goes with stride=1, and without reverse");
    if (in.channels % area != 0)
        return FAIL(TLY_INVALID,
                    "its %" PRId64 " channels must divide by the stride's square, %" PRId64,
                    in.channels, area);
    TRY(traded_shape(in, stride, settings->reverse, &node->shape));
    settings->walk = settings->flatten ? walk_flatten : walk_reorg;
    return TLY_OK;
}

static const struct attribute attributes[] = {
    {SETTING("stride", ATTRIBUTE_INTEGER, struct keys, stride), "2", 1, INT32_MAX},
    {SETTING("reverse", ATTRIBUTE_FLAG, struct keys, reverse), "no"},
    {SETTING("flatten", ATTRIBUTE_FLAG, struct keys, flatten), "no"},
    {0},
};

const struct operation reorg_operation = {
    ONE_INPUT("reorg", attributes, configure_reorg, rearrangement_stages)};
