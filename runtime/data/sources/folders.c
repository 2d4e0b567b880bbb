// The folders at the top of a listing as classes, and the layouts that only look like that.
#include <ctype.h>
#include <inttypes.h>

#include "base/display.h"
#include "data/sources/listing.h"

// A word of the name, which ends at a capital or at anything but a letter.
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
                text_for_shell(path_join(path, dataset->summary.table.text).text).text);
}

// A class may be called `train` or `test tube`, so it takes both sides, and half of the folders.
static tly_status check_not_splits(const struct dataset *dataset, const char *const *names,
                                   int64_t count) {
    static const char *const training[] = {"train",    "training",  "trainset",     "trainingset",
                                           "trainval", "traindata", "trainingdata", NULL};
    static const char *const held[] = {"val",        "valid",   "validation", "validate", "valset",
                                       "test",       "testing", "testset",    "testdata", "eval",
                                       "evaluation", "dev",     "holdout",    NULL};
    const char *path = dataset->request.path, *found[2] = {NULL, NULL};
    int64_t like = 0, exact = 0;
    for (const char *const *name = names; name < names + count; name++) {
        bool trains = has_word(*name, training), is_split = trains || has_word(*name, held);
        like += is_split;
        exact += text_find_word(*name, training) >= 0 || text_find_word(*name, held) >= 0;
        found[!trains] = is_split && !found[!trains] ? *name : found[!trains];
    }
    if (exact < count && !(found[0] && found[1] && 2 * like >= count))
        return TLY_OK;
    if (*dataset->summary.table.text)
        return refuse_for_table(dataset, "holds splits, not classes");
    return FAIL(
        TLY_INVALID,
        "%s: its folders are splits such as train, val and test, not classes; give --data %s%s%s, "
        "or --class-folders if they are classes",
        path, text_for_shell(path_join(path, found[0] ? found[0] : found[1]).text).text,
        found[0] && found[1] ? " --eval " : "",
        found[0] && found[1] ? text_for_shell(path_join(path, found[1]).text).text : "");
}

static tly_status check_layout(const struct dataset *dataset, const struct listing *listing,
                               const char *const *names, int64_t count) {
    const struct dataset_request *request = &dataset->request;
    const char *layout = request->bags ? "class/bag/picture" : "class/picture";
    // Of the pictures that lie in some class, which are listed folder by folder.
    const struct listed_folder *first = NULL, *last = NULL;
    int64_t shallowest = TOO_LARGE, deepest = 0;
    for (int64_t picture = 0; picture < listing_count(listing); picture++)
        if (listing_folder(listing, picture)->depth > 0) {
            last = listing_folder(listing, picture);
            first = first ? first : last;
            shallowest = size_min(shallowest, last->depth);
            deepest = size_max(deepest, last->depth);
        }
    bool is_known = request->class_folders, lacks_bags = request->bags && deepest == 1;
    for (int64_t index = 0; count > 0 && index < request->class_name_count; index++)
        is_known |= strcmp(names[0], request->class_names[index]) == 0;

    if (*dataset->summary.table.text && (count == 0 || (!is_known && (count == 1 || lacks_bags))))
        return refuse_for_table(dataset, "has no class folders");
    if (count == 0)
        return FAIL(TLY_INVALID, "%s: has no class folders; lay the pictures out as %s",
                    request->path, layout);
    if (lacks_bags)
        return FAIL(TLY_INVALID,
                    "%s: has no bags, which the model needs: no picture is in a bag's folder, as "
                    "in %s. resize=tiles makes a bag of each picture",
                    request->path, layout);
    if (is_known)
        return TLY_OK;
    // An archive often unpacks into a folder that only holds the folder with the classes.
    if (first && first->class_folder == last->class_folder &&
        first->bag_folder != last->bag_folder && shallowest >= (request->bags ? 3 : 2)) {
        const char *only = listing_folder_name(listing, last->class_folder);
        return FAIL(TLY_INVALID,
                    "%s: all its pictures are under '%s', which would be the only class; the "
                    "classes seem to lie one folder down, so give %s %s",
                    request->path, only, request->training_set ? "--eval" : "--data",
                    text_for_shell(path_join(request->path, only).text).text);
    }
    struct data_name folders[PART_COUNT];
    if (count <= 4 && pairs_find(request->path, folders))
        return FAIL(TLY_INVALID,
                    "%s: holds pictures with masks, which take an output channel for each class "
                    "and --loss pixel_softmax; --class-folders takes the folders as classes",
                    request->path);
    return check_not_splits(dataset, names, count);
}

static tly_status label_folders(struct dataset *dataset, struct listing *listing, int64_t count) {
    for (uint32_t index = 0, position = 0; index < listing->folders.count; index++) {
        struct listed_folder *folder = &listing->folders.items[index];
        if (folder->depth != 1)
            continue;
        const char *name = listing_folder_name(listing, index);
        folder->label = classes_find(dataset, name);
        // A checkpoint may spell several names that are not UTF-8 alike. Their order remains.
        if (folder->label < 0 && count == dataset->classes &&
            classes_are_alike(name, dataset->class_names[position]))
            folder->label = (int32_t)position;
        position++;
        if (folder->label < 0)
            return FAIL(TLY_INVALID,
                        "%s: '%s' is not one of the model's %" PRId64 " classes, such as '%s'",
                        dataset->request.path, name, dataset->classes, dataset->class_names[0]);
    }
    return TLY_OK;
}

tly_status folders_find_classes(struct dataset *dataset, struct listing *listing) {
    const char **names = calloc(listing->folders.count + 1, sizeof *names);
    if (!names)
        return OUT_OF_MEMORY();
    int64_t count = 0;
    for (uint32_t index = 0; index < listing->folders.count; index++)
        if (listing->folders.items[index].depth == 1)
            names[count++] = listing_folder_name(listing, index);
    tly_status status = check_layout(dataset, listing, names, count);
    if (status == TLY_OK)
        status = classes_choose(dataset, names, count);
    free(names);
    return status == TLY_OK ? label_folders(dataset, listing, count) : status;
}

tly_status folders_give_labels(struct dataset *dataset, const struct listing *listing) {
    if (!dataset->labels)
        TRY(source_allocate(dataset, sizeof *dataset->labels, &dataset->labels));
    for (int64_t example = 0; example < dataset->examples; example++) {
        uint32_t folder =
            listing_folder(listing, dataset_first_row(dataset, example))->class_folder;
        dataset->labels[example] = listing->folders.items[folder].label;
    }
    return TLY_OK;
}

tly_status folders_check_none_empty(const struct dataset *dataset, const struct listing *listing) {
    int64_t picture = 0;
    for (uint32_t index = 0; index < listing->folders.count; index++) {
        int64_t first = picture;
        while (picture < dataset->rows && listing_folder(listing, picture)->class_folder == index)
            picture++;
        if (picture == first && listing->folders.items[index].depth == 1)
            return FAIL(TLY_INVALID, "%s: the class folder '%s' has no usable pictures",
                        dataset->request.path, listing_folder_name(listing, index));
    }
    return TLY_OK;
}
