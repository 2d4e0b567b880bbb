// input HxWxC: turns pixels into floats. Floats that are fed need no stage.
#include "ops/input.h"

#include <inttypes.h>

#include "ops/stages.h"

struct keys {
    struct shape shape;
    struct numbers mean, deviation;
    int resize;
    int64_t level;
    float scale[MOST_NUMBERS], shift[MOST_NUMBERS]; // worked out by configure()
};

static const char *const resize_words[] = {"stretch", "crop", "refuse", "window", "tiles", NULL};

static const struct attribute attributes[] = {
    {SETTING("shape", ATTRIBUTE_SHAPE, struct keys, shape), .least = 1, .most = LARGEST_EXTENT,
     .bare = true},
    {SETTING("mean", ATTRIBUTE_NUMBERS, struct keys, mean), "0", -1e6, 1e6},
    {SETTING("std", ATTRIBUTE_NUMBERS, struct keys, deviation), "1", 1e-6, 1e6},
    {SETTING("resize", ATTRIBUTE_CHOICE, struct keys, resize), "stretch", .words = resize_words},
    {SETTING("level", ATTRIBUTE_INTEGER, struct keys, level), "0", 0, 31},
    {0},
};

enum input_resize input_resize(const struct node *input) {
    return (enum input_resize)((const struct keys *)input->settings)->resize;
}

int input_level(const struct node *input) {
    return (int)((const struct keys *)input->settings)->level;
}

struct pixel_scale input_scale(const struct node *input) {
    const struct keys *settings = input->settings;
    return (struct pixel_scale){settings->scale, settings->shift};
}

bool input_normalizes(const struct node *input) {
    struct pixel_scale pixels = input_scale(input);
    for (int channel = 0; channel < MOST_NUMBERS; channel++)
        if (pixels.shift[channel] != 0 || pixels.scale[channel] != (float)(1 / 255.0))
            return true;
    return false;
}

static tly_status check_count(const char *key, const struct numbers *numbers, int64_t channels) {
    if (numbers->count == 1 || numbers->count == channels)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s has %d numbers; give one, or one for each of %" PRId64 " channels",
                key, numbers->count, channels);
}

static tly_status configure(struct node *node) {
    struct keys *settings = node->settings;
    TRY(check_count("mean", &settings->mean, settings->shape.channels));
    TRY(check_count("std", &settings->deviation, settings->shape.channels));
    node->shape = settings->shape;
    for (int channel = 0; channel < MOST_NUMBERS; channel++) {
        double deviation = settings->deviation.values[channel % settings->deviation.count];
        double mean = settings->mean.values[channel % settings->mean.count];
        float scale = (float)(1 / (255 * deviation)), shift = (float)((0 - mean) / deviation);
        // Written only when they change, since sessions in other threads may be reading them.
        if (settings->scale[channel] != scale || settings->shift[channel] != shift) {
            settings->scale[channel] = scale;
            settings->shift[channel] = shift;
        }
    }
    return TLY_OK;
}

static void convert(const struct call *call) {
    const struct keys *settings = call->node->settings;
    int64_t period = size_max(settings->mean.count, settings->deviation.count);
    struct pixel_conversion job = {call->rows * shape_size(call->node->shape) / period,
                                   period,
                                   call->fed,
                                   settings->scale,
                                   settings->shift,
                                   call->output};
    VARIANT_FOR(call->processor, elementwise)->convert_pixels(call->processor, job);
}

static const struct stage stages[] = {{"forward", .reads = FED, .writes = OUTPUT, .run = convert},
                                      {0}};

static bool fold(const struct node *node, struct fusion *contribution) {
    const struct keys *settings = node->settings;
    if (settings->shape.channels > MOST_NUMBERS)
        return false;
    contribution->pixels = input_scale(node);
    return true;
}

const struct operation input_operation = {
    .kind = "input",
    .flags = IS_INPUT | NO_GRADIENT | BY_LINES,
    .attributes = attributes,
    .settings_size = sizeof(struct keys),
    .configure = configure,
    .stages = table_stages,
    .stage_table = stages,
    .fold = fold,
};

const struct operation fed_operation = {.kind = "input",
                                        .flags = IS_INPUT | NO_GRADIENT | BY_LINES,
                                        .stages = table_stages,
                                        .stage_table = stages};
