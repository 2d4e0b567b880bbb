// A safetensors file with `images`, `labels` and perhaps `bags`.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/sources/records.h"
#include "formats/safetensors.h"
#include "ops/node.h"

enum { PIECE_VALUES = 1024 };

struct tensors {
    struct safetensors file;
    const struct stored_tensor *images;
    struct records records;
};

typedef tly_status integer_visitor(struct dataset *dataset, int64_t index, int64_t value);

// `name` must hold `count` integers, one for each `what`.
static tly_status visit_integers(struct dataset *dataset, const char *name, int64_t count,
                                 const char *what, integer_visitor *visit) {
    const struct safetensors *file = &((const struct tensors *)dataset->state)->file;
    const struct stored_tensor *tensor = safetensors_find(file, name);
    if (!tensor)
        return FAIL(TLY_INVALID, "%s: has no '%s' tensor", file->path, name);
    if (tensor->count != count || (tensor->rank > 0 && tensor->shape[0] != count))
        return FAIL(TLY_INVALID, "%s: '%s' is %s, but must be [%" PRId64 "], one for each %s",
                    file->path, name, stored_shape_text(tensor->rank, tensor->shape).text, count,
                    what);
    int64_t piece[PIECE_VALUES];
    for (int64_t first = 0; first < count; first += PIECE_VALUES) {
        int64_t length = size_min(count - first, PIECE_VALUES);
        TRY(safetensors_read_integers(file, tensor, first, length, piece));
        for (int64_t index = 0; index < length; index++)
            TRY(visit(dataset, first + index, piece[index]));
    }
    return TLY_OK;
}

static tly_status take_label(struct dataset *dataset, int64_t example, int64_t label) {
    return source_set_label(dataset, example, label, dataset->request.path, example);
}

static tly_status take_bag(struct dataset *dataset, int64_t row, int64_t bag) {
    if (bag == dataset->examples)
        dataset->bag_starts[dataset->examples++] = row;
    else if (row == 0 || bag != dataset->examples - 1)
        return FAIL(TLY_INVALID,
                    "%s: 'bags' must ascend from 0 without gaps, but record %" PRId64
                    " is %" PRId64,
                    dataset->request.path, row, bag);
    dataset->largest_example =
        size_max(dataset->largest_example, row + 1 - dataset->bag_starts[bag]);
    return TLY_OK;
}

static tly_status read_bags(struct dataset *dataset, const struct safetensors *file) {
    const struct stored_tensor *labels = safetensors_find(file, "labels");
    bool labelled = dataset->request.purpose != FOR_PREDICTION;
    bool has_bags = safetensors_find(file, "bags") != NULL;
    if (!dataset->request.bags && has_bags && labelled)
        return FAIL(TLY_INVALID, "%s: has 'bags', but the model has no bag layer", file->path);
    if (!dataset->request.bags)
        return TLY_OK;
    if (!has_bags && (!labelled || (labels && labels->count == 1))) {
        dataset->examples = 1;
        dataset->largest_example = dataset->rows;
        return TLY_OK;
    }
    // Only the pages that get a bag become resident.
    dataset->bag_starts = calloc((size_t)dataset->rows + 1, sizeof *dataset->bag_starts);
    if (!dataset->bag_starts)
        return OUT_OF_MEMORY();
    dataset->examples = 0;
    TRY(visit_integers(dataset, "bags", dataset->rows, "image", take_bag));
    dataset->bag_starts[dataset->examples] = dataset->rows;
    dataset->index_bytes += dataset->examples * (int64_t)sizeof *dataset->bag_starts;
    return TLY_OK;
}

