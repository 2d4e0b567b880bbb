// Augmentation. Each image draws from its own key, so a replay and the backward pass repeat the
// draw without storing it.
#include <inttypes.h>

#include "base/random.h"
#include "kernels/picture.h"
#include "ops/stages.h"

struct settings {
    struct pair size, pad; // random_crop
    double amount;         // random_brightness and random_contrast
};

static const struct settings *settings_of(const struct call *call) {
    return call->node->settings;
}

static struct picture picture_of(struct shape shape) {
    return (struct picture){shape.height, shape.width, shape.channels};
}

// One row of a call: from the input to the output, or from gradient to gradient.
struct flow {
    bool backward, add;
    struct picture picture; // the output's
    const float *source;
    float *target;
};

static struct flow flow_of(const struct call *call, int64_t row) {
    int64_t input = row * shape_size(call->node->input_shapes[0]);
    int64_t output = row * shape_size(call->node->shape);
    struct picture picture = picture_of(call->node->shape);
    if (call->input_gradient)
        return (struct flow){true, call->add, picture, call->output_gradient + output,
                             call->input_gradient + input};
    return (struct flow){false, false, picture, call->inputs[0] + input, call->output + output};
}

// Uniform in [-amount, amount).
static double draw_amount(const struct call *call, int64_t row) {
    return (2 * random_unit(row_random_key(call, row)) - 1) * settings_of(call)->amount;
}

// Where a crop starts: anywhere that it fits in the padded image, or in the middle.
static int64_t crop_start(const struct call *call, uint64_t bits, int64_t spare, int64_t pad) {
    int64_t room = spare + 2 * pad;
    return (call->training ? (int64_t)(bits % (uint64_t)(room + 1)) : room / 2) - pad;
}

static void crop_row(const struct call *call, int64_t row) {
    struct flow flow = flow_of(call, row);
    struct picture whole = picture_of(call->node->input_shapes[0]), cut = flow.picture;
    struct pair pad = settings_of(call)->pad;
    uint64_t key = row_random_key(call, row);
    int64_t down = crop_start(call, random_mix(key, 0), whole.height - cut.height, pad.height);
    int64_t across = crop_start(call, random_mix(key, 1), whole.width - cut.width, pad.width);
    struct picture_move there = {whole, cut, down, across, false};
    struct picture_move back = {cut, whole, -down, -across, false};
    picture_move(flow.backward ? back : there, flow.source, flow.target, flow.add);
}

static void flip_row(const struct call *call, int64_t row) {
    struct flow flow = flow_of(call, row);
    struct picture_move move = {flow.picture, flow.picture,
                                .mirrored = row_random_key(call, row) & 1};
    picture_move(move, flow.source, flow.target, flow.add);
}

static void brighten_row(const struct call *call, int64_t row) {
    struct flow flow = flow_of(call, row);
    picture_brighten(flow.picture, (float)draw_amount(call, row), flow.source, flow.target);
}

static void contrast_row(const struct call *call, int64_t row) {
    struct flow flow = flow_of(call, row);
    picture_contrast(flow.picture, 1 + draw_amount(call, row), flow.source, flow.target, flow.add);
}

static void standardize_row(const struct call *call, int64_t row) {
    struct flow flow = flow_of(call, row);
    if (flow.backward)
        picture_standardize_gradient(flow.picture,
                                     call->inputs[0] + row * shape_size(call->node->shape),
                                     flow.source, flow.target, flow.add);
    else
        picture_standardize(flow.picture, flow.source, flow.target);
}

static void run_crop(const struct call *call) {
    for_each_row(call, crop_row);
}

static void run_flip(const struct call *call) {
    for_each_row(call, flip_row);
}

static void run_brighten(const struct call *call) {
    for_each_row(call, brighten_row);
}

static void run_contrast(const struct call *call) {
    for_each_row(call, contrast_row);
}

static void run_standardize(const struct call *call) {
    for_each_row(call, standardize_row);
}

#define FORWARD_STAGE(function, in_place) \
    { "forward", .reads = INPUT, .writes = OUTPUT, .overwrites = (in_place), .run = (function) }
