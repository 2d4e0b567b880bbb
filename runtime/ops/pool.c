// maxpool and avgpool, over a sliding window or the whole image.
#include <inttypes.h>

#include "kernels/multiplication.h"
#include "kernels/pooling.h"
#include "ops/stages.h"
#include "ops/window.h"

enum { EXTENT_WINDOW, EXTENT_GLOBAL };

struct keys {
    int extent;
    struct window window;
    bool counts_padding;
};

static const char *const extent_words[] = {"window", "global", NULL};

static const struct attribute attributes[] = {
    {SETTING("count_pad", ATTRIBUTE_FLAG, struct keys, counts_padding), "no",
     .only_with = 1 << EXTENT_WINDOW}, // maxpool's keys begin at the next one
    {SETTING("extent", ATTRIBUTE_CHOICE, struct keys, extent), "window", .words = extent_words,
     .bare = true},
    {SETTING("size", ATTRIBUTE_PAIR, struct keys, window.size), "2", 1, LARGEST_EXTENT,
     .only_with = 1 << EXTENT_WINDOW},
    {SETTING("stride", ATTRIBUTE_PAIR, struct keys, window.stride), "", 1, LARGEST_EXTENT,
     .only_with = 1 << EXTENT_WINDOW},
    {SETTING("pad", ATTRIBUTE_SIDES, struct keys, window.pad), "valid", 0, LARGEST_EXTENT,
     pad_words, .only_with = 1 << EXTENT_WINDOW},
    {SETTING("ceil", ATTRIBUTE_FLAG, struct keys, window.rounds_up), "no",
     .only_with = 1 << EXTENT_WINDOW},
    {0},
};

static struct window window_of(const struct node *node) {
    const struct keys *settings = node->settings;
    struct pair image = {node->input_shapes[0].height, node->input_shapes[0].width};
    if (settings->extent == EXTENT_GLOBAL)
        return (struct window){image, image, .dilation = {1, 1}};
    struct window window = settings->window;
    window.dilation = (struct pair){1, 1};
    if (window.stride.height == 0)
        window.stride = window.size;
    return window;
}

static tly_status configure_window(struct node *node) {
    struct window window = window_of(node);
    struct shape input = node->input_shapes[0];
    if (size_max(window.pad.top, window.pad.bottom) >= window.size.height ||
        size_max(window.pad.left, window.pad.right) >= window.size.width)
        return FAIL(TLY_INVALID,
                    "pad must be smaller than the %" PRId64 "x%" PRId64
                    " window, or some windows would hold only padding",
                    window.size.height, window.size.width);
    TRY(window_check(window, input));
    struct pair output = window_place(window, input).output;
    node->shape = (struct shape){output.height, output.width, input.channels};
    node->reach = window_bands(window, input);
    return TLY_OK;
}

static bool is_global(const struct node *node) {
    return ((const struct keys *)node->settings)->extent == EXTENT_GLOBAL;
}

// A global window is as tall as the band at hand, and goes on from the bands before it.
static void run(const struct call *call, thread_job *kernel) {
    const struct node *node = call->node;
    struct window window = window_of(node);
    struct shape input = node->input_shapes[0], output = node->shape,
                 whole = call->band.whole->input_shapes[0];
    struct sides pad = window_place(window, whole).pad;
    bool has_positions = node->extras.saved_type == TLY_I32;
    struct view_part parts[MOST_VIEW_ARRAYS];
    if (view_of(call, parts).part_count == 0)
        parts[0] = (struct view_part){call->inputs[0], .bf16 = call->bf16.inputs != 0};
    struct pooling job = {
        .images = call->rows,
        .channels = input.channels,
        .down = {input.height, output.height, window.size.height, window.stride.height,
                 band_pad(call), pad.bottom},
        .across = {input.width, output.width, window.size.width, window.stride.width, pad.left,
                   pad.right},
        .counts_padding = ((const struct keys *)call->node->settings)->counts_padding,
        .input = parts[0],
        .output = call->output,
        .winners = has_positions ? NULL : call->saved,
        .positions = has_positions ? call->saved : NULL,
        .cells_before = is_global(node) ? call->band.first_line * whole.width : 0,
        .output_gradient = call->output_gradient,
        .input_gradient = call->input_gradient,
        .add = call->add,
        .bf16_input_gradient = call->bf16.inputs != 0,
        .bf16_output = call->bf16.output,
    };
    processor_run(call->processor, kernel, &job);
}

// ---- maxpool ----

static tly_status configure_max(struct node *node) {
    TRY(configure_window(node));
    struct pair size = window_of(node).size;
    int64_t cells = size_multiply(size.height, size.width);
    if (cells <= MOST_WINNER_CELLS) {
        node->extras = byte_per_output(node, "winners");
    } else if (is_global(node) && cells <= INT32_MAX) {
        node->extras = (struct extras){size_multiply(node->shape.channels, sizeof(int32_t)),
                                       "winners", .saved_type = TLY_I32};
        node->reach = line_by_line(size.height);
    }
    return TLY_OK;
}

