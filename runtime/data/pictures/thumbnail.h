// A small picture of a slide, with each tile tinted by its weight.
#ifndef DATA_PICTURES_THUMBNAIL_H
#define DATA_PICTURES_THUMBNAIL_H

#include "data/view.h"

enum { THUMBNAIL_SIDE = 1024 }; // the longer one, at most

struct thumbnail_request {
    const char *slide;
    struct view view; // that the tiles were read in
    int64_t tile_count;
    // A tile's place in the view, and its weight. The heaviest is drawn the strongest.
    float (*tile)(const void *context, int64_t index, struct rectangle *place);
    const void *context;
};

// The memory that drawing takes for itself, and gives back. Reads only the header.
tly_status thumbnail_bytes(const char *slide, struct view view, int64_t *bytes);
tly_status thumbnail_write(const char *path, const struct thumbnail_request *request);

#endif
