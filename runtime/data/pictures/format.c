#include "data/pictures/format.h"

#include <inttypes.h>
#include <libexif/exif-data.h>

enum { ROUNDING_BYTES = 8 * WORK_BUFFER_ALIGNMENT };

tly_status decoding_set_shape(struct decoding *decoding, struct shape shape, enum depth depth) {
    if (shape.height <= 0 || shape.width <= 0)
        return DAMAGED("its header gives it no pixels");
    int64_t most = decoding->in_pieces ? MOST_TIFF_PIXELS : MOST_WHOLE_PIXELS;
    if (size_max(shape.height, shape.width) > MOST_PICTURE_SIDE ||
        shape.height * shape.width > most)
        return FAIL(TLY_INVALID,
                    "the picture is too large: %" PRId64 "x%" PRId64
                    " is past the limit of %" PRId64 " pixels, or %d a side",
                    shape.height, shape.width, most, MOST_PICTURE_SIDE);
    raster_describe(&decoding->raster, shape, depth);
    return TLY_OK;
}

tly_status decoding_reserve(struct decoding *decoding, int64_t buffer_bytes, int64_t heap_bytes) {
    heap_bytes = work_buffer_needed(heap_bytes);
    decoding->reserved_bytes =
        size_add(work_buffer_needed(size_add(buffer_bytes, ROUNDING_BYTES)), heap_bytes);
    if (!decoding->buffer)
        return TLY_OK;
    if (decoding->reserved_bytes > decoding->buffer->bytes ||
        !work_buffer_give_back(decoding->buffer, heap_bytes))
        return FAIL(TLY_INVALID, "the file has changed since it was checked");
    return TLY_OK;
}

tly_status decoding_reserve_pixels(struct decoding *decoding, int64_t heap_bytes) {
    struct raster *raster = &decoding->raster;
    int64_t bytes = shape_size(raster->shape) * raster->depth;
    TRY(decoding_reserve(decoding, bytes, heap_bytes));
    if (decoding->buffer)
        raster->pixels = work_buffer_take(decoding->buffer, bytes);
    return TLY_OK;
}

tly_status decoding_read(struct decoding *decoding, void *bytes, int64_t count) {
    return fread(bytes, 1, (size_t)count, decoding->file) == (size_t)count ? TLY_OK : CUT_SHORT();
}

tly_status decoding_skip(struct decoding *decoding, int64_t count) {
    if (count > decoding->file_bytes - ftello(decoding->file) ||
        fseeko(decoding->file, count, SEEK_CUR) != 0)
        return CUT_SHORT();
    return TLY_OK;
}

tly_status decoding_exif(struct decoding *decoding, const uint8_t *block, int64_t count) {
    ExifData *data = exif_data_new();
    if (!data)
        return OUT_OF_MEMORY();
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, block, (unsigned)count);
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int64_t value = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        value = exif_get_short(entry->data, exif_data_get_byte_order(data));
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        value = exif_get_long(entry->data, exif_data_get_byte_order(data));
    if (value >= 1 && value <= 8)
        decoding->raster.orientation = (int)value;
    exif_data_unref(data);
    return TLY_OK;
}
