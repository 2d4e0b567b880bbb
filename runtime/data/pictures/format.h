// What each picture format provides: one function, which reads the header, reserves its memory and,
// if there is a buffer, goes on to the pixels.
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "data/pictures/picture.h"

struct decoding {
    FILE *file; // at its start
    int64_t file_bytes;
    struct view view;
    struct work_buffer *buffer; // NULL to read the header alone

    struct raster raster;
    bool in_pieces;
    int64_t reserved_bytes, library_bytes;
    void (*release)(void *context); // of the raster's context, even after a failure
};

// No message here names the file.
typedef tly_status picture_decoder(struct decoding *decoding);
picture_decoder decode_jpeg, decode_png, decode_bmp, decode_gif, decode_pnm, decode_tiff;

#define CUT_SHORT() FAIL(TLY_INVALID, "the picture is cut short")
#define DAMAGED(cause) FAIL(TLY_INVALID, "the picture is damaged: %s", cause)

// Describes the raster as grey or colour, if its size is within the limits.
tly_status decoding_set_shape(struct decoding *decoding, struct shape shape, enum depth depth);
// Counts what will be taken from the buffer, in a few blocks, and what a library takes from the
// heap.
tly_status decoding_reserve(struct decoding *decoding, int64_t buffer_bytes, int64_t heap_bytes);
// The same, and takes the raster's pixels.
tly_status decoding_reserve_pixels(struct decoding *decoding, int64_t heap_bytes);

tly_status decoding_read(struct decoding *decoding, void *bytes, int64_t count);
tly_status decoding_skip(struct decoding *decoding, int64_t count);

#define EXIF_PREFIX "Exif\0" // with the string's own zero
// Takes the orientation from a block that begins with EXIF_PREFIX.
tly_status decoding_exif(struct decoding *decoding, const uint8_t *block, int64_t count);

static inline int64_t big_endian(const uint8_t *bytes, int count) {
    int64_t value = 0;
    for (int index = 0; index < count; index++)
        value = value << 8 | bytes[index];
    return value;
}

static inline int64_t little_endian(const uint8_t *bytes, int count) {
    int64_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

// One of a line's samples of up to 16 bits, packed from the highest bit down.
static inline uint32_t packed_sample(const uint8_t *line, int64_t index, int bits) {
    int64_t first = index * bits, end = first + bits;
    int64_t bytes = big_endian(line + first / 8, (int)(divide_up(end, 8) - first / 8));
    return (uint32_t)(bytes >> (-end & 7)) & ((1U << bits) - 1);
}
