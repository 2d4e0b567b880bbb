// Brings a raster, or a rectangle of it, to a view's size, channels and depth.
#ifndef DATA_RESIZE_H
#define DATA_RESIZE_H

#include "data/raster.h"
#include "data/room.h"

// Successive rectangles may share this many of the view's lines without a file being read again.
enum { OVERLAP_LINES = 128 };

// Fails if INPUT_REFUSE forbids going from this upright size to `shape`.
tly_status resize_allowed(int64_t height, int64_t width, struct shape shape,
                          enum input_resize resize);
// Fails likewise, or if the raster's channels cannot become the view's.
tly_status resize_check(const struct raster *source, struct view view);

struct shape resize_shape(const struct raster *source, struct view view); // upright
// The stored columns that a rectangle reads, and the stored lines that the next may read again.
struct pair resize_reach(const struct raster *source, struct view view);
int64_t resize_work_bytes(const struct raster *source, struct view view);
// Leaves `pixels` as it was where `part` overhangs the view.
tly_status resize_part(const struct raster *source, struct view view, struct rectangle part,
                       struct room room, void *pixels);

// The same for a whole, upright array of bytes with 1 to 4 channels.
int64_t resize_bytes(int64_t height, int64_t width, struct shape shape);
tly_status resize_array(uint8_t *array, struct shape stored, struct shape shape,
                        enum input_resize resize, struct room room, uint8_t *pixels);

#endif
