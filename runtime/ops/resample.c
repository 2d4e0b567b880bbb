// upsample and pad. Each says, along one axis, which input pixels an output pixel is made of.
#include "kernels/resampling.h"
#include "ops/stages.h"

enum { NEAREST, BILINEAR };
enum { USUAL, HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC };
enum { FLOOR, CEIL, HALF_DOWN, HALF_UP };
enum { CONSTANT, REFLECT, REPLICATE };

struct keys {
    struct pair stride, size;
    int mode, coordinates, rounding;
    struct sides pad;
    double value;
};

static int64_t side_of(struct shape shape, bool across) {
    return across ? shape.width : shape.height;
}

// ---- upsample ----

// Where an output pixel lies among the input's. A fraction, so that no tie is lost to rounding.
struct position {
    int64_t above, below;
};

static struct position position_of(const struct keys *settings, int64_t inputs, int64_t outputs,
                                   int64_t output) {
    int usual = settings->mode == NEAREST ? ASYMMETRIC : HALF_PIXEL;
    switch (settings->coordinates == USUAL ? usual : settings->coordinates) {
    case HALF_PIXEL:
        return (struct position){size_max((2 * output + 1) * inputs - outputs, 0), 2 * outputs};
    case ALIGN_CORNERS:
        return (struct position){output * (inputs - 1), size_max(outputs - 1, 1)};
    default:
        return (struct position){output * inputs, outputs};
    }
}

static struct blend upsample_blend(const struct node *node, bool across, int64_t output) {
    const struct keys *settings = node->settings;
    int64_t inputs = side_of(node->input_shapes[0], across);
    struct position at = position_of(settings, inputs, side_of(node->shape, across), output);
    int64_t first = at.above / at.below, rest = at.above % at.below;
    if (first >= inputs - 1)
        return (struct blend){inputs - 1, 0};
    if (settings->mode == BILINEAR)
        return (struct blend){first, (float)rest / (float)at.below};
    const bool rounds_up[] = {[FLOOR] = false,
                              [CEIL] = rest > 0,
                              [HALF_DOWN] = 2 * rest > at.below,
                              [HALF_UP] = 2 * rest >= at.below};
    return (struct blend){first + rounds_up[settings->rounding], 0};
}

static bool repeats_pixels(const struct keys *settings) {
    return settings->mode == NEAREST &&
           (settings->coordinates == USUAL || settings->coordinates == ASYMMETRIC) &&
           settings->rounding == FLOOR;
}

static struct inlining upsample_inlining(const struct node *node, bool training) {
    (void)training;
    struct shape input = node->input_shapes[0];
    int64_t zoom = node->shape.height / input.height;
    bool simple = repeats_pixels(node->settings) && input.channels % VIEW_ALIGNMENT == 0 &&
                  node->shape.height == zoom * input.height &&
                  node->shape.width == size_multiply(zoom, input.width);
    return (struct inlining){simple ? INLINE_UPSAMPLE : NOT_INLINED, .zoom = zoom};
}

static tly_status configure_upsample(struct node *node) {
    const struct keys *settings = node->settings;
    struct shape input = node->input_shapes[0];
    struct pair size = settings->size, stride = settings->stride;
    if (size.height > 0 && (stride.height != 2 || stride.width != 2))
        return FAIL(TLY_INVALID, "give stride= or size=, not both");
    if (settings->mode == BILINEAR && settings->rounding != FLOOR)
        return FAIL(TLY_INVALID, "round= means nothing for mode=bilinear");
    if (size.height == 0)
        size = (struct pair){size_multiply(input.height, stride.height),
                             size_multiply(input.width, stride.width)};
    node->shape = (struct shape){size.height, size.width, input.channels};
    // Under any other rule, a line may read one further each way.
    int64_t spare = repeats_pixels(settings) ? 0 : size.height;
    if (size_max(size.height, input.height) <= INT32_MAX)
        node->reach = (struct reach){size.height, spare ? 2 * spare + input.height + 1 : 1,
                                     input.height, spare, size.height};
    return TLY_OK;
}

// ---- pad ----

static struct blend pad_blend(const struct node *node, bool across, int64_t output) {
    const struct keys *settings = node->settings;
    int64_t last = side_of(node->input_shapes[0], across) - 1;
    int64_t at = output - (across ? settings->pad.left : settings->pad.top);
    int64_t nearest = size_min(size_max(at, 0), last);
    if (at == nearest || settings->mode == REPLICATE)
        return (struct blend){nearest, 0};
    return (struct blend){settings->mode == REFLECT ? 2 * nearest - at : -1, 0};
}

