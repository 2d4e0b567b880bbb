// Operators that work along axes: reductions, softmax, and the norms that have no running
// statistics.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/onnx/importer.h"

// A reduction is the arithmetic that it repeats, or one of these.
enum { MEAN = -1, LENGTH = -2 };

static unsigned axes_between(int first, int rank) {
    return (1U << rank) - (1U << first);
}

static const struct value *reduce_constant(struct importer *importer, const struct value *value,
                                           int how, const struct view *kept) {
    const double *from = constant_numbers(importer, value);
    int64_t count = view_count(&value->view);
    if (view_count(kept) != 1 || count == 0 || how == MEAN || how == LENGTH)
        refuse_node(importer, "of constants it is supported on shapes only");
    double *number;
    struct value *result = constant_new(importer, value->type, kept->rank, kept->shape, &number);
    *number = from[0];
    for (int64_t index = 1; index < count; index++)
        *number = number_combine(how, *number, from[index]);
    return result;
}

// A mean or a maximum over rows and columns is a pool. Any other axes are first made the channels.
static struct value *pool(struct importer *importer, const struct value *value, unsigned axes,
                          bool greatest, const struct view *kept) {
    struct layout layout = layout_natural(importer, value);
    unsigned taken = 0, left = 0, picture = 1 << SIDE_ROWS | 1 << SIDE_COLUMNS;
    for (int axis = 0; axis < kept->rank; axis++)
        if (value->view.shape[axis] > 1 || layout.of[axis] == SIDE_BATCH)
            *(axes >> axis & 1 ? &taken : &left) |= 1U << layout.of[axis];
    const char *kind = greatest ? "maxpool" : "avgpool";
    struct draft *draft;
    if (taken & ~picture || taken & left) {
        layout = layout_along(importer, value, axes);
        draft = DRAFT(importer, layout_arrange(importer, value, layout), "channel_pool", "%s",
                      greatest ? "max" : "mean");
    } else if (!(left & picture)) {
        draft = DRAFT(importer, layout_arrange(importer, value, layout), kind, "global");
    } else {
        struct draft *input = layout_arrange(importer, value, layout);
        draft = draft_sized(DRAFT(importer, input, kind, "size=%" PRId64 "x%" PRId64,
                                  taken >> SIDE_ROWS & 1 ? input->shape.height : 1,
                                  taken >> SIDE_COLUMNS & 1 ? input->shape.width : 1));
    }
    return layout_place(importer, draft, kept->rank, kept->shape, layout);
}

static const struct value *value_reduce(struct importer *importer, const struct value *value,
                                        int how, unsigned axes) {
    struct view kept = value->view;
    for (int axis = 0; axis < kept.rank; axis++)
        kept.shape[axis] = axes >> axis & 1 ? 1 : kept.shape[axis];
    if (value->kind == VALUE_CONSTANT)
        return reduce_constant(importer, value, how, &kept);
    if (how == LEAST)
        return value_scale(
            importer, value_reduce(importer, value_scale(importer, value, -1), GREATEST, axes), -1);
    if (how == LENGTH) {
        value = value_function(importer, value, (struct function){FUNCTION_POWER, 2, 0});
        return value_function(importer, value_reduce(importer, value, ADD, axes),
                              (struct function){FUNCTION_POWER, 0.5, 0});
    }
    struct value *pooled = pool(importer, value, axes, how == GREATEST, &kept);
    pooled->averaged = how == MEAN ? axes : 0;
    if (how != ADD)
        return pooled;
    pooled->draft->sized |= strcmp(pooled->draft->kind, "avgpool") == 0; // the factor counts pixels
    return value_scale(importer, pooled,
                       (double)view_count(&value->view) / (double)view_count(&kept));
}

static const struct value *reduce(struct importer *importer) {
    int how = importer->variant;
    const struct value *value = operand(importer, 0);
    struct integers listed = given_integers(importer, "axes", 1);
    bool keeps = given_integer(importer, "keepdims", 1);
    if (given_integer(importer, "noop_with_empty_axes", 0) && listed.count == 0 && how != LENGTH)
        return value;
    unsigned axes = listed.count > 0 ? axes_from(importer, &listed, value->view.rank)
                                     : axes_between(0, value->view.rank);
    value = value_reduce(importer, value, how, axes);
    return keeps ? value : value_squeeze(importer, value, axes);
}

