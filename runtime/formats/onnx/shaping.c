// Operators that choose and order values without computing any.
#include <string.h>

#include "formats/onnx/importer.h"

static const struct value *reshape(struct importer *importer) {
    const struct value *input = operand(importer, 0);
    struct integers shape = given_integers(importer, "sides", 1);
    bool zero_copies = !given_integer(importer, "allowzero", 0);
    int64_t known = 1, *free_side = NULL;
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t *side = &shape.values[axis];
        if (*side == 0 && zero_copies && axis < input->view.rank)
            *side = input->view.shape[axis];
        if (*side == -1 && !free_side)
            free_side = side;
        else
            known = size_multiply(known, *side);
    }
    if (free_side && known > 0)
        *free_side = view_count(&input->view) / known;
    return value_reshape(importer, input, shape.count, shape.values);
}

static const struct value *flatten(struct importer *importer) {
    const struct value *input = operand(importer, 0);
    const struct view *view = &input->view;
    int64_t asked = given_integer(importer, "axis", 1);
    int axis = asked == view->rank ? view->rank : axis_from(importer, asked, view->rank);
    int64_t shape[] = {size_product(axis, view->shape),
                       size_product(view->rank - axis, view->shape + axis)};
    return value_reshape(importer, input, 2, shape);
}

const struct value *value_squeeze(struct importer *importer, const struct value *value,
                                  unsigned axes) {
    int64_t shape[MOST_RANK];
    int rank = 0;
    for (int axis = 0; axis < value->view.rank; axis++)
        if (!(axes >> axis & 1))
            shape[rank++] = value->view.shape[axis];
    return value_reshape(importer, value, rank, shape);
}

static const struct value *squeeze(struct importer *importer) {
    const struct value *input = operand(importer, 0);
    struct integers listed = given_integers(importer, "axes", 1);
    unsigned axes = axes_from(importer, &listed, input->view.rank);
    for (int axis = 0; listed.count == 0 && axis < input->view.rank; axis++)
        axes |= (unsigned)(input->view.shape[axis] == 1) << axis;
    return value_squeeze(importer, input, axes);
}

static const struct value *unsqueeze(struct importer *importer) {
    const struct value *input = operand(importer, 0);
    struct integers listed = given_integers(importer, "axes", 1);
    int rank = input->view.rank + listed.count;
    unsigned axes = axes_from(importer, &listed, rank);
    int64_t shape[3 * MOST_RANK];
    for (int axis = 0, old = 0; axis < rank; axis++)
        shape[axis] = axes >> axis & 1 ? 1 : input->view.shape[old++];
    return value_reshape(importer, input, rank, shape);
}

static const struct value *transpose(struct importer *importer) {
    const struct value *input = operand(importer, 0);
    struct integers listed = given_integers(importer, "perm", -1);
    int rank = input->view.rank, order[MOST_RANK];
    if (listed.given && axes_from(importer, &listed, rank) != (1U << rank) - 1)
        refuse_node(importer, "its perm leaves an axis out");
    for (int axis = 0; axis < rank; axis++)
        order[axis] =
            listed.given ? axis_from(importer, listed.values[axis], rank) : rank - 1 - axis;
    return value_transpose(importer, input, order);
}

static const struct value *expand(struct importer *importer) {
    struct integers shape = given_integers(importer, "sides", 1);
    return value_expand(importer, operand(importer, 0), shape.count, shape.values);
}

static const struct value *tile(struct importer *importer) {
    const struct value *value = operand(importer, 0);
    struct integers repeats = given_integers(importer, "repeats", 1);
    if (repeats.count != value->view.rank)
        refuse_node(importer, "it needs a count for each axis");
    for (int axis = 0; axis < repeats.count; axis++) {
        struct view view = value->view;
        int64_t apart[] = {size_product(axis, view.shape), 1,
                           size_product(view.rank - axis, view.shape + axis)};
        value = value_reshape(importer, value, 3, apart);
        value = value_slice(importer, value, 1, 0, repeats.values[axis], 0);
        view.shape[axis] = size_multiply(view.shape[axis], repeats.values[axis]);
        value = value_reshape(importer, value, view.rank, view.shape);
    }
    return value;
}

static int64_t clamp_index(int64_t index, int64_t extent, int64_t least, int64_t most) {
    return size_min(size_max(index < 0 ? index + extent : index, least), most);
}

