// Binary PGM and PPM.
#include <string.h>

#include "data/pictures/format.h"

// Also takes the one character after the number. 0 if there is none.
static int64_t read_number(FILE *file) {
    int next = getc_unlocked(file);
    for (bool comment = false; next > 0; next = getc_unlocked(file)) {
        comment = next == '#' || (comment && next != '\n' && next != '\r');
        if (!comment && !strchr(" \t\r\n", next))
            break;
    }
    int64_t value = 0;
    for (; next >= '0' && next <= '9'; next = getc_unlocked(file))
        value = size_add(size_multiply(value, 10), next - '0');
    return value;
}

tly_status decode_pnm(struct decoding *decoding) {
    FILE *file = decoding->file;
    getc_unlocked(file);
    struct shape shape = {.channels = getc_unlocked(file) == '6' ? 3 : 1};
    shape.width = read_number(file);
    shape.height = read_number(file);
    int64_t white = read_number(file);
    if (white < 1 || white > UINT16_MAX)
        return DAMAGED("its header is wrong");
    struct raster *raster = &decoding->raster;
    TRY(decoding_set_shape(decoding, shape, white > UINT8_MAX ? DEPTH_16 : DEPTH_8));
    raster->white = (float)white;
    TRY(decoding_reserve_pixels(decoding, 0));
    int64_t count = shape_size(shape);
    if (!decoding->buffer)
        return decoding_skip(decoding, count * raster->depth);

    uint8_t *bytes = raster->pixels;
    TRY(decoding_read(decoding, bytes, count * raster->depth));
    for (int64_t index = 0; white != UINT8_MAX && index < count; index++) {
        if (raster->depth == DEPTH_8)
            bytes[index] = (uint8_t)size_min(bytes[index], white);
        else
            ((uint16_t *)bytes)[index] =
                (uint16_t)size_min(big_endian(bytes + 2 * index, 2), white);
    }
    return TLY_OK;
}
