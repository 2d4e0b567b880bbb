// softmax, over a row's values or over each of its equal groups; channel_softmax and log_softmax,
// over each pixel's channels; and argmax, the number of a row's largest value.
#include "ops/softmax.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/scalar.h"
#include "ops/stages.h"

struct keys {
    int64_t groups;
    double temperature;
};

static const struct attribute attributes[] = {
    {SETTING("groups", ATTRIBUTE_INTEGER, struct keys, groups), "1", 1, LARGEST_EXTENT},
    {SETTING("temperature", ATTRIBUTE_NUMBER, struct keys, temperature), "1", 1e-6, 1e6},
    {0},
};

static tly_status configure(struct node *node) {
    const struct keys *settings = node->settings;
    int64_t size = shape_size(node->input_shapes[0]);
    if (size % settings->groups != 0)
        return FAIL(TLY_INVALID, "groups=%" PRId64 " must divide its %" PRId64 " inputs",
                    settings->groups, size);
    return keep_shape(node);
}

static void softmax_row(const struct call *call, int64_t row) {
    const struct keys *settings = call->node->settings;
    struct score_row scores = input_scores(call->node);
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

static void softmax_pixel(const struct call *call, int64_t pixel) {
    int64_t channels = call->node->shape.channels, start = pixel * channels;
    struct score_row scores = {1, channels, {0, channels}, 1};
    if (call->input_gradient)
        softmax_gradient(&scores, call->output + start, call->output_gradient + start,
                         call->input_gradient + start, call->add);
    else
        softmax_forward(&scores, call->inputs[0] + start, call->output + start);
}

static void log_softmax_pixel(const struct call *call, int64_t pixel) {
    int64_t channels = call->node->shape.channels, start = pixel * channels, end = start + channels;
    double sum = 0;
    if (call->input_gradient) {
        for (int64_t at = start; at < end; at++)
            sum += call->output_gradient[at];
        for (int64_t at = start; at < end; at++)
            put_value(call->input_gradient + at,
                      call->output_gradient[at] - (float)sum * expf(call->output[at]), call->add);
        return;
    }
    const float *input = call->inputs[0];
    float largest = input[start + scores_argmax(&(struct score_row){1, channels, {0, channels}, 1},
                                                input + start)];
    for (int64_t at = start; at < end; at++)
        sum += expf(input[at] - largest);
    for (int64_t at = start; at < end; at++)
        call->output[at] = input[at] - largest - (float)log(sum);
}

static void run(const struct call *call) {
    const struct operation *operation = call->node->operation;
    if (operation->flags & BY_LINES)
        for_each_pixel(call, operation->flags & SQUASHES ? softmax_pixel : log_softmax_pixel);
    else
        for_each_row(call, softmax_row);
}

static const struct stage stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .overwrites = INPUT, .run = run},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT | OUTPUT, INPUT_GRADIENT,
     .overwrites = OUTPUT_GRADIENT,
     .why = "needs its output, because raising one probability lowers the others in proportion",
     .run = run},
    {0},
};

const struct operation softmax_operation = {
    ONE_INPUT("softmax", attributes, configure, table_stages), .stage_table = stages,
    .flags = SQUASHES};
const struct operation channel_softmax_operation = {
    ONE_INPUT("channel_softmax", NULL, keep_shape, table_stages), .stage_table = stages,
    .flags = BY_LINES | SQUASHES};
const struct operation log_softmax_operation = {
    ONE_INPUT("log_softmax", NULL, keep_shape, table_stages), .stage_table = stages,
    .flags = BY_LINES};

// ---- argmax ----

enum { MOST_SCORES = 1 << 24 }; // a float counts exactly up to here

static tly_status configure_argmax(struct node *node) {
    if (shape_size(node->input_shapes[0]) > MOST_SCORES)
        return FAIL(TLY_INVALID, "argmax chooses among at most %d values, but its input is %s",
                    MOST_SCORES, shape_text(node->input_shapes[0]).text);
    node->shape = (struct shape){1, 1, 1};
    return TLY_OK;
}

static void argmax_row(const struct call *call, int64_t row) {
    struct score_row scores = input_scores(call->node);
    call->output[row] = (float)scores_argmax(&scores, call->inputs[0] + row * scores.span.end);
}

static const struct stage argmax_stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .run_row = argmax_row}, {0}};

const struct operation argmax_operation = {
    ONE_INPUT("argmax", NULL, configure_argmax, table_stages), .stage_table = argmax_stages,
    .flags = NO_GRADIENT};
