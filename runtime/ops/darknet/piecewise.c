// `scale` is factor * x + shift. `ramp` is Darknet's max(x, 0) + 0.1 * x.
#include "ops/stages.h"

struct scale {
    double factor, shift;
};

static struct span values_of(const struct call *call, int64_t row) {
    int64_t size = shape_size(call->node->shape);
    return (struct span){row * size, (row + 1) * size};
}

static void pass_back(const struct call *call, int64_t index, float slope) {
    float gradient = slope * call->output_gradient[index];
    call->input_gradient[index] = call->add ? call->input_gradient[index] + gradient : gradient;
}

static void scale_row(const struct call *call, int64_t row) {
    const struct scale *settings = call->node->settings;
    float factor = (float)settings->factor, shift = (float)settings->shift;
    for (struct span at = values_of(call, row); at.first < at.end; at.first++)
        call->output[at.first] = factor * call->inputs[0][at.first] + shift;
}

static void scale_gradient_row(const struct call *call, int64_t row) {
    const struct scale *settings = call->node->settings;
    for (struct span at = values_of(call, row); at.first < at.end; at.first++)
        pass_back(call, at.first, (float)settings->factor);
}

static void scale_forward(const struct call *call) {
    for_each_row(call, scale_row);
}

static void scale_backward(const struct call *call) {
    for_each_row(call, scale_gradient_row);
}

static int scale_stages(const struct node *node, struct situation situation,
                        const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage both[] = {
        {"forward", 0, INPUT, OUTPUT, .overwrites = INPUT, .run = scale_forward},
        {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .overwrites = OUTPUT_GRADIENT,
         .run = scale_backward},
    };
    return LIST_STAGES(stages, &both[0], &both[1]);
}

const struct operation scale_operation = {
    .kind = "scale",
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes =
        (const struct attribute[]){
            {"factor", ATTRIBUTE_NUMBER, offsetof(struct scale, factor), NULL, -1e30, 1e30,
             .bare = true},
            {"shift", ATTRIBUTE_NUMBER, offsetof(struct scale, shift), "0", -1e30, .most = 1e30},
            {0},
        },
    .settings_size = sizeof(struct scale),
    .configure = keep_shape,
    .stages = scale_stages,
};

// Input and output have the same sign, so either gives the slope.
static float ramp_slope(float value) {
    static const float slopes[] = {0.1F, 1.1F};
    return slopes[value > 0];
}

static void ramp_row(const struct call *call, int64_t row) {
    for (struct span at = values_of(call, row); at.first < at.end; at.first++)
        call->output[at.first] = ramp_slope(call->inputs[0][at.first]) * call->inputs[0][at.first];
}

static void ramp_gradient_row(const struct call *call, int64_t row) {
    for (struct span at = values_of(call, row); at.first < at.end; at.first++)
        pass_back(call, at.first, ramp_slope(call->output[at.first]));
}

static void ramp_forward(const struct call *call) {
    for_each_row(call, ramp_row);
}

static void ramp_backward(const struct call *call) {
    for_each_row(call, ramp_gradient_row);
}

static int ramp_stages(const struct node *node, struct situation situation,
                       const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage both[] = {
        {"forward", 0, INPUT, OUTPUT, .overwrites = INPUT, .run = ramp_forward},
        {"input gradient", BACKWARD, OUTPUT | OUTPUT_GRADIENT, INPUT_GRADIENT,
         .overwrites = OUTPUT_GRADIENT, .why = "needs its output to know which slope applied",
         .run = ramp_backward},
    };
    return LIST_STAGES(stages, &both[0], &both[1]);
}

const struct operation ramp_operation = {
    .kind = "ramp",
    .least_inputs = 1,
    .most_inputs = 1,
    .configure = keep_shape,
    .stages = ramp_stages,
};