static const struct value *slice(struct importer *importer) {
    const struct value *value = operand(importer, 0);
    struct integers starts = given_integers(importer, "starts", 1),
                    ends = given_integers(importer, "ends", 2),
                    axes = given_integers(importer, "axes", 3),
                    steps = given_integers(importer, "steps", 4);
    if (ends.count != starts.count || (axes.given && axes.count != starts.count) ||
        (steps.given && steps.count != starts.count))
        refuse_node(importer, "its lists differ in length");
    axes_from(importer, &axes, value->view.rank);
    for (int index = 0; index < starts.count; index++) {
        int axis = axis_from(importer, axes.given ? axes.values[index] : index, value->view.rank);
        int64_t extent = value->view.shape[axis], step = steps.given ? steps.values[index] : 1;
        if (step == 0)
            refuse_node(importer, "its step is 0");
        int64_t back = step < 0;
        int64_t first = clamp_index(starts.values[index], extent, 0, extent - back);
        int64_t end = clamp_index(ends.values[index], extent, -back, extent - back);
        int64_t count =
            divide_up(size_max(back ? first - end : end - first, 0), back ? -step : step);
        value = value_slice(importer, value, axis, first, count, step);
    }
    return value;
}

static const struct value *split(struct importer *importer) {
    bool into_sequence = importer->variant;
    const struct value *input = operand(importer, 0), *list = optional_operand(importer, 1);
    const struct onnx_attribute *attribute = given(importer, "split", GIVEN_INTEGERS);
    int axis = axis_from(importer, given_integer(importer, "axis", 0), input->view.rank);
    bool drops_axis = !given_integer(importer, "keepdims", 1) && !list;
    int64_t extent = input->view.shape[axis], first = 0, each = 1;
    int64_t count = given_integer(importer, "num_outputs", importer->node->output_count);
    const double *sizes = NULL;
    if (attribute || (list && list->view.rank > 0)) {
        count = attribute ? attribute->count : view_count(&list->view);
        sizes = attribute ? attribute->numbers : constant_numbers(importer, list);
    } else if (into_sequence) {
        each = list ? integer_of(constant_scalar(importer, list)) : 1;
        count = each > 0 ? divide_up(extent, each) : 0;
    } else if (count > 0) {
        each = divide_up(extent, count);
    }
    struct value *pieces = sequence_new(importer, size_max(count, 0));
    for (int index = 0; index < pieces->item_count; index++) {
        int64_t size = sizes ? integer_of(sizes[index]) : size_min(each, extent - first);
        if (size < 0 || size > extent - first)
            refuse_node(importer, "its pieces do not add up to its input");
        const struct value *piece = value_slice(importer, input, axis, first, size, 1);
        pieces->items[index] = value_squeeze(importer, piece, (unsigned)drops_axis << axis);
        first += size;
    }
    if (first != extent)
        refuse_node(importer, "its pieces do not add up to its input");
    return pieces;
}

// ---- Concat ----

static const struct value *join_constants(struct importer *importer, const struct value *pieces,
                                          const struct view *whole, int axis) {
    double *numbers;
    struct value *result =
        constant_new(importer, pieces->items[0]->type, whole->rank, whole->shape, &numbers);
    int64_t rows = size_product(axis, whole->shape), column = 0;
    for (int index = 0; index < pieces->item_count && view_count(whole) > 0; index++) {
        const double *from = constant_numbers(importer, pieces->items[index]);
        int64_t width = view_count(&pieces->items[index]->view) / rows;
        for (int64_t row = 0; width > 0 && row < rows; row++)
            memcpy(numbers + row * (view_count(whole) / rows) + column, from + row * width,
                   (size_t)width * sizeof *numbers);
        column += width;
    }
    return result;
}

