#include "data/sources/records.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "base/random.h"
#include "data/pictures/picture.h"
#include "ops/node.h"

enum { BLOCK_BYTES = 256 * KIB, PIECE_VALUES = 4096, READ_AHEAD_BYTES = 2 * MIB };

// Some lines of one image, read at a time and held channels-last.
struct cached_lines {
    const struct records *records;
    int64_t index, last_line; // the image's, and the last that will be asked for
    struct span lines;
    uint8_t *values;
};

static enum depth depth_of(const struct records *records) {
    return records->tensor ? DEPTH_FLOAT : DEPTH_8;
}

static bool is_planar(const struct records *records) {
    return records->planar && records->shape.height * records->shape.width > 1;
}

static int64_t line_bytes(const struct records *records) {
    return records->shape.width * records->shape.channels * depth_of(records);
}

static int64_t block_lines(const struct records *records) {
    return size_min(size_max(BLOCK_BYTES / line_bytes(records), 1), records->shape.height);
}

static tly_status read_values(const struct records *records, int64_t first, int64_t count,
                              void *values) {
    if (!records->tensor)
        return file_read_at(records->descriptor, records->path, records->offset + first, count,
                            values);
    if (stored_type_is_float(records->tensor->type))
        return safetensors_read_floats(records->file, records->tensor, first, count, values);
    int64_t integers[PIECE_VALUES];
    for (int64_t done = 0; done < count; done += PIECE_VALUES) {
        int64_t length = size_min(count - done, PIECE_VALUES);
        TRY(safetensors_read_integers(records->file, records->tensor, first + done, length,
                                      integers));
        for (int64_t index = 0; index < length; index++)
            ((float *)values)[done + index] = (float)integers[index];
    }
    return TLY_OK;
}

static tly_status read_lines(const struct records *records, int64_t index, struct span lines,
                             uint8_t *values) {
    struct shape shape = records->shape;
    int64_t planes = is_planar(records) ? shape.channels : 1;
    int64_t per_line = shape.width * shape.channels / planes, count = span_length(lines) * per_line;
    int64_t first = index * records->stride + lines.first * per_line;
    if (planes == 1)
        return read_values(records, first, count, values);
    // The planes of a whole image follow one another, so small ones are read several at a time.
    int64_t together = span_length(lines) == shape.height ? size_max(PIECE_VALUES / count, 1) : 1;
    float piece[PIECE_VALUES] = {0};
    for (int64_t plane = 0; plane < planes; plane += together)
        for (int64_t done = 0; done < count; done += PIECE_VALUES) {
            int64_t length = size_min(count - done, PIECE_VALUES);
            int64_t read_planes = size_min(together, planes - plane);
            TRY(read_values(records, first + plane * shape.height * per_line + done,
                            read_planes * length, piece));
            for (int64_t own = 0; own < read_planes; own++) {
                int64_t start = done * planes + plane + own;
                for (int64_t at = 0; records->tensor && at < length; at++)
                    ((float *)values)[start + at * planes] = piece[own * length + at];
                for (int64_t at = 0; !records->tensor && at < length; at++)
                    values[start + at * planes] = ((const uint8_t *)piece)[own * length + at];
            }
        }
    return TLY_OK;
}

static tly_status find_line(void *context, int64_t row, int64_t left, int64_t count,
                            const uint8_t **line) {
    (void)count;
    struct cached_lines *block = context;
    const struct records *records = block->records;
    if (row < block->lines.first || row >= block->lines.end) {
        block->lines =
            (struct span){row, size_min(row + block_lines(records), block->last_line + 1)};
        TRY(read_lines(records, block->index, block->lines, block->values));
    }
    *line = block->values + (row - block->lines.first) * line_bytes(records) +
            left * records->shape.channels * depth_of(records);
    return TLY_OK;
}

static struct raster raster_of(const struct records *records, struct cached_lines *block) {
    struct raster raster = {.orientation = 1,
                            .find_line = find_line,
                            .context = block,
                            .most_columns = records->shape.width};
    raster_describe(&raster, records->shape, depth_of(records));
    if (records->shape.channels != 1 && records->shape.channels != 3)
        raster.colours = COLOURS_BANDS, raster.alpha = ALPHA_NONE;
    return raster;
}

static bool is_as_wanted(const struct records *records, struct view view) {
    return !view.mask && memcmp(&records->shape, &view.shape, sizeof view.shape) == 0;
}

static bool is_grey_or_colour(int64_t channels) {
    return channels == 1 || channels == 3;
}

