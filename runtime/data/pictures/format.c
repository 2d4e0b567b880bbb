#include "data/pictures/format.h"

#include <inttypes.h>
#include <libexif/exif-data.h>

#include "data/pictures/picture.h"

tly_status survey_set_size(struct survey *survey, int64_t height, int64_t width) {
    if (height <= 0 || width <= 0)
        return DAMAGED("its header gives it no pixels");
    if (size_max(height, width) > MOST_PICTURE_SIDE || height * width > MOST_PIXELS)
        return FAIL(TLY_INVALID,
                    "the picture is too large: %" PRId64 "x%" PRId64
                    " is past the limit of %d pixels, or %d a side",
                    height, width, MOST_PIXELS, MOST_PICTURE_SIDE);
    survey->height = height;
    survey->width = width;
    return TLY_OK;
}

tly_status survey_read(struct survey *survey, void *bytes, int64_t count) {
    return fread(bytes, 1, (size_t)count, survey->file) == (size_t)count ? TLY_OK : CUT_SHORT();
}

tly_status survey_skip(struct survey *survey, int64_t count) {
    if (count > survey->file_bytes - ftello(survey->file) ||
        fseeko(survey->file, count, SEEK_CUR) != 0)
        return CUT_SHORT();
    return TLY_OK;
}

tly_status survey_exif(struct survey *survey, const uint8_t *block, int64_t count) {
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
        survey->orientation = (int)value;
    exif_data_unref(data);
    return TLY_OK;
}
