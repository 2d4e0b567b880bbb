#include "tasks/picture_files.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "data/sources/source.h"

static bool has_files(const struct dataset *dataset) {
    return dataset->source->name != NULL;
}

struct data_name picture_file_path(const struct dataset *dataset, const char *folder,
                                   int64_t example) {
    struct data_name input = dataset_example_name(dataset, example);
    const char *name = basename(has_files(dataset) ? input.text : dataset->request.path),
               *dot = strrchr(name, '.');
    int length = (int)(dot ? (size_t)(dot - name) : strlen(name));
    if (dataset->request.labels.kind == LABEL_FILES) // its pictures come from many folders
        return name_format("%s/%" PRId64 "-%.*s.png", folder, example + 1, length, name);
    return has_files(dataset)
               ? name_format("%s/%.*s.png", folder, length, name)
               : name_format("%s/%.*s-%" PRId64 ".png", folder, length, name, example);
}

static tly_status claim_path(const struct dataset *dataset, const char *folder, int64_t example,
                             json_t *taken) {
    struct data_name path = picture_file_path(dataset, folder, example),
                     input = dataset_example_name(dataset, example);
    const json_t *other = json_object_get(taken, basename(path.text));
    if (other)
        return FAIL(TLY_INVALID, "%s and %s would both be written as %s",
                    dataset_example_name(dataset, json_integer_value(other)).text, input.text,
                    path.text);
    return json_object_set_new_nocheck(taken, basename(path.text), json_integer(example)) == 0
               ? TLY_OK
               : OUT_OF_MEMORY();
}

tly_status picture_folder_prepare(const struct dataset *dataset, const char *folder) {
    json_t *taken = json_object();
    tly_status status = taken ? TLY_OK : OUT_OF_MEMORY();
    for (int64_t example = 0; status == TLY_OK && example < dataset->examples; example++)
        status = claim_path(dataset, folder, example, taken);
    json_decref(taken);
    if (status == TLY_OK && mkdir(folder, 0777) != 0 && !path_is_folder(folder))
        return FAIL(TLY_FAILED, "%s: the folder cannot be made, or a file has its name", folder);
    return status;
}