static tly_status configure_pad(struct node *node) {
    const struct keys *settings = node->settings;
    struct shape input = node->input_shapes[0];
    struct sides pad = settings->pad;
    node->shape =
        (struct shape){size_min(input.height + pad.top + pad.bottom, TOO_LARGE),
                       size_min(input.width + pad.left + pad.right, TOO_LARGE), input.channels};
    if (node->shape.height < 1 || node->shape.width < 1)
        return FAIL(TLY_INVALID, "it would crop away the whole of its %s input",
                    shape_text(input).text);
    if (settings->mode != CONSTANT && settings->value != 0)
        return FAIL(TLY_INVALID, "value= goes with mode=constant");
    if (settings->mode == REFLECT && (size_max(pad.top, pad.bottom) >= input.height ||
                                      size_max(pad.left, pad.right) >= input.width))
        return FAIL(TLY_INVALID, "a reflection must be narrower than its %s input",
                    shape_text(input).text);
    int64_t reflected =
        settings->mode == REFLECT ? 2 * size_max(size_max(pad.top, pad.bottom), 0) : 0;
    node->reach = (struct reach){node->shape.height, 2 * reflected + 1, 1, pad.top + reflected, 1};
    return TLY_OK;
}

// ---- Both ----

static struct blend blend_in_band(const void *context, bool across, int64_t output) {
    const struct band *band = context;
    struct blend blend =
        (band->whole->operation->configure == configure_pad ? pad_blend : upsample_blend)(
            band->whole, across, output + (across ? 0 : band->first_line));
    blend.first -= across || blend.first < 0 ? 0 : band->first_input_line;
    return blend;
}

static void run(const struct call *call) {
    const struct node *node = call->node;
    bool backward = call->input_gradient != NULL;
    struct resampling job = {
        .images = call->rows,
        .input = picture_of(node->input_shapes[0]),
        .output = picture_of(node->shape),
        .blend_at = blend_in_band,
        .context = &call->band,
        .fill = (float)((const struct keys *)node->settings)->value,
        .values = backward ? call->output_gradient : call->inputs[0],
        .result = backward ? call->input_gradient : call->output,
        .add = call->add,
    };
    job.bf16_values = is_bf16(call, job.values);
    job.bf16_result = is_bf16(call, job.result);
    const struct resampling_kernels *kernels = VARIANT_FOR(call->processor, resampling);
    processor_run(call->processor, backward ? kernels->gradient : kernels->forward, &job);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT, .run = run};
    static const struct stage backward = {"input gradient", BACKWARD, OUTPUT_GRADIENT,
                                          INPUT_GRADIENT, .run = run};
    return LIST_STAGES(stages, &forward, &backward);
}

static const char *const upsample_modes[] = {"nearest", "bilinear", NULL};
static const char *const coordinate_words[] = {"usual", "half_pixel", "align_corners", "asymmetric",
                                               NULL};
static const char *const rounding_words[] = {"floor", "ceil", "half_down", "half_up", NULL};
static const char *const pad_modes[] = {"constant", "reflect", "replicate", NULL};

static const struct attribute upsample_attributes[] = {
    {SETTING("stride", ATTRIBUTE_PAIR, struct keys, stride), "2", 1, INT32_MAX},
    {SETTING("size", ATTRIBUTE_PAIR, struct keys, size), "", 1, INT32_MAX},
    {SETTING("mode", ATTRIBUTE_CHOICE, struct keys, mode), "nearest", .words = upsample_modes},
    {SETTING("coordinates", ATTRIBUTE_CHOICE, struct keys, coordinates), "usual",
     .words = coordinate_words},
    {SETTING("round", ATTRIBUTE_CHOICE, struct keys, rounding), "floor", .words = rounding_words},
    {0},
};

static const struct attribute pad_attributes[] = {
    {SETTING("sides", ATTRIBUTE_SIDES, struct keys, pad), NULL, -LARGEST_EXTENT, LARGEST_EXTENT,
     .bare = true},
    {SETTING("mode", ATTRIBUTE_CHOICE, struct keys, mode), "constant", .words = pad_modes},
    {SETTING("value", ATTRIBUTE_NUMBER, struct keys, value), "0", -3.4028235e38, 3.4028235e38},
    {0},
};

const struct operation upsample_operation = {
    ONE_INPUT("upsample", upsample_attributes, configure_upsample, list), .flags = TAKES_BF16,
    .inlining = upsample_inlining};
const struct operation pad_operation = {ONE_INPUT("pad", pad_attributes, configure_pad, list),
                                        .flags = TAKES_BF16};
