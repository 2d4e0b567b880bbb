// Operators that are a function of one value. Exporters spell many activations out in pieces, each
// in its own way, so those are recognised by what they compute and not by their pattern.
#include <float.h>
#include <math.h>
#include <stdlib.h>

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

// The line of each function that has one, with what comes before each of its two numbers.
static const struct {
    const char *kind, *before_first, *before_second;
} lines[FUNCTION_COUNT] = {
    [FUNCTION_SCALE] = {"scale", "", " shift="},
    [FUNCTION_RELU] = {.kind = "relu"},
    [FUNCTION_RELU6] = {.kind = "relu6"},
    [FUNCTION_LEAKY_RELU] = {"leaky_relu", "slope=", NULL},
    [FUNCTION_CLIP] = {"clip", "min=", " max="},
    [FUNCTION_SIGMOID] = {.kind = "sigmoid"},
    [FUNCTION_HARDSIGMOID] = {"hardsigmoid", "slope=", " shift="},
    [FUNCTION_SILU] = {.kind = "silu"},
    [FUNCTION_HARDSWISH] = {.kind = "hardswish"},
    [FUNCTION_GELU] = {.kind = "gelu"},
    [FUNCTION_TANH_GELU] = {.kind = "gelu"},
    [FUNCTION_TANH] = {.kind = "tanh"},
    [FUNCTION_MISH] = {.kind = "mish"},
    [FUNCTION_SOFTPLUS] = {.kind = "softplus"},
    [FUNCTION_ELU] = {"elu", "alpha=", NULL},
    [FUNCTION_EXP] = {.kind = "exp"},
    [FUNCTION_ABS] = {.kind = "abs"},
    [FUNCTION_POWER] = {"power", "", NULL},
};

static const char *number_after(struct importer *importer, const char *key, double number) {
    if (key && isnan(number))
        refuse_node(importer, "its constant is not a number");
    return key ? TEXT(importer, "%s%s", key, text_of_float(number).text) : "";
}

