// The sections of a .cfg file that are layers.
#include "formats/darknet/sections.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/error.h"

enum { LINEAR, LOGISTIC };

static void add_activation(struct cfg *cfg, int fallback) {
    static const char *const theirs[] = {"linear", "logistic", "relu",  "leaky", "ramp",
                                         "mish",   "swish",    "relu6", "tanh",  NULL};
    static const char *const ours[] = {
        "", "sigmoid", "relu", "leaky_relu slope=0.1", "ramp", "mish", "silu", "relu6", "tanh"};
    int choice = cfg_choice(cfg, "activation", fallback, theirs);
    if (choice != LINEAR)
        cfg_add(cfg, "%s", ours[choice]);
}

// Darknet adds a normalised layer's bias after normalising, which makes it batch norm's own.
static void add_weighted(struct cfg *cfg, const char *line) {
    bool normalised = cfg_integer(cfg, "batch_normalize", 0, 0);
    cfg_add(cfg, "%s bias=%s", line, normalised ? "no" : "yes");
    if (normalised)
        cfg_add(cfg, "batchnorm formula=%s momentum=0.01", cfg->is_fork ? "darknet-v4" : "darknet");
    add_activation(cfg, LOGISTIC);
}

static void add_convolutional(struct cfg *cfg) {
    int64_t padding = cfg_integer(cfg, "padding", 0, 0), half = cfg_integer(cfg, "size", 1, 1) / 2;
    char line[128];
    snprintf(line, sizeof line,
             "conv {filters=1} size={size=1} stride={stride=1} groups={groups=1} pad=%" PRId64,
             cfg_integer(cfg, "pad", 0, 0) ? half : padding);
    add_weighted(cfg, line);
}

static void add_connected(struct cfg *cfg) {
    add_weighted(cfg, "dense {output=1}");
}

static void add_local(struct cfg *cfg) {
    int64_t padding = cfg_integer(cfg, "pad", 0, 0);
    if (padding != 0 && 2 * padding != cfg_integer(cfg, "size", 1, 1) - 1)
        cfg_refuse(cfg, "pad", "pad must be 0 or (size - 1) / 2; Darknet misreads any other");
    cfg_add(cfg, "local {filters=1} size={size=1} stride={stride=1} pad={pad=0}");
    add_activation(cfg, LOGISTIC);
}

// Darknet's padding is the total for both ends, and an odd cell goes after the picture. These two
// functions ask whether our `pad=N` or `pad=same` places the same windows along one side.
struct darknet_pool {
    int64_t size, stride, padding;
};

static bool pads_evenly(struct darknet_pool pool, int64_t side) {
    int64_t slack = side + pool.padding - pool.size;
    return pool.padding % 2 == 0 || slack % pool.stride != 0;
}

static bool pads_as_same(struct darknet_pool pool, int64_t side) {
    int64_t windows = divide_up(side, pool.stride), slack = side + pool.padding - pool.size;
    int64_t total = size_max((windows - 1) * pool.stride + pool.size - side, 0);
    return slack >= 0 && slack / pool.stride + 1 == windows && total / 2 == pool.padding / 2;
}

static void add_maxpool(struct cfg *cfg) {
    struct shape shape = cfg->top->shape;
    struct darknet_pool pool = {.stride = cfg_integer(cfg, "stride", 1, 1)};
    pool.size = cfg_integer(cfg, "size", pool.stride, 1);
    pool.padding = cfg_integer(cfg, "padding", pool.size - 1, 0);
    if (pads_evenly(pool, shape.height) && pads_evenly(pool, shape.width))
        cfg_add(cfg, "maxpool size=%" PRId64 " stride={stride=1} pad=%" PRId64, pool.size,
                pool.padding / 2);
    else if (pads_as_same(pool, shape.height) && pads_as_same(pool, shape.width))
        cfg_add(cfg, "maxpool size=%" PRId64 " stride={stride=1} pad=same", pool.size);
    else
        cfg_refuse(cfg, "padding", "this uneven padding is not supported; an even one is");
}

static void add_dropout(struct cfg *cfg) {
    cfg_add(cfg, "dropout rate={probability=%s}", cfg->is_fork ? "0.2" : "0.5");
}

