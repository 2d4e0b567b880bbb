// Brings a raster, or a rectangle of it, to a view's size, channels and depth.
#pragma once

#include "data/raster.h"
#include "data/work_buffer.h"

// Successive rectangles may share this many of the view's lines without a file being read again.
enum { OVERLAP_LINES = 128 };

// Fails if INPUT_REFUSE forbids its size, or if the raster's channels cannot become the view's.
tly_status resize_check(const struct raster *source, struct view view);

struct shape resize_shape(const struct raster *source, struct view view); // upright
// The stored columns that a rectangle reads, and the stored lines that the next may read again.
struct pair resize_reach(const struct raster *source, struct view view);
int64_t resize_work_bytes(const struct raster *source, struct view view);
// Leaves `pixels` as it was where `part` overhangs the view.
tly_status resize_part(const struct raster *source, struct view view, struct rectangle part,
                       struct work_buffer buffer, void *pixels);
