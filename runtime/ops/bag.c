// bag mean|max|logsumexp|attention: joins a step's images into one row.
#include "ops/bag.h"

#include "ops/stages.h"

static const char *const kind_words[] = {"mean", "max", "logsumexp", "attention", NULL};

static const struct attribute attributes[] = {
    {SETTING("kind", ATTRIBUTE_CHOICE, struct bag_settings, kind), .words = kind_words,
     .bare = true},
    {SETTING("hidden", ATTRIBUTE_INTEGER, struct bag_settings, hidden), "128", 1, LARGEST_EXTENT,
     .only_with = 1 << BAG_ATTENTION},
    {SETTING("gated", ATTRIBUTE_FLAG, struct bag_settings, gated), "no",
     .only_with = 1 << BAG_ATTENTION},
    {0},
};

static enum bag_kind kind_of(const struct node *node) {
    return (enum bag_kind)((const struct bag_settings *)node->settings)->kind;
}

static tly_status configure(struct node *node) {
    TRY(keep_shape(node));
    if (kind_of(node) == BAG_ATTENTION)
        attention_configure(node);
    else
        node->extras.sum_count =
            size_multiply(shape_size(node->shape), kind_of(node) == BAG_MEAN ? 1 : 2);
    return TLY_OK;
}

struct bag bag_job(const struct call *call) {
    return (struct bag){
        .kind = kind_of(call->node),
        .size = shape_size(call->node->shape),
        .rows = call->rows,
        .first_row = call->first_row,
        .bag_rows = call->batch_rows,
        .input = call->inputs[0],
        .state = call->sums,
        .output = call->output,
        .output_gradient = call->output_gradient,
        .input_gradient = call->input_gradient,
        .add = call->add,
    };
}

static void run_take(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->take_rows(call->processor, bag_job(call));
}

static void run_finish(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->finish(bag_job(call));
}

static void run_backward(const struct call *call) {
    VARIANT_FOR(call->processor, bag)->input_gradient(call->processor, bag_job(call));
}

static const struct stage take = {"sums", .reads = INPUT, .writes = SUMS, .run = run_take};
const struct stage bag_finish = {"forward", WHOLE, SUMS, OUTPUT, .run = run_finish};

static const struct stage backward[] = {
    [BAG_MEAN] = {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = run_backward},
    [BAG_MAX] = {"input gradient", BACKWARD, OUTPUT_GRADIENT | SUMS, INPUT_GRADIENT,
                 .why = "needs to know which image held each maximum", .run = run_backward},
    [BAG_LOGSUMEXP] = {"input gradient", BACKWARD, OUTPUT_GRADIENT | SUMS | INPUT, INPUT_GRADIENT,
                       .overwrites = INPUT,
                       .why = "needs its input and the bag's totals to find each image's share",
                       .run = run_backward},
};

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    if (kind_of(node) == BAG_ATTENTION)
        return attention_stages(stages);
    return LIST_STAGES(stages, &take, &bag_finish, &backward[kind_of(node)]);
}

const struct operation bag_operation = {
    .kind = "bag",
    .flags = JOINS_ROWS,
    .least_inputs = 1,
    .most_inputs = 1,
    .attributes = attributes,
    .settings_size = sizeof(struct bag_settings),
    .part = "attention",
    .configure = configure,
    .stages = list,
};
