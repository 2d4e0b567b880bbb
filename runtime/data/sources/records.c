#include "data/sources/records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/display.h"
#include "base/file.h"
#include "base/random.h"
#include "data/pictures/picture.h"
#include "ops/node.h"

enum { BLOCK_BYTES = 256 * KIB, PIECE_VALUES = 4096, READ_AHEAD_BYTES = 2 * MIB };

// The images' files, and then any masks'.
struct arrays {
    struct records files[MOST_IMAGE_FILES];
    int count;
};

// ---- Reading values ----

static enum depth depth_of(const struct records *records) {
    return records->type == STORED_U8 ? DEPTH_8 : DEPTH_FLOAT;
}

static int64_t line_bytes(const struct records *records) {
    return records->shape.width * records->shape.channels * depth_of(records);
}

static int64_t block_lines(const struct records *records) {
    return size_min(size_max(BLOCK_BYTES / line_bytes(records), 1), records->shape.height);
}

static tly_status read_stored(const struct records *records, int64_t first, int64_t count,
                              void *bytes) {
    int64_t size = stored_type_bytes(records->type);
    return file_read_at(records->descriptor, records->path.text, records->offset + first * size,
                        count * size, bytes);
}

static tly_status read_values(const struct records *records, int64_t first, int64_t count,
                              void *values) {
    if (records->type == STORED_U8 || records->type == STORED_F32)
        return read_stored(records, first, count, values);
    uint8_t piece[PIECE_VALUES * sizeof(double)];
    int64_t size = stored_type_bytes(records->type);
    for (int64_t index = 0; index < count; index++) {
        if (index % PIECE_VALUES == 0)
            TRY(read_stored(records, first + index, size_min(count - index, PIECE_VALUES), piece));
        ((float *)values)[index] =
            (float)stored_number(records->type, piece + index % PIECE_VALUES * size);
    }
    return TLY_OK;
}

// Some lines of one image, channels last.
static tly_status read_lines(const struct records *records, int64_t index, struct span lines,
                             uint8_t *values) {
    struct shape shape = records->shape;
    int64_t planes = records->planar && shape.height * shape.width > 1 ? shape.channels : 1;
    int64_t per_line = shape.width * shape.channels / planes, count = span_length(lines) * per_line;
    int64_t first = index * records->stride + lines.first * per_line;
    if (planes == 1)
        return read_values(records, first, count, values);
    // The planes of a whole image follow one another, so small ones are read several at a time.
    int64_t together = span_length(lines) == shape.height ? size_max(PIECE_VALUES / count, 1) : 1;
    bool are_bytes = records->type == STORED_U8;
    float piece[PIECE_VALUES] = {0};
    for (int64_t plane = 0; plane < planes; plane += together)
        for (int64_t done = 0; done < count; done += PIECE_VALUES) {
            int64_t length = size_min(count - done, PIECE_VALUES);
            int64_t read_planes = size_min(together, planes - plane);
            TRY(read_values(records, first + plane * shape.height * per_line + done,
                            read_planes * length, piece));
            for (int64_t own = 0; own < read_planes; own++) {
                int64_t start = done * planes + plane + own;
                for (int64_t at = 0; !are_bytes && at < length; at++)
                    ((float *)values)[start + at * planes] = piece[own * length + at];
                for (int64_t at = 0; are_bytes && at < length; at++)
                    values[start + at * planes] = ((const uint8_t *)piece)[own * length + at];
            }
        }
    return TLY_OK;
}

// ---- Images ----

// An image that must be resized or cut is read a block of lines at a time.
struct line_block {
    const struct records *records;
    int64_t index, last_line; // the image's, and the last that will be asked for
    struct span lines;
    uint8_t *values;
};

