// Operators that are a function of one value. Exporters spell many activations out in pieces, each
// in its own way, so those are recognised by what they compute and not by their pattern.
#include <float.h>

#include "formats/onnx/importer.h"

static double clamp(double x, double least, double most) {
    return fmin(fmax(x, least), most);
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double function_at(struct function function, double x) {
    double first = function.first, second = function.second;
    // clang-format off
    switch (function.kind) {
    case FUNCTION_SCALE:       return first * x + second;
    case FUNCTION_RELU:        return fmax(x, 0);
    case FUNCTION_RELU6:       return clamp(x, 0, 6);
    case FUNCTION_LEAKY_RELU:  return x > 0 ? x : first * x;
    case FUNCTION_CLIP:        return clamp(x, first, second);
    case FUNCTION_SIGMOID:     return 1 / (1 + exp(-x));
    case FUNCTION_HARDSIGMOID: return clamp(first * x + second, 0, 1);
    case FUNCTION_SILU:        return x / (1 + exp(-x));
    case FUNCTION_HARDSWISH:   return x * clamp(x / 6 + 0.5, 0, 1);
    case FUNCTION_GELU:        return x * (1 + erf(x / M_SQRT2)) / 2;
    case FUNCTION_TANH_GELU:   return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case FUNCTION_TANH:        return tanh(x);
    case FUNCTION_MISH:        return x * tanh(softplus(x));
    case FUNCTION_SOFTPLUS:    return softplus(x);
    case FUNCTION_ELU:         return x > 0 ? x : first * expm1(x);
    case FUNCTION_EXP:         return exp(x);
    case FUNCTION_ABS:         return fabs(x);
    case FUNCTION_POWER:       return pow(x, first);
    case FUNCTION_ERF:         return erf(x);
    case FUNCTION_LOG:         return log(x);
    case FUNCTION_FLOOR:       return floor(x);
    case FUNCTION_CEIL:        return ceil(x);
    case FUNCTION_ABOVE:       return x > first;
    default:                   return x == 0;
    }
    // clang-format on
}

// The line of each function that has one.
static const char *const lines[FUNCTION_COUNT] = {
    [FUNCTION_SCALE] = "scale factor=%s shift=%s",
    [FUNCTION_RELU] = "relu",
    [FUNCTION_RELU6] = "relu6",
    [FUNCTION_LEAKY_RELU] = "leaky_relu slope=%s",
    [FUNCTION_CLIP] = "clip min=%s max=%s",
    [FUNCTION_SIGMOID] = "sigmoid",
    [FUNCTION_HARDSIGMOID] = "hardsigmoid slope=%s shift=%s",
    [FUNCTION_SILU] = "silu",
    [FUNCTION_HARDSWISH] = "hardswish",
    [FUNCTION_GELU] = "gelu",
    [FUNCTION_TANH_GELU] = "gelu form=tanh",
    [FUNCTION_TANH] = "tanh",
    [FUNCTION_MISH] = "mish",
    [FUNCTION_SOFTPLUS] = "softplus",
    [FUNCTION_ELU] = "elu alpha=%s",
    [FUNCTION_EXP] = "exp",
    [FUNCTION_ABS] = "abs",
    [FUNCTION_POWER] = "power exponent=%s",
};

static struct draft *draft_function(struct draft *input, struct function function) {
    struct draft *draft;
    if (isnan(function.first) || isnan(function.second))
        refuse_node("its constant is not a number");
    if (lines[function.kind]) {
        draft = DRAFT(input, lines[function.kind], text_of_float(function.first),
                      text_of_float(function.second));
    } else { // it may yet turn out to be a piece of an activation
        draft = draft_blank(&input, 1);
        draft->shape = input->shape;
        draft->problem = function.kind == FUNCTION_ERF ? "it is supported only as part of a GELU"
                                                       : "it is supported on constants only";
    }
    draft->form = FORM_FUNCTION;
    draft->function = function;
    return draft;
}

// ---- Recognising ----

enum { MOST_PIECES = 32 };

// One point at which the pieces are tried.
struct sample {
    double x;
    uint64_t branches; // a hash of the side of each piece's corners and steps that x lies on
    int pieces;
};

static bool is_piece(const struct draft *draft) {
    return draft->form == FORM_FUNCTION || draft->form == FORM_SUM || draft->form == FORM_PRODUCT;
}

// What the draft gives where `source` gives sample->x; NaN if it depends on anything else.
static double draft_at(const struct draft *draft, const struct draft *source,
                       struct sample *sample) {
    if (draft == source)
        return sample->x;
    if (++sample->pieces > MOST_PIECES || !is_piece(draft))
        return NAN;
    double x = draft_at(draft->inputs[0], source, sample);
    if (isnan(x))
        return NAN;
    if (draft->form != FORM_FUNCTION)
        return number_combine(draft->form == FORM_SUM ? ADD : MULTIPLY, x,
                              draft_at(draft->inputs[1], source, sample));
    struct function function = draft->function;
    double y = function_at(function, x);
    const bool sides[] = {x > 0, x > 6, x > function.first, x > function.second, y > 0, y < 1};
    for (size_t index = 0; index < COUNT_OF(sides); index++)
        sample->branches = sample->branches * 3 + sides[index];
    return y;
}

struct function_match {
    const struct draft *draft, *source;
    struct function function;
    double tolerance;
    int samples_left;
};

static bool agrees_at(struct function_match *candidate, struct sample *sample) {
    double wanted = function_at(candidate->function, sample->x);
    double error = fabs(draft_at(candidate->draft, candidate->source, sample) - wanted);
    return candidate->samples_left-- > 0 &&
           error <= (sample->x == 0 ? 1e-7 : candidate->tolerance * fmax(fabs(wanted), 0.5));
}

// A step or a spike can hide between two samples, but only where some piece changes its branch.
// So each such place is closed in on from both sides.
static bool agrees_between(struct function_match *candidate, struct sample low,
                           struct sample high) {
    struct sample middle = {.x = (low.x + high.x) / 2};
    if (low.branches == high.branches || high.x - low.x < 1e-7 * fmax(fabs(middle.x), 1))
        return true;
    return agrees_at(candidate, &middle) && agrees_between(candidate, low, middle) &&
           agrees_between(candidate, middle, high);
}

// The tolerance is for the rounding of constants. GELU's two forms are further apart than either.
static bool computes(const struct draft *draft, const struct draft *source,
                     struct function function) {
    struct function_match candidate = {draft, source, function, importer->read_halves ? 1e-4 : 1e-5,
                                       4096};
    struct sample before = {0};
    for (int step = -80; step <= 80; step++) {
        double distance = abs(step) <= 56 ? abs(step) / 7.0 : exp2(abs(step) - 53);
        struct sample sample = {.x = copysign(distance, step)};
        if (!agrees_at(&candidate, &sample) ||
            (step > -80 && !agrees_between(&candidate, before, sample)))
            return false;
        before = sample;
    }
    return true;
}

static struct draft *recognise(struct draft *draft, struct draft *source, int *pieces) {
    static const struct function known[] = {
        {.kind = FUNCTION_SILU},         {.kind = FUNCTION_HARDSWISH},
        {.kind = FUNCTION_GELU},         {.kind = FUNCTION_TANH_GELU},
        {.kind = FUNCTION_MISH},         {.kind = FUNCTION_RELU6},
        {.kind = FUNCTION_SOFTPLUS},     {FUNCTION_HARDSIGMOID, 1.0 / 6, 0.5},
        {FUNCTION_HARDSIGMOID, 0.2, 0.5}};

    for (size_t index = 0; source != draft && index < COUNT_OF(known); index++)
        if (shape_size(source->shape) == shape_size(draft->shape) &&
            computes(draft, source, known[index]))
            return draft_function(source, known[index]);
    struct draft *found = NULL;
    for (int index = 0;
         is_piece(source) && !found && index < source->input_count && ++*pieces <= MOST_PIECES;
         index++)
        found = recognise(draft, source->inputs[index], pieces);
    return found;
}

struct draft *draft_simplified(struct draft *draft) {
    struct draft *found = recognise(draft, draft, &(int){0});
    return found ? found : draft;
}

const struct value *value_function(const struct value *value, struct function function) {
    if (function.kind == FUNCTION_SCALE && function.first == 1 && function.second == 0)
        return value;
    if (value->kind == VALUE_CONSTANT) {
        struct value *result = constant_copy(value, value->type);
        double *numbers = result->tensor->numbers;
        for (int64_t index = 0; index < view_count(&value->view); index++)
            numbers[index] = number_as(value->type, function_at(function, numbers[index]));
        return result;
    }
    value = value_whole(value);
    struct draft *input = value->draft;
    if (function.kind == FUNCTION_SCALE && input->form == FORM_FUNCTION &&
        input->function.kind == FUNCTION_SCALE) {
        function = (struct function){FUNCTION_SCALE, function.first * input->function.first,
                                     function_at(function, input->function.second)};
        input = input->inputs[0];
    }
    if (function.kind == FUNCTION_CLIP && function.first == 0 && function.second >= FLT_MAX)
        function.kind = FUNCTION_RELU;
    return value_moved(value, draft_simplified(draft_function(input, function)));
}

const struct value *value_scale(const struct value *value, double factor) {
    return value_function(value, (struct function){FUNCTION_SCALE, factor, 0});
}

// ---- Operators ----

static const struct value *plain(void) {
    struct function function = importer->row->function;
    enum function_kind kind = function.kind;
    if (kind == FUNCTION_LEAKY_RELU || kind == FUNCTION_ELU || kind == FUNCTION_HARDSIGMOID)
        function.first = given_float("alpha", function.first);
    if (kind == FUNCTION_HARDSIGMOID)
        function.second = given_float("beta", function.second);
    if (kind == FUNCTION_GELU && given_word("approximate", WORDS("none", "tanh")))
        function.kind = FUNCTION_TANH_GELU;
    return value_function(operand(0), function);
}

static const struct value *selu(void) {
    struct function elu = {FUNCTION_ELU, given_float("alpha", 1.6732632423543772), 0};
    return value_scale(value_function(operand(0), elu), given_float("gamma", 1.0507009873554805));
}

static const struct value *clip(void) {
    return value_function(operand(0),
                          (struct function){FUNCTION_CLIP, given_number("min", 1, -FLT_MAX),
                                            given_number("max", 2, FLT_MAX)});
}

const struct onnx_operator function_operators[] = {
    {"Relu", plain, .function.kind = FUNCTION_RELU},
    {"LeakyRelu", plain, .function = {FUNCTION_LEAKY_RELU, 0.01, 0}},
    {"Sigmoid", plain, .function.kind = FUNCTION_SIGMOID},
    {"HardSigmoid", plain, .function = {FUNCTION_HARDSIGMOID, 0.2, 0.5}},
    {"HardSwish", plain, .function.kind = FUNCTION_HARDSWISH},
    {"Gelu", plain, .function.kind = FUNCTION_GELU},
    {"Tanh", plain, .function.kind = FUNCTION_TANH},
    {"Mish", plain, .function.kind = FUNCTION_MISH},
    {"Softplus", plain, .function.kind = FUNCTION_SOFTPLUS},
    {"Elu", plain, .function = {FUNCTION_ELU, 1, 0}},
    {"Exp", plain, .function.kind = FUNCTION_EXP},
    {"Abs", plain, .function.kind = FUNCTION_ABS},
    {"Erf", plain, .function.kind = FUNCTION_ERF},
    {"Log", plain, .function.kind = FUNCTION_LOG},
    {"Floor", plain, .constants = ALL_INPUTS, .function.kind = FUNCTION_FLOOR},
    {"Ceil", plain, .constants = ALL_INPUTS, .function.kind = FUNCTION_CEIL},
    {"Not", plain, .constants = ALL_INPUTS, .function.kind = FUNCTION_NOT},
    {"Sqrt", plain, .function = {FUNCTION_POWER, 0.5, 0}},
    {"Reciprocal", plain, .function = {FUNCTION_POWER, -1, 0}},
    {"Neg", plain, .function = {FUNCTION_SCALE, -1, 0}},
    {"Selu", .translate = selu},
    {"Clip", clip, .constants = LATER_INPUTS},
    {0},
};
