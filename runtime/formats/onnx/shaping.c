// Operators that choose and order values without computing any.
#include "formats/onnx/importer.h"

static const struct value *reshape(void) {
    const struct value *input = operand(0);
    struct integers shape = given_integers("sides", 1);
    bool zero_copies = !given_integer("allowzero", 0);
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
    return value_reshape(input, shape.count, shape.values);
}

static const struct value *flatten(void) {
    const struct value *input = operand(0);
    const struct strided_view *view = &input->view;
    int64_t asked = given_integer("axis", 1);
    int axis = asked == view->rank ? view->rank : axis_from(asked, view->rank);
    int64_t shape[] = {size_product(axis, view->shape),
                       size_product(view->rank - axis, view->shape + axis)};
    return value_reshape(input, 2, shape);
}

unsigned long_axes(const struct value *value) {
    unsigned axes = 0;
    for (int axis = 0; axis < value->view.rank; axis++)
        axes |= (unsigned)(value->view.shape[axis] != 1) << axis;
    return axes;
}

const struct value *value_squeeze(const struct value *value, unsigned axes) {
    int64_t shape[MOST_RANK];
    int rank = 0;
    for (int axis = 0; axis < value->view.rank; axis++)
        if (!(axes >> axis & 1))
            shape[rank++] = value->view.shape[axis];
    return value_reshape(value, rank, shape);
}

static const struct value *squeeze(void) {
    const struct value *input = operand(0);
    struct integers listed = given_integers("axes", 1);
    return value_squeeze(input,
                         listed.count ? axes_from(&listed, input->view.rank) : ~long_axes(input));
}

static const struct value *unsqueeze(void) {
    const struct value *input = operand(0);
    struct integers listed = given_integers("axes", 1);
    int rank = input->view.rank + listed.count;
    unsigned axes = axes_from(&listed, rank);
    int64_t shape[3 * MOST_RANK];
    for (int axis = 0, old = 0; axis < rank; axis++)
        shape[axis] = axes >> axis & 1 ? 1 : input->view.shape[old++];
    return value_reshape(input, rank, shape);
}

static const struct value *transpose(void) {
    const struct value *input = operand(0);
    struct integers listed = given_integers("perm", -1);
    int rank = input->view.rank, order[MOST_RANK];
    if (listed.given && axes_from(&listed, rank) != (1U << rank) - 1)
        refuse_node("its perm leaves an axis out");
    for (int axis = 0; axis < rank; axis++)
        order[axis] = listed.given ? axis_from(listed.values[axis], rank) : rank - 1 - axis;
    return value_transpose(input, order);
}

static const struct value *expand(void) {
    struct strided_view shape = given_shape(1);
    return value_expand(operand(0), &shape);
}

static const struct value *tile(void) {
    const struct value *value = operand(0);
    struct integers repeats = given_integers("repeats", 1);
    if (repeats.count != value->view.rank)
        refuse_node("it needs a count for each axis");
    for (int axis = 0; axis < repeats.count; axis++) {
        struct strided_view chosen = {
            1, .shape = {size_multiply(repeats.values[axis], value->view.shape[axis])}};
        view_append(&chosen, repeats.values[axis], 0);
        view_append(&chosen, value->view.shape[axis], 1);
        value = value_select(value, axis, &chosen);
    }
    return value;
}

const struct value *value_between(const struct value *value, int axis, int64_t start, int64_t end,
                                  int64_t step) {
    int64_t extent = value->view.shape[axis], back = step < 0;
    if (step == 0)
        refuse_node("its step is 0");
    start = size_min(size_max(start < 0 ? start + extent : start, 0), extent - back);
    end = size_min(size_max(end < 0 ? end + extent : end, -back), extent - back);
    int64_t count = divide_up(size_max(back ? start - end : end - start, 0), llabs(step));
    return value_slice(value, axis, start, count, step);
}

