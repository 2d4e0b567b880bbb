// Operators of several values, which broadcast. What they become depends on which are constants.
#include <float.h>
#include <math.h>
#include <string.h>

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

// The shape that both broadcast to. Only the shape of the result is meaningful.
static struct view broadcast(struct importer *importer, struct view view,
                             const struct value *other) {
    view.rank = shape_broadcast(importer, view.rank, view.shape, &other->view);
    return view;
}

static const struct value *expanded(struct importer *importer, const struct value *value,
                                    const struct view *to) {
    return value_expand(importer, value, to->rank, to->shape);
}

static const struct value *fold(struct importer *importer, enum arithmetic how,
                                const struct value *left, const struct value *right) {
    struct view whole = broadcast(importer, left->view, right);
    const double *rights = constant_numbers(importer, expanded(importer, right, &whole));
    double *numbers;
    struct value *result = constant_copy(importer, expanded(importer, left, &whole),
                                         how >= EQUAL ? ONNX_BOOL : left->type, &numbers);
    for (int64_t index = view_count(&whole) - 1; index >= 0; index--)
        numbers[index] =
            number_as(result->type, number_combine(how, numbers[index], rights[index]));
    return result;
}

// ---- A layer's output and a constant ----

// Whether a bias after the layer can become its own.
static bool lacks_bias(const struct importer *importer, const struct draft *draft,
                       const struct value *bias) {
    if (importer->file.from_torch && bias->tensor->trained == draft->frozen)
        return false; // a layer learns or is frozen as a whole
    return (draft->form == FORM_LINEAR || (draft->form == FORM_AFFINE && !*draft->settings)) &&
           !draft->weights[1] && !draft->forks && !names_a_bare_parameter(importer, bias) &&
           (draft->form == FORM_LINEAR ? !bias->fixed
                                       : !names_a_bare_parameter(importer, draft->weights[0]));
}

// PyTorch names a parameter by its path, and its newer exporter a constant by how it was made.
static bool is_parameter(const struct importer *importer, const struct value *constant) {
    if (constant->tensor->trained)
        return true;
    return is_named_by_user(importer, constant) &&
           (strchr(constant->weight_name, '.') ||
            (!importer->node->module && constant->tensor->rank > 0));
}

static struct draft *by_channel(struct importer *importer, struct draft *input,
                                const struct value *constant, enum arithmetic how) {
    struct draft *draft;
    int64_t count = view_count(&constant->view);
    if (how == ADD && count == input->shape.channels && lacks_bias(importer, input, constant)) {
        const struct draft *norm = input->inputs[0];
        bool completes_norm =
            input->form == FORM_AFFINE && norm->form == FORM_NORM && !norm->weights[0];
        draft = draft_copy(importer, completes_norm ? norm : input);
        draft->frozen = input->frozen;
        draft_take_weight(importer, draft, 0, input->weights[0],
                          view_count(&input->weights[0]->view));
    } else {
        draft = DRAFT(importer, input, "affine", "%s%s",
                      how == SUBTRACT || how == DIVIDE ? "inverse=yes" : "",
                      count < input->shape.channels ? " shared=yes" : "");
        draft->form = FORM_AFFINE;
        // Before the first layer that learns, it normalises the picture.
        draft->frozen =
            constant->fixed || !constant->weight_name ||
            (is_named_by_user(importer, constant) && !is_parameter(importer, constant)) ||
            !(input->learned || input->form == FORM_NORM);
    }
    draft_take_weight(importer, draft, how <= SUBTRACT, constant, count);
    return draft;
}

static const struct value *with_constant(struct importer *importer, const struct value *value,
                                         const struct value *constant, enum arithmetic how) {
    bool adds = how == ADD;
    struct view whole = broadcast(importer, value->view, constant);
    const struct draft *draft = value->draft;
    if (view_count(&constant->view) == 1 && adds && draft->form == FORM_LINEAR &&
        draft->shape.channels == 1 && constant->view.rank > 0 &&
        lacks_bias(importer, draft, constant))
        return value_moved(importer, expanded(importer, value, &whole),
                           by_channel(importer, value->draft, constant, ADD));
    value = expanded(importer, value, &whole);
    if (view_count(&constant->view) == 1 && !is_parameter(importer, constant)) {
        double number = constant_scalar(importer, constant);
        return value_function(
            importer, value,
            (struct function){FUNCTION_SCALE, adds ? 1 : number, adds ? number : 0});
    }
    constant = value_raise(importer, constant, whole.rank);
    unsigned axes = 0;
    for (int axis = 0; axis < whole.rank; axis++)
        axes |= (unsigned)(constant->view.shape[axis] > 1) << axis;
    struct layout layout =
        axes ? layout_along(importer, value, axes) : layout_natural(importer, value);
    return layout_place(
        importer, by_channel(importer, layout_arrange(importer, value, layout), constant, how),
        whole.rank, whole.shape, layout);
}

