// Operators that work along axes: reductions, softmax, and the norms that have no running
// statistics.
#include "formats/onnx/importer.h"

// A reduction is the arithmetic that it repeats, or one of these.
enum { MEAN = -1, LENGTH = -2 };

static unsigned axes_between(int first, int rank) {
    return (1U << rank) - (1U << first);
}

static const struct value *reduce_constant(const struct value *value, int how,
                                           const struct strided_view *kept) {
    double *from = constant_numbers(value);
    int64_t count = view_count(&value->view);
    if (view_count(kept) != 1 || count == 0 || how == MEAN || how == LENGTH)
        refuse_node("of constants it is supported on shapes only");
    struct value *result = constant_new(value->type, kept->rank, kept->shape);
    for (int64_t index = 1; index < count; index++)
        from[0] = number_combine((enum arithmetic)how, from[0], from[index]);
    result->tensor->numbers[0] = from[0];
    return result;
}

// A mean or a maximum over rows and columns is a pool. Any other axes are first made the channels.
static struct value *pool(const struct value *value, unsigned axes, bool greatest,
                          const struct strided_view *kept) {
    struct axis_map layout = layout_natural(value);
    unsigned taken = 0, left = 0, picture = 1 << SIDE_ROWS | 1 << SIDE_COLUMNS;
    for (int axis = 0; axis < kept->rank; axis++)
        if (value->view.shape[axis] > 1 || layout.of[axis] == SIDE_BATCH)
            *(axes >> axis & 1 ? &taken : &left) |= 1U << layout.of[axis];
    const char *kind = greatest ? "maxpool" : "avgpool";
    bool by_channel = taken & ~picture || taken & left;
    layout = by_channel ? layout_along(value, axes) : layout;
    struct draft *draft, *input = layout_arrange(value, layout);
    if (by_channel)
        draft = DRAFT(input, "channel_pool %s", greatest ? "max" : "mean");
    else if (!(left & picture))
        draft = DRAFT(input, "%s global", kind);
    else
        draft =
            DRAFT(input, "%s size=" PAIR, kind, taken >> SIDE_ROWS & 1 ? input->shape.height : 1,
                  taken >> SIDE_COLUMNS & 1 ? input->shape.width : 1);
    draft->sized = !by_channel && left & picture;
    return layout_place(draft, kept, layout);
}

static const struct value *value_reduce(const struct value *value, int how, unsigned axes) {
    struct strided_view kept = value->view;
    for (int axis = 0; axis < kept.rank; axis++)
        kept.shape[axis] = axes >> axis & 1 ? 1 : kept.shape[axis];
    if (value->kind == VALUE_CONSTANT)
        return reduce_constant(value, how, &kept);
    if (how == LEAST)
        return value_scale(value_reduce(value_scale(value, -1), GREATEST, axes), -1);
    if (how == LENGTH) {
        value = value_function(value, (struct function){FUNCTION_POWER, 2, 0});
        return value_function(value_reduce(value, ADD, axes),
                              (struct function){FUNCTION_POWER, 0.5, 0});
    }
    struct value *pooled = pool(value, axes, how == GREATEST, &kept);
    pooled->averaged = how == MEAN ? axes : 0;
    if (how != ADD)
        return pooled;
    pooled->draft->sized |= strcmp(pooled->draft->kind, "avgpool") == 0; // the factor counts pixels
    return value_scale(pooled, (double)view_count(&value->view) / (double)view_count(&kept));
}

static const struct value *reduce(void) {
    int how = importer->row->variant;
    const struct value *value = operand(0);
    struct integers listed = given_integers("axes", 1);
    bool keeps = given_integer("keepdims", 1);
    if (given_integer("noop_with_empty_axes", 0) && listed.count == 0 && how != LENGTH)
        return value;
    unsigned axes =
        listed.count > 0 ? axes_from(&listed, value->view.rank) : axes_between(0, value->view.rank);
    value = value_reduce(value, how, axes);
    return keeps ? value : value_squeeze(value, axes);
}