static const struct value *slice(void) {
    const struct value *value = operand(0);
    struct integers starts = given_integers("starts", 1), ends = given_integers("ends", 2);
    struct integers axes = given_integers("axes", 3), steps = given_integers("steps", 4);
    if (ends.count != starts.count || (axes.given && axes.count != starts.count) ||
        (steps.given && steps.count != starts.count))
        refuse_node("its lists differ in length");
    axes_from(&axes, value->view.rank);
    for (int index = 0; index < starts.count; index++) {
        int axis = axis_from(axes.given ? axes.values[index] : index, value->view.rank);
        value = value_between(value, axis, starts.values[index], ends.values[index],
                              steps.given ? steps.values[index] : 1);
    }
    return value;
}

static const struct value *split(void) {
    bool into_sequence = importer->row->variant;
    const struct value *input = operand(0), *list = optional_operand(1);
    const struct onnx_attribute *attribute = given("split", GIVEN_INTEGERS);
    int axis = axis_from(given_integer("axis", 0), input->view.rank);
    bool drops_axis = !given_integer("keepdims", 1) && !list;
    int64_t extent = input->view.shape[axis], first = 0, each = 1;
    int64_t count = given_integer("num_outputs", importer->node->output_count);
    const double *sizes = NULL;
    if (attribute || (list && list->view.rank > 0)) {
        count = attribute ? attribute->count : view_count(&list->view);
        sizes = attribute ? attribute->numbers : constant_numbers(list);
    } else if (into_sequence) {
        each = list ? integer_of(constant_scalar(list)) : 1;
        count = each > 0 ? divide_up(extent, each) : 0;
    } else if (count > 0) {
        each = divide_up(extent, count);
    }
    struct value *pieces = sequence_new(size_max(count, 0));
    for (int index = 0; index < pieces->item_count; index++) {
        int64_t size = sizes ? integer_of(sizes[index]) : size_min(each, extent - first);
        if (size < 0 || size > extent - first)
            refuse_node("its pieces do not add up to its input");
        const struct value *piece = value_slice(input, axis, first, size, 1);
        pieces->items[index] = value_squeeze(piece, (unsigned)drops_axis << axis);
        first += size;
    }
    if (first != extent)
        refuse_node("its pieces do not add up to its input");
    return pieces;
}

// ---- Concat ----

static const struct value *join_constants(const struct value *pieces,
                                          const struct strided_view *whole, int axis) {
    struct value *result = constant_new(pieces->items[0]->type, whole->rank, whole->shape);
    int64_t rows = size_product(axis, whole->shape), column = 0;
    for (int index = 0; index < pieces->item_count && view_count(whole) > 0; index++) {
        const double *from = constant_numbers(pieces->items[index]);
        int64_t width = view_count(&pieces->items[index]->view) / rows;
        for (int64_t row = 0; width > 0 && row < rows; row++)
            memcpy(result->tensor->numbers + row * (view_count(whole) / rows) + column,
                   from + row * width, (size_t)width * sizeof *from);
        column += width;
    }
    return result;
}

const struct value *value_join(const struct value *pieces, int64_t along) {
    if (pieces->item_count == 0)
        refuse_node("it has no input");
    struct strided_view whole = pieces->items[0]->view;
    int axis = axis_from(along, whole.rank), count = 0;
    const struct value *computed = NULL;
    whole.shape[axis] = 0;
    for (int index = 0; index < pieces->item_count; index++) {
        const struct strided_view *view = &pieces->items[index]->view;
        for (int each = 0; each < whole.rank; each++)
            if (view->rank != whole.rank ||
                (each != axis && view->shape[each] != whole.shape[each]))
                refuse_node("its inputs' shapes do not fit together");
        whole.shape[axis] += view->shape[axis];
        computed = pieces->items[index]->kind == VALUE_COMPUTED ? pieces->items[index] : computed;
    }
    if (!computed)
        return join_constants(pieces, &whole, axis);
    struct axis_map layout = layout_along(computed, 1U << axis);
    struct draft **inputs = NEW(struct draft *, pieces->item_count);
    for (int index = 0; index < pieces->item_count; index++)
        if (pieces->items[index]->view.shape[axis] > 0)
            inputs[count++] = layout_arrange(pieces->items[index], layout);
    struct draft *draft = count == 1 ? inputs[0] : draft_line(inputs, count, "concat");
    return layout_place(draft, &whole, layout);
}

static const struct value *concat(void) {
    bool from_sequence = importer->row->variant;
    if (given_integer("new_axis", 0))
        refuse_node("new_axis=1 is not supported");
    return value_join(from_sequence ? sequence_operand() : all_operands(),
                      given_integer("axis", 0));
}