const struct value *value_join(struct importer *importer, const struct value *pieces,
                               int64_t along) {
    if (pieces->item_count == 0)
        refuse_node(importer, "it has no input");
    struct view whole = pieces->items[0]->view;
    int axis = axis_from(importer, along, whole.rank), count = 0;
    const struct value *computed = NULL;
    whole.shape[axis] = 0;
    for (int index = 0; index < pieces->item_count; index++) {
        const struct view *view = &pieces->items[index]->view;
        for (int each = 0; each < whole.rank; each++)
            if (view->rank != whole.rank ||
                (each != axis && view->shape[each] != whole.shape[each]))
                refuse_node(importer, "its inputs' shapes do not fit together");
        whole.shape[axis] += view->shape[axis];
        computed = pieces->items[index]->kind == VALUE_COMPUTED ? pieces->items[index] : computed;
    }
    if (!computed)
        return join_constants(importer, pieces, &whole, axis);
    struct layout layout = layout_along(importer, computed, 1U << axis);
    struct draft **inputs = NEW(importer, struct draft *, pieces->item_count);
    for (int index = 0; index < pieces->item_count; index++)
        if (pieces->items[index]->view.shape[axis] > 0)
            inputs[count++] = layout_arrange(importer, pieces->items[index], layout);
    struct draft *draft =
        count == 1 ? inputs[0] : draft_line(importer, inputs, count, "concat", "");
    return layout_place(importer, draft, whole.rank, whole.shape, layout);
}

static const struct value *concat(struct importer *importer) {
    bool from_sequence = importer->variant;
    if (given_integer(importer, "new_axis", 0))
        refuse_node(importer, "new_axis=1 is not supported");
    if (from_sequence)
        return value_join(importer, sequence_operand(importer), given_integer(importer, "axis", 0));
    struct value *pieces = sequence_new(importer, importer->node->input_count);
    for (int index = 0; index < pieces->item_count; index++)
        pieces->items[index] = operand(importer, index);
    return value_join(importer, pieces, given_integer(importer, "axis", 0));
}

// ---- Gather ----

// The runs that count through the indices; false if there are none.
static bool find_runs(const double *indices, int64_t count, struct view *pattern) {
    struct axis runs[MOST_RUNS]; // fastest first
    int run_count = 0;
    for (int64_t block = 1; block < count; block *= runs[run_count++].extent) {
        double stride = indices[block] - indices[0];
        int64_t end = block;
        while (end < count && indices[end] - indices[end - block] == stride)
            end++;
        if (run_count == MOST_RUNS || end % block != 0 || count % end != 0)
            return false;
        runs[run_count] = (struct axis){end / block, integer_of(stride)};
    }
    *pattern = (struct view){.offset = integer_of(indices[0])};
    while (run_count-- > 0)
        view_append(pattern, runs[run_count].extent, runs[run_count].stride);
    return true;
}

// `input` is [before, the axis, after], and so is the result.
static const struct value *gather_view(struct importer *importer, const struct value *input,
                                       const double *indices, int64_t count) {
    struct view pattern;
    struct cut cut;
    if (!find_runs(indices, count, &pattern))
        refuse_node(importer, "only evenly spaced indices are supported");
    if (pattern.run_count <= 1)
        return value_slice(importer, input, 1, pattern.offset, count,
                           pattern.run_count ? pattern.runs[0].stride : 1);
    if (input->view.shape[0] == importer->batch &&
        (!view_cut(&input->view, &cut) || cut.first[2] - cut.first[1] > 1))
        input = layout_place(importer, layout_arrange(importer, input, layout_listed(3)), 3,
                             input->view.shape, layout_listed(3));
    bool fits = view_cut(&input->view, &cut) && cut.first[2] - cut.first[1] == 1;
    struct value *result = value_copy(importer, input);
    result->view.run_count = 0;
    result->view.shape[1] = count;
    for (int index = 0; fits && index < cut.first[3]; index++) {
        struct axis run = cut.runs[index];
        bool chosen = index == cut.first[1];
        result->view.offset += chosen ? pattern.offset * run.stride : 0;
        for (int each = 0; chosen && each < pattern.run_count; each++)
            fits &= view_append(&result->view, pattern.runs[each].extent,
                                pattern.runs[each].stride * run.stride);
        fits &= chosen || view_append(&result->view, run.extent, run.stride);
    }
    if (!fits || !view_shape_is_sound(3, result->view.shape))
        refuse_node(importer, "its indices cannot be followed");
    return result;
}

