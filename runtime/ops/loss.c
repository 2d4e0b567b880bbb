// loss KIND: passes each call on to the kind of loss that the line names.
#include "ops/loss.h"

#include "ops/stages.h"

static const char *const kind_words[] = {"softmax", "sse",           "detection", "bce",
                                         "mse",     "pixel_softmax", NULL};
static const struct operation *const kinds[] = {&softmax_loss, &squares_loss, &detection_loss,
                                                &binary_loss,  &squares_loss, &pixel_loss};
static const char *const no_value[] = {"none", NULL};

#define GRID_SETTING(key, type, field) \
    SETTING(key, type, struct loss_settings, grid.field), .only_with = 1 << LOSS_DETECTION

static const struct attribute attributes[] = {
    {SETTING("kind", ATTRIBUTE_CHOICE, struct loss_settings, kind), "softmax", .words = kind_words,
     .bare = true},
    {SETTING("scale", ATTRIBUTE_NUMBER, struct loss_settings, scale), "1", 0, 1e9,
     .only_with = 1 << LOSS_SQUARES},
    {SETTING("smoothing", ATTRIBUTE_NUMBER, struct loss_settings, smoothing), "0", 0, 1,
     .only_with = 1 << LOSS_SOFTMAX},
    {SETTING("weights", ATTRIBUTE_NUMBERS, struct loss_settings, weights), "", 0, 1e9,
     .only_with = 1 << LOSS_SOFTMAX | 1 << LOSS_PIXELS},
    {SETTING("ignore", ATTRIBUTE_INTEGER, struct loss_settings, ignore), "none", 0, INT32_MAX,
     no_value, .only_with = 1 << LOSS_PIXELS},
    {SETTING("dice", ATTRIBUTE_NUMBER, struct loss_settings, dice), "0", 0, 1e9,
     .only_with = 1 << LOSS_PIXELS},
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
    const struct loss_settings *settings = node->settings;
    return settings->function ? &callback_loss : kinds[settings->kind];
}

double loss_class_weight(const struct node *loss, int32_t label) {
    const struct numbers *weights = &((const struct loss_settings *)loss->settings)->weights;
    return label >= 0 && label < weights->count ? weights->values[label] : 1;
}

static double weigh_label(const struct node *node, const void *label) {
    return node->extras.label_type == TLY_F32 ? loss_counted_share(node, label)
                                              : loss_class_weight(node, *(const int32_t *)label);
}

// A batch whose labels all weigh nothing has no loss, whatever the divisor.
double loss_divisor(const struct call *call) {
    bool is_weighted = call->node->extras.weighs_labels && call->label_weight > 0;
    return is_weighted ? call->label_weight : (double)call->loss_rows;
}

tly_status loss_check_weights(const struct node *loss, int64_t classes) {
    int count = ((const struct loss_settings *)loss->settings)->weights.count;
    if (count == 0 || count == classes)
        return TLY_OK;
    return FAIL(TLY_INVALID, "weights= has %d numbers, but there are %lld classes", count,
                (long long)classes);
}

tly_status loss_check_raw_scores(const struct node *loss, const struct node *input) {
    if (!(input->operation->flags & SQUASHES))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "loss %s takes raw scores, but %s has already made them probabilities; "
                "remove that %s, or point the loss before it with from=",
                kind_words[loss_kind_of(loss)], input->name, input->operation->kind);
}

static tly_status configure(struct node *node) {
    node->shape = (struct shape){1, 1, 1};
    TRY(kinds[loss_kind_of(node)]->configure(node));
    return kind_of(node) == &callback_loss ? callback_loss.configure(node) : TLY_OK;
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    const struct operation *kind = kind_of(node);
    return kind->stages ? kind->stages(node, situation, stages)
                        : list_table(stages, kind->stage_table);
}

static tly_status check_training(const struct node *node, const struct node *input) {
    const struct operation *kind = kind_of(node);
    return kind->check_training ? kind->check_training(node, input) : TLY_OK;
}

static tly_status check_labels(const struct node *node, const void *labels, int64_t count) {
    const struct operation *kind = kind_of(node);
    return kind->check_labels ? kind->check_labels(node, labels, count) : TLY_OK;
}

static double example_loss(const struct node *node, const float *scores, const void *label) {
    return kind_of(node)->example_loss(node, scores, label);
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
    .weigh_label = weigh_label,
    .example_loss = example_loss,
};