static tly_status adapt_floats(struct dataset *dataset, const struct tensors *tensors) {
    const struct stored_tensor *images = tensors->images;
    struct shape wanted = dataset->request.shape;
    if (!stored_type_is_float(images->type))
        return FAIL(TLY_INVALID, "%s: 'images' is %s, not F32 or U8", tensors->file.path,
                    stored_type_name(images->type));
    if (memcmp(&wanted, &tensors->records.shape, sizeof wanted) != 0)
        return FAIL(TLY_INVALID,
                    "%s: 'images' is %s, but the model takes [N, %" PRId64 ", %" PRId64 ", %" PRId64
                    "], and floats are not resized",
                    tensors->file.path, stored_shape_text(images->rank, images->shape).text,
                    wanted.channels, wanted.height, wanted.width);
    dataset->type = TLY_F32;
    dataset->row_bytes *= (int64_t)sizeof(float);
    dataset->summary.smallest = dataset->summary.largest =
        (struct pair){wanted.height, wanted.width};
    return TLY_OK;
}

static tly_status describe_images(struct dataset *dataset, struct tensors *tensors) {
    const char *path = tensors->file.path;
    const struct stored_tensor *images = safetensors_find(&tensors->file, "images");
    if (!images)
        return FAIL(TLY_INVALID, "%s: has no 'images' tensor", path);
    if (images->rank != 4 || images->count == 0 || images->shape[0] > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: 'images' is %s, but must be [N, C, H, W] with 1 to %d images",
                    path, stored_shape_text(images->rank, images->shape).text, MOST_ROWS);
    int64_t channels = dataset->request.shape.channels;
    if (images->shape[1] != channels && images->shape[1] > MOST_PICTURE_CHANNELS &&
        images->shape[3] == channels)
        return FAIL(TLY_INVALID,
                    "%s: 'images' is %s, which has its channels last, but must be [N, C, H, W]",
                    path, stored_shape_text(images->rank, images->shape).text);
    dataset->rows = dataset->examples = images->shape[0];
    tensors->images = images;
    tensors->records = (struct records){
        .descriptor = tensors->file.descriptor,
        .path = path,
        .offset = images->offset,
        .stride = images->count / dataset->rows,
        .shape = {images->shape[2], images->shape[3], images->shape[1]},
        .planar = true,
    };
    return images->type == STORED_U8 ? records_adapt(&tensors->records, dataset)
                                     : adapt_floats(dataset, tensors);
}

static tly_status read_floats(const struct tensors *tensors, int64_t row, float *values) {
    int64_t channels = tensors->records.shape.channels;
    int64_t area = tensors->records.stride / channels;
    float piece[8 * PIECE_VALUES];
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t first = 0; first < area; first += (int64_t)COUNT_OF(piece)) {
            int64_t length = size_min(area - first, COUNT_OF(piece));
            TRY(safetensors_read_floats(&tensors->file, tensors->images,
                                        (row * channels + channel) * area + first, length, piece));
            for (int64_t index = 0; index < length; index++)
                values[(first + index) * channels + channel] = piece[index];
        }
    return TLY_OK;
}

static tly_status read_row(const struct dataset *dataset, int64_t row, struct room room,
                           void *values) {
    const struct tensors *tensors = dataset->state;
    return dataset->type == TLY_F32 ? read_floats(tensors, row, values)
                                    : records_read(&tensors->records, dataset, row, room, values);
}

static tly_status prepare(struct dataset *dataset, int64_t bytes, int threads) {
    (void)bytes, (void)threads;
    const struct tensors *tensors = dataset->state;
    return records_fingerprint(&tensors->records, stored_bytes(tensors->images), dataset);
}

static void release(void *state) {
    safetensors_close(&((struct tensors *)state)->file);
    free(state);
}

tly_status open_tensors(struct dataset *dataset) {
    static const struct source source = {
        .read_row = read_row, .prepare = prepare, .release = release};
    struct tensors *tensors = calloc(1, sizeof *tensors);
    if (!tensors)
        return OUT_OF_MEMORY();
    dataset->source = &source;
    dataset->state = tensors;
    TRY(safetensors_open(dataset->request.path, &tensors->file));
    TRY(describe_images(dataset, tensors));
    TRY(read_bags(dataset, &tensors->file));
    TRY(source_make_labels(dataset));
    if (!dataset->labels)
        return TLY_OK;
    return visit_integers(dataset, "labels", dataset->examples,
                          dataset->request.bags ? "bag" : "image", take_label);
}
