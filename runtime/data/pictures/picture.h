// Picture files as a viewer shows them: upright, on white where they are transparent, and whole.
#ifndef DATA_PICTURES_PICTURE_H
#define DATA_PICTURES_PICTURE_H

#include "data/resize.h"

enum { MOST_PIXELS = 1 << 27, MOST_PICTURE_SIDE = 65535, MOST_PICTURE_BYTES = 1 << 29 };

// By its extension, in any case, or by its first bytes if it has none. Formats that cannot be read
// count too, so that they are named rather than left out.
bool picture_is_likely(const char *path);

// What the header says. Every message below names the file.
struct picture_facts {
    int64_t height, width; // upright
    int64_t decoder_bytes; // what picture_read needs, beside resize_bytes() for the same sizes
};
tly_status picture_inspect(const char *path, struct picture_facts *facts);

// Decodes a file into `pixels`, of `shape` with 1 to 4 channels, working inside `room`.
tly_status picture_read(const char *path, struct shape shape, enum input_resize resize,
                        struct room room, uint8_t *pixels);

// A picture in colour at its own size. The caller frees `pixels`.
struct picture {
    struct shape shape;
    uint8_t *pixels;
};
tly_status picture_load(const char *path, struct picture *picture);
tly_status picture_write_png(const char *path, const struct picture *picture);

#endif
