// A safetensors file with `images`, `labels` or `targets`, and perhaps `bags`.
#include <inttypes.h>
#include <math.h>

#include "base/display.h"
#include "data/sources/records.h"
#include "ops/node.h"

static struct records records_of(const struct safetensors *file, const struct stored_tensor *tensor,
                                 struct shape shape) {
    return (struct records){.path = name_format("%s", file->path),
                            .descriptor = file->descriptor,
                            .type = tensor->type,
                            .count = tensor->rank ? tensor->shape[0] : 1,
                            .offset = tensor->offset,
                            .stride = shape_size(shape),
                            .shape = shape,
                            .planar = true};
}

static tly_status refuse(const struct safetensors *file, const struct stored_tensor *tensor,
                         const char *cause) {
    return FAIL(TLY_INVALID, "%s: '%s' is %s %s, %s", file->path, tensor->name,
                stored_type_name(tensor->type), stored_shape_text(tensor->rank, tensor->shape).text,
                cause);
}

// `name` must hold `count` integers, one for each `what`.
static tly_status find_integers(const struct safetensors *file, const char *name, int64_t count,
                                const char *what, struct records *integers) {
    const struct stored_tensor *tensor = safetensors_find(file, name);
    if (!tensor)
        return FAIL(TLY_INVALID, "%s: has no '%s' tensor", file->path, name);
    *integers = records_of(file, tensor, (struct shape){1, 1, 1});
    if (tensor->count != count || integers->count != count || tensor->type > STORED_I64)
        return refuse(file, tensor,
                      name_format("but must be integers such as I64 [%" PRId64 "], one for each %s",
                                  count, what)
                          .text);
    return TLY_OK;
}

static tly_status add_images(struct dataset *dataset, const struct safetensors *file) {
    const struct stored_tensor *tensor = safetensors_find(file, "images");
    if (!tensor)
        return FAIL(TLY_INVALID, "%s: has no 'images' tensor", file->path);
    struct shape wanted = dataset->request.shape;
    struct shape shape = {tensor->shape[2], tensor->shape[3], tensor->shape[1]};
    bool are_floats = stored_type_is_float(tensor->type);
    bool channels_last = shape.channels != wanted.channels &&
                         shape.channels > MOST_PICTURE_CHANNELS && shape.width == wanted.channels;
    if (tensor->rank != 4 || channels_last || (!are_floats && tensor->type != STORED_U8))
        return refuse(file, tensor,
                      channels_last ? "which has its channels last, but must be [N, C, H, W]"
                                    : "but must be F32 or U8 [N, C, H, W]");
    if (are_floats && !keeps_scale(dataset->request.resize) &&
        memcmp(&wanted, &shape, sizeof wanted) != 0)
        return refuse(file, tensor,
                      name_format("but the model takes [N, %" PRId64 ", %" PRId64 ", %" PRId64
                                  "], and floats are not resized",
                                  wanted.channels, wanted.height, wanted.width)
                          .text);
    dataset->type = are_floats ? TLY_F32 : TLY_U8;
    struct records images = records_of(file, tensor, shape);
    return records_add_images(dataset, &images);
}

static tly_status take_bag(struct dataset *dataset, const struct records *bags, int64_t row,
                           int64_t bag) {
    if (bag == dataset->examples)
        dataset->bag_starts[dataset->examples++] = row;
    else if (row == 0 || bag != dataset->examples - 1)
        return FAIL(TLY_INVALID,
                    "%s: 'bags' must ascend from 0 without gaps, but record %" PRId64
                    " is %" PRId64,
                    bags->path.text, row, bag);
    dataset->bag_starts[bag + 1] = row + 1;
    dataset->largest_example =
        size_max(dataset->largest_example, row + 1 - dataset->bag_starts[bag]);
    return TLY_OK;
}

// Without `bags`, a file that has at most one label is one bag.
static tly_status read_bags(struct dataset *dataset, const struct safetensors *file,
                            const struct stored_tensor *labels) {
    if (!safetensors_find(file, "bags") &&
        (dataset->request.purpose == FOR_PREDICTION ||
         (labels && (labels->rank == 0 || labels->shape[0] == 1)))) {
        dataset->examples = 1;
        dataset->largest_example = dataset->rows;
        return TLY_OK;
    }
    struct records bags;
    TRY(find_integers(file, "bags", dataset->rows, "image", &bags));
    // Only the pages that get a bag become resident.
    dataset->bag_starts = calloc((size_t)dataset->rows + 1, sizeof *dataset->bag_starts);
    if (!dataset->bag_starts)
        return OUT_OF_MEMORY();
    dataset->examples = 0;
    TRY(records_visit(dataset, &bags, take_bag));
    dataset->index_bytes += dataset->examples * (int64_t)sizeof *dataset->bag_starts;
    return TLY_OK;
}

