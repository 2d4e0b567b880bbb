// Every value carries its layout as a view. A layer asks for its input in the layout that it
// computes in, and only if that differs is a layer added to move the values.
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/importer.h"

struct value *value_copy(struct importer *importer, const struct value *value) {
    return region_copy(&importer->file.region, value, 1, sizeof *value);
}

struct value *value_moved(struct importer *importer, const struct value *value,
                          struct draft *draft) {
    struct value *moved = NEW(importer, struct value, 1);
    *moved = (struct value){VALUE_COMPUTED, value->type, value->view, .draft = draft};
    return moved;
}

bool value_covers_layer(const struct importer *importer, const struct value *value) {
    return value->kind == VALUE_COMPUTED &&
           view_covers(&value->view, importer->batch * shape_size(value->draft->shape));
}

bool value_is_in_order(const struct importer *importer, const struct value *value,
                       bool channels_last) {
    struct shape shape = value->draft->shape;
    struct view wanted =
        view_whole(3, (int64_t[]){importer->batch, shape.channels, shape.height * shape.width});
    if (channels_last)
        view_transpose(&wanted, (int[]){0, 2, 1});
    return view_same_order(&value->view, &wanted);
}

// ---- Layouts ----

struct layout layout_listed(int rank) {
    struct layout layout = {{SIDE_BATCH, SIDE_CHANNELS}};
    for (int axis = 2; axis < rank; axis++)
        layout.of[axis] = axis < rank - 1 ? SIDE_ROWS : SIDE_COLUMNS;
    return layout;
}

static bool find_natural(const struct importer *importer, const struct value *value,
                         struct layout *layout) {
    const struct view *view = &value->view;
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

struct layout layout_natural(const struct importer *importer, const struct value *value) {
    struct layout layout = {0};
    find_natural(importer, value, &layout);
    return layout;
}

struct layout layout_along(struct importer *importer, const struct value *value, unsigned axes) {
    struct layout layout = layout_natural(importer, value);
    for (int axis = 0; axis < value->view.rank; axis++)
        if (axes >> axis & 1 && layout.of[axis] == SIDE_BATCH)
            refuse_node(importer, "it mixes the images of a batch");
        else if (axes >> axis & 1)
            layout.of[axis] = SIDE_CHANNELS;
        else if (layout.of[axis] == SIDE_CHANNELS)
            layout.of[axis] = SIDE_ROWS;
    return layout;
}

// The axes in the order of their sides, and each side's extent.
static void sort_axes(int rank, const int64_t *shape, struct layout layout, int order[MOST_RANK],
                      int64_t extents[SIDE_COUNT]) {
    int count = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        extents[side] = 1;
        for (int axis = 0; axis < rank; axis++)
            if (layout.of[axis] == side) {
                order[count++] = axis;
                extents[side] *= shape[axis];
            }
    }
}

static struct draft *rearrange(struct importer *importer, const struct value *value,
                               const int64_t extents[SIDE_COUNT]) {
    struct shape shape = {extents[SIDE_ROWS], extents[SIDE_COLUMNS], extents[SIDE_CHANNELS]};
    struct view view = value->view;
    view.rank = 2;
    view.shape[0] = extents[SIDE_BATCH];
    view.shape[1] = shape_size(shape);
    return draft_rearranged(importer, value->draft, view, shape);
}

struct draft *layout_arrange(struct importer *importer, const struct value *value,
                             struct layout layout) {
    int order[MOST_RANK];
    int64_t extents[SIDE_COUNT];
    if (value->kind != VALUE_COMPUTED)
        refuse_node(importer, "it has a constant where only a layer's output is supported");
    sort_axes(value->view.rank, value->view.shape, layout, order, extents);
    return rearrange(importer, value_transpose(importer, value, order), extents);
}

struct value *layout_place(struct importer *importer, struct draft *draft, int rank,
                           const int64_t *shape, struct layout layout) {
    int order[MOST_RANK], back[MOST_RANK];
    int64_t extents[SIDE_COUNT], sorted[MOST_RANK];
    sort_axes(rank, shape, layout, order, extents);
    if (size_product(rank, shape) != importer->batch * shape_size(draft->shape))
        refuse_node(importer, "the size of its result differs from the layer's");
    for (int axis = 0; axis < rank; axis++) {
        sorted[axis] = shape[order[axis]];
        back[order[axis]] = axis;
    }
    struct value *value = NEW(importer, struct value, 1);
    *value = (struct value){VALUE_COMPUTED, ONNX_F32, view_whole(rank, sorted), .draft = draft};
    view_transpose(&value->view, back);
    return value;
}

// ---- Views ----

