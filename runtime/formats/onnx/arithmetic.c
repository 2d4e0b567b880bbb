// Operators of several values, which broadcast. What they become depends on which are constants.
#include <float.h>

#include "formats/onnx/importer.h"

// clang-format off
double number_combine(enum arithmetic how, double left, double right) {
    switch (how) {
    case ADD:       return left + right;
    case SUBTRACT:  return left - right;
    case MULTIPLY:  return left * right;
    case DIVIDE:    return left / right;
    case POWER:     return pow(left, right);
    case LEAST:     return fmin(left, right);
    case GREATEST:  return fmax(left, right);
    case MODULO:    return left - right * floor(left / right);
    case REMAINDER: return fmod(left, right);
    case EQUAL:     return left == right;
    case LESS:      return left < right;
    case GREATER:   return left > right;
    case AT_MOST:   return left <= right;
    case AT_LEAST:  return left >= right;
    case AND:       return left != 0 && right != 0;
    default:        return left != 0 || right != 0;
    }
}
// clang-format on

static const struct value *fold(enum arithmetic how, const struct value *left,
                                const struct value *right) {
    struct value *result =
        constant_copy(value_expand(left, &right->view), how >= EQUAL ? ONNX_BOOL : left->type);
    double *numbers = result->tensor->numbers,
           *rights = constant_numbers(value_expand(right, &left->view));
    for (int64_t index = 0; index < view_count(&result->view); index++)
        numbers[index] =
            number_as(result->type, number_combine(how, numbers[index], rights[index]));
    return result;
}

// ---- A layer's output and a constant ----

// Whether a bias after the layer can become its own.
static bool lacks_bias(const struct draft *draft, const struct value *bias) {
    if (importer->model.from_torch && bias->tensor->trained == draft->frozen)
        return false; // a layer learns or is frozen as a whole
    return (draft->form == FORM_LINEAR || (draft->form == FORM_AFFINE && !*draft->settings)) &&
           !draft->weights[1] && !draft->forks && !names_a_bare_parameter(bias) &&
           (draft->form == FORM_LINEAR ? !bias->fixed : !names_a_bare_parameter(draft->weights[0]));
}

// PyTorch names a parameter by its path, and its newer exporter a constant by how it was made.
static bool is_parameter(const struct value *constant) {
    if (constant->tensor->trained)
        return true;
    return is_named_by_user(constant) && (strchr(constant->weight_name, '.') ||
                                          (!importer->node->module && constant->tensor->rank > 0));
}

static struct draft *by_channel(struct draft *input, const struct value *constant,
                                enum arithmetic how) {
    struct draft *draft;
    int64_t count = view_count(&constant->view);
    if (how == ADD && count == input->shape.channels && lacks_bias(input, constant)) {
        const struct draft *norm = input->inputs[0];
        bool completes_norm =
            input->form == FORM_AFFINE && norm->form == FORM_NORM && !norm->weights[0];
        draft = draft_copy(completes_norm ? norm : input);
        draft->frozen = input->frozen;
        draft_take_weight(draft, 0, input->weights[0], view_count(&input->weights[0]->view));
    } else {
        draft = DRAFT(input, "affine%s%s", how == SUBTRACT || how == DIVIDE ? " inverse=yes" : "",
                      count < input->shape.channels ? " shared=yes" : "");
        draft->form = FORM_AFFINE;
        // Before the first layer that learns, it normalises the picture.
        draft->frozen = constant->fixed || !constant->weight_name ||
                        (is_named_by_user(constant) && !is_parameter(constant)) ||
                        !(input->learned || input->form == FORM_NORM);
    }
    draft_take_weight(draft, how <= SUBTRACT, constant, count);
    return draft;
}

static const struct value *with_constant(const struct value *value, const struct value *constant,
                                         enum arithmetic how) {
    bool adds = how == ADD, is_single = view_count(&constant->view) == 1;
    struct draft *draft = value->draft;
    value = value_expand(value, &constant->view);
    if (is_single && adds && draft->form == FORM_LINEAR && draft->shape.channels == 1 &&
        constant->view.rank > 0 && lacks_bias(draft, constant))
        return value_moved(value, by_channel(draft, constant, ADD));
    if (is_single && !is_parameter(constant)) {
        double number = constant_scalar(constant);
        return value_function(
            value, (struct function){FUNCTION_SCALE, adds ? 1 : number, adds ? number : 0});
    }
    constant = value_raise(constant, value->view.rank);
    struct axis_map layout = layout_along(value, long_axes(constant));
    return layout_place(by_channel(layout_arrange(value, layout), constant, how), &value->view,
                        layout);
}

