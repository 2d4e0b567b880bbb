// A GIF's first frame, by stb_image, compiled from its header so that it takes its memory from a
// buffer. It reads zeros past the end of a file, so the frame is walked first.
#include <string.h>

#include "data/pictures/format.h"

static _Thread_local struct work_buffer *heap;

#define STBI_MALLOC(bytes) work_buffer_take(heap, (int64_t)(bytes))
#define STBI_REALLOC(block, bytes) NULL // for animations only
#define STBI_FREE(block) ((void)(block))
#define STBI_ASSERT(condition) ((void)0)
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

enum { EXTENSION = 0x21, FRAME = 0x2C, GRAPHIC_CONTROL = 0xF9 };

static int64_t palette_bytes(int flags) {
    return flags & 0x80 ? 6 << (flags & 7) : 0;
}

// One byte, then blocks that each begin with their length. `start` gets the first two bytes.
static tly_status skip_blocks(struct decoding *decoding, uint8_t start[2]) {
    uint8_t block[UINT8_MAX];
    for (int64_t index = 0, length = 1; length > 0; index++) {
        TRY(decoding_read(decoding, block, length));
        if (index < 2)
            start[index] = block[0];
        TRY(decoding_read(decoding, block, 1));
        length = block[0];
    }
    return TLY_OK;
}

// stb_image paints around a small frame with red and blue swapped.
static void paint_around(const struct raster *raster, const uint8_t *frame,
                         const uint8_t colour[4]) {
    struct rectangle inside = {little_endian(frame + 2, 2), little_endian(frame, 2),
                               little_endian(frame + 6, 2), little_endian(frame + 4, 2)};
    for (int64_t row = 0; row < raster->shape.height; row++)
        for (int64_t column = 0; column < raster->shape.width; column++)
            if (row < inside.top || row >= inside.top + inside.height || column < inside.left ||
                column >= inside.left + inside.width)
                memcpy(raster->pixels + 4 * (row * raster->shape.width + column), colour, 4);
}

tly_status decode_gif(struct decoding *decoding) {
    uint8_t header[13], palette[256][3] = {{0}};
    TRY(decoding_read(decoding, header, sizeof header));
    struct shape shape = {little_endian(header + 8, 2), little_endian(header + 6, 2), 4};
    TRY(decoding_set_shape(decoding, shape, DEPTH_8));
    TRY(decoding_reserve(decoding, shape.height * shape.width * 9, 0)); // two canvases and a mask
    TRY(decoding_read(decoding, palette, palette_bytes(header[10])));
    uint8_t background[4] = {[3] = palette_bytes(header[10]) ? UINT8_MAX : 0};
    memcpy(background, palette[header[11]], 3);

    uint8_t kind = 0, start[2] = {0};
    TRY(decoding_read(decoding, &kind, 1));
    while (kind == EXTENSION) {
        TRY(skip_blocks(decoding, start));
        if (start[0] == GRAPHIC_CONTROL && start[1] & 1) // the frame has a transparent colour
            background[3] = 0;
        TRY(decoding_read(decoding, &kind, 1));
    }
    if (kind != FRAME)
        return DAMAGED("it has no frame");
    uint8_t frame[9];
    TRY(decoding_read(decoding, frame, sizeof frame));
    TRY(decoding_skip(decoding, palette_bytes(frame[8])));
    if (!decoding->buffer)
        return TLY_OK;
    TRY(skip_blocks(decoding, start));

    rewind(decoding->file);
    heap = decoding->buffer;
    int size[3];
    decoding->raster.pixels = stbi_load_from_file(decoding->file, size, size + 1, size + 2, 0);
    if (!decoding->raster.pixels)
        return DAMAGED(stbi_failure_reason() ? stbi_failure_reason() : "it cannot be decoded");
    if (size[0] != shape.width || size[1] != shape.height)
        return FAIL(TLY_INVALID, "the file has changed since it was checked");
    paint_around(&decoding->raster, frame, background);
    return TLY_OK;
}