// Copies the values so that each axis has one stride. Any view can be taken of the copy.
static struct value *materialize(struct importer *importer, const struct value *value) {
    const struct view *view = &value->view;
    int64_t count = view_count(view);
    struct layout layout;
    if (value->kind == VALUE_CONSTANT) {
        double *numbers;
        struct value *copy = constant_copy(importer, value, value->type, &numbers);
        copy->weight_name = value->weight_name;
        copy->fixed = value->fixed;
        return copy;
    }
    if (find_natural(importer, value, &layout) && view->run_count + view->rank <= MOST_RUNS)
        return layout_place(importer, layout_arrange(importer, value, layout), view->rank,
                            view->shape, layout);
    int64_t flat[SIDE_COUNT] = {importer->batch, count / importer->batch, 1, 1};
    struct value *moved = value_moved(importer, value, rearrange(importer, value, flat));
    moved->view = view_whole(view->rank, view->shape);
    return moved;
}

const struct value *value_whole(struct importer *importer, const struct value *value) {
    return value_covers_layer(importer, value) ? value : materialize(importer, value);
}

const struct value *value_reshape(struct importer *importer, const struct value *value, int rank,
                                  const int64_t *shape) {
    if (rank > MOST_RANK)
        refuse_node(importer, "its result has more than %d axes", MOST_RANK);
    if (!view_shape_is_sound(rank, shape) || size_product(rank, shape) != view_count(&value->view))
        refuse_node(importer, "the shape that it asks for does not hold its input's values");
    struct value *result = value_copy(importer, value);
    result->view.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        result->view.shape[axis] = shape[axis];
    return result;
}

const struct value *value_transpose(struct importer *importer, const struct value *value,
                                    const int *order) {
    int64_t shape[MOST_RANK];
    int last_long = -1;
    bool moves = false;
    for (int axis = 0; axis < value->view.rank; axis++) {
        shape[axis] = value->view.shape[order[axis]];
        moves |= shape[axis] > 1 && order[axis] < last_long;
        last_long = shape[axis] > 1 ? order[axis] : last_long;
    }
    if (!moves || view_count(&value->view) == 0)
        return value_reshape(importer, value, value->view.rank, shape);
    struct value *result = value_copy(importer, value);
    if (!view_transpose(&result->view, order)) {
        result = materialize(importer, value);
        view_transpose(&result->view, order);
    }
    return result;
}

const struct value *value_slice(struct importer *importer, const struct value *value, int axis,
                                int64_t first, int64_t count, int64_t step) {
    struct view sliced = value->view;
    sliced.shape[axis] = count;
    if (!view_shape_is_sound(sliced.rank, sliced.shape))
        refuse_node(importer, "its result has an impossible shape");
    if (view_count(&sliced) == 0)
        return constant_new(importer, value->type, sliced.rank, sliced.shape, &(double *){NULL});
    if (first == 0 && count == value->view.shape[axis] && (step == 1 || count == 1))
        return value;
    struct value *result = value_copy(importer, value);
    if (!view_slice(&result->view, axis, first, count, step)) {
        result = materialize(importer, value);
        view_slice(&result->view, axis, first, count, step);
    }
    return result;
}

const struct value *value_raise(struct importer *importer, const struct value *value, int rank) {
    int64_t shape[MOST_RANK];
    int added = rank - value->view.rank;
    if (added <= 0)
        return value;
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < added ? 1 : value->view.shape[axis - added];
    return value_reshape(importer, value, rank, shape);
}

int shape_broadcast(struct importer *importer, int rank, int64_t *shape, const struct view *other) {
    int result = rank > other->rank ? rank : other->rank;
    for (int back = 1; back <= result; back++) {
        int64_t one = back <= rank ? shape[rank - back] : 1;
        int64_t two = back <= other->rank ? other->shape[other->rank - back] : 1;
        if (one != two && one != 1 && two != 1)
            refuse_node(importer, "sides of %lld and %lld do not broadcast", (long long)one,
                        (long long)two);
        shape[result - back] = one == 1 ? two : one;
    }
    return result;
}

const struct value *value_expand(struct importer *importer, const struct value *value, int rank,
                                 const int64_t *shape) {
    int64_t result[MOST_RANK];
    if (rank > MOST_RANK)
        refuse_node(importer, "its result has more than %d axes", MOST_RANK);
    memcpy(result, shape, (size_t)rank * sizeof *shape);
    rank = shape_broadcast(importer, rank, result, &value->view);
    value = value_raise(importer, value, rank);
    for (int axis = 0; axis < rank; axis++)
        if (value->view.shape[axis] != result[axis])
            value = value_slice(importer, value, axis, 0, result[axis], 0);
    return value;
}
