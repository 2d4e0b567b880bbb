// argmax: the number of a row's largest value.
#include "ops/softmax.h"
#include "ops/stages.h"

enum { MOST_SCORES = 1 << 24 }; // a float counts exactly up to here

static tly_status configure(struct node *node) {
    if (shape_size(node->input_shapes[0]) > MOST_SCORES)
        return FAIL(TLY_INVALID, "argmax chooses among at most %d values, but its input is %s",
                    MOST_SCORES, shape_text(node->input_shapes[0]).text);
    node->shape = (struct shape){1, 1, 1};
    return TLY_OK;
}

static void run_row(const struct call *call, int64_t row) {
    struct scores scores = input_scores(call->node);
    call->output[row] = (float)scores_argmax(&scores, call->inputs[0] + row * scores.span.end);
}

static void run(const struct call *call) {
    for_each_row(call, run_row);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT, .run = run};
    return LIST_STAGES(stages, &forward);
}

const struct operation argmax_operation = {
    .kind = "argmax",
    .flags = NO_GRADIENT,
    .least_inputs = 1,
    .most_inputs = 1,
    .configure = configure,
    .stages = list,
};