static const struct value *global_pool(struct importer *importer) {
    int how = importer->variant;
    const struct value *value = operand(importer, 0);
    axis_from(importer, 2, value->view.rank);
    return value_reduce(importer, value, how, axes_between(2, value->view.rank));
}

// A layer that keeps its input's shape, and takes those axes as its channels.
static const struct value *along(struct importer *importer, const struct value *value,
                                 unsigned axes, enum form form, const char *kind,
                                 const char *settings) {
    struct layout layout = layout_along(importer, value, axes);
    struct draft *draft =
        DRAFT(importer, layout_arrange(importer, value, layout), kind, "%s", settings);
    draft->form = form;
    return layout_place(importer, draft, value->view.rank, value->view.shape, layout);
}

static const struct value *softmax(struct importer *importer) {
    bool takes_log = importer->variant;
    const struct value *value = operand(importer, 0);
    bool flattens = importer->file.opset < 13;
    int axis =
        axis_from(importer, given_integer(importer, "axis", flattens ? 1 : -1), value->view.rank);
    unsigned axes = flattens ? axes_between(axis, value->view.rank) : 1U << axis;
    int64_t count = flattens ? size_product(value->view.rank - axis, value->view.shape + axis)
                             : value->view.shape[axis];
    bool whole = count * importer->batch == view_count(&value->view);
    return along(importer, value, axes, takes_log ? FORM_OTHER : FORM_SOFTMAX,
                 takes_log ? "log_softmax"
                 : whole   ? "softmax"
                           : "channel_softmax",
                 "");
}

// ---- Norms ----

static const char *epsilon_key(struct importer *importer, double epsilon) {
    return TEXT(importer, "eps=%s", text_of_float(fmax(epsilon, 1e-30)).text);
}

static const struct value *layer_norm(struct importer *importer) {
    const struct value *value = operand(importer, 0);
    int axis = axis_from(importer, given_integer(importer, "axis", -1), value->view.rank);
    given_integer(importer, "stash_type", 1);
    value = along(importer, value, axes_between(axis, value->view.rank), FORM_NORM, "layernorm",
                  epsilon_key(importer, given_float(importer, "epsilon", 1e-5)));
    value = value_combine(importer, MULTIPLY, value, operand(importer, 1));
    return optional_operand(importer, 2) ? value_combine(importer, ADD, value, operand(importer, 2))
                                         : value;
}

// An input of the node that made the value, if that is of this type.
static const struct value *made_from(const struct importer *importer, const struct value *value,
                                     const char *type, int index) {
    const struct onnx_node *maker = value ? value->maker : NULL;
    return maker && strcmp(maker->type, type) == 0 && index < maker->input_count
               ? value_find(importer, maker->inputs[index])
               : NULL;
}

static bool is_scalar(const struct value *value) {
    return value && value->kind == VALUE_CONSTANT && value->view.rank <= 1 &&
           view_count(&value->view) == 1;
}

// The axes over which `mean` averages `value`, keeping them; or 0.
static unsigned axes_of_mean(const struct importer *importer, const struct value *mean,
                             const struct value *value) {
    return value && made_from(importer, mean, "ReduceMean", 0) == value &&
                   mean->view.rank == value->view.rank
               ? mean->averaged
               : 0;
}