tly_status records_adapt(const struct records *records, enum part part, struct dataset *dataset) {
    struct view view = source_view(dataset, part);
    struct shape stored = records->shape, wanted = dataset_shape(dataset, part);
    if (part == PART_IMAGE)
        dataset->summary.smallest = dataset->summary.largest =
            (struct pair){stored.height, stored.width};
    if (is_as_wanted(records, view)) {
        // A bag of feature vectors is many small rows that are wanted in order.
        if (dataset->request.bags && stored.height * stored.width == 1)
            dataset->decoder_bytes =
                size_min(dataset->rows * line_bytes(records), READ_AHEAD_BYTES);
        return TLY_OK;
    }
    bool converts = is_grey_or_colour(stored.channels) && is_grey_or_colour(wanted.channels);
    if ((!converts && stored.channels != wanted.channels) ||
        size_max(stored.height, stored.width) > MOST_PICTURE_SIDE)
        return FAIL(TLY_INVALID,
                    "%s: its %" PRId64 "x%" PRId64 "x%" PRId64
                    " images cannot be converted to the model's %" PRId64 "x%" PRId64 "x%" PRId64,
                    records->path, stored.height, stored.width, stored.channels, wanted.height,
                    wanted.width, wanted.channels);
    struct raster raster = raster_of(records, NULL);
    if (resize_check(&raster, view) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: each image %s", records->path, tly_error());
    *(part == PART_MASK ? &dataset->mask_decoder_bytes : &dataset->decoder_bytes) =
        size_add(work_buffer_needed(block_lines(records) * line_bytes(records)),
                 resize_work_bytes(&raster, view));
    dataset->slow |= part == PART_IMAGE && !keeps_scale(view.resize);
    return TLY_OK;
}

// Reads on to the end of the row's bag, as far as the buffer holds.
static tly_status fetch_ahead(const struct records *records, const struct dataset *dataset,
                              int64_t row, struct opened *opened, void *values) {
    int64_t bytes = line_bytes(records);
    if (row < opened->rows.first || row >= opened->rows.end) {
        int64_t bag = 0;
        for (int64_t past = dataset->examples; past - bag > 1;) {
            int64_t middle = (bag + past) / 2;
            *(dataset_first_row(dataset, middle) <= row ? &bag : &past) = middle;
        }
        int64_t count =
            size_min(dataset_first_row(dataset, bag + 1) - row, opened->buffer.bytes / bytes);
        opened->rows = (struct span){0};
        TRY(read_values(records, row * records->stride, count * records->stride,
                        opened->buffer.start));
        opened->rows = (struct span){row, row + count};
    }
    memcpy(values, opened->buffer.start + (row - opened->rows.first) * bytes, (size_t)bytes);
    return TLY_OK;
}

tly_status records_fetch(const struct records *records, const struct dataset *dataset,
                         enum part part, int64_t index, struct rectangle rectangle,
                         struct opened *opened, void *values) {
    struct view view = source_view(dataset, part);
    struct work_buffer buffer = opened->buffer;
    struct span lines = {rectangle.top, rectangle.top + rectangle.height};
    if (is_as_wanted(records, view) && buffer.bytes >= line_bytes(records))
        return fetch_ahead(records, dataset, index, opened, values);
    if (is_as_wanted(records, view))
        return read_lines(records, index, lines, values);
    bool own_scale = !view.shape.height || (view.shape.height == records->shape.height &&
                                            view.shape.width == records->shape.width);
    struct cached_lines block = {
        records, index, size_min(own_scale ? lines.end : TOO_LARGE, records->shape.height - 1),
        .values = work_buffer_take(&buffer, block_lines(records) * line_bytes(records))};
    struct raster raster = raster_of(records, &block);
    return block.values ? resize_part(&raster, view, rectangle, buffer, values) : OUT_OF_MEMORY();
}

tly_status records_fingerprint(const struct records *records, int64_t count, uint64_t *hashes,
                               struct dataset *dataset) {
    int64_t stride = records->tensor ? stored_bytes(records->tensor) / count : records->stride;
    int64_t image_bytes = records->tensor ? stride : shape_size(records->shape);
    int64_t bytes = (count - 1) * stride + image_bytes;
    uint8_t piece[32 * KIB];
    uint32_t checksum = 0;
    for (int64_t start = 0; start < bytes; start += (int64_t)sizeof piece) {
        int64_t end = size_min(start + (int64_t)sizeof piece, bytes);
        TRY(file_read_at(records->descriptor, records->path, records->offset + start, end - start,
                         piece));
        checksum = (uint32_t)crc32_z(checksum, piece, (size_t)(end - start));
        for (int64_t image = start / stride; hashes && image * stride < end; image++) {
            int64_t first = size_max(image * stride, start);
            int64_t length = size_min(image * stride + image_bytes, end) - first;
            if (length > 0)
                hashes[image] = checksum_add(hashes[image], piece + first - start, length);
        }
    }
    dataset->fingerprint = random_mix(dataset->fingerprint, checksum);
    return TLY_OK;
}
