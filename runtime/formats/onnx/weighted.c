// Matrix products, batch norm, PReLU and dropout.
#include <inttypes.h>
#include <math.h>

#include "formats/onnx/importer.h"

static const struct value *transposed(struct importer *importer, const struct value *matrix) {
    if (matrix->view.rank != 2)
        refuse_node(importer, "it needs a matrix where it has %d axes", matrix->view.rank);
    return value_transpose(importer, matrix, (int[]){1, 0});
}

// `weight` is [outputs, inputs]. A picture that was flattened channels last stays where it is.
// PyTorch's weights then keep their order, so that they can go back; others' are reordered.
static const struct value *linear(struct importer *importer, const struct value *value,
                                  const struct value *weight) {
    struct view shape = value->view;
    int last = axis_from(importer, -1, shape.rank);
    int64_t units = weight->view.shape[0], depth = shape.shape[last];
    if (weight->view.shape[1] != depth)
        refuse_node(importer, "its weights take %" PRId64 " values, but its input has %" PRId64,
                    weight->view.shape[1], depth);
    struct layout layout = layout_along(importer, value, 1U << last);
    bool flat = value->kind == VALUE_COMPUTED && view_count(&shape) == importer->batch * depth;
    struct draft *input = value->draft;
    const char *order = "";
    if (!flat ||
        !(value_is_in_order(importer, value, false) || value_is_in_order(importer, value, true))) {
        input = layout_arrange(importer, value, layout);
    } else if (!value_is_in_order(importer, value, false) && has_pytorch_names(importer)) {
        order = " order=hwc";
    } else if (!value_is_in_order(importer, value, false)) {
        weight =
            value_reshape(importer, weight, 3,
                          (int64_t[]){units, depth / input->shape.channels, input->shape.channels});
        weight = value_transpose(importer, weight, (int[]){0, 2, 1});
    }
    struct draft *draft =
        DRAFT(importer, input, flat ? "dense" : "pointwise", "%" PRId64 "%s", units, order);
    draft->form = FORM_LINEAR;
    draft_take_weight(importer, draft, 0, weight, view_count(&weight->view));
    shape.shape[last] = units;
    return layout_place(importer, draft, shape.rank, shape.shape, layout);
}

static const struct value *matrix_product(struct importer *importer) {
    return linear(importer, operand(importer, 0), transposed(importer, operand(importer, 1)));
}

// When it folds a batch norm, PyTorch 2.10's newer exporter names the new bias after the layer's
// input. Several layers that read one input then all get the last one's bias.
void refuse_lost_bias(struct importer *importer) {
    const struct onnx_node *node = importer->node;
    if (node->input_count == 3 && symbol_of(importer, node->inputs[2])->readers > 1 &&
        strcmp(node->inputs[2], TEXT(importer, "%s_bias", node->inputs[0])) == 0)
        refuse_node(importer,
                    "its bias '%.60s' is another layer's too, because PyTorch's newer exporter "
                    "lost one; export the model with dynamo=False or optimize=False",
                    node->inputs[2]);
}

static const struct value *general_product(struct importer *importer) {
    const struct value *value = operand(importer, 0),
                       *weight = transposed(importer, operand(importer, 1));
    refuse_lost_bias(importer);
    value = given_integer(importer, "transA", 0) ? transposed(importer, value) : value;
    value = linear(importer, value,
                   given_integer(importer, "transB", 0) ? operand(importer, 1) : weight);
    value = value_scale(importer, value, given_float(importer, "alpha", 1));
    double beta = given_float(importer, "beta", 1);
    return optional_operand(importer, 2)
               ? value_combine(importer, ADD, value,
                               value_scale(importer, operand(importer, 2), beta))
               : value;
}

static bool is_trained(struct importer *importer, int input) {
    const struct value *weight = operand(importer, input);
    if (weight->kind != VALUE_CONSTANT)
        refuse_node(importer, "its weights must be constant floats");
    if (importer->file.from_torch)
        return weight->tensor->trained;
    // PyTorch stands unnamed constants in for the weights of a batch norm that has none.
    return is_named_by_user(importer, operand(importer, 3)) ? is_named_by_user(importer, weight)
                                                            : !weight->fixed;
}

static const struct value *filled(struct importer *importer, int64_t count, double number) {
    return value_expand(importer, constant_number(importer, ONNX_F32, number), 1, &count);
}

