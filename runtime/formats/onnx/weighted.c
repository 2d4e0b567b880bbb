// Matrix products, batch norm, PReLU and dropout.
#include "formats/onnx/importer.h"

static const struct value *transposed(const struct value *matrix) {
    if (matrix->view.rank != 2)
        refuse_node("it needs a matrix where it has %d axes", matrix->view.rank);
    return value_transpose(matrix, (int[]){1, 0});
}

// `weight` is [outputs, inputs]. A picture that was flattened channels last stays where it is.
// PyTorch's weights then keep their order, so that they can go back; others' are reordered.
static const struct value *linear(const struct value *value, const struct value *weight) {
    struct strided_view shape = value->view;
    int last = axis_from(-1, shape.rank);
    int64_t units = weight->view.shape[0], depth = shape.shape[last];
    if (weight->view.shape[1] != depth)
        refuse_node("its weights take %" PRId64 " values, but its input has %" PRId64,
                    weight->view.shape[1], depth);
    struct axis_map layout = layout_along(value, 1U << last);
    bool flat = value->kind == VALUE_COMPUTED && view_count(&shape) == importer->batch * depth;
    struct draft *input = value->draft;
    const char *order = "";
    bool is_first = flat && value_is_in_order(value, false),
         is_last = flat && !is_first && value_is_in_order(value, true);
    if (!is_first && !is_last) {
        input = layout_arrange(value, layout);
    } else if (is_last && has_pytorch_names()) {
        order = " order=hwc";
    } else if (is_last) {
        const int64_t apart[] = {units, depth / input->shape.channels, input->shape.channels};
        weight = value_transpose(value_reshape(weight, 3, apart), (int[]){0, 2, 1});
    }
    struct draft *draft =
        DRAFT(input, "%s %" PRId64 "%s", flat ? "dense" : "pointwise", units, order);
    draft->form = FORM_LINEAR;
    draft_take_weight(draft, 0, weight, view_count(&weight->view));
    shape.shape[last] = units;
    return layout_place(draft, &shape, layout);
}

static const struct value *matrix_product(void) {
    return linear(operand(0), transposed(operand(1)));
}

// When it folds a batch norm, PyTorch 2.10's newer exporter names the new bias after the layer's
// input. Several layers that read one input then all get the last one's bias.
void refuse_lost_bias(void) {
    const struct onnx_node *node = importer->node;
    if (node->input_count == 3 && symbol_of(node->inputs[2])->readers > 1 &&
        strcmp(node->inputs[2], TEXT("%s_bias", node->inputs[0])) == 0)
        refuse_node("its bias '%.60s' is another layer's too, because PyTorch's newer exporter "
                    "lost one; export the model with dynamo=False or optimize=False",
                    node->inputs[2]);
}

static const struct value *general_product(void) {
    const struct value *value = operand(0), *weight = transposed(operand(1));
    refuse_lost_bias();
    value = given_integer("transA", 0) ? transposed(value) : value;
    value = linear(value, given_integer("transB", 0) ? operand(1) : weight);
    value = value_scale(value, given_float("alpha", 1));
    double beta = given_float("beta", 1);
    return optional_operand(2) ? value_combine(ADD, value, value_scale(operand(2), beta)) : value;
}

static bool is_trained(int input) {
    const struct value *weight = operand(input);
    if (weight->kind != VALUE_CONSTANT)
        refuse_node("its weights must be constant floats");
    if (importer->model.from_torch)
        return weight->tensor->trained;
    // PyTorch stands unnamed constants in for the weights of a batch norm that has none.
    return is_named_by_user(operand(3)) ? is_named_by_user(weight) : !weight->fixed;
}

// Whichever mode it was exported in, it uses the batch's statistics in training alone.
static const struct value *batch_norm(void) {
    const struct value *value = operand(0),
                       *weights[] = {operand(1), operand(2), operand(3), operand(4)};
    struct axis_map layout = layout_along(value, 1U << axis_from(1, value->view.rank));
    given_integer("training_mode", 0);
    if (given_integer("spatial", 1) != 1)
        refuse_node("spatial=0 is not supported");
    bool scale_learns = is_trained(1) || is_trained(2), statistics_move = is_trained(3);
    // A module in eval() whose weights learn is a frozen norm, and then a scale and a shift.
    bool is_split = importer->model.from_torch && scale_learns && !statistics_move;
    for (int index = 0; is_split && index < 2; index++)
        weights[index] = value_expand(constant_number(ONNX_F32, index == 0), &weights[2]->view);
    const char *affine = "";
    if (statistics_move && !scale_learns) {
        bool is_plain = !is_named_by_user(weights[0]) && constant_is_all(weights[0], 1) &&
                        constant_is_all(weights[1], 0);
        affine = is_plain ? "affine=no" : "affine=fixed";
    }
    const char *epsilon = text_of_float(fmax(given_float("epsilon", 1e-5), 1e-30));
    const char *momentum = text_of_float(round((1 - given_float("momentum", 0.9)) * 1e6) / 1e6);
    value = value_layer(value, layout,
                        TEXT("batchnorm eps=%s momentum=%s %s", epsilon, momentum, affine));
    for (int index = 0; index < 4; index++)
        draft_take_weight(value->draft, index, weights[index], value->draft->shape.channels);
    value->draft->frozen &= !*affine;
    return is_split ? scale_and_shift(value) : value;
}

static const struct value *prelu(void) {
    const struct value *value = operand(0), *slope = value_raise(operand(1), value->view.rank);
    struct strided_view whole = shape_broadcast(value->view, &slope->view);
    if (whole.rank > value->view.rank || view_count(&whole) != view_count(&value->view))
        refuse_node("its slopes do not fit its input");
    unsigned axes = long_axes(slope);
    value = value_layer(value, layout_along(value, axes), axes ? "prelu" : "prelu shared=yes");
    draft_take_weight(value->draft, 0, slope, view_count(&slope->view));
    return value;
}

static const struct value *dropout(void) {
    const struct value *value = operand(0);
    double rate = given_number("ratio", 1, 0.5);
    if (given_number("training_mode", 2, 0) == 0)
        given_integer("seed", 0); // in training it would ask for draws that are not ours
    if (rate == 0 || value->kind == VALUE_CONSTANT || importer->model.no_dropout)
        return value;
    value = value_whole(value);
    return value_moved(value, DRAFT(value->draft, "dropout rate=%s", text_of_float(rate)));
}

const struct onnx_operator weighted_operators[] = {
    {"MatMul", matrix_product, .constants = LATER_INPUTS},
    {"Gemm", general_product, .constants = LATER_INPUTS},
    {"BatchNormalization", batch_norm, .constants = LATER_INPUTS},
    {"PRelu", prelu, .constants = LATER_INPUTS},
    {"Dropout", dropout, .constants = LATER_INPUTS},
    {0},
};