static const struct value *global_pool(void) {
    int rank = operand(0)->view.rank;
    return value_reduce(operand(0), importer->row->variant, axes_between(axis_from(2, rank), rank));
}

static const struct value *softmax(void) {
    bool takes_log = importer->row->variant, flattens = importer->model.opset < 13;
    const struct strided_view *view = &operand(0)->view;
    int axis = axis_from(given_integer("axis", flattens ? 1 : -1), view->rank);
    int end = flattens ? view->rank : axis + 1;
    bool whole = size_product(end - axis, view->shape + axis) * importer->batch == view_count(view);
    const char *line = takes_log ? "log_softmax" : whole ? "softmax" : "channel_softmax";
    struct value *result =
        value_layer(operand(0), layout_along(operand(0), axes_between(axis, end)), line);
    result->draft->form = takes_log ? FORM_OTHER : FORM_SOFTMAX;
    return result;
}

// ---- Norms ----

static const struct value *normalized(const struct value *value, unsigned axes, double epsilon) {
    const char *line = TEXT("layernorm eps=%s", text_of_float(fmax(epsilon, 1e-30)));
    value = value_layer(value, layout_along(value, axes), line);
    value->draft->form = FORM_NORM;
    return value;
}

static const struct value *layer_norm(void) {
    int rank = operand(0)->view.rank, axis = axis_from(given_integer("axis", -1), rank);
    given_integer("stash_type", 1);
    const struct value *value =
        normalized(operand(0), axes_between(axis, rank), given_float("epsilon", 1e-5));
    value = value_combine(MULTIPLY, value, operand(1));
    return optional_operand(2) ? value_combine(ADD, value, operand(2)) : value;
}

// An input of the node that made the value, if that is of this type.
static const struct value *made_from(const struct value *value, const char *type, int index) {
    const struct onnx_node *maker = value ? value->maker : NULL;
    return maker && strcmp(maker->type, type) == 0 && index < maker->input_count
               ? value_find(maker->inputs[index])
               : NULL;
}

static double scalar_or_nan(const struct value *value) {
    bool is_scalar =
        value && value->kind == VALUE_CONSTANT && value->view.rank <= 1 && !long_axes(value);
    return is_scalar ? constant_scalar(value) : NAN;
}

// The axes over which the value is the mean of another, and keeps them; or 0.
static unsigned mean_axes(const struct value *value, const struct value *other) {
    bool is_mean = other && made_from(value, "ReduceMean", 0) == other;
    return is_mean && value->view.rank == other->view.rank ? value->averaged : 0;
}

// The axes over which the value is another less its mean; or 0.
static unsigned centred_axes(const struct value *value, const struct value *other) {
    return made_from(value, "Sub", 0) == other ? mean_axes(made_from(value, "Sub", 1), other) : 0;
}

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)
const struct value *spelled_layer_norm(const struct value *above, const struct value *below) {
    const struct value *input = made_from(above, "Sub", 0), *sum = made_from(below, "Sqrt", 0);
    const struct value *variance = made_from(sum, "Add", 0);
    const struct value *square = made_from(variance, "ReduceMean", 0);
    const struct value *base = made_from(square, "Mul", 0);
    if (scalar_or_nan(made_from(square, "Pow", 1)) == 2)
        base = made_from(square, "Pow", 0);
    else if (base != made_from(square, "Mul", 1))
        return NULL;
    unsigned axes = centred_axes(above, input);
    double epsilon = scalar_or_nan(made_from(sum, "Add", 1));
    bool fits = axes && centred_axes(base, input) == axes && mean_axes(variance, square) == axes;
    return fits && epsilon >= 0 ? normalized(input, axes, epsilon) : NULL;
}

static struct draft *draft_group_norm(struct draft *input, int64_t groups) {
    const char *epsilon = text_of_float(fmax(given_float("epsilon", 1e-5), 1e-30));
    struct draft *draft = DRAFT(input, "groupnorm %" PRId64 " eps=%s", groups, epsilon);
    draft->form = FORM_NORM;
    return draft;
}

