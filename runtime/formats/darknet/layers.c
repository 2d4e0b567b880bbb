#include "formats/darknet/sections.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

struct builder {
    struct cfg *cfg;
    tly_node *layers; // the node that gives each section's output
    int layer_count;
    tly_node top;           // the latest of those, or the input
    struct list_text heads; // the names of the nodes that `predict` shows
    bool has_loss, is_fork;
};

static const struct node *node_of(const struct builder *builder, tly_node node) {
    return builder->cfg->graph->nodes[node];
}

// Adds a line that reads the top node, and makes it the top.
#define STACK(builder, kind, format, ...)                                           \
    ((builder)->top = cfg_add((builder)->cfg, kind, format " from=%s", __VA_ARGS__, \
                              node_of(builder, (builder)->top)->name))

enum { LINEAR, LOGISTIC, RELU, LEAKY };

static void add_activation(struct builder *builder, int fallback) {
    static const char *const theirs[] = {"linear", "logistic", "relu",  "leaky", "ramp",
                                         "mish",   "swish",    "relu6", "tanh",  NULL};
    static const char *const ours[] = {NULL,   "sigmoid", "relu",  "leaky_relu", "ramp",
                                       "mish", "silu",    "relu6", "tanh"};
    int choice = cfg_choice(builder->cfg, "activation", fallback, theirs);
    if (choice != LINEAR)
        STACK(builder, ours[choice], "%s", choice == LEAKY ? "slope=0.1" : "");
}

// Darknet adds a normalised layer's bias after normalising, which makes it batch norm's own.
static const char *own_bias(struct cfg *cfg) {
    return cfg_integer(cfg, "batch_normalize", 0, 0) ? "no" : "yes";
}

static void add_normalisation_and_activation(struct builder *builder) {
    if (cfg_integer(builder->cfg, "batch_normalize", 0, 0))
        STACK(builder, "batchnorm", "formula=%s momentum=0.01",
              builder->is_fork ? "darknet-v4" : "darknet");
    add_activation(builder, LOGISTIC);
}

static void add_convolutional(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    int64_t filters = cfg_integer(cfg, "filters", 1, 1), size = cfg_integer(cfg, "size", 1, 1);
    int64_t stride = cfg_integer(cfg, "stride", 1, 1), groups = cfg_integer(cfg, "groups", 1, 1);
    int64_t padding = cfg_integer(cfg, "padding", 0, 0);
    if (cfg_integer(cfg, "pad", 0, 0))
        padding = size / 2;
    STACK(builder, "conv",
          "%" PRId64 " size=%" PRId64 " stride=%" PRId64 " pad=%" PRId64 " groups=%" PRId64
          " bias=%s",
          filters, size, stride, padding, groups, own_bias(cfg));
    add_normalisation_and_activation(builder);
}

static void add_connected(struct builder *builder) {
    int64_t units = cfg_integer(builder->cfg, "output", 1, 1);
    STACK(builder, "dense", "%" PRId64 " bias=%s", units, own_bias(builder->cfg));
    add_normalisation_and_activation(builder);
}

