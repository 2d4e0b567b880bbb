// random_crop, random_flip, random_turn and Darknet's crop. Each image draws from its own key, so a
// replay, the backward pass and a mask's loss repeat the draw without storing it.
#include "ops/moves.h"

#include <inttypes.h>

#include "base/random.h"
#include "ops/stages.h"

enum { AXIS_X, AXIS_Y, AXIS_BOTH };

struct keys {
    struct pair size, pad;
    int axis;
    bool flip;
};

static struct picture_map mirrored(struct picture_map map, struct shape input, bool down,
                                   bool across) {
    return picture_map_then(map, (struct picture_map){down ? input.height - 1 : 0,
                                                      across ? input.width - 1 : 0, down ? -1 : 1,
                                                      0, 0, across ? -1 : 1});
}

// Anywhere that it fits in the padded image, or in the middle.
static int64_t crop_start(bool training, uint64_t draw, int64_t spare, int64_t pad) {
    int64_t slack = spare + 2 * pad;
    return (training ? (int64_t)(draw % (uint64_t)(slack + 1)) : slack / 2) - pad;
}

static struct picture_map map_crop(const struct node *node, uint64_t key, bool training) {
    const struct keys *settings = node->settings;
    struct shape input = node->input_shapes[0];
    struct picture_map map =
        picture_shift(crop_start(training, random_mix(key, 0), input.height - node->shape.height,
                                 settings->pad.height),
                      crop_start(training, random_mix(key, 1), input.width - node->shape.width,
                                 settings->pad.width));
    return mirrored(map, input, false, training && settings->flip && random_mix(key, 2) % 2);
}

static struct picture_map map_flip(const struct node *node, uint64_t key, bool training) {
    int axis = ((const struct keys *)node->settings)->axis;
    return mirrored(picture_shift(0, 0), node->shape, training && axis != AXIS_X && key & 2,
                    training && axis != AXIS_Y && key & 1);
}

static struct picture_map map_turn(const struct node *node, uint64_t key, bool training) {
    struct picture_map map = picture_shift(0, 0), quarter = {0, node->shape.width - 1, 0, 1, -1, 0};
    for (uint64_t turns = training ? key % 4 : 0; turns > 0; turns--)
        map = picture_map_then(map, quarter);
    return map;
}

// ---- Following the moves back ----

struct shape unmoved_shape(const struct node *node) {
    while (node->last_move)
        node = node->last_move;
    return node->input_shapes[0];
}

struct picture_map moves_before(const struct node *node, const struct call *call, int64_t row) {
    struct picture_map map = picture_shift(0, 0);
    for (const struct node *move = node->last_move; move; move = move->last_move) {
        uint64_t key = call ? image_key(call, random_mix_text(call->step_key, move->name), row) : 0;
        map = picture_map_then(
            map, move->operation->map(move, key, call && call->training && !move->done_by_data));
    }
    return map;
}

bool lines_are_unmoved(const struct node *node) {
    for (const struct node *move = node->last_move; move; move = move->last_move)
        if (move->reach.size != 1)
            return false;
    return true;
}

// ---- Stages ----

static void move_row(const struct call *call, int64_t row) {
    const struct node *node = call->node;
    struct picture_map map = picture_map_then(
        picture_map_then(
            picture_shift(call->band.first_line, 0),
            node->operation->map(call->band.whole, row_random_key(call, row), call->training)),
        picture_shift(-call->band.first_input_line, 0));
    struct shape input = node->input_shapes[0], output = node->shape;
    if (call->input_gradient)
        picture_move(picture_map_inverse(map), picture_of(output),
                     call->output_gradient + row * shape_size(output), picture_of(input),
                     call->input_gradient + row * shape_size(input), call->add);
    else
        picture_move(map, picture_of(input), call->inputs[0] + row * shape_size(input),
                     picture_of(output), call->output + row * shape_size(output), false);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .run_row = move_row};
    static const struct stage backward = {"input gradient", BACKWARD, OUTPUT_GRADIENT,
                                          INPUT_GRADIENT, .run_row = move_row};
    if (node->done_by_data)
        return LIST_STAGES(stages, &identity_forward, &identity_gradient);
    // A band of a padded crop reads more lines than it writes, so it cannot be its own input.
    if (!situation.training && node->reach.size <= 1 &&
        shape_size(node->shape) == shape_size(node->input_shapes[0]) &&
        node->shape.height == node->input_shapes[0].height)
        return LIST_STAGES(stages, &identity_forward);
    return LIST_STAGES(stages, &forward, &backward);
}

static tly_status configure_crop(struct node *node) {
    const struct keys *settings = node->settings;
    struct shape input = node->input_shapes[0];
    struct pair size = settings->size, pad = settings->pad;
    if (size.height == 0 && pad.height == 0 && pad.width == 0)
        return FAIL(TLY_INVALID, "it would change nothing; give a size, a pad, or both");
    if (size.height == 0)
        size = (struct pair){input.height, input.width};
    if (size.height - 2 * pad.height > input.height || size.width - 2 * pad.width > input.width)
        return FAIL(TLY_INVALID, "a %" PRId64 "x%" PRId64 " crop does not fit in its %s input",
                    size.height, size.width, shape_text(input).text);
    node->shape = (struct shape){size.height, size.width, input.channels};
    node->reach = (struct reach){size.height, input.height - size.height + 2 * pad.height + 1, 1,
                                 pad.height, 1};
    return TLY_OK;
}

static tly_status configure_flip(struct node *node) {
    if (((const struct keys *)node->settings)->axis == AXIS_X || node->done_by_data)
        node->reach = line_by_line(node->input_shapes[0].height);
    return keep_shape(node);
}

static tly_status configure_turn(struct node *node) {
    if (node->input_shapes[0].height != node->input_shapes[0].width)
        return FAIL(TLY_INVALID,
                    "a quarter turn needs a square input, not %s; random_flip axis=both includes "
                    "the half turn",
                    shape_text(node->input_shapes[0]).text);
    if (node->done_by_data)
        node->reach = line_by_line(node->input_shapes[0].height);
    return keep_shape(node);
}

static const struct attribute random_crop_attributes[] = {
    {SETTING("size", ATTRIBUTE_PAIR, struct keys, size), "", 1, LARGEST_EXTENT, .bare = true},
    {SETTING("pad", ATTRIBUTE_PAIR, struct keys, pad), "0", 0, LARGEST_EXTENT},
    {0},
};

static const struct attribute crop_attributes[] = {
    {SETTING("size", ATTRIBUTE_PAIR, struct keys, size), NULL, 1, INT32_MAX, .bare = true},
    {SETTING("flip", ATTRIBUTE_FLAG, struct keys, flip), "no"},
    {0},
};

static const char *const axis_words[] = {"x", "y", "both", NULL};
static const struct attribute flip_attributes[] = {
    {SETTING("axis", ATTRIBUTE_CHOICE, struct keys, axis), "x", .words = axis_words},
    {0},
};

const struct operation random_crop_operation = {
    ONE_INPUT("random_crop", random_crop_attributes, configure_crop, list), .map = map_crop};
const struct operation crop_operation = {ONE_INPUT("crop", crop_attributes, configure_crop, list),
                                         .map = map_crop};
const struct operation random_flip_operation = {
    ONE_INPUT("random_flip", flip_attributes, configure_flip, list), .map = map_flip};
const struct operation random_turn_operation = {
    ONE_INPUT("random_turn", NULL, configure_turn, list), .map = map_turn};
