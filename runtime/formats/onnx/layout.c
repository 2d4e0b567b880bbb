// Every value carries its layout as a view. A layer asks for its input in the layout that it
// computes in, and only if that differs is a layer added to move the values.
#include "formats/onnx/importer.h"

struct value *value_copy(const struct value *value) {
    return region_copy(&importer->wire.region, value, 1, sizeof *value);
}

struct value *value_moved(const struct value *value, struct draft *draft) {
    return value_copy(&(struct value){VALUE_COMPUTED, value->type, value->view, .draft = draft});
}

bool value_covers_layer(const struct value *value) {
    return value->kind == VALUE_COMPUTED &&
           view_covers(&value->view, importer->batch * shape_size(value->draft->shape));
}

bool value_is_in_order(const struct value *value, bool channels_last) {
    struct shape shape = value->draft->shape;
    struct strided_view wanted =
        view_whole(3, (int64_t[]){importer->batch, shape.channels, shape.height * shape.width});
    if (channels_last)
        view_transpose(&wanted, (int[]){0, 2, 1});
    return view_same_order(&value->view, &wanted);
}

// ---- Layouts ----

struct axis_map layout_listed(int rank) {
    struct axis_map layout = {{SIDE_BATCH, SIDE_CHANNELS}};
    for (int axis = 2; axis < rank; axis++)
        layout.of[axis] = axis < rank - 1 ? SIDE_ROWS : SIDE_COLUMNS;
    return layout;
}

static bool find_natural(const struct value *value, struct axis_map *layout) {
    const struct strided_view *view = &value->view;
    struct cut cut;
    bool mixes = false, cuts = value->kind == VALUE_COMPUTED && view_cut(view, &cut);
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t reach = 0, least = TOO_LARGE;
        for (int index = cuts ? cut.first[axis] : 0; cuts && index < cut.first[axis + 1]; index++) {
            reach += (cut.runs[index].extent - 1) * llabs(cut.runs[index].stride);
            least = size_min(least, llabs(cut.runs[index].stride));
        }
        struct shape shape = cuts ? value->draft->shape : (struct shape){0};
        // An axis of both pixels and channels, as after a pixel shuffle, belongs to a new picture.
        mixes |= least < shape.height * shape.width && reach >= shape.height * shape.width;
        if (reach > 0)
            layout->of[axis] = reach >= shape_size(shape)            ? SIDE_BATCH
                               : reach >= shape.height * shape.width ? SIDE_CHANNELS
                               : reach >= shape.width                ? SIDE_ROWS
                                                                     : SIDE_COLUMNS;
        else if (axis == 0 && view->shape[0] != importer->batch)
            layout->of[axis] = SIDE_CHANNELS;
        else
            layout->of[axis] = layout_listed(view->rank).of[axis];
    }
    if (mixes && view->rank == 4 && layout->of[0] == SIDE_BATCH)
        *layout = layout_listed(4);
    return cuts;
}

struct axis_map layout_natural(const struct value *value) {
    struct axis_map layout = {0};
    find_natural(value, &layout);
    return layout;
}

struct axis_map layout_along(const struct value *value, unsigned axes) {
    struct axis_map layout = layout_natural(value);
    for (int axis = 0; axes && axis < value->view.rank; axis++)
        if (axes >> axis & 1 && layout.of[axis] == SIDE_BATCH)
            refuse_node("it mixes the images of a batch");
        else if (axes >> axis & 1)
            layout.of[axis] = SIDE_CHANNELS;
        else if (layout.of[axis] == SIDE_CHANNELS)
            layout.of[axis] = SIDE_ROWS;
    return layout;
}

// The axes in the order of their sides.
static void sort_axes(int rank, struct axis_map layout, int order[MOST_RANK]) {
    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (int axis = 0; axis < rank; axis++)
            if (layout.of[axis] == side)
                *order++ = axis;
}

static struct draft *rearrange(const struct value *value, const int64_t extents[SIDE_COUNT]) {
    struct shape shape = {extents[SIDE_ROWS], extents[SIDE_COLUMNS], extents[SIDE_CHANNELS]};
    struct strided_view view = value->view;
    view.rank = 2;
    view.shape[0] = extents[SIDE_BATCH];
    view.shape[1] = shape_size(shape);
    return draft_rearranged(value->draft, view, shape);
}

struct draft *layout_arrange(const struct value *value, struct axis_map layout) {
    int order[MOST_RANK];
    int64_t extents[SIDE_COUNT] = {1, 1, 1, 1};
    if (value->kind != VALUE_COMPUTED)
        refuse_node("it has a constant where only a layer's output is supported");
    for (int axis = 0; axis < value->view.rank; axis++)
        extents[layout.of[axis]] *= value->view.shape[axis];
    sort_axes(value->view.rank, layout, order);
    return rearrange(value_transpose(value, order), extents);
}