static void add_crop(struct cfg *cfg) {
    cfg_add(cfg, "crop {crop_height=1}x{crop_width=1} flip={flip}");
    if (!cfg_integer(cfg, "noadjust", 0, 0))
        cfg_add(cfg, "scale 2 shift=-1");
}

// The output of an earlier section, counted from the first or, if negative, back from this one.
static const struct node *earlier_layer(struct cfg *cfg, const char *key, double reference) {
    double count = (double)cfg->outputs.count,
           index = reference < 0 ? count + reference : reference;
    if (index < 0 || index >= count || index != floor(index))
        cfg_refuse(cfg, key, "%s=%s names no earlier layer; this is layer %zu, counting from 0",
                   key, text_of_number(reference).text, cfg->outputs.count);
    return cfg->outputs.items[(int)index];
}

static void add_route(struct cfg *cfg) {
    struct numbers layers = cfg_numbers(cfg, "layers");
    if (layers.count == 0)
        cfg_refuse(cfg, "layers", "it needs layers=");
    int64_t groups = cfg_integer(cfg, "groups", 1, 1), group = cfg_integer(cfg, "group_id", 0, 0);
    if (group >= groups)
        cfg_refuse(cfg, "group_id", "group_id must be less than groups");
    struct line_text names = {""};
    for (int i = 0; i < layers.count; i++) {
        cfg->top = earlier_layer(cfg, "layers", layers.values[i]);
        int64_t channels = cfg->top->shape.channels, share = channels / groups;
        if (channels % groups != 0)
            cfg_refuse(cfg, "groups", "groups must divide the layer's %" PRId64 " channels",
                       channels);
        if (groups > 1)
            cfg_add(cfg, "slice %" PRId64 " first=%" PRId64, share, group * share);
        line_append(&names, i ? "," : "", cfg->top->name);
    }
    if (layers.count > 1)
        cfg_add(cfg, "concat from=%s", names.text);
}

static const struct node *other_layer(struct cfg *cfg) {
    struct numbers from = cfg_numbers(cfg, "from");
    if (from.count != 1)
        cfg_refuse(cfg, "from", "it needs from=, with one layer");
    return earlier_layer(cfg, "from", from.values[0]);
}

static void add_shortcut(struct cfg *cfg) {
    const struct node *other = other_layer(cfg);
    bool is_sum = cfg_number(cfg, "alpha", 1) == 1 && cfg_number(cfg, "beta", 1) == 1 &&
                  memcmp(&cfg->top->shape, &other->shape, sizeof other->shape) == 0;
    cfg_add(cfg, "%s from=%s,%s", is_sum ? "add" : "shortcut alpha={alpha=1.0} beta={beta=1.0}",
            cfg->top->name, other->name);
    add_activation(cfg, LINEAR);
}

// [scale_channels] and [sam], which differ only in the shapes that Darknet allows them.
static void add_product(struct cfg *cfg) {
    cfg_add(cfg, "multiply from=%s,%s", other_layer(cfg)->name, cfg->top->name);
    add_activation(cfg, LINEAR);
}

static void add_upsample(struct cfg *cfg) {
    if (cfg_number(cfg, "scale", 1) != 1)
        cfg_add(cfg, "scale {scale=1.0}");
    cfg_add(cfg, "upsample stride={stride=2}");
}

static void show_top(struct cfg *cfg) {
    line_append(&cfg->shown, *cfg->shown.text ? "," : "", cfg->top->name);
}

static void add_softmax(struct cfg *cfg) {
    double temperature = cfg_number(cfg, "temperature", 1);
    if (temperature <= 0)
        cfg_refuse(cfg, "temperature", "temperature must be above 0");
    if (temperature != 1)
        cfg_add(cfg, "scale %s", text_of_number(1 / temperature).text);
    const char *scores = cfg->top->name;
    cfg_add(cfg, "softmax groups={groups=1}");
    bool is_last =
        cfg->end == cfg->lines.count || strcmp(cfg->lines.items[cfg->end].key, "cost") == 0;
    if (is_last && cfg_integer(cfg, "groups", 1, 1) == 1) {
        cfg_add(cfg, "loss softmax from=%s", scores);
        show_top(cfg);
        cfg->has_loss = true;
    }
}