// ---- Gather ----

// The view that lists these indices.
static struct strided_view view_of_indices(const double *indices, int64_t count) {
    struct axis runs[MOST_RUNS]; // fastest first
    int run_count = 0;
    for (int64_t block = 1; block < count; block *= runs[run_count++].extent) {
        double stride = indices[block] - indices[0];
        int64_t end = block;
        while (end < count && indices[end] - indices[end - block] == stride)
            end++;
        if (run_count == MOST_RUNS || end % block != 0 || count % end != 0)
            refuse_node("only evenly spaced indices are supported");
        runs[run_count] = (struct axis){end / block, integer_of(stride)};
    }
    struct strided_view view = {1, .shape = {count}, .offset = count ? integer_of(indices[0]) : 0};
    while (run_count-- > 0)
        view_append(&view, runs[run_count].extent, runs[run_count].stride);
    return view;
}

static const struct value *gather_constant(const struct value *input, int axis,
                                           const double *indices, int64_t count) {
    const struct strided_view *view = &input->view;
    int64_t rows = size_product(axis, view->shape),
            width = size_product(view->rank - axis - 1, view->shape + axis + 1);
    const double *source = constant_numbers(input);
    struct value *result = constant_new(input->type, 3, (int64_t[]){rows, count, width});
    for (int64_t row = 0; width > 0 && row < rows * count; row++)
        memcpy(result->tensor->numbers + row * width,
               source +
                   (row / count * view->shape[axis] + integer_of(indices[row % count])) * width,
               (size_t)width * sizeof *source);
    return result;
}

static const struct value *gather(void) {
    const struct value *input = operand(0), *list = operand(1);
    int axis = axis_from(given_integer("axis", 0), input->view.rank), rank = 0;
    int64_t count = view_count(&list->view), extent = input->view.shape[axis], shape[2 * MOST_RANK];
    double *indices = constant_numbers(list);
    for (int64_t index = 0; index < count; index++) {
        int64_t chosen = integer_of(indices[index]);
        if (chosen < -extent || chosen >= extent)
            refuse_node("an index is out of range");
        indices[index] = (double)(chosen < 0 ? chosen + extent : chosen);
    }
    for (int each = 0; each < input->view.rank; each++)
        for (int inner = 0; inner < (each == axis ? list->view.rank : 1); inner++)
            shape[rank++] = each == axis ? list->view.shape[inner] : input->view.shape[each];
    if (input->kind == VALUE_CONSTANT && count > 1)
        return value_reshape(gather_constant(input, axis, indices, count), rank, shape);
    struct strided_view chosen = view_of_indices(indices, count);
    return value_reshape(value_select(input, axis, &chosen), rank, shape);
}

// DepthToSpace and SpaceToDepth, as the standard defines them.
static const struct value *move_blocks(void) {
    bool to_depth = importer->row->variant;
    const struct value *value = operand(0);
    int64_t side = given_integer("blocksize", 0);
    bool channels_first = given_word("mode", WORDS("DCR", "CRD"));
    if (value->view.rank != 4 || side < 1 || side > 4096 || (to_depth && channels_first))
        refuse_node("it takes four axes and a block size");
    const int64_t *in = value->view.shape, depth = in[1] / (side * side);
    struct squares way = view_squares(in, side, to_depth, channels_first);
    value = value_transpose(value_reshape(value, 6, way.apart), way.order);
    if (to_depth)
        return value_reshape(value, 4,
                             (int64_t[]){in[0], in[1] * side * side, in[2] / side, in[3] / side});
    return value_reshape(value, 4, (int64_t[]){in[0], depth, in[2] * side, in[3] * side});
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
    {"Split", split, false, LATER_INPUTS, .gives = SEVERAL},
    {"SplitToSequence", split, true, .constants = LATER_INPUTS},
    {"Concat", concat, .variant = false},
    {"ConcatFromSequence", concat, .variant = true},
    {"Gather", gather, .constants = LATER_INPUTS},
    {"DepthToSpace", move_blocks, .variant = false},
    {"SpaceToDepth", move_blocks, .variant = true},
    {0},
};