// ---- Two layers' outputs ----

// `multiply` repeats a side of 1 by itself, but not part of a side.
static const struct value *fit_factor(struct importer *importer, const struct value *value,
                                      const struct view *whole, struct layout layout) {
    struct view wanted = value->view;
    for (int axis = 0; axis < whole->rank; axis++)
        for (int other = 0; other < whole->rank; other++)
            if (layout.of[other] == layout.of[axis] &&
                (value->view.shape[other] > 1 || layout.of[axis] == SIDE_BATCH))
                wanted.shape[axis] = whole->shape[axis];
    return expanded(importer, value, &wanted);
}

static const struct value *with_layer(struct importer *importer, const struct value *left,
                                      const struct value *right, bool adds) {
    struct view whole = broadcast(importer, left->view, right);
    const struct value *values[] = {value_raise(importer, left, whole.rank),
                                    value_raise(importer, right, whole.rank)};
    const struct value *larger = values[view_count(&right->view) > view_count(&left->view)];
    struct layout layout = layout_natural(importer, larger);
    struct draft *inputs[2];
    for (int index = 0; index < 2; index++)
        inputs[index] = layout_arrange(importer,
                                       adds ? expanded(importer, values[index], &whole)
                                            : fit_factor(importer, values[index], &whole, layout),
                                       layout);
    struct draft *draft = draft_line(importer, inputs, 2, adds ? "add" : "multiply", "");
    draft->form = adds ? FORM_SUM : FORM_PRODUCT;
    return layout_place(importer, draft_simplified(importer, draft), whole.rank, whole.shape,
                        layout);
}

static const struct value *add_or_multiply(struct importer *importer, enum arithmetic how,
                                           const struct value *left, const struct value *right) {
    if (view_count(&left->view) == 0 || view_count(&right->view) == 0)
        refuse_node(importer, "one of its inputs is empty");
    if (left->kind == VALUE_CONSTANT)
        return with_constant(importer, right, left, how);
    return right->kind == VALUE_CONSTANT ? with_constant(importer, left, right, how)
                                         : with_layer(importer, left, right, how == ADD);
}

// ---- Noise, as PyTorch exports stochastic depth: x * (noise < kept) / kept ----

static const struct value *drop(struct importer *importer, const struct value *value,
                                const struct value *mask) {
    const struct view *view = &value->view;
    int64_t draws = view_count(&mask->view);
    struct layout layout = layout_natural(importer, value);
    struct draft *input = layout_arrange(importer, value, layout);
    bool by_channel = draws > importer->batch;
    bool fits = mask->view.rank == view->rank && fabs(mask->kept * mask->gain - 1) < 1e-4;
    for (int axis = 0; fits && axis < view->rank; axis++)
        fits =
            mask->view.shape[axis] ==
            (layout.of[axis] <= (by_channel ? SIDE_CHANNELS : SIDE_BATCH) ? view->shape[axis] : 1);
    if (!fits)
        refuse_node(importer, "noise is supported only for dropping whole images or channels");
    if (importer->file.no_dropout)
        return value;
    return layout_place(importer,
                        DRAFT(importer, input, "drop", "%s rate=%s",
                              by_channel ? "channels" : "images",
                              text_of_float(round((1 - mask->kept) * 1e7) / 1e7).text),
                        view->rank, view->shape, layout);
}

static const struct value *with_noise(struct importer *importer, enum arithmetic how,
                                      const struct value *noise, const struct value *other) {
    if (how == MULTIPLY && other->kind == VALUE_COMPUTED)
        return drop(importer, other, noise);
    struct value *mask = value_copy(importer, noise);
    if (how == LESS && noise->kept == 0 && view_count(&other->view) > 0) {
        mask->kept = constant_numbers(importer, other)[0];
        if (constant_is_all(importer, other, mask->kept))
            return mask;
    } else if ((how == MULTIPLY || how == DIVIDE) && noise->kept > 0) {
        mask->gain = number_combine(how, noise->gain, constant_scalar(importer, other));
        return mask;
    }
    refuse_node(importer, "noise is supported only for dropping whole images or channels");
}

