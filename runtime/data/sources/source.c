#include "data/sources/source.h"

#include <inttypes.h>

#include "base/display.h"

struct view source_view(const struct dataset *dataset, enum part part) {
    const struct dataset_request *request = &dataset->request;
    struct view view = {dataset_shape(dataset, part),
                        request->resize,
                        dataset->type == TLY_F32 ? DEPTH_FLOAT : DEPTH_8,
                        part == PART_MASK,
                        .level = request->level,
                        .page = request->page,
                        .ranges = dataset->ranges};
    if (keeps_scale(request->resize)) {
        view.widest = view.shape.width;
        view.shape.height = view.shape.width = 0;
    } else if (part == PART_MASK && request->labels.mask_frame.height) {
        view.shape.height = request->labels.mask_frame.height;
        view.shape.width = request->labels.mask_frame.width;
    }
    // A mask takes the size of the scores, which may be smaller than the input.
    view.resize = part == PART_MASK && view.resize == INPUT_REFUSE ? INPUT_STRETCH : view.resize;
    return view;
}

struct view source_unscaled_view(const struct dataset *dataset, int64_t widest) {
    struct view view = source_view(dataset, PART_MASK);
    view.shape.height = view.shape.width = 0;
    view.resize = INPUT_WINDOW;
    view.widest = widest;
    return view;
}

struct data_name source_name(const struct dataset *dataset, enum part part, int64_t picture) {
    if (dataset->source->name)
        return dataset->source->name(dataset, part, picture);
    return name_format("%s[%" PRId64 "]", dataset->request.path, picture);
}

bool source_wants(const struct dataset *dataset, enum label_kind kind) {
    return dataset->request.purpose != FOR_PREDICTION && dataset->request.labels.kind == kind;
}

int64_t source_most_classes(const struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    if (request->labels.kind == LABEL_VALUES && request->labels.count)
        return size_max(request->labels.count, 2);
    return request->classes ? request->classes : MOST_CLASSES;
}

tly_status source_check_budget(const struct dataset *dataset, int64_t more) {
    // A small index is always made, so that a refusal can name the budget that would do.
    enum { PROGRAM_BYTES = 9 * MIB, LEAST_ALLOWED = MIB };
    int64_t budget = dataset->request.most_bytes;
    const struct dataset *other = dataset->request.training_set;
    int64_t allowed =
        size_max(budget - PROGRAM_BYTES - (other ? other->index_bytes : 0), LEAST_ALLOWED);
    if (!budget || dataset->index_bytes + more <= allowed)
        return TLY_OK;
    return FAIL(TLY_NO_MEMORY,
                "%s: the index of its names and labels outgrows the %s that the budget leaves for "
                "it; `plan` without --budget says how much it takes",
                dataset->request.path, text_of_bytes(allowed).text);
}

tly_status source_check_stop(const struct dataset_request *request) {
    return request->is_stopped && request->is_stopped(request->context)
               ? FAIL(TLY_FAILED, "stopped while %s was read", request->path)
               : TLY_OK;
}

tly_status source_allocate(struct dataset *dataset, int64_t bytes_per_example, void *address) {
    void *items = calloc((size_t)dataset->examples, (size_t)bytes_per_example);
    memcpy(address, &items, sizeof items);
    dataset->index_bytes += dataset->examples * bytes_per_example;
    return items ? TLY_OK : OUT_OF_MEMORY();
}

void *source_insert(struct dataset *dataset, struct map *map, const char *key, size_t value_size,
                    bool *added) {
    enum { ENTRY_BYTES = 96 }; // its header, its buckets and the heap's rounding
    void *value = map_insert(map, text_key(key), value_size, added);
    if (!value)
        (void)OUT_OF_MEMORY();
    else if (*added)
        dataset->index_bytes += ENTRY_BYTES + (int64_t)(strlen(key) + value_size);
    return value;
}
