// slice, shuffle, reshape, view and pixel_shuffle.
#include "ops/rearrange.h"

#include <inttypes.h>
#include <math.h>

static void rearrange_row(const struct call *call, int64_t row) {
    const struct node *node = call->node;
    image_walk *walk = *(image_walk *const *)node->settings;
    int64_t input = row * shape_size(node->input_shapes[0]), output = row * shape_size(node->shape);
    if (call->input_gradient)
        walk(node, (struct transfer){call->output_gradient + output, input_gradient_row(call, row),
                                     true});
    else
        walk(node, (struct transfer){call->inputs[0] + input, call->output + output, false});
}

int rearrangement_stages(const struct node *node, struct situation situation,
                         const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .run_row = rearrange_row};
    static const struct stage backward = {"input gradient", BACKWARD, OUTPUT_GRADIENT,
                                          INPUT_GRADIENT, .run_row = rearrange_row};
    return LIST_STAGES(stages, &forward, &backward);
}

enum { CHANNELS_FIRST, CHANNELS_LAST }; // what changes slowest

struct keys {
    image_walk *walk;
    int64_t count, first; // of channels, groups, or pixels along a side
    int64_t step;
    struct shape shape, input;
    struct numbers extents, strides;
    int order;
    bool reverse;
};

static tly_status set_walk(struct node *node, image_walk *walk, struct shape shape) {
    struct keys *settings = node->settings;
    if (!settings->walk) // sessions in other threads may be reading it by now
        settings->walk = walk;
    node->shape = shape;
    return TLY_OK;
}

#define COUNT_KEY(key) \
    SETTING(key, ATTRIBUTE_INTEGER, struct keys, count), NULL, 1, INT32_MAX, .bare = true

// ---- slice: a run of channels ----

static void walk_slice(const struct node *node, struct transfer arrays) {
    const struct keys *settings = node->settings;
    struct shape in = node->input_shapes[0];
    int64_t run = settings->step == 1 ? settings->count : 1;
    for (int64_t pixel = 0; pixel < in.height * in.width; pixel++)
        for (int64_t channel = 0; channel < settings->count; channel += run)
            transfer(arrays, pixel * settings->count + channel,
                     pixel * in.channels + settings->first + channel * settings->step, run);
}

static tly_status configure_slice(struct node *node) {
    const struct keys *settings = node->settings;
    struct shape in = node->input_shapes[0];
    int64_t last = settings->first + (settings->count - 1) * settings->step;
    if (last >= in.channels)
        return FAIL(TLY_INVALID,
                    "it takes channels %" PRId64 " to %" PRId64
                    ", but its input's are 0 to %" PRId64,
                    settings->first, last, in.channels - 1);
    return set_walk(node, walk_slice, (struct shape){in.height, in.width, settings->count});
}

static const struct attribute slice_attributes[] = {
    {COUNT_KEY("count")},
    {SETTING("first", ATTRIBUTE_INTEGER, struct keys, first), "0", 0, LARGEST_EXTENT},
    {SETTING("step", ATTRIBUTE_INTEGER, struct keys, step), "1", 1, INT32_MAX},
    {0},
};

const struct operation slice_operation = {
    ONE_INPUT("slice", slice_attributes, configure_slice, rearrangement_stages), .flags = BY_LINES};

// ---- shuffle: one channel from each group in turn ----

static void walk_shuffle(const struct node *node, struct transfer arrays) {
    int64_t groups = ((const struct keys *)node->settings)->count;
    int64_t channels = node->shape.channels, size = channels / groups,
            end = shape_size(node->shape);
    for (int64_t start = 0; start < end; start += channels)
        for (int64_t group = 0; group < groups; group++)
            for (int64_t member = 0; member < size; member++)
                transfer(arrays, start + member * groups + group, start + group * size + member, 1);
}