static struct draft *draft_function(struct importer *importer, struct draft *input,
                                    struct function function) {
    struct draft *draft;
    if (lines[function.kind].kind) {
        draft = DRAFT(importer, input, lines[function.kind].kind, "%s%s%s",
                      number_after(importer, lines[function.kind].before_first, function.first),
                      number_after(importer, lines[function.kind].before_second, function.second),
                      function.kind == FUNCTION_TANH_GELU ? "form=tanh" : "");
    } else { // it may yet turn out to be a piece of an activation
        draft = draft_blank(importer, &input, 1);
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

// What the draft gives where `source` gives sample->x; NaN if it depends on anything else.
static double draft_at(const struct draft *draft, const struct draft *source,
                       struct sample *sample) {
    if (draft == source)
        return sample->x;
    if (++sample->pieces > MOST_PIECES ||
        (draft->form != FORM_FUNCTION && draft->form != FORM_SUM && draft->form != FORM_PRODUCT))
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

struct candidate {
    const struct draft *draft, *source;
    struct function function;
    double tolerance;
    int samples_left;
};

static bool agrees_at(struct candidate *candidate, struct sample *sample) {
    double wanted = function_at(candidate->function, sample->x);
    double error = fabs(draft_at(candidate->draft, candidate->source, sample) - wanted);
    return candidate->samples_left-- > 0 &&
           error <= (sample->x == 0 ? 1e-7 : candidate->tolerance * fmax(fabs(wanted), 0.5));
}

// A step or a spike can hide between two samples, but only where some piece changes its branch.
// So each such place is closed in on from both sides.
static bool agrees_between(struct candidate *candidate, struct sample low, struct sample high) {
    struct sample middle = {.x = (low.x + high.x) / 2};
    if (low.branches == high.branches || high.x - low.x < 1e-7 * fmax(fabs(middle.x), 1))
        return true;
    return agrees_at(candidate, &middle) && agrees_between(candidate, low, middle) &&
           agrees_between(candidate, middle, high);
}

// The tolerance is for the rounding of constants. GELU's two forms are further apart than either.
static bool computes(const struct importer *importer, const struct draft *draft,
                     const struct draft *source, struct function function) {
    struct candidate candidate = {draft, source, function, importer->read_halves ? 1e-4 : 1e-5,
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

static struct draft *recognise(struct importer *importer, struct draft *draft, struct draft *source,
                               int *pieces) {
    static const struct function known[] = {
        {.kind = FUNCTION_SILU},         {.kind = FUNCTION_HARDSWISH},
        {.kind = FUNCTION_GELU},         {.kind = FUNCTION_TANH_GELU},
        {.kind = FUNCTION_MISH},         {.kind = FUNCTION_RELU6},
        {.kind = FUNCTION_SOFTPLUS},     {FUNCTION_HARDSIGMOID, 1.0 / 6, 0.5},
        {FUNCTION_HARDSIGMOID, 0.2, 0.5}};
    bool is_piece =
        source->form == FORM_FUNCTION || source->form == FORM_SUM || source->form == FORM_PRODUCT;
    for (size_t index = 0; source != draft && index < COUNT_OF(known); index++)
        if (shape_size(source->shape) == shape_size(draft->shape) &&
            computes(importer, draft, source, known[index]))
            return draft_function(importer, source, known[index]);
    struct draft *found = NULL;
    for (int index = 0;
         is_piece && !found && index < source->input_count && ++*pieces <= MOST_PIECES; index++)
        found = recognise(importer, draft, source->inputs[index], pieces);
    return found;
}

struct draft *draft_simplified(struct importer *importer, struct draft *draft) {
    struct draft *found = recognise(importer, draft, draft, &(int){0});
    return found ? found : draft;
}

const struct value *value_function(struct importer *importer, const struct value *value,
                                   struct function function) {
    if (function.kind == FUNCTION_SCALE && function.first == 1 && function.second == 0)
        return value;
    if (value->kind == VALUE_CONSTANT) {
        double *numbers;
        struct value *result = constant_copy(importer, value, value->type, &numbers);
        for (int64_t index = view_count(&value->view) - 1; index >= 0; index--)
            numbers[index] = number_as(value->type, function_at(function, numbers[index]));
        return result;
    }
    value = value_whole(importer, value);
    struct draft *input = value->draft;
    if (function.kind == FUNCTION_SCALE && input->form == FORM_FUNCTION &&
        input->function.kind == FUNCTION_SCALE) {
        function = (struct function){FUNCTION_SCALE, function.first * input->function.first,
                                     function_at(function, input->function.second)};
        input = input->inputs[0];
    }
    if (function.kind == FUNCTION_CLIP && function.first == 0 && function.second >= FLT_MAX)
        function.kind = FUNCTION_RELU;
    return value_moved(importer, value,
                       draft_simplified(importer, draft_function(importer, input, function)));
}

const struct value *value_scale(struct importer *importer, const struct value *value,
                                double factor) {
    return value_function(importer, value, (struct function){FUNCTION_SCALE, factor, 0});
}

// ---- Operators ----

static const struct value *plain(struct importer *importer) {
    int kind = importer->variant;
    struct function function = {.kind = (enum function_kind)kind};
    if (kind == FUNCTION_LEAKY_RELU || kind == FUNCTION_ELU || kind == FUNCTION_HARDSIGMOID)
        function.first = given_float(importer, "alpha",
                                     kind == FUNCTION_ELU          ? 1
                                     : kind == FUNCTION_LEAKY_RELU ? 0.01
                                                                   : 0.2);
    if (kind == FUNCTION_HARDSIGMOID)
        function.second = given_float(importer, "beta", 0.5);
    if (kind == FUNCTION_GELU &&
        given_word(importer, "approximate", (const char *const[]){"none", "tanh", NULL}))
        function.kind = FUNCTION_TANH_GELU;
    return value_function(importer, operand(importer, 0), function);
}

static const struct value *power(struct importer *importer) {
    return value_function(importer, operand(importer, 0),
                          (struct function){FUNCTION_POWER, importer->variant / 2.0, 0});
}

static const struct value *negate(struct importer *importer) {
    return value_scale(importer, operand(importer, 0), -1);
}

static const struct value *selu(struct importer *importer) {
    struct function elu = {FUNCTION_ELU, given_float(importer, "alpha", 1.6732632423543772), 0};
    return value_scale(importer, value_function(importer, operand(importer, 0), elu),
                       given_float(importer, "gamma", 1.0507009873554805));
}

static const struct value *clip(struct importer *importer) {
    const struct value *least = optional_operand(importer, 1),
                       *most = optional_operand(importer, 2);
    return value_function(importer, operand(importer, 0),
                          (struct function){FUNCTION_CLIP,
                                            least ? constant_scalar(importer, least)
                                                  : given_float(importer, "min", -FLT_MAX),
                                            most ? constant_scalar(importer, most)
                                                 : given_float(importer, "max", FLT_MAX)});
}

const struct onnx_operator function_operators[] = {
    {"Relu", plain, .variant = FUNCTION_RELU},
    {"LeakyRelu", plain, .variant = FUNCTION_LEAKY_RELU},
    {"Sigmoid", plain, .variant = FUNCTION_SIGMOID},
    {"HardSigmoid", plain, .variant = FUNCTION_HARDSIGMOID},
    {"HardSwish", plain, .variant = FUNCTION_HARDSWISH},
    {"Gelu", plain, .variant = FUNCTION_GELU},
    {"Tanh", plain, .variant = FUNCTION_TANH},
    {"Mish", plain, .variant = FUNCTION_MISH},
    {"Softplus", plain, .variant = FUNCTION_SOFTPLUS},
    {"Elu", plain, .variant = FUNCTION_ELU},
    {"Exp", plain, .variant = FUNCTION_EXP},
    {"Abs", plain, .variant = FUNCTION_ABS},
    {"Erf", plain, .variant = FUNCTION_ERF},
    {"Log", plain, .variant = FUNCTION_LOG},
    {"Floor", plain, FUNCTION_FLOOR, .constants = ALL_INPUTS},
    {"Ceil", plain, FUNCTION_CEIL, .constants = ALL_INPUTS},
    {"Not", plain, FUNCTION_NOT, .constants = ALL_INPUTS},
    {"Sqrt", power, .variant = 1},
    {"Reciprocal", power, .variant = -2},
    {"Neg", .translate = negate},
    {"Selu", .translate = selu},
    {"Clip", clip, .constants = LATER_INPUTS},
    {0},
};