static tly_status add_masks(struct dataset *dataset, const struct safetensors *file,
                            const struct stored_tensor *tensor) {
    if (!tensor || tensor->rank != 3 || tensor->shape[0] != dataset->rows || tensor->count == 0 ||
        tensor->type > STORED_I64)
        return FAIL(TLY_INVALID,
                    "%s: the model needs masks, as 'labels' of I64 [%" PRId64 ", H, W]", file->path,
                    dataset->rows);
    struct pair size = {tensor->shape[1], tensor->shape[2]};
    dataset->masks.are_labels = memcmp(&size, &dataset->summary.largest, sizeof size) != 0;
    if (dataset->masks.are_labels) {
        if (keeps_scale(dataset->request.resize) ||
            memcmp(&size, &dataset->request.labels.mask_size, sizeof size) != 0)
            return refuse(file, tensor, "which is not the size of its images");
        dataset->request.labels.mask_frame = (struct pair){0};
    }
    struct records masks = records_of(file, tensor, (struct shape){size.height, size.width, 1});
    return records_add_masks(dataset, &masks);
}

static tly_status read_targets(struct dataset *dataset, const struct safetensors *file,
                               const struct stored_tensor *targets) {
    int64_t wanted = dataset->request.labels.count;
    dataset->classes = targets->count / dataset->examples;
    if (!stored_type_is_float(targets->type) || targets->rank == 0 || targets->rank > 2 ||
        targets->shape[0] != dataset->examples || dataset->classes == 0 ||
        (wanted && dataset->classes != wanted))
        return refuse(file, targets,
                      name_format("but must be F32 [%" PRId64
                                  ", %s], with one for each of the model's outputs",
                                  dataset->examples, wanted ? text_of_integer(wanted).text : "K")
                          .text);
    TRY(source_allocate(dataset, dataset->classes * (int64_t)sizeof(float), &dataset->values));
    TRY(safetensors_read_floats(file, targets, 0, targets->count, dataset->values));
    for (int64_t at = 0; at < targets->count; at++) {
        float value = dataset->values[at];
        if (!isfinite(value) || (dataset->request.labels.binary && (value < 0 || value > 1)))
            return FAIL(TLY_INVALID, "%s: record %" PRId64 " (counting from 0) has the target %g%s",
                        file->path, at / dataset->classes, value,
                        isfinite(value) ? ", but those of loss bce lie from 0 to 1" : "");
    }
    return TLY_OK;
}

static tly_status read_file(struct dataset *dataset, const struct safetensors *file) {
    const struct dataset_request *request = &dataset->request;
    const struct stored_tensor *labels = safetensors_find(file, "labels");
    const struct stored_tensor *targets = safetensors_find(file, "targets");
    TRY(add_images(dataset, file));
    if (request->bags)
        TRY(read_bags(dataset, file, labels ? labels : targets));
    if (request->purpose == FOR_PREDICTION)
        return TLY_OK;
    if (!request->bags && safetensors_find(file, "bags"))
        return FAIL(TLY_INVALID, "%s: has 'bags', but the model has no bag layer", file->path);
    if (source_wants(dataset, LABEL_MASK))
        return add_masks(dataset, file, labels);
    if (targets && source_wants(dataset, LABEL_VALUES))
        return read_targets(dataset, file, targets);
    if (labels ? labels->rank == 3 && labels->count > labels->shape[0] : targets != NULL)
        return FAIL(TLY_INVALID, "%s: has %s", file->path,
                    labels ? "masks, which take `loss pixel_softmax`"
                           : "no 'labels' tensor; its 'targets' take `loss bce` or `loss mse`");
    struct records classes;
    TRY(find_integers(file, "labels", dataset->examples, request->bags ? "bag" : "image",
                      &classes));
    return records_read_labels(dataset, &classes);
}

tly_status open_tensors(struct dataset *dataset) {
    struct safetensors file;
    TRY(safetensors_open(dataset->request.path, &file));
    tly_status status = read_file(dataset, &file);
    safetensors_close(&file);
    return status;
}
