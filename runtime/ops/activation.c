// The layers that are a function of one value: a row each in the table at the end.
#include "ops/stages.h"

struct keys {
    double slope, shift, least, most;
    int form;
};

// The operation comes first, so that a node's operation leads to its row.
struct row {
    struct operation operation;
    struct activation function; // with the numbers that the line has no key for
};

static struct activation activation_of(const struct node *node) {
    const struct keys *settings = node->settings;
    struct activation function = ((const struct row *)node->operation)->function;
    if (!node->operation->attributes)
        return function;
    return (struct activation){settings->form ? ACTIVATION_GELU_TANH : function.kind,
                               (float)settings->slope, (float)settings->shift,
                               (float)settings->least, (float)settings->most};
}

static tly_status configure(struct node *node) {
    const struct keys *settings = node->settings;
    if (settings->least > settings->most)
        return FAIL(TLY_INVALID, "min must not be above max");
    return keep_shape(node);
}

static void run_forward(const struct call *call) {
    run_elementwise(call, (struct elementwise){ELEMENTWISE_ACTIVATE, .values = call->inputs[0],
                                               .activation = activation_of(call->node),
                                               .result = call->output});
}

static void run_backward(const struct call *call) {
    const float *kept = call->output ? call->output : call->inputs[0];
    run_elementwise(call, (struct elementwise){ELEMENTWISE_ACTIVATION_GRADIENT,
                                               .values = call->output_gradient,
                                               .reference = kept ? kept : call->output_gradient,
                                               .activation = activation_of(call->node),
                                               .result = call->input_gradient, .add = call->add});
}

#define BACKWARD_STAGE(kept, reason)                                            \
    {                                                                           \
        "input gradient", BACKWARD, OUTPUT_GRADIENT | (kept), INPUT_GRADIENT,   \
            .overwrites = OUTPUT_GRADIENT, .why = (reason), .run = run_backward \
    }

static const struct stage forward = {"forward", .reads = INPUT, .writes = OUTPUT,
                                     .overwrites = INPUT, .run = run_forward};
static const struct stage by_nothing = BACKWARD_STAGE(0, NULL);
static const struct stage by_output =
    BACKWARD_STAGE(OUTPUT, "needs its output, from which its slope follows");
static const struct stage by_input =
    BACKWARD_STAGE(INPUT, "needs its input, because its output does not tell its slope");

static int list(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    struct activation function = activation_of(node);
    if (function.kind == ACTIVATION_LINEAR)
        return LIST_STAGES(stages, &forward, &by_nothing);
    return LIST_STAGES(stages, &forward, activation_needs_input(function) ? &by_input : &by_output);
}

// A linear layer keeps nothing, and would keep its output if it were fused.
static bool fold(const struct node *node, struct fusion *contribution) {
    contribution->activation = activation_of(node);
    return contribution->activation.kind != ACTIVATION_LINEAR;
}

// Any other is folded into the layer before it, or keeps its output for its own backward step.
static struct inlining inlining(const struct node *node, bool training) {
    struct activation function = activation_of(node);
    return (struct inlining){training && activation_needs_input(function) ? INLINE_ACTIVATION
                                                                          : NOT_INLINED,
                             .activation = function};
}

#define NUMBER(key, field, ...) \
    { SETTING(key, ATTRIBUTE_NUMBER, struct keys, field), __VA_ARGS__ }
#define KEYS(...)                \
    (const struct attribute[]) { \
        __VA_ARGS__, {           \
            0                    \
        }                        \
    }
#define ROW(name, table, ...)    \
    {                            \
        {name,                   \
         BY_LINES | TAKES_BF16,  \
         1,                      \
         1,                      \
         table,                  \
         sizeof(struct keys),    \
         .configure = configure, \
         .stages = list,         \
         .fold = fold,           \
         .inlining = inlining},  \
        {                        \
            __VA_ARGS__          \
        }                        \
    }

static const char *const forms[] = {"exact", "tanh", NULL};

// clang-format off
static const struct row rows[] = {
    ROW("relu6", NULL, ACTIVATION_CLIP, .most = 6),
    ROW("clip", KEYS(NUMBER("min", least, "-3.4028235e38", -1e39, 1e39),
                     NUMBER("max", most, "3.4028235e38", -1e39, 1e39)), .kind = ACTIVATION_CLIP),
    ROW("hardsigmoid", KEYS(NUMBER("slope", slope, "0.16666667", -1e6, 1e6),
                            NUMBER("shift", shift, "0.5", -1e6, 1e6)), .kind = ACTIVATION_HARDSIGMOID),
    ROW("hardswish", NULL, .kind = ACTIVATION_HARDSWISH),
    ROW("silu", NULL, .kind = ACTIVATION_SILU),
    ROW("gelu", KEYS({SETTING("form", ATTRIBUTE_CHOICE, struct keys, form), "exact",
                      .words = forms}), .kind = ACTIVATION_GELU),
    ROW("mish", NULL, .kind = ACTIVATION_MISH),
    ROW("tanh", NULL, .kind = ACTIVATION_TANH),
    ROW("softplus", NULL, .kind = ACTIVATION_SOFTPLUS),
    ROW("elu", KEYS(NUMBER("alpha", slope, "1", 0, 1e6)), .kind = ACTIVATION_ELU),
    ROW("ramp", NULL, ACTIVATION_RAMP, .slope = 0.1F),
    ROW("exp", NULL, .kind = ACTIVATION_EXP),
    ROW("abs", NULL, .kind = ACTIVATION_ABS),
    ROW("power", KEYS(NUMBER("exponent", slope, NULL, -1e6, 1e6, .bare = true)),
        .kind = ACTIVATION_POWER),
    ROW("scale", KEYS(NUMBER("factor", slope, NULL, -1e30, 1e30, .bare = true),
                      NUMBER("shift", shift, "0", -1e30, 1e30)), .kind = ACTIVATION_LINEAR),
};
// clang-format on

const struct operation *activation_operation(size_t index) {
    return index < COUNT_OF(rows) ? &rows[index].operation : NULL;
}
