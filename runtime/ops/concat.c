// concat from=a,b: joins its inputs' channels, in order.
#include "ops/stages.h"

static tly_status configure(struct node *node) {
    node->shape = node->input_shapes[0];
    for (int input = 1; input < node->input_count; input++) {
        struct shape shape = node->input_shapes[input];
        if (shape.height != node->shape.height || shape.width != node->shape.width)
            return FAIL(TLY_INVALID,
                        "its inputs must have one height and width, but they are %s and %s",
                        shape_text(node->input_shapes[0]).text, shape_text(shape).text);
        node->shape.channels = size_add(node->shape.channels, shape.channels);
    }
    return TLY_OK;
}

static int64_t first_channel(const struct node *node, int input) {
    int64_t channel = 0;
    for (int earlier = 0; earlier < input; earlier++)
        channel += node->input_shapes[earlier].channels;
    return channel;
}

static void copy(const struct call *call, struct channel_copy job) {
    job.pixels = call->rows * call->node->shape.height * call->node->shape.width;
    VARIANT_FOR(call->processor, elementwise)->copy_channels(call->processor, job);
}

static void run_forward(const struct call *call) {
    const struct node *node = call->node;
    for (int input = 0; input < node->input_count; input++) {
        int64_t width = node->input_shapes[input].channels;
        copy(call, (struct channel_copy){.width = width,
                                         .source = call->inputs[input],
                                         .source_channels = width,
                                         .target = held_at(call->output, first_channel(node, input),
                                                           call->bf16.output),
                                         .bf16_source = is_bf16(call, call->inputs[input]),
                                         .bf16_target = call->bf16.output,
                                         .target_channels = node->shape.channels});
    }
}

static void run_backward(const struct call *call) {
    const struct node *node = call->node;
    int64_t width = node->input_shapes[call->input_index].channels;
    const void *source =
        held_at(call->output_gradient, first_channel(node, call->input_index), call->bf16.output);
    copy(call, (struct channel_copy){.width = width,
                                     .source = source,
                                     .source_channels = node->shape.channels,
                                     .target = call->input_gradient,
                                     .target_channels = width,
                                     .add = call->add,
                                     .bf16_source = call->bf16.output,
                                     .bf16_target = is_bf16(call, call->input_gradient)});
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .run = run_forward};
    static const struct stage backward = {"input gradient", BACKWARD | EACH_INPUT, OUTPUT_GRADIENT,
                                          INPUT_GRADIENT, .run = run_backward};
    return situation.fusion.inlined ? LIST_STAGES(stages, &forward)
                                    : LIST_STAGES(stages, &forward, &backward);
}

static struct inlining inlining(const struct node *node, bool training) {
    (void)training;
    bool aligned = true;
    for (int input = 0; input < node->input_count; input++)
        aligned &= node->input_shapes[input].channels % VIEW_ALIGNMENT == 0;
    return (struct inlining){.kind = aligned ? INLINE_CONCAT : NOT_INLINED};
}

const struct operation concat_operation = {
    .kind = "concat",
    .flags = BY_LINES | TAKES_BF16,
    .least_inputs = 1,
    .most_inputs = MOST_INPUTS,
    .configure = configure,
    .stages = list,
    .inlining = inlining,
};