static void run_max(const struct call *call) {
    run(call, call->input_gradient ? VARIANT_FOR(call->processor, pooling)->max_gradient
                                   : VARIANT_FOR(call->processor, pooling)->max);
}

static int list_max(const struct node *node, struct situation situation,
                    const struct stage **stages) {
    static const struct stage forward = {"forward", 0, INPUT, OUTPUT, .run = run_max};
    static const struct stage with_winners = {"forward", 0, INPUT, OUTPUT | SAVED, .run = run_max};
    static const struct stage as_tensorflow = {
        "input gradient",
        BACKWARD,
        OUTPUT_GRADIENT | INPUT | OUTPUT,
        INPUT_GRADIENT,
        .why = "needs its input and its output to find which value won each window",
        .run = run_max};
    static const struct stage by_winners = {
        "input gradient",
        BACKWARD,
        OUTPUT_GRADIENT | SAVED,
        INPUT_GRADIENT,
        .why = "needs each window's winner to send the gradient back to it",
        .run = run_max};
    static const struct stage by_input = {"input gradient",
                                          BACKWARD,
                                          OUTPUT_GRADIENT | INPUT,
                                          INPUT_GRADIENT,
                                          .why =
                                              "needs its input to find which value won each window",
                                          .run = run_max};

    if (!situation.needs_backward)
        return LIST_STAGES(stages, &forward);
    // A batch norm keeps its own input anyway, and small windows are soon searched again.
    struct window window = window_of(node);
    bool searches = situation.fusion.part_count > 0 && !is_global(node) &&
                    window.size.height <= size_min(window.stride.height, 2) &&
                    window.size.width <= window.stride.width;
    if (situation.lean && node->extras.saved_bytes > 0 && !searches)
        return LIST_STAGES(stages, &with_winners, &by_winners);
    return LIST_STAGES(stages, &forward, situation.lean ? &by_input : &as_tensorflow);
}

static bool halves(int64_t input, int64_t output, int64_t size, int64_t stride, int64_t pad) {
    return size == 2 && stride == 2 && pad <= 0 && output == input / 2;
}

static bool fold_max(const struct node *node, struct fusion *contribution) {
    struct window window = window_of(node);
    struct shape input = node->input_shapes[0], output = node->shape;
    if (!halves(input.height, output.height, window.size.height, window.stride.height,
                window.pad.top) ||
        !halves(input.width, output.width, window.size.width, window.stride.width, window.pad.left))
        return false;
    contribution->pools = true;
    return true;
}

const struct operation maxpool_operation = {
    ONE_INPUT("maxpool", attributes + 1, configure_max, list_max),
    .flags = TAKES_BF16 | TAKES_CLIPPED_NORM, .fold = fold_max};

// ---- avgpool ----

static tly_status configure_average(struct node *node) {
    TRY(configure_window(node));
    if (is_global(node))
        node->reach = line_by_line(node->input_shapes[0].height);
    return TLY_OK;
}

// A product with one number, which is summed over the picture or, going back, spread over it.
static void run_global_average(const struct call *call) {
    struct shape whole = call->band.whole->input_shapes[0];
    float share = (float)(1 / ((double)whole.height * (double)whole.width));
    struct factor input = {call->inputs[0], picture_of(call->node->input_shapes[0]),
                           call->bf16.inputs != 0};
    struct factor output = {call->output_gradient, picture_of(call->node->shape),
                            call->bf16.output};
    struct multiplication job = {call->rows,   input,        {&share, .shape = {0, 1, 1}},
                                 call->output, output.shape, call->band.first_line > 0,
                                 output.bf16};
    if (call->input_gradient)
        job = (struct multiplication){call->rows,  output,    job.right, call->input_gradient,
                                      input.shape, call->add, input.bf16};
    processor_run(call->processor, VARIANT_FOR(call->processor, multiplication)->run, &job);
}

static void run_average(const struct call *call) {
    if (is_global(call->node))
        run_global_average(call);
    else
        run(call, call->input_gradient ? VARIANT_FOR(call->processor, pooling)->average_gradient
                                       : VARIANT_FOR(call->processor, pooling)->average);
}

static const struct stage average_stages[] = {
    {"forward", .reads = INPUT, .writes = OUTPUT, .run = run_average},
    {"input gradient", BACKWARD, OUTPUT_GRADIENT, INPUT_GRADIENT, .run = run_average},
    {0},
};

const struct operation avgpool_operation = {
    ONE_INPUT("avgpool", attributes, configure_average, table_stages), .flags = TAKES_BF16,
    .stage_table = average_stages};
