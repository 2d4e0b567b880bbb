// multiply from=a,b: the product, value by value. An axis of extent 1 is repeated to fit the other.
#include "kernels/multiplication.h"
#include "ops/stages.h"

static bool fit(int64_t one, int64_t other) {
    return one == other || one == 1 || other == 1;
}

static tly_status configure(struct node *node) {
    struct shape one = node->input_shapes[0], other = node->input_shapes[1];
    if (!fit(one.height, other.height) || !fit(one.width, other.width) ||
        !fit(one.channels, other.channels))
        return FAIL(
            TLY_INVALID,
            "along each axis its inputs must be equal, or one of them 1, but they are %s and %s",
            shape_text(one).text, shape_text(other).text);
    node->shape =
        (struct shape){size_max(one.height, other.height), size_max(one.width, other.width),
                       size_max(one.channels, other.channels)};
    return TLY_OK;
}

static struct factor input_factor(const struct call *call, int input) {
    return (struct factor){call->inputs[input], picture_of(call->node->input_shapes[input]),
                           call->bf16.inputs >> input & 1};
}

static void run_forward(const struct call *call) {
    struct multiplication job = {
        call->rows,       input_factor(call, 0),         input_factor(call, 1),
        call->output,     picture_of(call->node->shape), false,
        call->bf16.output};
    processor_run(call->processor, VARIANT_FOR(call->processor, multiplication)->run, &job);
}

static void run_backward(const struct call *call) {
    struct multiplication job = {
        .images = call->rows,
        .left = {call->output_gradient, picture_of(call->node->shape), call->bf16.output},
        .right = input_factor(call, 1 - call->input_index),
        .result = call->input_gradient,
        .result_shape = input_factor(call, call->input_index).shape,
        .add = call->add,
        .bf16_result = is_bf16(call, call->input_gradient),
    };
    processor_run(call->processor, VARIANT_FOR(call->processor, multiplication)->run, &job);
}

#define FORWARD_STAGE(in_place) \
    { "forward", .reads = INPUT, .writes = OUTPUT, .overwrites = (in_place), .run = run_forward }
#define BACKWARD_STAGE(input, other, in_place)                                                   \
    {                                                                                            \
        "input gradient", BACKWARD, OUTPUT_GRADIENT | (other), INPUT_GRADIENT,                   \
            .overwrites = (in_place), .input_index = (input),                                    \
            .why = "needs each factor to compute the gradient of the other", .run = run_backward \
    }

// Only an input as large as the output can share its memory.
static const struct stage forward[2][2] = {
    {FORWARD_STAGE(0), FORWARD_STAGE(SECOND_INPUT)},
    {FORWARD_STAGE(FIRST_INPUT), FORWARD_STAGE(INPUT)},
};
static const struct stage backward[2][2] = {
    {BACKWARD_STAGE(0, SECOND_INPUT, 0), BACKWARD_STAGE(0, SECOND_INPUT, OUTPUT_GRADIENT)},
    {BACKWARD_STAGE(1, FIRST_INPUT, 0), BACKWARD_STAGE(1, FIRST_INPUT, OUTPUT_GRADIENT)},
};

// The smaller input's gradient comes first. The larger input is then free before its own is made.
static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    bool full[2];
    for (int input = 0; input < 2; input++)
        full[input] = shape_size(node->input_shapes[input]) == shape_size(node->shape);
    int first = full[0], last = !first;
    return LIST_STAGES(stages, &forward[full[0]][full[1]], &backward[first][full[first]],
                       &backward[last][full[last]]);
}

static struct inlining inlining(const struct node *node, bool training) {
    (void)training;
    for (int input = 1; input >= 0; input--) {
        struct shape gate = node->input_shapes[input], picture = node->input_shapes[1 - input];
        if (gate.height == 1 && gate.width == 1 && gate.channels == picture.channels &&
            shape_size(picture) > gate.channels)
            return (struct inlining){INLINE_GATE, .gate_input = input};
    }
    return (struct inlining){.kind = NOT_INLINED};
}

const struct operation multiply_operation = {
    .kind = "multiply",
    .flags = BY_LINES | TAKES_BF16,
    .least_inputs = 2,
    .most_inputs = 2,
    .configure = configure,
    .stages = list,
    .inlining = inlining,
};