static void add_local(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    int64_t filters = cfg_integer(cfg, "filters", 1, 1), size = cfg_integer(cfg, "size", 1, 1);
    int64_t stride = cfg_integer(cfg, "stride", 1, 1), padding = cfg_integer(cfg, "pad", 0, 0);
    if (padding != 0 && 2 * padding != size - 1)
        cfg_refuse(cfg, "pad", "pad must be 0 or (size - 1) / 2; Darknet misreads any other");
    STACK(builder, "local", "%" PRId64 " size=%" PRId64 " stride=%" PRId64 " pad=%" PRId64, filters,
          size, stride, padding);
    add_activation(builder, LOGISTIC);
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

static void add_maxpool(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    struct shape shape = node_of(builder, builder->top)->shape;
    struct darknet_pool pool = {.stride = cfg_integer(cfg, "stride", 1, 1)};
    pool.size = cfg_integer(cfg, "size", pool.stride, 1);
    pool.padding = cfg_integer(cfg, "padding", pool.size - 1, 0);

    char pad[48] = "same";
    if (pads_evenly(pool, shape.height) && pads_evenly(pool, shape.width))
        snprintf(pad, sizeof pad, "%" PRId64, pool.padding / 2);
    else if (!pads_as_same(pool, shape.height) || !pads_as_same(pool, shape.width))
        cfg_refuse(cfg, "padding", "this uneven padding is not supported; an even one is");
    STACK(builder, "maxpool", "size=%" PRId64 " stride=%" PRId64 " pad=%s", pool.size, pool.stride,
          pad);
}

static void add_avgpool(struct builder *builder) {
    STACK(builder, "avgpool", "%s", "global");
}

static void add_dropout(struct builder *builder) {
    STACK(builder, "dropout", "rate=%s",
          CFG_NUMBER(builder->cfg, "probability", builder->is_fork ? 0.2 : 0.5));
}

static void add_crop(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    int64_t height = cfg_integer(cfg, "crop_height", 1, 1);
    int64_t width = cfg_integer(cfg, "crop_width", 1, 1);
    STACK(builder, "crop", "%" PRId64 "x%" PRId64 " flip=%s", height, width, cfg_flag(cfg, "flip"));
    if (!cfg_integer(cfg, "noadjust", 0, 0))
        STACK(builder, "scale", "%s", "2 shift=-1");
}

// The output of an earlier section, counted from the first or, if negative, back from this one.
static tly_node earlier_layer(struct builder *builder, const char *key, double reference) {
    double index = reference < 0 ? builder->layer_count + reference : reference;
    if (index >= 0 && index < builder->layer_count && index == floor(index))
        return builder->layers[(int)index];
    cfg_refuse(builder->cfg, key, "%s=%s names no earlier layer; this is layer %d, counting from 0",
               key, text_of_number(reference).text, builder->layer_count);
    return builder->top;
}

static void add_route(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    struct numbers layers = cfg_numbers(cfg, "layers");
    if (layers.count == 0)
        cfg_refuse(cfg, "layers", "it needs layers=");
    int64_t groups = cfg_integer(cfg, "groups", 1, 1), group = cfg_integer(cfg, "group_id", 0, 0);
    if (group >= groups)
        cfg_refuse(cfg, "group_id", "group_id must be less than groups");
    struct list_text names = {""};
    for (int i = 0; i < layers.count; i++) {
        builder->top = earlier_layer(builder, "layers", layers.values[i]);
        int64_t channels = node_of(builder, builder->top)->shape.channels;
        if (channels % groups != 0)
            cfg_refuse(cfg, "groups", "groups must divide the layer's %" PRId64 " channels",
                       channels);
        if (groups > 1 && cfg->status == TLY_OK)
            STACK(builder, "slice", "%" PRId64 " first=%" PRId64, channels / groups,
                  group * (channels / groups));
        list_append(&names, ",", node_of(builder, builder->top)->name);
    }
    if (layers.count > 1)
        builder->top = cfg_add(cfg, "concat", "from=%s", names.text);
}

static void add_shortcut(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    struct numbers from = cfg_numbers(cfg, "from");
    if (from.count != 1)
        cfg_refuse(cfg, "from", "it needs from=, with one layer");
    const struct node *main = node_of(builder, builder->top);
    const struct node *other = node_of(builder, earlier_layer(builder, "from", from.values[0]));
    double alpha = cfg_number(cfg, "alpha", 1), beta = cfg_number(cfg, "beta", 1);
    if (alpha == 1 && beta == 1 && memcmp(&main->shape, &other->shape, sizeof main->shape) == 0)
        builder->top = cfg_add(cfg, "add", "from=%s,%s", main->name, other->name);
    else
        builder->top = cfg_add(cfg, "shortcut", "from=%s,%s alpha=%s beta=%s", main->name,
                               other->name, text_of_number(alpha).text, text_of_number(beta).text);
    add_activation(builder, LINEAR);
}

// [scale_channels] and [sam], which differ only in the shapes that Darknet allows them.
static void add_product(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    cfg_flag(cfg, "scale_wh");
    tly_node other = earlier_layer(builder, "from", cfg_number(cfg, "from", 0));
    if (!cfg_text(cfg, "from"))
        cfg_refuse(cfg, NULL, "it needs from=");
    builder->top = cfg_add(cfg, "multiply", "from=%s,%s", node_of(builder, other)->name,
                           node_of(builder, builder->top)->name);
    add_activation(builder, LINEAR);
}

static void add_scale(struct builder *builder, double factor) {
    if (factor != 1)
        STACK(builder, "scale", "%s", text_of_number(factor).text);
}

static void add_upsample(struct builder *builder) {
    add_scale(builder, cfg_number(builder->cfg, "scale", 1));
    STACK(builder, "upsample", "stride=%" PRId64, cfg_integer(builder->cfg, "stride", 2, 1));
}

static void add_reorg(struct builder *builder) {
    int64_t stride = cfg_integer(builder->cfg, "stride", 1, 1);
    STACK(builder, "reorg", "stride=%" PRId64 " reverse=%s flatten=%s", stride,
          cfg_flag(builder->cfg, "reverse"), cfg_flag(builder->cfg, "flatten"));
}

static void show_top(struct builder *builder) {
    list_append(&builder->heads, ",", node_of(builder, builder->top)->name);
}

// Whether the current section is the last, a [cost] aside.
static bool ends_network(const struct cfg *cfg) {
    size_t next = cfg_next_heading(cfg);
    return next == cfg->lines.count || strcmp(cfg->lines.items[next].key, "cost") == 0;
}

static void add_softmax(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    int64_t groups = cfg_integer(cfg, "groups", 1, 1);
    double temperature = cfg_number(cfg, "temperature", 1);
    if (temperature <= 0)
        cfg_refuse(cfg, "temperature", "temperature must be above 0");
    else
        add_scale(builder, 1 / temperature);
    if (groups > 1) {
        STACK(builder, "softmax", "groups=%" PRId64, groups);
        return;
    }
    const char *logits = node_of(builder, builder->top)->name;
    STACK(builder, "softmax", "%s", "");
    if (!ends_network(cfg))
        return;
    cfg_add(cfg, "loss", "softmax from=%s", logits);
    show_top(builder);
    builder->has_loss = true;
}

static void add_cost(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    cfg_choice(cfg, "type", 0, (const char *const[]){"sse", NULL});
    double scale = cfg_number(cfg, "scale", 1);
    // Older classifiers end in [softmax] [cost], which together mean cross-entropy.
    if (!builder->has_loss)
        cfg_add(cfg, "loss", "sse scale=%s from=%s", text_of_number(scale).text,
                node_of(builder, builder->top)->name);
    else if (scale != 1)
        cfg_refuse(cfg, "scale", "a scale after another loss is not supported");
}

static void check_coordinates(struct cfg *cfg, int64_t fallback) {
    if (cfg_integer(cfg, "coords", fallback, 0) != 4)
        cfg_refuse(cfg, "coords", "it needs coords=4");
}

static void add_detection(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    check_coordinates(cfg, 1);
    if (cfg_integer(cfg, "random", 0, 0))
        cfg_warn(cfg, "random", "is ignored: the box that overlaps most is always responsible");
    int64_t side = cfg_integer(cfg, "side", 7, 1), boxes = cfg_integer(cfg, "num", 1, 1);
    int64_t classes = cfg_integer(cfg, "classes", 1, 1);
    cfg_add(cfg, "loss",
            "detection side=%" PRId64 " boxes=%" PRId64 " classes=%" PRId64
            " sqrt=%s rescore=%s softmax=%s object_scale=%s noobject_scale=%s class_scale=%s"
            " coord_scale=%s from=%s",
            side, boxes, classes, cfg_flag(cfg, "sqrt"), cfg_flag(cfg, "rescore"),
            cfg_flag(cfg, "softmax"), CFG_NUMBER(cfg, "object_scale", 1),
            CFG_NUMBER(cfg, "noobject_scale", 1), CFG_NUMBER(cfg, "class_scale", 1),
            CFG_NUMBER(cfg, "coord_scale", 1), node_of(builder, builder->top)->name);
    builder->has_loss = true;
}

// The anchors that `mask` picks, or all of them.
static struct list_text read_anchors(struct cfg *cfg, struct numbers mask) {
    struct numbers anchors = cfg_numbers(cfg, "anchors");
    int64_t count = cfg_integer(cfg, "num", 1, 1);
    if (anchors.count != 2 * count)
        cfg_refuse(cfg, "anchors", "num=%" PRId64 " needs %" PRId64 " numbers in anchors, not %d",
                   count, 2 * count, anchors.count);
    struct list_text picked = {""};
    for (int i = 0; i < mask.count; i++) {
        double index = mask.values[i];
        if (index < 0 || 2 * index + 1 >= anchors.count || index != floor(index)) {
            cfg_refuse(cfg, "mask", "mask names anchor %s, but they go from 0 to %" PRId64,
                       text_of_number(index).text, count - 1);
            break;
        }
        for (int side = 0; side < 2; side++)
            list_append(&picked, ",", text_of_number(anchors.values[2 * (int)index + side]).text);
    }
    return mask.count ? picked : list_of_numbers(&anchors);
}

static void add_region(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    check_coordinates(cfg, 4);
    int64_t classes = cfg_integer(cfg, "classes", 20, 1);
    STACK(builder, "region", "classes=%" PRId64 " anchors=%s softmax=%s", classes,
          read_anchors(cfg, (struct numbers){0}).text, cfg_flag(cfg, "softmax"));
    show_top(builder);
}

static void add_yolo(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    int64_t classes = cfg_integer(cfg, "classes", 20, 1);
    STACK(builder, "yolo", "classes=%" PRId64 " anchors=%s scale_x_y=%s new_coords=%s", classes,
          read_anchors(cfg, cfg_numbers(cfg, "mask")).text, CFG_NUMBER(cfg, "scale_x_y", 1),
          cfg_flag(cfg, "new_coords"));
    show_top(builder);
}

static const struct section_kind {
    const char *name, *alias;
    void (*add)(struct builder *);
    const char *harmless; // keys for Darknet's augmentation, or for losses not trained here
} section_kinds[] = {
    {"convolutional", "conv", add_convolutional, ""},
    {"connected", "conn", add_connected, ""},
    {"local", "local", add_local, ""},
    {"maxpool", "max", add_maxpool, ""},
    {"avgpool", "avg", add_avgpool, ""},
    {"dropout", "dropout", add_dropout, ""},
    {"crop", "crop", add_crop, "angle saturation exposure shift"},
    {"route", "route", add_route, ""},
    {"shortcut", "shortcut", add_shortcut, ""},
    {"scale_channels", "sam", add_product, ""},
    {"upsample", "upsample", add_upsample, ""},
    {"reorg", "reorg", add_reorg, ""},
    {"softmax", "soft", add_softmax, ""},
    {"cost", "cost", add_cost, ""},
    {"detection", "detection", add_detection, "jitter max"},
    {"region", "region", add_region,
     "jitter max random bias_match rescore absolute thresh map object_scale noobject_scale "
     "class_scale coord_scale"},
    {"yolo", "yolo", add_yolo,
     "jitter max random ignore_thresh truth_thresh map beta_nms nms_kind cls_normalizer "
     "iou_normalizer obj_normalizer iou_loss iou_thresh max_delta objectness_smooth resize"},
};

static const struct section_kind *find_kind(struct cfg *cfg) {
    const char *name = cfg->lines.items[cfg->heading].key;
    struct list_text known = {""};
    for (size_t i = 0; i < COUNT_OF(section_kinds); i++) {
        if (strcmp(name, section_kinds[i].name) == 0 || strcmp(name, section_kinds[i].alias) == 0)
            return &section_kinds[i];
        list_append(&known, ", ", section_kinds[i].name);
    }
    if (text_find_word(name, (const char *const[]){"rnn", "gru", "lstm", "crnn", NULL}) >= 0)
        cfg_refuse(cfg, NULL, "recurrent layers are not supported");
    cfg_refuse(cfg, NULL, "unknown section; the known ones are %s", known.text);
    return NULL;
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

static void add_section(struct builder *builder) {
    struct cfg *cfg = builder->cfg;
    const struct section_kind *kind = find_kind(cfg);
    refuse_unsupported_keys(cfg);
    if (!kind || cfg->status != TLY_OK)
        return;
    kind->add(builder);
    builder->layers[builder->layer_count++] = builder->top;
    if (cfg_integer(cfg, "stopbackward", 0, 0))
        for (int i = 0; i < cfg->graph->node_count; i++)
            cfg->graph->nodes[i]->frozen = cfg->graph->nodes[i]->parameter_count > 0;
    cfg_warn_unused(cfg, kind->harmless);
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

void cfg_add_layers(struct cfg *cfg, tly_node input) {
    if (cfg_next_heading(cfg) == cfg->lines.count)
        cfg_refuse(cfg, NULL, "no layers follow it");
    if (cfg->status != TLY_OK)
        return;
    struct builder builder = {.cfg = cfg, .top = input, .is_fork = is_for_fork(cfg)};
    builder.layers = calloc(cfg->lines.count, sizeof *builder.layers);
    if (!builder.layers)
        cfg->status = OUT_OF_MEMORY();
    while (cfg->status == TLY_OK && cfg_next_heading(cfg) < cfg->lines.count) {
        cfg->heading = cfg_next_heading(cfg);
        add_section(&builder);
    }
    free(builder.layers);

    // A last [route] of one layer adds no node, yet it says which is the output.
    if (!builder.heads.text[0] && builder.top != cfg->graph->node_count - 1)
        show_top(&builder);
    if (builder.heads.text[0])
        cfg_add(cfg, "output", "%s", builder.heads.text);
}