// ---- Two layers' outputs ----

// `multiply` repeats a side of 1 by itself, but not part of a side.
static const struct value *fit_factor(const struct value *value, const struct strided_view *whole,
                                      struct axis_map layout) {
    struct strided_view wanted = value->view;
    for (int axis = 0; axis < whole->rank; axis++)
        for (int other = 0; other < whole->rank; other++)
            if (layout.of[other] == layout.of[axis] &&
                (value->view.shape[other] > 1 || layout.of[axis] == SIDE_BATCH))
                wanted.shape[axis] = whole->shape[axis];
    return value_expand(value, &wanted);
}

static const struct value *with_layer(const struct value *left, const struct value *right,
                                      bool adds) {
    struct strided_view whole = shape_broadcast(left->view, &right->view);
    const struct value *values[] = {value_raise(left, whole.rank), value_raise(right, whole.rank)};
    struct axis_map layout =
        layout_natural(values[view_count(&right->view) > view_count(&left->view)]);
    struct draft *inputs[2];
    for (int index = 0; index < 2; index++) {
        const struct value *value =
            adds ? value_expand(values[index], &whole) : fit_factor(values[index], &whole, layout);
        inputs[index] = layout_arrange(value, layout);
    }
    struct draft *draft = draft_line(inputs, 2, adds ? "add" : "multiply");
    draft->form = adds ? FORM_SUM : FORM_PRODUCT;
    return layout_place(draft_simplified(draft), &whole, layout);
}

static const struct value *add_or_multiply(enum arithmetic how, const struct value *left,
                                           const struct value *right) {
    if (view_count(&left->view) == 0 || view_count(&right->view) == 0)
        refuse_node("one of its inputs is empty");
    if (left->kind == VALUE_CONSTANT)
        return with_constant(right, left, how);
    return right->kind == VALUE_CONSTANT ? with_constant(left, right, how)
                                         : with_layer(left, right, how == ADD);
}

// ---- Noise, as PyTorch exports stochastic depth: x * (noise < kept) / kept ----

static const char only_drops[] = "noise is supported only for dropping whole images or channels";

static const struct value *drop(const struct value *value, const struct value *mask) {
    struct axis_map layout = layout_natural(value);
    enum side last = view_count(&mask->view) > importer->batch ? SIDE_CHANNELS : SIDE_BATCH;
    bool fits = mask->view.rank == value->view.rank && fabs(mask->kept * mask->gain - 1) < 1e-4;
    for (int axis = 0; fits && axis < value->view.rank; axis++)
        fits = mask->view.shape[axis] == (layout.of[axis] <= last ? value->view.shape[axis] : 1);
    if (!fits)
        refuse_node(only_drops);
    const char *line = TEXT("drop %s rate=%s", last == SIDE_CHANNELS ? "channels" : "images",
                            text_of_float(round((1 - mask->kept) * 1e7) / 1e7));
    return importer->model.no_dropout ? value : value_layer(value, layout, line);
}

static const struct value *with_noise(enum arithmetic how, const struct value *noise,
                                      const struct value *other) {
    if (how == MULTIPLY && other->kind == VALUE_COMPUTED)
        return drop(other, noise);
    struct value *mask = value_copy(noise);
    if (how == LESS && noise->kept == 0 && view_count(&other->view) > 0) {
        mask->kept = constant_numbers(other)[0];
        if (constant_is_all(other, mask->kept))
            return mask;
    } else if ((how == MULTIPLY || how == DIVIDE) && noise->kept > 0) {
        mask->gain = number_combine(how, noise->gain, constant_scalar(other));
        return mask;
    }
    refuse_node(only_drops);
}

// ---- Operators ----

