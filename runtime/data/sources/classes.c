#include "data/sources/classes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "trace/utf8.h"

static tly_status find_classes(struct dataset *dataset, struct listing *listing) {
    static const char *const splits[] = {"train",      "training", "val",     "valid",
                                         "validation", "test",     "testing", NULL};
    const char *path = dataset->request.path;
    listing->class_names = calloc((size_t)listing->folder_count + 1, sizeof(char *));
    if (!listing->class_names)
        return OUT_OF_MEMORY();
    bool only_splits = true;
    for (int64_t index = 0; index < listing->folder_count; index++) {
        struct listed_folder *folder = &listing->folders[index];
        if (folder->depth != 1)
            continue;
        folder->label = (int32_t)dataset->classes;
        listing->class_names[dataset->classes++] = listing->text + folder->name;
        only_splits &= text_find_word(listing->text + folder->name, splits) >= 0;
    }
    dataset->class_names = listing->class_names;
    dataset->index_bytes += dataset->classes * (int64_t)sizeof(char *);
    if (dataset->classes == 0)
        return FAIL(TLY_INVALID, "%s: has no class folders; lay the pictures out as %s", path,
                    dataset->request.bags ? "class/bag/picture" : "class/picture");
    if (only_splits)
        return FAIL(TLY_INVALID,
                    "%s: its folders are splits such as train, val and test, not classes; give "
                    "one of them as --data and another as --eval",
                    path);
    return TLY_OK;
}

// A name that has been through a checkpoint has U+FFFD for each byte that was not UTF-8.
static bool is_named(const char *folder, const char *name) {
    static const char replacement[] = "\xEF\xBF\xBD";
    while (*folder) {
        size_t length = utf8_character_length(folder);
        bool replaced = length == 0 && *name != *folder;
        size_t step = length ? length : 1;
        size_t name_step = replaced ? strlen(replacement) : step;
        if (strncmp(name, replaced ? replacement : folder, name_step) != 0)
            return false;
        folder += step;
        name += name_step;
    }
    return !*name;
}

static tly_status match_classes(struct dataset *dataset, struct listing *listing) {
    const struct dataset_request *request = &dataset->request;
    int64_t label = 0; // each search starts after the last match, as both lists are usually sorted
    for (int64_t index = 0; index < listing->folder_count; index++) {
        struct listed_folder *folder = &listing->folders[index];
        if (folder->depth != 1)
            continue;
        const char *name = listing->text + folder->name;
        for (int64_t tries = 1; !is_named(name, request->class_names[label]); tries++) {
            if (tries == request->class_name_count)
                return FAIL(TLY_INVALID,
                            "%s: '%s' is not one of the model's %" PRId64 " classes, such as '%s'",
                            request->path, name, request->class_name_count,
                            request->class_names[0]);
            label = (label + 1) % request->class_name_count;
        }
        folder->label = (int32_t)label;
        label = (label + 1) % request->class_name_count;
    }
    dataset->classes = request->class_name_count;
    dataset->class_names = request->class_names;
    return TLY_OK;
}

tly_status classes_number(struct dataset *dataset, struct listing *listing) {
    const struct dataset_request *request = &dataset->request;
    TRY(find_classes(dataset, listing));
    if (request->class_name_count > 0)
        TRY(match_classes(dataset, listing));
    int64_t most = request->classes ? request->classes : MOST_CLASSES;
    if (dataset->classes > most)
        return FAIL(TLY_INVALID,
                    "%s: has %" PRId64 " classes, but the model has outputs for %" PRId64
                    "; '%s' is the first past them. `dense classes` takes its size from the data",
                    request->path, dataset->classes, most, dataset->class_names[most]);
    return TLY_OK;
}

tly_status classes_check_none_empty(const struct dataset *dataset) {
    int64_t next = 0; // labels ascend, as the pictures do
    for (int64_t example = 0; example < dataset->examples; example++)
        next += dataset->labels[example] == next;
    if (next == dataset->classes)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s: the class folder '%s' has no usable pictures",
                dataset->request.path, dataset->class_names[next]);
}