// ---- Operators ----

const struct value *value_combine(struct importer *importer, enum arithmetic how,
                                  const struct value *left, const struct value *right) {
    if (left->kind == VALUE_CONSTANT && right->kind == VALUE_CONSTANT)
        return fold(importer, how, left, right);
    const struct value *norm = how == DIVIDE ? spelled_layer_norm(importer, left, right) : NULL;
    if (norm)
        return norm;
    // A stored tensor stays as it is, so that it comes out as it went in.
    if ((how == SUBTRACT || how == DIVIDE) && right->kind == VALUE_CONSTANT &&
        (view_count(&right->view) > 1 || is_parameter(importer, right)))
        return with_constant(importer, left, right, how);
    if (how == SUBTRACT)
        return add_or_multiply(importer, ADD, left, value_scale(importer, right, -1));
    if (how == DIVIDE)
        right = value_function(importer, right, (struct function){FUNCTION_POWER, -1, 0});
    if (how <= DIVIDE)
        return add_or_multiply(importer, how == ADD ? ADD : MULTIPLY, left, right);
    if (how == GREATER && right->kind == VALUE_CONSTANT && right->view.rank == 0)
        return value_function(
            importer, left, (struct function){FUNCTION_ABOVE, constant_scalar(importer, right), 0});
    if (how > GREATEST)
        refuse_node(importer, "it is supported on constants only");
    if (left->kind == VALUE_CONSTANT && how != POWER)
        return value_combine(importer, how, right, left);
    double number = constant_scalar(importer, right);
    struct view whole = broadcast(importer, left->view, right);
    return value_function(importer, expanded(importer, left, &whole),
                          how == POWER   ? (struct function){FUNCTION_POWER, number, 0}
                          : how == LEAST ? (struct function){FUNCTION_CLIP, -FLT_MAX, number}
                                         : (struct function){FUNCTION_CLIP, number, FLT_MAX});
}

static bool is_noise(struct importer *importer, int index) {
    const struct value *value = optional_operand(importer, index);
    return value && value->kind == VALUE_RANDOM;
}

static const struct value *binary(struct importer *importer) {
    enum arithmetic how = importer->variant;
    if (how == MODULO && given_integer(importer, "fmod", 0))
        how = REMAINDER;
    if (importer->node->input_count != 2)
        refuse_node(importer, "it takes two inputs");
    for (int index = 0; index < (how == MULTIPLY ? 2 : 1); index++)
        if (is_noise(importer, index))
            return with_noise(importer, how, optional_operand(importer, index),
                              operand(importer, 1 - index));
    return value_combine(importer, how, operand(importer, 0), operand(importer, 1));
}

static const struct value *variadic(struct importer *importer) {
    const struct value *result = operand(importer, 0);
    for (int index = 1; index < importer->node->input_count; index++)
        result = value_combine(importer, importer->variant, result, operand(importer, index));
    return result;
}

static const struct value *mean(struct importer *importer) {
    return value_scale(importer, variadic(importer), 1.0 / importer->node->input_count);
}

static const struct value *where(struct importer *importer) {
    const struct value *holds = operand(importer, 0);
    if (holds->kind == VALUE_COMPUTED) { // as PyTorch exports softplus; a comparison is no layer
        const struct value *fails =
            value_function(importer, holds, (struct function){FUNCTION_SCALE, -1, 1});
        const struct value *chosen = value_combine(importer, MULTIPLY, holds, operand(importer, 1));
        const struct value *result = value_combine(
            importer, ADD, chosen, value_combine(importer, MULTIPLY, fails, operand(importer, 2)));
        if (result->draft->form != FORM_FUNCTION ||
            result->draft->function.kind != FUNCTION_SOFTPLUS)
            refuse_node(importer, "it is supported on constants only");
        return result;
    }
    struct view whole =
        broadcast(importer, broadcast(importer, operand(importer, 0)->view, operand(importer, 1)),
                  operand(importer, 2));
    const double *from[3];
    for (int index = 0; index < 3; index++)
        from[index] =
            constant_numbers(importer, expanded(importer, operand(importer, index), &whole));
    double *numbers;
    struct value *result =
        constant_new(importer, operand(importer, 1)->type, whole.rank, whole.shape, &numbers);
    for (int64_t index = view_count(&whole) - 1; index >= 0; index--)
        numbers[index] = from[from[0][index] != 0 ? 1 : 2][index];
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