static void add_cost(struct cfg *cfg) {
    cfg_choice(cfg, "type", 0, (const char *const[]){"sse", NULL});
    // Older classifiers end in [softmax] [cost], which together mean cross-entropy.
    if (!cfg->has_loss)
        cfg_add(cfg, "loss sse scale={scale=1.0}");
    else if (cfg_number(cfg, "scale", 1) != 1)
        cfg_refuse(cfg, "scale", "a scale after another loss is not supported");
}

static void check_coordinates(struct cfg *cfg, int64_t fallback) {
    if (cfg_integer(cfg, "coords", fallback, 0) != 4)
        cfg_refuse(cfg, "coords", "it needs coords=4");
}

static void add_detection(struct cfg *cfg) {
    check_coordinates(cfg, 1);
    if (cfg_integer(cfg, "random", 0, 0))
        cfg_warn(cfg, "random", "is ignored: the box that overlaps most is always responsible");
    cfg_add(cfg, "loss detection side={side=7} boxes={num=1} classes={classes=1} sqrt={sqrt} "
                 "rescore={rescore} softmax={softmax} object_scale={object_scale=1.0} "
                 "noobject_scale={noobject_scale=1.0} class_scale={class_scale=1.0} "
                 "coord_scale={coord_scale=1.0}");
    cfg->has_loss = true;
}

// A head has the anchors that `mask` picks, or all of them.
static void add_head(struct cfg *cfg, const char *line, struct numbers mask) {
    struct numbers anchors = cfg_numbers(cfg, "anchors");
    int64_t count = cfg_integer(cfg, "num", 1, 1);
    if (anchors.count != 2 * count)
        cfg_refuse(cfg, "anchors", "num=%" PRId64 " needs %" PRId64 " numbers in anchors, not %d",
                   count, 2 * count, anchors.count);
    struct line_text picked = {""};
    for (int i = 0; i < 2 * mask.count; i++) {
        double index = mask.values[i / 2];
        if (index < 0 || index >= (double)count || index != floor(index))
            cfg_refuse(cfg, "mask", "mask names anchor %s, but they go from 0 to %" PRId64,
                       text_of_number(index).text, count - 1);
        line_append(&picked, i ? "," : "",
                    text_of_number(anchors.values[2 * (int)index + i % 2]).text);
    }
    cfg_add(cfg, "%s classes={classes=20} anchors=%s", line,
            mask.count ? picked.text : text_of_numbers(&anchors).text);
    show_top(cfg);
}

static void add_region(struct cfg *cfg) {
    check_coordinates(cfg, 4);
    add_head(cfg, "region softmax={softmax}", (struct numbers){0});
}

static void add_yolo(struct cfg *cfg) {
    add_head(cfg, "yolo scale_x_y={scale_x_y=1.0} new_coords={new_coords}",
             cfg_numbers(cfg, "mask"));
}

static const struct section_kind {
    const char *name, *alias;
    void (*add)(struct cfg *);
    const char *line;     // instead, for cfg_add
    const char *harmless; // keys for Darknet's augmentation, or for losses not trained here
} section_kinds[] = {
    {"convolutional", "conv", .add = add_convolutional},
    {"connected", "conn", .add = add_connected},
    {"local", .add = add_local},
    {"maxpool", "max", .add = add_maxpool},
    {"avgpool", "avg", .line = "avgpool global"},
    {"dropout", .add = add_dropout},
    {"crop", .add = add_crop, .harmless = "angle saturation exposure shift"},
    {"route", .add = add_route},
    {"shortcut", .add = add_shortcut},
    {"scale_channels", "sam", add_product, .harmless = "scale_wh"},
    {"upsample", .add = add_upsample},
    {"reorg", .line = "reorg stride={stride=1} reverse={reverse} flatten={flatten}"},
    {"softmax", "soft", .add = add_softmax},
    {"cost", .add = add_cost},
    {"detection", .add = add_detection, .harmless = "jitter max"},
    {"region", .add = add_region,
     .harmless =
         "jitter max random bias_match rescore absolute thresh map object_scale noobject_scale "
         "class_scale coord_scale"},
    {"yolo", .add = add_yolo,
     .harmless =
         "jitter max random ignore_thresh truth_thresh map beta_nms nms_kind cls_normalizer "
         "iou_normalizer obj_normalizer iou_loss iou_thresh max_delta objectness_smooth resize"},
};

