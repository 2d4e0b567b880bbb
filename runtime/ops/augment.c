// Augmentation that changes a picture's values, and `standardize`. Each image draws from its own
// key, so a replay and the backward pass repeat the draw without storing it.
#include "base/random.h"
#include "kernels/picture.h"
#include "ops/stages.h"

struct settings {
    double amount;
};

static const struct settings *settings_of(const struct call *call) {
    return call->node->settings;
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

static int while_training(struct situation situation, const struct stage **stages,
                          const struct stage *forward, const struct stage *backward) {
    return situation.training ? LIST_STAGES(stages, forward, backward)
                              : LIST_STAGES(stages, &identity_forward);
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

static const struct attribute brightness_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct settings, amount), "0.2", 0, 1e6, .bare = true},
    {0},
};

static const struct attribute contrast_attributes[] = {
    {SETTING("amount", ATTRIBUTE_NUMBER, struct settings, amount), "0.2", 0, 1, .bare = true},
    {0},
};

const struct operation random_brightness_operation = {ONE_INPUT("random_brightness", brightness_attributes, keep_shape, list_brightness), .flags = BY_LINES};
const struct operation random_contrast_operation = {ONE_INPUT("random_contrast", contrast_attributes, keep_shape, list_contrast)};
const struct operation standardize_operation = {ONE_INPUT("standardize", NULL, keep_shape, list_standardize)};
