// An ONNX value as a way of looking at an array. Reshapes, transposes and slices change only this,
// so they cost nothing until a layer needs its input in some order.
#pragma once

#include "ops/node.h"

enum { MOST_RANK = 8, MOST_RUNS = 12 };
#define MOST_VIEW_VALUES (INT64_C(1) << 48)

// Counting through `runs`, slowest first, from `offset`, gives the array's index of each value in
// order. No run has an extent of 1, and no two neighbours could be one, so equal views look alike.
struct strided_view {
    int rank, run_count;
    int64_t shape[MOST_RANK];
    int64_t offset;
    struct axis runs[MOST_RUNS];
};

// The same runs, split where the shape's axes meet. Those of axis A begin at runs[first[A]].
struct cut {
    int first[MOST_RANK + 1];
    struct axis runs[MOST_RUNS + MOST_RANK];
};

bool view_shape_is_sound(int rank, const int64_t *shape); // no negative side, and not too large
int64_t view_count(const struct strided_view *view);
struct strided_view view_whole(int rank, const int64_t *shape);
bool view_same_order(const struct strided_view *left, const struct strided_view *right);
// Whether it has each of an array's `count` values once, in any order.
bool view_covers(const struct strided_view *view, int64_t count);

// These return false, and leave the view alone, if no view can say the result.
bool view_append(struct strided_view *view, int64_t extent, int64_t stride);
bool view_cut(const struct strided_view *view, struct cut *cut);
bool view_transpose(struct strided_view *view, const int *order);
// Keeps the positions along an axis that `chosen`, a view of rank 1, lists.
bool view_select(struct strided_view *view, int axis, const struct strided_view *chosen);

// How to trade an array's channels for squares of pixels, or those for channels: reshape it to
// `apart`, and transpose that by `order`. With `crd`, a square's values are neighbouring channels.
struct squares {
    int64_t apart[6];
    int order[6];
};
struct squares view_squares(const int64_t in[4], int64_t side, bool to_channels, bool crd);
