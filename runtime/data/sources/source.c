#include "data/sources/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/sources/classes.h"

struct view source_view(const struct dataset *dataset, enum part part) {
    const struct dataset_request *request = &dataset->request;
    struct view view = {dataset_shape(dataset, part), request->resize,
                        dataset->type == TLY_F32 ? DEPTH_FLOAT : DEPTH_8, part == PART_MASK,
                        .level = request->level};
    if (keeps_scale(request->resize)) {
        view.widest = view.shape.width;
        view.shape.height = view.shape.width = 0;
    }
    // Scores may be coarser than the input.
    view.resize = part == PART_MASK && view.resize == INPUT_REFUSE ? INPUT_STRETCH : view.resize;
    return view;
}

struct data_name source_name(const struct dataset *dataset, enum part part, int64_t picture) {
    if (dataset->source->name)
        return dataset->source->name(dataset, part, picture);
    return name_format("%s[%" PRId64 "]", dataset->request.path, picture);
}

void source_add_caveat(struct dataset *dataset, const char *path, const char *caveat) {
    if (caveat && dataset->summary.caveats++ == 0)
        dataset->summary.caveat = name_format("%s: %s", path, caveat);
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

tly_status source_make_labels(struct dataset *dataset) {
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    dataset->labels = calloc((size_t)dataset->examples, sizeof *dataset->labels);
    dataset->index_bytes += dataset->examples * (int64_t)sizeof *dataset->labels;
    return dataset->labels ? TLY_OK : OUT_OF_MEMORY();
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

struct data_name name_format(const char *format, ...) {
    struct data_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}
