// A picture, made small if need be, with each of its tiles tinted by a weight.
#pragma once

#include "data/pictures/picture.h"

enum { THUMBNAIL_SIDE = 1024 }; // the longer one, at most

struct thumbnail_request {
    const char *slide;
    struct view view; // that the tiles were read in
    int64_t tile_count;
    struct pair grid; // the size in which tiles are placed, if that is not the view's
    // A tile's place in the view, and its weight. The heaviest is drawn the strongest.
    float (*tile)(const void *context, int64_t index, struct rectangle *place);
    const void *context;
    tly_status (*paint)(const void *context, struct bitmap picture); // after any tiles; may be NULL
};

// The memory that drawing takes for itself, and gives back. Reads only the header.
tly_status thumbnail_bytes(const char *slide, struct view view, int64_t *bytes);
tly_status thumbnail_write(const char *path, const struct thumbnail_request *request);
