#include "data/sources/classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/utf8.h"
#include "data/sources/pairs.h"

// ---- Folders that are not classes ----

// A word of the name, parted from others by anything but letters or by a capital.
static bool has_word(const char *name, const char *const *words) {
    while (*name) {
        char word[16];
        int length = 1;
        while (isalpha((unsigned char)name[0]) &&
               (islower((unsigned char)name[length]) ||
                (isupper((unsigned char)name[length]) && isupper((unsigned char)name[length - 1]))))
            length++;
        snprintf(word, sizeof word, "%.*s", length, name);
        if (text_find_word(word, words) >= 0)
            return true;
        name += length;
    }
    return false;
}

static tly_status refuse_for_table(const struct dataset *dataset, const char *cause) {
    const char *path = dataset->request.path;
    return FAIL(TLY_INVALID,
                "%s: %s, but has a table. For its labels, give --data %s, and --pictures FOLDER "
                "unless they lie beside it",
                path, cause,
                text_for_shell(name_format("%s%s%s", path, text_ends_with(path, "/") ? "" : "/",
                                           dataset->summary.table.text)
                                   .text)
                    .text);
}

// A class may be called `train` or `test tube`, so it takes both sides, and half of the folders.
static tly_status check_not_splits(const struct dataset *dataset) {
    static const char *const training[] = {"train",    "training",  "trainset",     "trainingset",
                                           "trainval", "traindata", "trainingdata", NULL};
    static const char *const held[] = {"val",        "valid",   "validation", "validate", "valset",
                                       "test",       "testing", "testset",    "testdata", "eval",
                                       "evaluation", "dev",     "holdout",    NULL};
    const char *path = dataset->request.path, *found[2] = {NULL, NULL};
    int64_t like = 0, exact = 0;
    for (const char *const *name = dataset->class_names; *name; name++) {
        bool trains = has_word(*name, training), is_split = trains || has_word(*name, held);
        like += is_split;
        exact += text_find_word(*name, training) >= 0 || text_find_word(*name, held) >= 0;
        found[!trains] = is_split && !found[!trains] ? *name : found[!trains];
    }
    if (exact < dataset->classes && !(found[0] && found[1] && 2 * like >= dataset->classes))
        return TLY_OK;
    if (*dataset->summary.table.text)
        return refuse_for_table(dataset, "holds splits, not classes");
    return FAIL(
        TLY_INVALID,
        "%s: its folders are splits such as train, val and test, not classes; give --data %s%s%s, "
        "or --class-folders if they are classes",
        path, text_for_shell(name_format("%s/%s", path, found[0] ? found[0] : found[1]).text).text,
        found[0] && found[1] ? " --eval " : "",
        found[0] && found[1] ? text_for_shell(name_format("%s/%s", path, found[1]).text).text : "");
}

static bool is_among(const char *name, const struct dataset_request *request) {
    for (int64_t index = 0; name && index < request->class_name_count; index++)
        if (strcmp(name, request->class_names[index]) == 0)
            return true;
    return false;
}

static tly_status check_folders(const struct dataset *dataset, const struct listing *listing) {
    const struct dataset_request *request = &dataset->request;
    const char *layout = request->bags ? "class/bag/picture" : "class/picture";
    int depth = 0;
    for (int64_t picture = 0; picture < listing->picture_count; picture++)
        depth = (int)size_max(depth, listing->folders[listing->pictures[picture].folder].depth);
    bool is_known = request->class_folders || is_among(dataset->class_names[0], request);
    if (*dataset->summary.table.text &&
        (dataset->classes == 0 ||
         (!is_known && (dataset->classes == 1 || (request->bags && depth == 1)))))
        return refuse_for_table(dataset, "has no class folders");
    if (dataset->classes == 0)
        return FAIL(TLY_INVALID, "%s: has no class folders; lay the pictures out as %s",
                    request->path, layout);
    if (request->bags && depth == 1)
        return FAIL(TLY_INVALID,
                    "%s: has no bags, which the model needs: no picture is in a bag's folder, as "
                    "in %s. resize=tiles makes a bag of each picture",
                    request->path, layout);
    struct data_name folders[PART_COUNT];
    if (!is_known && dataset->classes <= 4 && pairs_find(request->path, folders))
        return FAIL(TLY_INVALID,
                    "%s: holds pictures with masks, which take an output channel for each class "
                    "and --loss pixel_softmax; --class-folders takes the folders as classes",
                    request->path);
    return is_known ? TLY_OK : check_not_splits(dataset);
}

// ---- Classes ----

static tly_status find_classes(struct dataset *dataset, struct listing *listing) {
    listing->class_names = calloc((size_t)listing->folder_count + 1, sizeof(char *));
    if (!listing->class_names)
        return OUT_OF_MEMORY();
    for (int64_t index = 0; index < listing->folder_count; index++) {
        struct listed_folder *folder = &listing->folders[index];
        if (folder->depth != 1)
            continue;
        folder->label = (int32_t)dataset->classes;
        listing->class_names[dataset->classes++] = listing->text + folder->name;
    }
    dataset->class_names = listing->class_names;
    dataset->index_bytes += dataset->classes * (int64_t)sizeof(char *);
    return check_folders(dataset, listing);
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
    // One yes or no has one name, but two folders.
    if (request->class_name_count > (request->labels.kind == LABEL_VALUES))
        TRY(match_classes(dataset, listing));
    int64_t most = source_most_classes(dataset);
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