static tly_status find_line(void *context, int64_t row, int64_t left, int64_t count,
                            const uint8_t **line) {
    (void)count;
    struct line_block *block = context;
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

static bool is_grey_or_colour(struct shape shape) {
    return shape.channels == 1 || shape.channels == 3;
}

static struct raster raster_of(const struct records *records, struct line_block *block) {
    struct raster raster = {.orientation = 1, .find_line = find_line, .context = block};
    raster_describe(&raster, records->shape, depth_of(records));
    if (!is_grey_or_colour(records->shape))
        raster.colours = COLOURS_BANDS, raster.alpha = ALPHA_NONE;
    return raster;
}

static bool is_as_wanted(const struct records *records, struct view view) {
    return !view.mask && memcmp(&records->shape, &view.shape, sizeof view.shape) == 0;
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

static tly_status fetch(const struct dataset *dataset, struct view view, int64_t index,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    const struct arrays *arrays = dataset->state;
    const struct records *records = &arrays->files[view.mask ? arrays->count - 1 : 0];
    while (index >= records->count)
        index -= records++->count;
    struct work_buffer buffer = opened->buffer;
    struct span lines = {rectangle.top, rectangle.top + rectangle.height};
    if (is_as_wanted(records, view))
        return buffer.bytes >= line_bytes(records)
                   ? fetch_ahead(records, dataset, index, opened, values)
                   : read_lines(records, index, lines, values);
    bool own_scale = !view.shape.height || (view.shape.height == records->shape.height &&
                                            view.shape.width == records->shape.width);
    struct line_block block = {
        records, index, size_min(own_scale ? lines.end : TOO_LARGE, records->shape.height - 1),
        .values = work_buffer_take(&buffer, block_lines(records) * line_bytes(records))};
    struct raster raster = raster_of(records, &block);
    return block.values ? resize_part(&raster, view, rectangle, buffer, values) : OUT_OF_MEMORY();
}

// Reads the file into the fingerprint, and unless `hashes` is NULL, each image into its own hash.
static tly_status hash_file(struct dataset *dataset, const struct records *records,
                            uint64_t *hashes) {
    int64_t size = stored_type_bytes(records->type), stride = records->stride * size;
    int64_t image_bytes = shape_size(records->shape) * size;
    int64_t bytes = (records->count - 1) * stride + image_bytes;
    uint8_t piece[32 * KIB];
    uint32_t checksum = 0;
    for (int64_t start = 0; start < bytes; start += (int64_t)sizeof piece) {
        int64_t end = size_min(start + (int64_t)sizeof piece, bytes);
        TRY(read_stored(records, start / size, (end - start) / size, piece));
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

static tly_status prepare(struct dataset *dataset, int64_t bytes, int threads) {
    (void)bytes, (void)threads;
    const struct arrays *arrays = dataset->state;
    for (int64_t index = 0, row = 0; index < arrays->count; row += arrays->files[index++].count)
        TRY(hash_file(dataset, &arrays->files[index],
                      dataset->hashes && row < dataset->rows ? dataset->hashes + row : NULL));
    return TLY_OK;
}

static void release(void *state) {
    struct arrays *arrays = state;
    for (int index = 0; index < arrays->count; index++)
        close(arrays->files[index].descriptor);
    free(arrays);
}

// Keeps the records, checks that they can be given the view, and sets the buffer that it takes.
static tly_status add_file(struct dataset *dataset, const struct records *records, struct view view,
                           int64_t *decoder_bytes) {
    static const struct source source = {.fetch = fetch, .prepare = prepare, .release = release};
    dataset->source = &source;
    if (!dataset->state && !(dataset->state = calloc(1, sizeof(struct arrays))))
        return OUT_OF_MEMORY();
    struct arrays *arrays = dataset->state;
    struct records *kept = memcpy(&arrays->files[arrays->count], records, sizeof *records);
    kept->descriptor = fcntl(records->descriptor, F_DUPFD_CLOEXEC, 0);
    if (kept->descriptor < 0)
        return FAIL(TLY_FAILED, "%s: %s", records->path.text, strerror(errno));
    arrays->count++;
    if (is_as_wanted(records, view))
        return TLY_OK;

    struct shape stored = records->shape, wanted = dataset->request.shape;
    bool converts = view.mask || stored.channels == wanted.channels ||
                    (is_grey_or_colour(stored) && is_grey_or_colour(wanted));
    if (!converts || size_max(stored.height, stored.width) > MOST_PICTURE_SIDE)
        return FAIL(TLY_INVALID,
                    "%s: its %" PRId64 "x%" PRId64 "x%" PRId64
                    " images cannot be converted to the model's %" PRId64 "x%" PRId64 "x%" PRId64,
                    records->path.text, stored.height, stored.width, stored.channels, wanted.height,
                    wanted.width, wanted.channels);
    struct raster raster = raster_of(records, NULL);
    if (resize_check(&raster, view) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: each image %s", records->path.text, tly_error());
    *decoder_bytes = size_add(work_buffer_needed(block_lines(records) * line_bytes(records)),
                              resize_work_bytes(&raster, view));
    dataset->slow |= !view.mask && !keeps_scale(view.resize);
    return TLY_OK;
}

tly_status records_add_images(struct dataset *dataset, const struct records *images) {
    struct shape shape = images->shape;
    dataset->examples = dataset->rows += images->count;
    if (images->count == 0 || shape_size(shape) == 0 || dataset->rows > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: must have 1 to %d images, each with pixels",
                    images->path.text, MOST_ROWS);
    dataset->summary.smallest = dataset->summary.largest = (struct pair){shape.height, shape.width};
    // A bag of feature vectors is many small rows that are wanted in order.
    if (dataset->request.bags && shape.height * shape.width == 1)
        dataset->decoder_bytes = size_min(dataset->rows * line_bytes(images), READ_AHEAD_BYTES);
    return add_file(dataset, images, source_view(dataset, PART_IMAGE), &dataset->decoder_bytes);
}

tly_status records_add_masks(struct dataset *dataset, const struct records *masks) {
    dataset->masks.numbered = true;
    return add_file(dataset, masks, source_view(dataset, PART_MASK), &dataset->mask_decoder_bytes);
}

// ---- Labels ----

tly_status records_visit(struct dataset *dataset, const struct records *integers,
                         integer_visitor *visit) {
    uint8_t piece[PIECE_VALUES * sizeof(int64_t)];
    int64_t stride = integers->stride, step = stride * stored_type_bytes(integers->type);
    int64_t together = (int64_t)sizeof piece / step;
    for (int64_t index = 0; index < integers->count; index++) {
        if (index % together == 0)
            TRY(read_stored(integers, index * stride,
                            (size_min(integers->count - index, together) - 1) * stride + 1, piece));
        double value = stored_number(integers->type, piece + index % together * step);
        TRY(visit(dataset, integers, index, size_of_double(value)));
    }
    return TLY_OK;
}

static tly_status take_label(struct dataset *dataset, const struct records *labels, int64_t index,
                             int64_t label) {
    const char *const *names = dataset->class_names;
    bool by_name = names && dataset->class_index.has_numbers;
    int64_t found = by_name ? classes_find(dataset, text_of_integer(label).text) : label;
    int64_t most = source_most_classes(dataset);
    most = names ? size_min(most, dataset->classes) : most;
    if (found < 0 || found >= most)
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", but the classes are %s",
                    labels->path.text, index, label,
                    by_name ? name_format("the model's, such as '%s'", names[0]).text
                            : name_format("0 to %" PRId64, most - 1).text);
    dataset->labels[dataset->examples - labels->count + index] = (int32_t)found;
    dataset->classes = size_max(dataset->classes, found + 1);
    return TLY_OK;
}

tly_status records_read_labels(struct dataset *dataset, const struct records *labels) {
    // A label is a class's position, unless the model's classes are called by numbers.
    const struct dataset_request *request = &dataset->request;
    int64_t count = request->class_name_count, number;
    if (count > 1 && !dataset->labels && text_to_integer(request->class_names[0], &number) &&
        text_to_integer(request->class_names[count - 1], &number))
        TRY(classes_set(dataset, request->class_names, count));
    int32_t *grown = reallocarray(dataset->labels, (size_t)dataset->examples, sizeof *grown);
    if (!grown)
        return OUT_OF_MEMORY();
    dataset->labels = grown;
    dataset->index_bytes += labels->count * (int64_t)sizeof *grown;
    return records_visit(dataset, labels, take_label);
}

void records_close(const struct records *records) {
    if (records->descriptor >= 0)
        close(records->descriptor);
}