#define BACKWARD_STAGE(function, in_place)                                                     \
    {                                                                                          \
        "input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .overwrites = (in_place), \
                                                                     .run = (function)         \
    }

static int list_crop(const struct node *node, struct situation situation,
                     const struct stage **stages) {
    static const struct stage forward = FORWARD_STAGE(run_crop, 0);
    static const struct stage backward = BACKWARD_STAGE(run_crop, 0);
    struct shape input = node->input_shapes[0];
    if (!situation.training && node->shape.height == input.height &&
        node->shape.width == input.width)
        return LIST_STAGES(stages, &identity_forward);
    return LIST_STAGES(stages, &forward, &backward);
}

static int while_training(struct situation situation, const struct stage **stages,
                          const struct stage *forward, const struct stage *backward) {
    return situation.training ? LIST_STAGES(stages, forward, backward)
                              : LIST_STAGES(stages, &identity_forward);
}

static int list_flip(const struct node *node, struct situation situation,
                     const struct stage **stages) {
    (void)node;
    static const struct stage forward = FORWARD_STAGE(run_flip, 0);
    static const struct stage backward = BACKWARD_STAGE(run_flip, 0);
    return while_training(situation, stages, &forward, &backward);
}

static int list_brightness(const struct node *node, struct situation situation,
                           const struct stage **stages) {
    (void)node;
    static const struct stage forward = FORWARD_STAGE(run_brighten, INPUT);
    return while_training(situation, stages, &forward, &identity_gradient);
}

static int list_contrast(const struct node *node, struct situation situation,
                         const struct stage **stages) {
    (void)node;
    static const struct stage forward = FORWARD_STAGE(run_contrast, INPUT);
    static const struct stage backward = BACKWARD_STAGE(run_contrast, OUTPUT_GRADIENT);
    return while_training(situation, stages, &forward, &backward);
}

static int list_standardize(const struct node *node, struct situation situation,
                            const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = FORWARD_STAGE(run_standardize, INPUT);
    static const struct stage backward = {
        .action = "input gradient",
        .flags = BACKWARD,
        .reads = OUTPUT_GRADIENT | INPUT,
        .writes = INPUT_GRADIENT,
        .overwrites = OUTPUT_GRADIENT | INPUT,
        .why = "needs its input, because every value moved the image's mean and deviation",
        .run = run_standardize,
    };
    return LIST_STAGES(stages, &forward, &backward);
}

static tly_status configure_crop(struct node *node) {
    const struct settings *settings = node->settings;
    TRY(keep_shape(node));
    struct pair size = settings->size, pad = settings->pad;
    if (size.height == 0 && pad.height == 0 && pad.width == 0)
        return FAIL(TLY_INVALID, "it would change nothing; give a size, a pad, or both");
    if (size.height == 0)
        return TLY_OK;
    if (size.height - 2 * pad.height > node->shape.height ||
        size.width - 2 * pad.width > node->shape.width)
        return FAIL(TLY_INVALID, "a %" PRId64 "x%" PRId64 " crop does not fit in its %s input",
                    size.height, size.width, shape_text(node->shape).text);
    node->shape.height = size.height;
    node->shape.width = size.width;
    return TLY_OK;
}

static const struct attribute crop_attributes[] = {
    {SETTING("size", ATTRIBUTE_PAIR, struct settings, size), "", 1, LARGEST_EXTENT, .bare = true},
    {SETTING("pad", ATTRIBUTE_PAIR, struct settings, pad), "0", 0, LARGEST_EXTENT},
    {0},
};

static const struct attribute brightness_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct settings, amount), "0.2", 0, 1e6, .bare = true},
    {0},
};

static const struct attribute contrast_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct settings, amount), "0.2", 0, 1, .bare = true},
    {0},
};

#define AUGMENTATION(name, table, configuration, list)                                            \
    {                                                                                             \
        .kind = (name), .least_inputs = 1, .most_inputs = 1, .attributes = (table),               \
        .settings_size = sizeof(struct settings), .configure = (configuration), .stages = (list), \
    }

const struct operation random_crop_operation =
    AUGMENTATION("random_crop", crop_attributes, configure_crop, list_crop);
const struct operation random_flip_operation =
    AUGMENTATION("random_flip", NULL, keep_shape, list_flip);
const struct operation random_brightness_operation =
    AUGMENTATION("random_brightness", brightness_attributes, keep_shape, list_brightness);
const struct operation random_contrast_operation =
    AUGMENTATION("random_contrast", contrast_attributes, keep_shape, list_contrast);
const struct operation standardize_operation =
    AUGMENTATION("standardize", NULL, keep_shape, list_standardize);