// Whichever mode it was exported in, it uses the batch's statistics in training alone.
static const struct value *batch_norm(struct importer *importer) {
    const struct value *value = operand(importer, 0), *weights[4];
    int rank = value->view.rank;
    struct layout layout = layout_along(importer, value, 1U << axis_from(importer, 1, rank));
    given_integer(importer, "training_mode", 0);
    if (given_integer(importer, "spatial", 1) != 1)
        refuse_node(importer, "spatial=0 is not supported");
    for (int index = 0; index < 4; index++)
        weights[index] = operand(importer, index + 1);
    const int64_t by_channel[MOST_RANK] = {1, value->view.shape[1], 1, 1, 1, 1, 1, 1};
    bool scale_learns = is_trained(importer, 1) || is_trained(importer, 2);
    bool statistics_move = is_trained(importer, 3);
    // A module in eval() whose weights learn is a frozen norm, and then a scale and a shift.
    bool is_split = importer->file.from_torch && scale_learns && !statistics_move;
    for (int index = 0; is_split && index < 2; index++)
        weights[index] = filled(importer, by_channel[1], index == 0);
    const char *affine = "";
    if (statistics_move && !scale_learns)
        affine = !is_named_by_user(importer, weights[0]) &&
                         constant_is_all(importer, weights[0], 1) &&
                         constant_is_all(importer, weights[1], 0)
                     ? "affine=no"
                     : "affine=fixed";
    double momentum = round((1 - given_float(importer, "momentum", 0.9)) * 1e6) / 1e6;
    struct draft *draft = DRAFT(
        importer, layout_arrange(importer, value, layout), "batchnorm", "eps=%s momentum=%s %s",
        text_of_float(fmax(given_float(importer, "epsilon", 1e-5), 1e-30)).text,
        text_of_float(momentum).text, affine);
    for (int index = 0; index < 4; index++)
        draft_take_weight(importer, draft, index, weights[index], draft->shape.channels);
    draft->frozen &= !*affine;
    value = layout_place(importer, draft, rank, value->view.shape, layout);
    for (int input = 1; is_split && input <= 2; input++)
        value = value_combine(importer, input == 1 ? MULTIPLY : ADD, value,
                              value_reshape(importer, operand(importer, input), rank, by_channel));
    return value;
}

static const struct value *prelu(struct importer *importer) {
    const struct value *value = operand(importer, 0),
                       *slope = value_raise(importer, operand(importer, 1), value->view.rank);
    unsigned axes = 0;
    for (int axis = 0; axis < slope->view.rank; axis++) {
        if (axis >= value->view.rank ||
            (slope->view.shape[axis] != 1 && slope->view.shape[axis] != value->view.shape[axis]))
            refuse_node(importer, "its slopes do not fit its input");
        axes |= (unsigned)(slope->view.shape[axis] > 1) << axis;
    }
    struct layout layout =
        axes ? layout_along(importer, value, axes) : layout_natural(importer, value);
    struct draft *draft =
        DRAFT(importer, layout_arrange(importer, value, layout), "prelu", "shared=%d", !axes);
    draft_take_weight(importer, draft, 0, slope, view_count(&slope->view));
    return layout_place(importer, draft, value->view.rank, value->view.shape, layout);
}

static const struct value *dropout(struct importer *importer) {
    const struct value *value = operand(importer, 0), *ratio = optional_operand(importer, 1),
                       *trains = optional_operand(importer, 2);
    double rate = ratio ? constant_scalar(importer, ratio) : given_float(importer, "ratio", 0.5);
    if (!trains || constant_scalar(importer, trains) == 0)
        given_integer(importer, "seed", 0); // in training it would ask for draws that are not ours
    if (rate == 0 || value->kind == VALUE_CONSTANT || importer->file.no_dropout)
        return value;
    value = value_whole(importer, value);
    return value_moved(
        importer, value,
        DRAFT(importer, value->draft, "dropout", "rate=%s", text_of_float(rate).text));
}

const struct onnx_operator weighted_operators[] = {
    {"MatMul", matrix_product, .constants = LATER_INPUTS},
    {"Gemm", general_product, .constants = LATER_INPUTS},
    {"BatchNormalization", batch_norm, .constants = LATER_INPUTS},
    {"PRelu", prelu, .constants = LATER_INPUTS},
    {"Dropout", dropout, .constants = LATER_INPUTS},
    {0},
};
