#include "data/sources/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/display.h"
#include "data/sources/classes.h"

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

void *source_allocate(struct dataset *dataset, int64_t bytes_per_example) {
    void *items = calloc((size_t)dataset->examples, (size_t)bytes_per_example);
    dataset->index_bytes += dataset->examples * bytes_per_example;
    if (!items)
        (void)OUT_OF_MEMORY();
    return items;
}

void *source_insert(struct dataset *dataset, struct map *map, const char *key, size_t value_size,
                    bool *added) {
    enum { ENTRY_BYTES = 96 }; // its header, its buckets and the heap's rounding
    void *value = map_insert(map, text_key(key), value_size, added);
    if (!value)
        (void)OUT_OF_MEMORY();
    if (!value || !*added)
        return value;
    dataset->index_bytes += ENTRY_BYTES + (int64_t)(strlen(key) + value_size);
    return source_check_budget(dataset, 0) == TLY_OK ? value : NULL;
}

tly_status source_make_labels(struct dataset *dataset) {
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    dataset->labels = source_allocate(dataset, sizeof *dataset->labels);
    return dataset->labels ? TLY_OK : TLY_NO_MEMORY;
}

tly_status source_set_label(struct dataset *dataset, int64_t example, int64_t label,
                            const char *path, int64_t record) {
    int64_t classes = source_most_classes(dataset);
    if (!classes_match_number(&dataset->request, &label))
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", which is not one of the model's classes, such as '%s'",
                    path, record, label, dataset->request.class_names[0]);
    if (label < 0)
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", but labels cannot be negative",
                    path, record, label);
    if (label >= classes)
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", but %s %" PRId64 " classes, 0 to %" PRId64,
                    path, record, label, classes < MOST_CLASSES ? "the model has" : "the limit is",
                    classes, classes - 1);
    dataset->labels[example] = (int32_t)label;
    dataset->classes = size_max(dataset->classes, label + 1);
    return TLY_OK;
}

bool path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool path_is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool same_folder(const char *path, const char *other) {
    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct data_name path_join(const char *folder, const char *name) {
    return name_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

struct data_name name_key(const char *name) {
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
    utf8proc_int32_t points[sizeof(struct data_name)];
    utf8proc_ssize_t most = (utf8proc_ssize_t)COUNT_OF(points) - 1;
    utf8proc_ssize_t count = utf8proc_decompose(
        (const utf8proc_uint8_t *)name, (utf8proc_ssize_t)strlen(name), points, most, options);
    // A file's name need not be UTF-8, and is then its own key.
    bool folded = count >= 0 && count <= most && utf8proc_reencode(points, count, options) >= 0;
    return name_format("%s", folded ? (const char *)points : name);
}

struct data_name name_format(const char *format, ...) {
    struct data_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}
