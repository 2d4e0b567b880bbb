// softmax: probabilities over a row's values, or over each of its equal groups.
#include "ops/softmax.h"

#include <inttypes.h>

#include "ops/stages.h"

struct settings {
    int64_t groups;
    double temperature;
};

static const struct attribute attributes[] = {
    {SETTING("groups", ATTRIBUTE_INTEGER, struct settings, groups), "1", 1, LARGEST_EXTENT},
    {SETTING("temperature", ATTRIBUTE_NUMBER, struct settings, temperature), "1", 1e-6, 1e6},
    {0},
};

static tly_status configure(struct node *node) {
    const struct settings *settings = node->settings;
    int64_t size = shape_size(node->input_shapes[0]);
    if (size % settings->groups != 0)
        return FAIL(TLY_INVALID, "groups=%" PRId64 " must divide its %" PRId64 " inputs",
                    settings->groups, size);
    return keep_shape(node);
}

static void run_row(const struct call *call, int64_t row) {
    const struct settings *settings = call->node->settings;
    struct scores scores = input_scores(call->node);
    int64_t size = scores.span.end, start = row * size, group_size = size / settings->groups;
    scores.temperature = settings->temperature;
    for (int64_t first = 0; first < size; first += group_size) {
        scores.span = (struct span){first, first + group_size};
        if (call->input_gradient)
            softmax_gradient(&scores, call->output + start, call->output_gradient + start,
                             call->input_gradient + start, call->add);
        else
            softmax_forward(&scores, call->inputs[0] + start, call->output + start);
    }
}

static void run(const struct call *call) {
    for_each_row(call, run_row);
}

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)node, (void)situation;
    static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                         .overwrites = INPUT, .run = run};
    static const struct stage backward = {
        .action = "input gradient",
        .flags = BACKWARD,
        .reads = OUTPUT_GRADIENT | OUTPUT,
        .writes = INPUT_GRADIENT,
        .overwrites = OUTPUT_GRADIENT,
        .why = "needs its output, because raising one probability lowers the others in proportion",
        .run = run,
    };
    return LIST_STAGES(stages, &forward, &backward);
}

const struct operation softmax_operation = {
    .kind = "softmax",
    .flags = SQUASHES,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct settings),
    .configure = configure,
    .stages = list,
};