struct value *layout_place(struct draft *draft, const struct strided_view *shape,
                           struct axis_map layout) {
    int order[MOST_RANK], back[MOST_RANK];
    int64_t sorted[MOST_RANK];
    if (view_count(shape) != importer->batch * shape_size(draft->shape))
        refuse_node("the size of its result differs from the layer's");
    sort_axes(shape->rank, layout, order);
    for (int axis = 0; axis < shape->rank; axis++) {
        sorted[axis] = shape->shape[order[axis]];
        back[order[axis]] = axis;
    }
    struct value value = {VALUE_COMPUTED, ONNX_F32, view_whole(shape->rank, sorted),
                          .draft = draft};
    view_transpose(&value.view, back);
    return value_copy(&value);
}

struct value *value_layer(const struct value *value, struct axis_map layout, const char *line) {
    return layout_place(DRAFT(layout_arrange(value, layout), "%s", line), &value->view, layout);
}

// ---- Views ----

// Copies the values so that each axis has one stride. Any view can be taken of the copy.
static struct value *materialize(const struct value *value) {
    const struct strided_view *view = &value->view;
    struct axis_map layout;
    if (value->kind == VALUE_CONSTANT) {
        struct value *copy = constant_copy(value, value->type);
        copy->weight_name = value->weight_name;
        copy->fixed = value->fixed;
        return copy;
    }
    if (find_natural(value, &layout) && view->run_count + view->rank <= MOST_RUNS)
        return layout_place(layout_arrange(value, layout), view, layout);
    int64_t flat[SIDE_COUNT] = {importer->batch, view_count(view) / importer->batch, 1, 1};
    struct value *moved = value_moved(value, rearrange(value, flat));
    moved->view = view_whole(view->rank, view->shape);
    return moved;
}

const struct value *value_whole(const struct value *value) {
    return value_covers_layer(value) ? value : materialize(value);
}

const struct value *value_reshape(const struct value *value, int rank, const int64_t *shape) {
    if (rank > MOST_RANK)
        refuse_node("its result has more than %d axes", MOST_RANK);
    if (!view_shape_is_sound(rank, shape) || size_product(rank, shape) != view_count(&value->view))
        refuse_node("the shape that it asks for does not hold its input's values");
    struct value *result = value_copy(value);
    result->view.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        result->view.shape[axis] = shape[axis];
    return result;
}

const struct value *value_transpose(const struct value *value, const int *order) {
    int64_t shape[MOST_RANK];
    int last_long = -1;
    bool moves = false;
    for (int axis = 0; axis < value->view.rank; axis++) {
        shape[axis] = value->view.shape[order[axis]];
        moves |= shape[axis] > 1 && order[axis] < last_long;
        last_long = shape[axis] > 1 ? order[axis] : last_long;
    }
    if (!moves || view_count(&value->view) == 0)
        return value_reshape(value, value->view.rank, shape);
    struct value *result = value_copy(value);
    if (!view_transpose(&result->view, order)) {
        result = materialize(value);
        view_transpose(&result->view, order);
    }
    return result;
}

const struct value *value_select(const struct value *value, int axis,
                                 const struct strided_view *chosen) {
    struct strided_view shape = value->view, all = view_whole(1, &shape.shape[axis]);
    shape.shape[axis] = chosen->shape[0];
    if (!view_shape_is_sound(shape.rank, shape.shape) || view_count(&shape) == 0)
        return constant_new(value->type, shape.rank, shape.shape); // it refuses an unsound shape
    if (view_same_order(chosen, &all))
        return value;
    struct value *result = value_copy(value);
    if (!view_select(&result->view, axis, chosen)) {
        result = materialize(value);
        if (!view_select(&result->view, axis, chosen))
            refuse_node("its indices cannot be followed");
    }
    return result;
}

const struct value *value_slice(const struct value *value, int axis, int64_t first, int64_t count,
                                int64_t step) {
    struct strided_view chosen = {1, .shape = {count}, .offset = first};
    view_append(&chosen, count, step);
    return value_select(value, axis, &chosen);
}

const struct value *value_raise(const struct value *value, int rank) {
    int64_t shape[MOST_RANK] = {0};
    int added = rank - value->view.rank;
    if (added <= 0)
        return value;
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < added ? 1 : value->view.shape[axis - added];
    return value_reshape(value, rank, shape);
}

struct strided_view shape_broadcast(struct strided_view one, const struct strided_view *other) {
    struct strided_view result = {.rank = one.rank > other->rank ? one.rank : other->rank};
    for (int back = 1; back <= result.rank; back++) {
        int64_t left = back <= one.rank ? one.shape[one.rank - back] : 1;
        int64_t right = back <= other->rank ? other->shape[other->rank - back] : 1;
        if (left != right && left != 1 && right != 1)
            refuse_node("sides of %" PRId64 " and %" PRId64 " do not broadcast", left, right);
        result.shape[result.rank - back] = left == 1 ? right : left;
    }
    return result;
}

const struct value *value_expand(const struct value *value, const struct strided_view *shape) {
    struct strided_view whole = shape_broadcast(*shape, &value->view);
    value = value_raise(value, whole.rank);
    for (int axis = 0; axis < whole.rank; axis++)
        if (value->view.shape[axis] != whole.shape[axis])
            value = value_slice(value, axis, 0, whole.shape[axis], 0);
    return value;
}