static const struct value *gather_constant(struct importer *importer, const struct value *input,
                                           const double *indices, int64_t count) {
    const int64_t *from = input->view.shape, shape[] = {from[0], count, from[2]};
    const double *source = constant_numbers(importer, input);
    double *numbers;
    struct value *result = constant_new(importer, input->type, 3, shape, &numbers);
    for (int64_t row = 0; from[2] > 0 && row < from[0] * count; row++)
        memcpy(numbers + row * from[2],
               source + (row / count * from[1] + integer_of(indices[row % count])) * from[2],
               (size_t)from[2] * sizeof *numbers);
    return result;
}

static const struct value *gather(struct importer *importer) {
    const struct value *input = operand(importer, 0), *list = operand(importer, 1);
    const struct view *view = &input->view;
    int axis = axis_from(importer, given_integer(importer, "axis", 0), view->rank), rank = 0;
    int64_t count = view_count(&list->view), extent = view->shape[axis], shape[2 * MOST_RANK];
    const double *listed = constant_numbers(importer, list);
    double *indices = NEW(importer, double, count);
    for (int64_t index = 0; index < count; index++) {
        int64_t chosen = integer_of(listed[index]);
        if (chosen < -extent || chosen >= extent)
            refuse_node(importer, "an index is out of range");
        indices[index] = (double)(chosen < 0 ? chosen + extent : chosen);
    }
    for (int each = 0; each < view->rank; each++) {
        for (int inner = 0; each == axis && inner < list->view.rank; inner++)
            shape[rank++] = list->view.shape[inner];
        if (each != axis)
            shape[rank++] = view->shape[each];
    }
    int64_t apart[] = {size_product(axis, view->shape), extent,
                       size_product(view->rank - axis - 1, view->shape + axis + 1)};
    const struct value *result;
    if (count <= 1)
        result = value_slice(importer, input, axis, count ? integer_of(*indices) : 0, count, 1);
    else
        result = (input->kind == VALUE_CONSTANT ? gather_constant : gather_view)(
            importer, value_reshape(importer, input, 3, apart), indices, count);
    return value_reshape(importer, result, rank, shape);
}

// DepthToSpace and SpaceToDepth, as the standard defines them.
static const struct value *move_blocks(struct importer *importer) {
    bool to_depth = importer->variant;
    const struct value *value = operand(importer, 0);
    int64_t side = given_integer(importer, "blocksize", 0);
    bool channels_first = given_word(importer, "mode", (const char *const[]){"DCR", "CRD", NULL});
    if (value->view.rank != 4 || side < 1 || side > 4096 || (to_depth && channels_first))
        refuse_node(importer, "it takes four axes and a block size");
    const int64_t *in = value->view.shape, depth = in[1] / (side * side);
    const struct {
        int64_t apart[6];
        int order[6];
    } ways[] = {{{in[0], side, side, depth, in[2], in[3]}, {0, 3, 4, 1, 5, 2}},
                {{in[0], depth, side, side, in[2], in[3]}, {0, 1, 4, 2, 5, 3}},
                {{in[0], in[1], in[2] / side, side, in[3] / side, side}, {0, 3, 5, 1, 2, 4}}},
      *way = &ways[to_depth ? 2 : channels_first];
    value = value_transpose(importer, value_reshape(importer, value, 6, way->apart), way->order);
    if (to_depth)
        return value_reshape(importer, value, 4,
                             (int64_t[]){in[0], in[1] * side * side, in[2] / side, in[3] / side});
    return value_reshape(importer, value, 4, (int64_t[]){in[0], depth, in[2] * side, in[3] * side});
}

const struct onnx_operator shaping_operators[] = {
    {"Reshape", reshape, .constants = LATER_INPUTS},
    {"Flatten", .translate = flatten},
    {"Squeeze", squeeze, .constants = LATER_INPUTS},
    {"Unsqueeze", unsqueeze, .constants = LATER_INPUTS},
    {"Transpose", .translate = transpose},
    {"Expand", expand, .constants = LATER_INPUTS},
    {"Tile", tile, .constants = LATER_INPUTS},
    {"Slice", slice, .constants = LATER_INPUTS},
    {"Split", split, false, LATER_INPUTS, SEVERAL},
    {"SplitToSequence", split, true, .constants = LATER_INPUTS},
    {"Concat", concat, .variant = false},
    {"ConcatFromSequence", concat, .variant = true},
    {"Gather", gather, .constants = LATER_INPUTS},
    {"DepthToSpace", move_blocks, .variant = false},
    {"SpaceToDepth", move_blocks, .variant = true},
    {0},
};