static const struct section_kind *find_kind(struct cfg *cfg) {
    const char *name = cfg->lines.items[cfg->heading].key;
    struct line_text known = {""};
    for (size_t i = 0; i < COUNT_OF(section_kinds); i++) {
        const struct section_kind *kind = &section_kinds[i];
        if (text_find_word(name, (const char *const[]){kind->name, kind->alias, NULL}) >= 0)
            return kind;
        line_append(&known, i ? ", " : "", kind->name);
    }
    if (text_find_word(name, (const char *const[]){"rnn", "gru", "lstm", "crnn", NULL}) >= 0)
        cfg_refuse(cfg, NULL, "recurrent layers are not supported");
    cfg_refuse(cfg, NULL, "unknown section; the known ones are %s", known.text);
}

// Keys, of Darknet and its forks, that change what a layer computes or how its weights are stored.
// Ignoring one would silently give another network, so only the value that does nothing is taken.
static const struct {
    const char *key;
    double neutral;
} unsupported_keys[] = {
    {"extra", 0},        {"spatial", 0},       {"binary", 0},         {"xnor", 0},
    {"flipped", 0},      {"background", 0},    {"forced", 0},         {"noloss", 0},
    {"truth", 0},        {"onlyforward", 0},   {"dontload", 0},       {"dontloadscales", 0},
    {"dontsave", 0},     {"numload", 0},       {"learning_rate", 1},  {"dilation", 1},
    {"antialiasing", 0}, {"maxpool_depth", 0}, {"dropblock", 0},      {"stride_x", NAN},
    {"stride_y", NAN},   {"share_index", NAN}, {"weights_type", NAN}, {"tree", NAN},
};

static void refuse_unsupported_keys(struct cfg *cfg) {
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++) {
        const char *key = unsupported_keys[i].key, *text = cfg_text(cfg, key);
        double value;
        if (text && !(text_to_number(text, &value) && value == unsupported_keys[i].neutral))
            cfg_refuse(cfg, key, "'%s' is not supported", key);
    }
}

static void add_section(struct cfg *cfg) {
    const struct section_kind *kind = find_kind(cfg);
    refuse_unsupported_keys(cfg);
    if (kind->add)
        kind->add(cfg);
    else
        cfg_add(cfg, "%s", kind->line);
    if (!ARRAY_PUSH(&cfg->outputs, cfg->top))
        cfg_check(cfg, OUT_OF_MEMORY());
    if (cfg_integer(cfg, "stopbackward", 0, 0))
        for (int i = 0; i < cfg->graph->node_count; i++)
            cfg->graph->nodes[i]->frozen = cfg->graph->nodes[i]->parameter_count > 0;
    cfg_warn_unused(cfg, kind->harmless ? kind->harmless : "");
}

// A file is taken to be for the fork that made YOLOv4 if it uses something that only the fork has.
static bool is_for_fork(const struct cfg *cfg) {
    static const char *const words[] = {"mish", "swish", "relu6", "scale_channels", "sam", NULL};
    for (size_t index = 0; index < cfg->lines.count; index++) {
        const struct cfg_line *line = &cfg->lines.items[index];
        double value = 0;
        bool is_number = line->value && text_to_number(line->value, &value);
        if (text_find_word(line->value ? line->value : line->key, words) >= 0 ||
            (is_number && value != 1 && strcmp(line->key, "scale_x_y") == 0) ||
            (value != 0 &&
             (strcmp(line->key, "group_id") == 0 || strcmp(line->key, "new_coords") == 0)))
            return true;
    }
    return false;
}

void cfg_add_layers(struct cfg *cfg) {
    cfg->is_fork = is_for_fork(cfg);
    while (cfg_next_section(cfg))
        add_section(cfg);
    if (cfg->outputs.count == 0)
        cfg_refuse(cfg, NULL, "no layers follow it");
    // A last [route] of one layer adds no node, yet it says which is the output.
    if (!*cfg->shown.text && cfg->top != cfg->graph->nodes[cfg->graph->node_count - 1])
        show_top(cfg);
    if (*cfg->shown.text)
        cfg_add(cfg, "output %s", cfg->shown.text);
}