const struct value *value_combine(enum arithmetic how, const struct value *left,
                                  const struct value *right) {
    if (left->kind == VALUE_CONSTANT && right->kind == VALUE_CONSTANT)
        return fold(how, left, right);
    const struct value *norm = how == DIVIDE ? spelled_layer_norm(left, right) : NULL;
    if (norm)
        return norm;
    // A stored tensor stays as it is, so that it comes out as it went in.
    if ((how == SUBTRACT || how == DIVIDE) && right->kind == VALUE_CONSTANT &&
        (view_count(&right->view) > 1 || is_parameter(right)))
        return with_constant(left, right, how);
    if (how == SUBTRACT)
        return add_or_multiply(ADD, left, value_scale(right, -1));
    if (how == DIVIDE)
        right = value_function(right, (struct function){FUNCTION_POWER, -1, 0});
    if (how <= DIVIDE)
        return add_or_multiply(how == ADD ? ADD : MULTIPLY, left, right);
    if (how == GREATER && right->kind == VALUE_CONSTANT && right->view.rank == 0)
        return value_function(left, (struct function){FUNCTION_ABOVE, constant_scalar(right), 0});
    if (how > GREATEST)
        refuse_node("it is supported on constants only");
    if (left->kind == VALUE_CONSTANT && how != POWER)
        return value_combine(how, right, left);
    double number = constant_scalar(right);
    struct function function = {how == POWER ? FUNCTION_POWER : FUNCTION_CLIP, number, FLT_MAX};
    if (how == LEAST)
        function = (struct function){FUNCTION_CLIP, -FLT_MAX, number};
    return value_function(value_expand(left, &right->view), function);
}

static const struct value *binary(void) {
    enum arithmetic how = (enum arithmetic)importer->row->variant;
    if (how == MODULO && given_integer("fmod", 0))
        how = REMAINDER;
    if (importer->node->input_count != 2)
        refuse_node("it takes two inputs");
    for (int index = 0; index < (how == MULTIPLY ? 2 : 1); index++)
        if (optional_operand(index) && optional_operand(index)->kind == VALUE_RANDOM)
            return with_noise(how, optional_operand(index), operand(1 - index));
    return value_combine(how, operand(0), operand(1));
}

static const struct value *variadic(void) {
    const struct value *result = operand(0);
    for (int index = 1; index < importer->node->input_count; index++)
        result = value_combine((enum arithmetic)importer->row->variant, result, operand(index));
    return result;
}

static const struct value *mean(void) {
    return value_scale(variadic(), 1.0 / importer->node->input_count);
}

static const struct value *where(void) {
    const struct value *holds = operand(0);
    if (holds->kind == VALUE_COMPUTED) { // as PyTorch exports softplus; a comparison is no layer
        const struct value *fails = value_function(holds, (struct function){FUNCTION_SCALE, -1, 1});
        const struct value *chosen = value_combine(MULTIPLY, holds, operand(1));
        const struct value *result =
            value_combine(ADD, chosen, value_combine(MULTIPLY, fails, operand(2)));
        if (result->draft->form != FORM_FUNCTION ||
            result->draft->function.kind != FUNCTION_SOFTPLUS)
            refuse_node("it is supported on constants only");
        return result;
    }
    struct strided_view whole =
        shape_broadcast(shape_broadcast(holds->view, &operand(1)->view), &operand(2)->view);
    struct value *result = constant_copy(value_expand(operand(1), &whole), operand(1)->type);
    const double *keeps = constant_numbers(value_expand(holds, &whole));
    const double *others = constant_numbers(value_expand(operand(2), &whole));
    for (int64_t index = 0; index < view_count(&whole); index++)
        if (keeps[index] == 0)
            result->tensor->numbers[index] = others[index];
    return result;
}

const struct onnx_operator arithmetic_operators[] = {
    {"Add", binary, .variant = ADD},
    {"Sub", binary, .variant = SUBTRACT},
    {"Mul", binary, .variant = MULTIPLY},
    {"Div", binary, .variant = DIVIDE},
    {"Pow", binary, POWER, .constants = LATER_INPUTS},
    {"Mod", binary, MODULO, .constants = ALL_INPUTS},
    {"Equal", binary, EQUAL, .constants = ALL_INPUTS},
    {"Less", binary, LESS, .constants = ALL_INPUTS},
    {"Greater", binary, GREATER, .constants = LATER_INPUTS},
    {"LessOrEqual", binary, AT_MOST, .constants = ALL_INPUTS},
    {"GreaterOrEqual", binary, AT_LEAST, .constants = ALL_INPUTS},
    {"And", binary, AND, .constants = ALL_INPUTS},
    {"Or", binary, OR, .constants = ALL_INPUTS},
    {"Where", .translate = where},
    {"Sum", variadic, .variant = ADD},
    {"Min", variadic, .variant = LEAST},
    {"Max", variadic, .variant = GREATEST},
    {"Mean", mean, .variant = ADD},
    {0},
};
