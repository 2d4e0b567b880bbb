#include "data/sources/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

tly_status source_make_labels(struct dataset *dataset) {
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    dataset->labels = calloc((size_t)dataset->examples, sizeof *dataset->labels);
    dataset->index_bytes += dataset->examples * (int64_t)sizeof *dataset->labels;
    return dataset->labels ? TLY_OK : OUT_OF_MEMORY();
}

tly_status source_set_label(struct dataset *dataset, int64_t example, int64_t label,
                            const char *path, int64_t record) {
    int64_t classes = dataset->request.classes ? dataset->request.classes : MOST_CLASSES;
    if (label < 0)
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", but labels cannot be negative",
                    path, record, label);
    if (label >= classes)
        return FAIL(TLY_INVALID,
                    "%s: record %" PRId64 " (counting from 0) has label %" PRId64
                    ", but %s %" PRId64 " classes, 0 to %" PRId64,
                    path, record, label,
                    dataset->request.classes ? "the model has" : "the limit is", classes,
                    classes - 1);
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