// PyTorch exports a group norm as an instance norm, with weights that change nothing, of its input
// reshaped to have a channel for each group.
static bool is_group_norm(const struct value *value) {
    const struct value *weight = operand(1);
    const char *name = weight->weight_name, *module = importer->node->module;
    // A new instance norm has the same weights, under its own name. The newer exporter may give a
    // group norm's constants the name of some other layer's equal weights.
    bool has_own_weights = name && text_ends_with(name, "weight") &&
                           (value->view.rank == 4 || !module || strstr(name, module) == name);
    return value->kind == VALUE_COMPUTED && value_is_in_order(value, false) &&
           value->view.shape[0] == importer->batch &&
           value->draft->shape.channels % value->view.shape[1] == 0 && !has_own_weights &&
           constant_is_all(weight, 1) && constant_is_all(operand(2), 0);
}

const struct value *scale_and_shift(const struct value *value) {
    const int64_t shape[MOST_RANK] = {1, value->view.shape[1], 1, 1, 1, 1, 1, 1};
    value = value_combine(MULTIPLY, value, value_reshape(operand(1), value->view.rank, shape));
    return value_combine(ADD, value, value_reshape(operand(2), value->view.rank, shape));
}

static const struct value *group_norm(void) {
    bool has_groups = importer->row->variant;
    const struct value *value = operand(0);
    const struct strided_view *view = &value->view;
    axis_from(2, view->rank);
    given_integer("stash_type", 1);
    if (!has_groups && is_group_norm(value))
        return value_moved(value, draft_group_norm(value->draft, view->shape[1]));
    struct axis_map layout = layout_listed(view->rank);
    int64_t groups = has_groups ? given_integer("num_groups", 0) : view->shape[1];
    struct draft *draft = draft_group_norm(layout_arrange(value, layout), groups);
    // Before opset 21, the weights were those of whole groups.
    if (groups < view->shape[1] && view_count(&operand(1)->view) == groups) {
        const int64_t grouped[] = {view->shape[0], groups,
                                   view_count(view) / view->shape[0] / groups};
        value = scale_and_shift(value_reshape(layout_place(draft, view, layout), 3, grouped));
        return value_reshape(value, view->rank, view->shape);
    }
    for (int index = 0; index < 2; index++)
        draft_take_weight(draft, index, operand(index + 1), view->shape[1]);
    return layout_place(draft, view, layout);
}

static const struct value *response_norm(void) {
    const char *line =
        TEXT("lrn size=%" PRId64 " alpha=%s beta=%s k=%s", given_integer("size", 0),
             text_of_float(given_float("alpha", 1e-4)), text_of_float(given_float("beta", 0.75)),
             text_of_float(given_float("bias", 1)));
    return value_layer(operand(0),
                       layout_along(operand(0), 1U << axis_from(1, operand(0)->view.rank)), line);
}

const struct onnx_operator reduction_operators[] = {
    {"ReduceMean", reduce, MEAN, .constants = LATER_INPUTS},
    {"ReduceSum", reduce, ADD, .constants = LATER_INPUTS},
    {"ReduceMax", reduce, GREATEST, .constants = LATER_INPUTS},
    {"ReduceMin", reduce, LEAST, .constants = LATER_INPUTS},
    {"ReduceL2", reduce, LENGTH, .constants = LATER_INPUTS},
    {"ReduceProd", reduce, MULTIPLY, .constants = ALL_INPUTS},
    {"GlobalAveragePool", global_pool, .variant = MEAN},
    {"GlobalMaxPool", global_pool, .variant = GREATEST},
    {"Softmax", softmax, .variant = false},
    {"LogSoftmax", softmax, .variant = true},
    {"LayerNormalization", layer_norm, .constants = LATER_INPUTS},
    {"InstanceNormalization", group_norm, false, .constants = LATER_INPUTS},
    {"GroupNormalization", group_norm, true, .constants = LATER_INPUTS},
    {"LRN", .translate = response_norm},
    {0},
};
