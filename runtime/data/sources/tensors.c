// A safetensors file with `images`, `labels` or `targets`, and perhaps `bags`.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "data/sources/records.h"
#include "formats/safetensors.h"
#include "ops/node.h"

enum { PIECE_VALUES = 1024 };

struct tensors {
    struct safetensors file;
    const struct stored_tensor *stored[PART_COUNT];
    struct records records[PART_COUNT];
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
    labels = labels ? labels : safetensors_find(file, "targets");
    bool labelled = dataset->request.purpose != FOR_PREDICTION;
    bool has_bags = safetensors_find(file, "bags") != NULL;
    if (!dataset->request.bags && has_bags && labelled)
        return FAIL(TLY_INVALID, "%s: has 'bags', but the model has no bag layer", file->path);
    if (!dataset->request.bags)
        return TLY_OK;
    if (!has_bags && (!labelled || (labels && (labels->rank == 0 || labels->shape[0] == 1)))) {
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

static void describe_records(struct tensors *tensors, enum part part,
                             const struct stored_tensor *tensor, struct shape shape) {
    tensors->stored[part] = tensor;
    tensors->records[part] = (struct records){tensors->file.descriptor,
                                              tensors->file.path,
                                              tensor->offset,
                                              shape_size(shape),
                                              shape,
                                              true,
                                              &tensors->file,
                                              tensor->type == STORED_U8 ? NULL : tensor};
}

static tly_status adapt_floats(struct dataset *dataset, const struct tensors *tensors) {
    const struct stored_tensor *images = tensors->stored[PART_IMAGE];
    struct shape wanted = dataset->request.shape;
    if (!stored_type_is_float(images->type))
        return FAIL(TLY_INVALID, "%s: 'images' is %s, not F32 or U8", tensors->file.path,
                    stored_type_name(images->type));
    if (!keeps_scale(dataset->request.resize) &&
        memcmp(&wanted, &tensors->records[PART_IMAGE].shape, sizeof wanted) != 0)
        return FAIL(TLY_INVALID,
                    "%s: 'images' is %s, but the model takes [N, %" PRId64 ", %" PRId64 ", %" PRId64
                    "], and floats are not resized",
                    tensors->file.path, stored_shape_text(images->rank, images->shape).text,
                    wanted.channels, wanted.height, wanted.width);
    dataset->type = TLY_F32;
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
    describe_records(tensors, PART_IMAGE, images,
                     (struct shape){images->shape[2], images->shape[3], images->shape[1]});
    if (images->type != STORED_U8)
        TRY(adapt_floats(dataset, tensors));
    return records_adapt(&tensors->records[PART_IMAGE], PART_IMAGE, dataset);
}

static tly_status describe_masks(struct dataset *dataset, struct tensors *tensors) {
    const struct stored_tensor *masks = safetensors_find(&tensors->file, "labels");
    if (!masks || masks->rank != 3 || masks->shape[0] != dataset->rows || masks->count == 0 ||
        stored_type_is_float(masks->type))
        return FAIL(TLY_INVALID,
                    "%s: the model needs masks, as 'labels' of I64 [%" PRId64 ", H, W]",
                    tensors->file.path, dataset->rows);
    struct shape shape = {masks->shape[1], masks->shape[2], 1},
                 image = tensors->records[PART_IMAGE].shape;
    struct pair scores = dataset->request.labels.mask_size;
    if ((shape.height != image.height || shape.width != image.width) &&
        (shape.height != scores.height || shape.width != scores.width ||
         keeps_scale(dataset->request.resize)))
        return FAIL(TLY_INVALID, "%s: 'labels' is %s, which is not the size of its images",
                    tensors->file.path, stored_shape_text(masks->rank, masks->shape).text);
    dataset->masks.are_labels = shape.height != image.height || shape.width != image.width;
    if (dataset->masks.are_labels)
        dataset->request.labels.mask_frame = (struct pair){0};
    describe_records(tensors, PART_MASK, masks, shape);
    dataset->masks.numbered = true;
    return records_adapt(&tensors->records[PART_MASK], PART_MASK, dataset);
}

static tly_status describe_targets(struct dataset *dataset, const struct tensors *tensors,
                                   const struct stored_tensor *targets) {
    int64_t wanted = dataset->request.labels.count;
    dataset->classes = targets->count / size_max(dataset->examples, 1);
    if (!stored_type_is_float(targets->type) || targets->rank == 0 || targets->rank > 2 ||
        targets->shape[0] != dataset->examples || dataset->classes == 0 ||
        (wanted && dataset->classes != wanted))
        return FAIL(TLY_INVALID,
                    "%s: 'targets' is %s %s, but must be F32 [%" PRId64
                    ", %s], with one for each of the model's outputs",
                    tensors->file.path, stored_type_name(targets->type),
                    stored_shape_text(targets->rank, targets->shape).text, dataset->examples,
                    wanted ? text_of_integer(wanted).text : "K");
    if (!(dataset->values = source_allocate(dataset, dataset->classes * (int64_t)sizeof(float))))
        return TLY_NO_MEMORY;
    TRY(safetensors_read_floats(&tensors->file, targets, 0, targets->count, dataset->values));
    for (int64_t at = 0; at < targets->count; at++) {
        float value = dataset->values[at];
        if (!isfinite(value) || (dataset->request.labels.binary && (value < 0 || value > 1)))
            return FAIL(TLY_INVALID, "%s: record %" PRId64 " (counting from 0) has the target %g%s",
                        tensors->file.path, at / dataset->classes, value,
                        isfinite(value) ? ", but those of loss bce lie from 0 to 1" : "");
    }
    return TLY_OK;
}

static tly_status fetch(const struct dataset *dataset, enum part part, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    const struct tensors *tensors = dataset->state;
    return records_fetch(&tensors->records[part], dataset, part, picture, rectangle, opened,
                         values);
}

static tly_status prepare(struct dataset *dataset, int64_t bytes, int threads) {
    (void)bytes, (void)threads;
    const struct tensors *tensors = dataset->state;
    for (int part = 0; part < PART_COUNT && tensors->stored[part]; part++)
        TRY(records_fingerprint(&tensors->records[part], dataset->rows,
                                part == PART_IMAGE ? dataset->hashes : NULL, dataset));
    return TLY_OK;
}

static void release(void *state) {
    safetensors_close(&((struct tensors *)state)->file);
    free(state);
}

tly_status open_tensors(struct dataset *dataset) {
    static const struct source source = {.fetch = fetch, .prepare = prepare, .release = release};
    struct tensors *tensors = calloc(1, sizeof *tensors);
    if (!tensors)
        return OUT_OF_MEMORY();
    dataset->source = &source;
    dataset->state = tensors;
    TRY(safetensors_open(dataset->request.path, &tensors->file));
    TRY(describe_images(dataset, tensors));
    TRY(read_bags(dataset, &tensors->file));
    if (source_wants(dataset, LABEL_MASK))
        return describe_masks(dataset, tensors);
    const struct stored_tensor *targets = safetensors_find(&tensors->file, "targets"),
                               *labels = safetensors_find(&tensors->file, "labels");
    if (targets && source_wants(dataset, LABEL_VALUES))
        return describe_targets(dataset, tensors, targets);
    if (dataset->request.purpose != FOR_PREDICTION &&
        (labels ? labels->rank == 3 && labels->count > labels->shape[0] : targets != NULL))
        return FAIL(TLY_INVALID, "%s: has %s", dataset->request.path,
                    labels ? "masks, which take `loss pixel_softmax`"
                           : "no 'labels' tensor; its 'targets' take `loss bce` or `loss mse`");
    TRY(source_make_labels(dataset));
    if (!dataset->labels)
        return TLY_OK;
    return visit_integers(dataset, "labels", dataset->examples,
                          dataset->request.bags ? "bag" : "image", take_label);
}
