#include "data/sources/records.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "data/pictures/picture.h"
#include "ops/node.h"

static bool needs_converting(const struct records *records, const struct dataset *dataset) {
    return memcmp(&records->shape, &dataset->request.shape, sizeof records->shape) != 0;
}

static bool needs_interleaving(const struct records *records) {
    return records->planar && records->shape.channels > 1;
}

static bool is_grey_or_colour(int64_t channels) {
    return channels == 1 || channels == 3;
}

tly_status records_adapt(const struct records *records, struct dataset *dataset) {
    struct shape stored = records->shape;
    struct shape wanted = dataset->request.shape;
    dataset->summary.smallest = dataset->summary.largest =
        (struct pair){stored.height, stored.width};
    int64_t copy_bytes = room_needed(shape_size(stored));
    dataset->decoder_bytes = needs_interleaving(records) ? copy_bytes : 0;
    if (!needs_converting(records, dataset))
        return TLY_OK;

    if (!is_grey_or_colour(stored.channels) || !is_grey_or_colour(wanted.channels) ||
        size_max(stored.height, stored.width) > MOST_PICTURE_SIDE)
        return FAIL(TLY_INVALID,
                    "%s: its %" PRId64 "x%" PRId64 "x%" PRId64
                    " images cannot be converted to the model's %" PRId64 "x%" PRId64 "x%" PRId64,
                    records->path, stored.height, stored.width, stored.channels, wanted.height,
                    wanted.width, wanted.channels);
    if (resize_allowed(stored.height, stored.width, wanted, dataset->request.resize) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: each image %s", records->path, tly_error());
    dataset->decoder_bytes = size_add(dataset->decoder_bytes + copy_bytes,
                                      resize_bytes(stored.height, stored.width, wanted));
    dataset->slow = true;
    return TLY_OK;
}

tly_status records_read(const struct records *records, const struct dataset *dataset, int64_t index,
                        struct room room, uint8_t *pixels) {
    int64_t bytes = shape_size(records->shape);
    uint8_t *image = needs_converting(records, dataset) ? room_take(&room, bytes) : pixels;
    uint8_t *stored = needs_interleaving(records) ? room_take(&room, bytes) : image;
    if (!image || !stored)
        return OUT_OF_MEMORY();
    TRY(file_read_at(records->descriptor, records->path, records->offset + index * records->stride,
                     bytes, stored));
    int64_t channels = records->shape.channels;
    for (int64_t channel = 0; needs_interleaving(records) && channel < channels; channel++)
        for (int64_t at = channel; at < bytes; at += channels)
            image[at] = *stored++;
    if (image == pixels)
        return TLY_OK;
    return resize_array(image, records->shape, dataset->request.shape,
                         dataset->request.resize, room, pixels);
}

tly_status records_fingerprint(const struct records *records, int64_t bytes,
                               struct dataset *dataset) {
    uint32_t checksum = 0;
    TRY(file_checksum(records->descriptor, records->path, records->offset, bytes, &checksum));
    dataset->fingerprint = random_mix(dataset->fingerprint, checksum);
    return TLY_OK;
}