static tly_status configure_shuffle(struct node *node) {
    int64_t groups = ((const struct keys *)node->settings)->count;
    if (node->input_shapes[0].channels % groups != 0)
        return FAIL(TLY_INVALID, "its %" PRId64 " groups must divide its %" PRId64 " channels",
                    groups, node->input_shapes[0].channels);
    return set_walk(node, walk_shuffle, node->input_shapes[0]);
}

static const struct attribute shuffle_attributes[] = {{COUNT_KEY("groups")}, {0}};
const struct operation shuffle_operation = {
    ONE_INPUT("shuffle", shuffle_attributes, configure_shuffle, rearrangement_stages),
    .flags = BY_LINES};

// ---- reshape ----

static void walk_reshape(const struct node *node, struct transfer arrays) {
    int64_t size = shape_size(node->shape);
    for (int64_t index = 0; index < size; index++)
        transfer(arrays, channels_last(node->shape, index),
                 channels_last(node->input_shapes[0], index), 1);
}

static tly_status configure_reshape(struct node *node) {
    struct shape shape = ((const struct keys *)node->settings)->shape;
    if (shape_size(shape) != shape_size(node->input_shapes[0]))
        return FAIL(TLY_INVALID, "%s has another number of values than its %s input",
                    shape_text(shape).text, shape_text(node->input_shapes[0]).text);
    return set_walk(node, walk_reshape, shape);
}

static int list_reshape(const struct node *node, struct situation situation,
                        const struct stage **stages) {
    bool stays = ((const struct keys *)node->settings)->order == CHANNELS_LAST ||
                 node->shape.channels == node->input_shapes[0].channels;
    return stays ? LIST_STAGES(stages, &identity_forward, &identity_gradient)
                 : rearrangement_stages(node, situation, stages);
}

static const char *const reshape_orders[] = {"chw", "hwc", NULL};
static const struct attribute reshape_attributes[] = {
    {SETTING("shape", ATTRIBUTE_SHAPE, struct keys, shape), NULL, 1, LARGEST_EXTENT, .bare = true},
    {SETTING("order", ATTRIBUTE_CHOICE, struct keys, order), "chw", .words = reshape_orders},
    {0},
};

const struct operation reshape_operation = {
    ONE_INPUT("reshape", reshape_attributes, configure_reshape, list_reshape)};

// ---- view: any strided walk over the input, both counted channels first ----

static void walk_view(const struct node *node, struct transfer arrays) {
    const struct keys *settings = node->settings;
    int64_t size = shape_size(node->shape), at = settings->first, counts[MOST_NUMBERS] = {0};
    for (int64_t index = 0; index < size; index++) {
        transfer(arrays, channels_last(node->shape, index), channels_last(settings->input, at), 1);
        for (int axis = settings->extents.count - 1; axis >= 0; axis--) {
            at += (int64_t)settings->strides.values[axis];
            if (++counts[axis] < (int64_t)settings->extents.values[axis])
                break;
            at -= counts[axis] * (int64_t)settings->strides.values[axis];
            counts[axis] = 0;
        }
    }
}

static tly_status configure_view(struct node *node) {
    const struct keys *settings = node->settings;
    if (memcmp(&settings->input, node->input_shapes, sizeof settings->input) != 0)
        return FAIL(TLY_INVALID, "it is a view of %s, but its input is %s",
                    shape_text(settings->input).text, shape_text(node->input_shapes[0]).text);
    double count = 1, least = (double)settings->first, most = least;
    bool sound = settings->extents.count == settings->strides.count;
    for (int axis = 0; sound && axis < settings->extents.count; axis++) {
        double extent = settings->extents.values[axis], stride = settings->strides.values[axis];
        sound = extent == floor(extent) && stride == floor(stride);
        count *= extent;
        *(stride < 0 ? &least : &most) += (extent - 1) * stride;
    }
    if (!sound || count != (double)shape_size(settings->shape) || least < 0 ||
        most >= (double)shape_size(settings->input))
        return FAIL(TLY_INVALID, "its extents must multiply to its size, each with a whole stride, "
                                 "and stay within its input");
    return set_walk(node, walk_view, settings->shape);
}

