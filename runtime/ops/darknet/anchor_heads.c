// The heads of YOLOv2 (`region`) and YOLOv3 (`yolo`).
#include <inttypes.h>
#include <math.h>

#include "kernels/softmax.h"
#include "ops/darknet/heads.h"
#include "ops/stages.h"

static void activate_anchor(const struct anchor_head *head, const float *input, float *output) {
    for (int64_t i = 0; i < ANCHOR_CLASSES + (head->softmax ? 0 : head->classes); i++)
        output[i] = i == ANCHOR_WIDTH || i == ANCHOR_HEIGHT || head->new_coords
                        ? input[i]
                        : 1 / (1 + expf(-input[i]));
    for (int i = ANCHOR_X; i <= ANCHOR_Y; i++)
        output[i] = (float)(output[i] * head->scale_xy - (head->scale_xy - 1) / 2);
    if (head->softmax)
        softmax_forward(&(struct score_row){1, head->classes, {0, head->classes}, 1},
                        input + ANCHOR_CLASSES, output + ANCHOR_CLASSES);
}

static void activate_pixel(const struct call *call, int64_t pixel) {
    const struct anchor_head *head = call->node->settings;
    int64_t channels = call->node->shape.channels, size = ANCHOR_CLASSES + head->classes;
    for (int64_t at = pixel * channels; at < (pixel + 1) * channels; at += size)
        activate_anchor(head, call->inputs[0] + at, call->output + at);
}

static void forward(const struct call *call) {
    for_each_pixel(call, activate_pixel);
}

static const struct stage stages[] = {
    {"forward", 0, INPUT, OUTPUT, .overwrites = INPUT, .run = forward},
    // It cannot run, but it says what training would hold.
    {"input gradient", BACKWARD, OUTPUT, INPUT_GRADIENT,
     .why = "needs its output to compare with the labelled boxes"},
    {0},
};

static tly_status configure(struct node *node) {
    const struct anchor_head *head = node->settings;
    int anchors = head->anchors.count / 2;
    int64_t needed = anchors * (ANCHOR_CLASSES + head->classes);
    if (head->anchors.count % 2 != 0)
        return FAIL(TLY_INVALID,
                    "anchors are pairs of a width and a height, but there are %d numbers",
                    head->anchors.count);
    if (node->input_shapes[0].channels != needed)
        return FAIL(TLY_INVALID,
                    "the layer before it needs %" PRId64 " filters, for %d anchors x (5 + %" PRId64
                    " classes), but has %" PRId64,
                    needed, anchors, head->classes, node->input_shapes[0].channels);
    node->shape = node->input_shapes[0];
    return TLY_OK;
}

#define FIELD(name) offsetof(struct anchor_head, name)
static const struct attribute attributes[] = {
    {"softmax", ATTRIBUTE_FLAG, FIELD(softmax), .fallback = "no"}, // `yolo` starts after this one
    {"classes", ATTRIBUTE_INTEGER, FIELD(classes), NULL, 1, .most = MOST_HEAD_CLASSES},
    {"anchors", ATTRIBUTE_NUMBERS, FIELD(anchors), NULL, 0, .most = 1e9},
    {"scale_x_y", ATTRIBUTE_NUMBER, FIELD(scale_xy), "1", 0, .most = 1e9},
    {"new_coords", ATTRIBUTE_FLAG, FIELD(new_coords), .fallback = "no"},
    {0},
};

#define HEAD(name, keys)                                                                       \
    .kind = (name), .flags = IS_HEAD | SQUASHES, .least_inputs = 1, .most_inputs = 1,          \
    .attributes = (keys), .settings_size = sizeof(struct anchor_head), .configure = configure, \
    .stages = table_stages, .stage_table = stages
const struct operation region_operation = {HEAD("region", attributes)};
const struct operation yolo_operation = {HEAD("yolo", attributes + 1)};
