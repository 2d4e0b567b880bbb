// dropout: while training, zeroes values at random and scales the rest to keep their mean.
#include "ops/stages.h"

struct keys {
    double rate;
};

static const struct attribute attributes[] = {
    {SETTING("rate", ATTRIBUTE_NUMBER, struct keys, rate), "0.5", 0, 1},
    {0},
};

static double rate_of(const struct node *node) {
    return ((const struct keys *)node->settings)->rate;
}

static float scale_of(const struct node *node) {
    return (float)(1 / (1 - rate_of(node)));
}

static tly_status configure(struct node *node) {
    if (rate_of(node) == 1)
        return FAIL(TLY_INVALID, "rate=1 would drop every value; it must be less than 1");
    TRY(keep_shape(node));
    node->extras = byte_per_output(node, "mask");
    return TLY_OK;
}

static uint64_t key_of_row(const void *call, int64_t row) {
    return row_random_key(call, row);
}

// The same draws serve both directions.
static void run_drawing(const struct call *call) {
    bool backward = call->input_gradient != NULL;
    struct dropout job = {
        .rows = call->rows,
        .size = shape_size(call->node->shape),
        .first_position =
            call->band.first_line * call->node->shape.width * call->node->shape.channels,
        .key_of_row = key_of_row,
        .context = call,
        .rate = (float)rate_of(call->node),
        .scale = scale_of(call->node),
        .values = backward ? call->output_gradient : call->inputs[0],
        .mask = call->saved,
        .result = backward ? call->input_gradient : call->output,
        .add = backward && call->add,
    };
    job.bf16_values = is_bf16(call, job.values);
    job.bf16_result = is_bf16(call, job.result);
    VARIANT_FOR(call->processor, elementwise)->dropout(call->processor, job);
}

static void run_masking(const struct call *call) {
    run_elementwise(call, (struct elementwise){ELEMENTWISE_MASK, .values = call->output_gradient,
                                               .mask = call->saved, .if_set = scale_of(call->node),
                                               .result = call->input_gradient, .add = call->add});
}

static const struct stage redrawn[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .overwrites = INPUT, .run = run_drawing},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .overwrites = OUTPUT_GRADIENT,
     .run = run_drawing},
};

static const struct stage masked[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT | SAVED, .run = run_drawing},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | SAVED, INPUT_GRADIENT,
     .why = "needs its mask to drop the same values from the gradient", .run = run_masking},
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node;
    if (!situation.training)
        return LIST_STAGES(stages, &identity_forward);
    const struct stage *pair = situation.lean || !situation.needs_backward ? redrawn : masked;
    return LIST_STAGES(stages, &pair[0], &pair[1]);
}

const struct operation dropout_operation = {ONE_INPUT("dropout", attributes, configure, list),
                                            .flags = BY_LINES | TAKES_BF16};