static const struct attribute view_attributes[] = {
    {SETTING("shape", ATTRIBUTE_SHAPE, struct keys, shape), NULL, 1, LARGEST_EXTENT, .bare = true},
    {SETTING("of", ATTRIBUTE_SHAPE, struct keys, input), NULL, 1, LARGEST_EXTENT},
    {SETTING("offset", ATTRIBUTE_INTEGER, struct keys, first), "0", 0, LARGEST_EXTENT},
    {SETTING("extents", ATTRIBUTE_NUMBERS, struct keys, extents), NULL, 1, LARGEST_EXTENT},
    {SETTING("strides", ATTRIBUTE_NUMBERS, struct keys, strides), NULL, -LARGEST_EXTENT,
     LARGEST_EXTENT},
    {0},
};

const struct operation view_operation = {
    ONE_INPUT("view", view_attributes, configure_view, rearrangement_stages)};

// ---- pixel_shuffle: between the channels of a deep picture and squares of a wide one ----

static void walk_pixel_shuffle(const struct node *node, struct transfer arrays) {
    const struct keys *settings = node->settings;
    struct shape wide = settings->reverse ? node->input_shapes[0] : node->shape;
    int64_t side = settings->count, area = side * side, at = 0;
    bool first = settings->order == CHANNELS_FIRST;
    for (int64_t y = 0; y < wide.height; y++) {
        for (int64_t x = 0; x < wide.width; x++) {
            int64_t square = y / side * (wide.width / side) + x / side,
                    cell = y % side * side + x % side;
            int64_t deep = square * area * wide.channels + cell * (first ? 1 : wide.channels);
            for (int64_t channel = 0; channel < wide.channels; channel++, at++) {
                transfer(arrays, settings->reverse ? deep : at, settings->reverse ? at : deep, 1);
                deep += first ? area : 1;
            }
        }
    }
}

tly_status traded_shape(struct shape in, int64_t side, bool widens, struct shape *out) {
    if (widens && in.channels % (side * side) != 0)
        return FAIL(TLY_INVALID, "its %" PRId64 " channels must divide by %" PRId64 " squared",
                    in.channels, side);
    if (!widens && (in.height % side != 0 || in.width % side != 0))
        return FAIL(TLY_INVALID, "its %" PRId64 "x%" PRId64 " input must divide by %" PRId64,
                    in.height, in.width, side);
    *out = widens ? (struct shape){size_multiply(in.height, side), size_multiply(in.width, side),
                                   in.channels / (side * side)}
                  : (struct shape){in.height / side, in.width / side,
                                   size_multiply(in.channels, side * side)};
    return TLY_OK;
}

static tly_status configure_pixel_shuffle(struct node *node) {
    const struct keys *settings = node->settings;
    TRY(traded_shape(node->input_shapes[0], settings->count, !settings->reverse, &node->shape));
    node->reach = settings->reverse
                      ? (struct reach){node->shape.height, settings->count, settings->count, 0, 1}
                      : (struct reach){0};
    return set_walk(node, walk_pixel_shuffle, node->shape);
}

static const char *const square_orders[] = {"crd", "dcr", NULL};
static const struct attribute pixel_shuffle_attributes[] = {
    {COUNT_KEY("factor")},
    {SETTING("order", ATTRIBUTE_CHOICE, struct keys, order), "crd", .words = square_orders},
    {SETTING("reverse", ATTRIBUTE_FLAG, struct keys, reverse), "no"},
    {0},
};

const struct operation pixel_shuffle_operation = {ONE_INPUT(
    "pixel_shuffle", pixel_shuffle_attributes, configure_pixel_shuffle, rearrangement_stages)};
