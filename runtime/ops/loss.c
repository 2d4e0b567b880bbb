// loss KIND: hands each question on to the kind of loss that the line names.
#include "ops/loss.h"

#include "ops/stages.h"

static const char *const kind_words[] = {"softmax", "sse", "detection", NULL};
static const struct operation *const kinds[] = {&softmax_loss, &squares_loss, &detection_loss};

#define GRID_SETTING(key, type, field) \
    SETTING(key, type, struct loss_settings, grid.field), .only_with = 1 << LOSS_DETECTION

static const struct attribute attributes[] = {
    {SETTING("kind", ATTRIBUTE_CHOICE, struct loss_settings, kind), "softmax", .words = kind_words,
     .bare = true},
    {SETTING("scale", ATTRIBUTE_NUMBER, struct loss_settings, scale), "1", 0, 1e9,
     .only_with = 1 << LOSS_SQUARES},
    {GRID_SETTING("side", ATTRIBUTE_INTEGER, side), .fallback = "7", 1, 4096},
    {GRID_SETTING("boxes", ATTRIBUTE_INTEGER, boxes), .fallback = "1", 1, 4096},
    {GRID_SETTING("classes", ATTRIBUTE_INTEGER, classes), .fallback = "1", 1, MOST_HEAD_CLASSES},
    {GRID_SETTING("sqrt", ATTRIBUTE_FLAG, square_roots), .fallback = "no"},
    {GRID_SETTING("rescore", ATTRIBUTE_FLAG, rescore), .fallback = "no"},
    {GRID_SETTING("softmax", ATTRIBUTE_FLAG, softmax), .fallback = "no"},
    {GRID_SETTING("object_scale", ATTRIBUTE_NUMBER, object_scale), .fallback = "1", 0, 1e9},
    {GRID_SETTING("noobject_scale", ATTRIBUTE_NUMBER, noobject_scale), .fallback = "1", 0, 1e9},
    {GRID_SETTING("class_scale", ATTRIBUTE_NUMBER, class_scale), .fallback = "1", 0, 1e9},
    {GRID_SETTING("coord_scale", ATTRIBUTE_NUMBER, coordinate_scale), .fallback = "1", 0, 1e9},
    {0},
};

static const struct operation *kind_of(const struct node *node) {
    return kinds[((const struct loss_settings *)node->settings)->kind];
}

static tly_status configure(struct node *node) {
    node->shape = (struct shape){1, 1, 1};
    return kind_of(node)->configure(node);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    return kind_of(node)->stages(node, situation, stages);
}

static tly_status check_training(const struct node *node, const struct node *input) {
    const struct operation *kind = kind_of(node);
    return kind->check_training ? kind->check_training(node, input) : TLY_OK;
}

static tly_status check_labels(const struct node *node, const void *labels, int64_t count) {
    const struct operation *kind = kind_of(node);
    return kind->check_labels ? kind->check_labels(node, labels, count) : TLY_OK;
}

const struct operation loss_operation = {
    .kind = "loss",
    .flags = IS_LOSS,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct loss_settings),
    .configure = configure,
    .stages = list,
    .check_training = check_training,
    .check_labels = check_labels,
};