// The axes over which the value is another less its mean; or 0.
static unsigned centred_axes(const struct importer *importer, const struct value *value,
                             const struct value *other) {
    return made_from(importer, value, "Sub", 0) == other
               ? axes_of_mean(importer, made_from(importer, value, "Sub", 1), other)
               : 0;
}

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)
const struct value *spelled_layer_norm(struct importer *importer, const struct value *above,
                                       const struct value *below) {
    const struct value *input = made_from(importer, above, "Sub", 0),
                       *sum = made_from(importer, below, "Sqrt", 0);
    const struct value *variance = made_from(importer, sum, "Add", 0),
                       *epsilon = made_from(importer, sum, "Add", 1);
    const struct value *square = made_from(importer, variance, "ReduceMean", 0),
                       *exponent = made_from(importer, square, "Pow", 1);
    const struct value *base = made_from(importer, square, "Mul", 0);
    if (is_scalar(exponent) && constant_scalar(importer, exponent) == 2)
        base = made_from(importer, square, "Pow", 0);
    else if (base != made_from(importer, square, "Mul", 1))
        return NULL;
    unsigned axes = centred_axes(importer, above, input);
    if (!axes || centred_axes(importer, base, input) != axes ||
        axes_of_mean(importer, variance, square) != axes || !is_scalar(epsilon) ||
        !(constant_scalar(importer, epsilon) >= 0))
        return NULL;
    return along(importer, input, axes, FORM_NORM, "layernorm",
                 epsilon_key(importer, constant_scalar(importer, epsilon)));
}

static struct draft *draft_group_norm(struct importer *importer, struct draft *input,
                                      int64_t groups) {
    struct draft *draft = DRAFT(importer, input, "groupnorm", "%" PRId64 " %s", groups,
                                epsilon_key(importer, given_float(importer, "epsilon", 1e-5)));
    draft->form = FORM_NORM;
    return draft;
}

// PyTorch exports a group norm as an instance norm, with weights that change nothing, of its input
// reshaped to have a channel for each group.
static bool is_group_norm(struct importer *importer, const struct value *value) {
    const struct value *weight = operand(importer, 1);
    const char *name = weight->weight_name, *module = importer->node->module;
    // A new instance norm has the same weights, under its own name. The newer exporter may give a
    // group norm's constants the name of some other layer's equal weights.
    bool has_own_weights = name && text_ends_with(name, "weight") &&
                           (value->view.rank == 4 || !module || strstr(name, module) == name);
    return value->kind == VALUE_COMPUTED && value_is_in_order(importer, value, false) &&
           value->view.shape[0] == importer->batch &&
           value->draft->shape.channels % value->view.shape[1] == 0 && !has_own_weights &&
           constant_is_all(importer, weight, 1) &&
           constant_is_all(importer, operand(importer, 2), 0);
}

static const struct value *group_norm(struct importer *importer) {
    bool has_groups = importer->variant;
    const struct value *value = operand(importer, 0);
    const struct view *view = &value->view;
    axis_from(importer, 2, view->rank);
    given_integer(importer, "stash_type", 1);
    if (!has_groups && is_group_norm(importer, value))
        return value_moved(importer, value,
                           draft_group_norm(importer, value->draft, view->shape[1]));
    struct layout layout = layout_listed(view->rank);
    int64_t groups = has_groups ? given_integer(importer, "num_groups", 0) : view->shape[1];
    struct draft *draft =
        draft_group_norm(importer, layout_arrange(importer, value, layout), groups);
    // Before opset 21, the weights were those of whole groups.
    if (groups < view->shape[1] && view_count(&operand(importer, 1)->view) == groups) {
        const int64_t grouped[] = {view->shape[0], groups,
                                   view_count(view) / view->shape[0] / groups};
        value = layout_place(importer, draft, view->rank, view->shape, layout);
        value = value_reshape(importer, value, 3, grouped);
        for (int input = 1; input <= 2; input++)
            value = value_combine(
                importer, input == 1 ? MULTIPLY : ADD, value,
                value_reshape(importer, operand(importer, input), 2, (int64_t[]){groups, 1}));
        return value_reshape(importer, value, view->rank, view->shape);
    }
    for (int index = 0; index < 2; index++)
        draft_take_weight(importer, draft, index, operand(importer, index + 1), view->shape[1]);
    return layout_place(importer, draft, view->rank, view->shape, layout);
}

static const struct value *response_norm(struct importer *importer) {
    const struct value *value = operand(importer, 0);
    return along(importer, value, 1U << axis_from(importer, 1, value->view.rank), FORM_OTHER, "lrn",
                 TEXT(importer, "size=%" PRId64 " alpha=%s beta=%s k=%s",
                      given_integer(importer, "size", 0),
                      text_of_float(given_float(importer, "alpha", 1e-4)).text,
                      text_of_float(given_float(importer, "beta", 0.75)).text,
                      text_of_float(given_float(importer, "bias", 1)).text));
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
