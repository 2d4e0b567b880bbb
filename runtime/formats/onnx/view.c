#include "formats/onnx/view.h"

#include <string.h>

bool view_shape_is_sound(int rank, const int64_t *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0)
            return false;
        count = size_multiply(count, size_max(shape[axis], 1));
    }
    return count <= MOST_VIEW_VALUES;
}

int64_t view_count(const struct strided_view *view) {
    return size_product(view->rank, view->shape);
}

struct strided_view view_whole(int rank, const int64_t *shape) {
    struct strided_view view = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        view.shape[axis] = shape[axis];
    view_append(&view, view_count(&view), 1);
    return view;
}

bool view_same_order(const struct strided_view *left, const struct strided_view *right) {
    return left->offset == right->offset && left->run_count == right->run_count &&
           memcmp(left->runs, right->runs, (size_t)left->run_count * sizeof *left->runs) == 0;
}

bool view_covers(const struct strided_view *view, int64_t count) {
    int64_t covered = 1;
    for (int round = 0; round < view->run_count; round++)
        for (int index = 0; index < view->run_count; index++)
            if (view->runs[index].stride == covered)
                covered *= view->runs[index].extent;
    return view->offset == 0 && covered == count && view_count(view) == count;
}

bool view_append(struct strided_view *view, int64_t extent, int64_t stride) {
    struct axis *last = view->run_count > 0 ? &view->runs[view->run_count - 1] : NULL;
    if (extent == 1)
        return true;
    if (last && last->stride == size_multiply(extent, stride))
        *last = (struct axis){size_multiply(last->extent, extent), stride};
    else if (view->run_count < MOST_RUNS)
        view->runs[view->run_count++] = (struct axis){extent, stride};
    else
        return false;
    return true;
}

bool view_cut(const struct strided_view *view, struct cut *cut) {
    struct axis run = {1, 0};
    int count = 0, next = 0;
    if (view_count(view) == 0)
        return false;
    for (int axis = 0; axis < view->rank; axis++) {
        cut->first[axis] = count;
        for (int64_t wanted = view->shape[axis]; wanted > 1;) {
            if (run.extent == 1)
                run = view->runs[next++];
            int64_t taken = size_min(wanted, run.extent);
            if (wanted % taken != 0 || run.extent % taken != 0)
                return false;
            run.extent /= taken;
            wanted /= taken;
            cut->runs[count++] = (struct axis){taken, run.stride * run.extent};
        }
    }
    cut->first[view->rank] = count;
    return true;
}

static bool append_runs(struct strided_view *view, const struct axis *runs, int count,
                        int64_t unit) {
    for (int index = 0; index < count; index++)
        if (!view_append(view, runs[index].extent, size_multiply(runs[index].stride, unit)))
            return false;
    return true;
}

bool view_transpose(struct strided_view *view, const int *order) {
    struct strided_view result = {.rank = view->rank, .offset = view->offset};
    struct cut cut = {0};
    if (!view_cut(view, &cut))
        return false;
    for (int axis = 0; axis < view->rank; axis++) {
        result.shape[axis] = view->shape[order[axis]];
        const int *first = &cut.first[order[axis]];
        if (!append_runs(&result, cut.runs + first[0], first[1] - first[0], 1))
            return false;
    }
    *view = result;
    return true;
}

bool view_select(struct strided_view *view, int axis, const struct strided_view *chosen) {
    struct strided_view result = *view;
    struct cut cut = {0};
    if (!view_cut(view, &cut) || cut.first[axis + 1] - cut.first[axis] > 1)
        return false;
    int64_t stride = view->shape[axis] > 1 ? cut.runs[cut.first[axis]].stride : 0;
    result.run_count = 0;
    result.shape[axis] = chosen->shape[0];
    result.offset += chosen->offset * stride;
    bool fits = append_runs(&result, cut.runs, cut.first[axis], 1) &&
                append_runs(&result, chosen->runs, chosen->run_count, stride) &&
                append_runs(&result, cut.runs + cut.first[axis + 1],
                            cut.first[view->rank] - cut.first[axis + 1], 1);
    if (fits)
        *view = result;
    return fits;
}

struct squares view_squares(const int64_t in[4], int64_t side, bool to_channels, bool crd) {
    int64_t depth = in[1] / (side * side), rows = in[2] / side, columns = in[3] / side;
    const struct squares ways[2][2] = {
        {{{in[0], side, side, depth, in[2], in[3]}, {0, 3, 4, 1, 5, 2}},
         {{in[0], depth, side, side, in[2], in[3]}, {0, 1, 4, 2, 5, 3}}},
        {{{in[0], in[1], rows, side, columns, side}, {0, 3, 5, 1, 2, 4}},
         {{in[0], in[1], rows, side, columns, side}, {0, 1, 3, 5, 2, 4}}}};
    return ways[to_channels][crd];
}
