// add from=a,b: the sum of inputs of one shape.
#include <string.h>

#include "ops/stages.h"

static tly_status configure(struct node *node) {
    for (int input = 1; input < node->input_count; input++)
        if (memcmp(&node->input_shapes[input], &node->input_shapes[0], sizeof(struct shape)) != 0)
            return FAIL(TLY_INVALID, "its inputs must have one shape, but they are %s and %s",
                        shape_text(node->input_shapes[0]).text,
                        shape_text(node->input_shapes[input]).text);
    return keep_shape(node);
}

static void run(const struct call *call) {
    run_elementwise(call, (struct elementwise){ELEMENTWISE_SUM, .terms = call->inputs,
                                               .term_count = call->node->input_count,
                                               .result = call->output});
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .overwrites = INPUT, .run = run};
    return LIST_STAGES(stages, &forward, &identity_gradient);
}

static bool fold(const struct node *node, struct fusion *contribution) {
    if (node->input_count != 2)
        return false;
    contribution->adds = true;
    return true;
}

const struct operation add_operation = {
    .kind = "add",
    .flags = BY_LINES | TAKES_BF16,
    .least_inputs = 2,
    .most_inputs = MOST_INPUTS,
    .configure = configure,
    .stages = list,
    .fold = fold,
};
