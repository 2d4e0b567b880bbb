#include "data/sources/classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/utf8.h"
#include "data/sources/pairs.h"

// ---- Folders that are not classes ----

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
        const struct listed_folder *folder = &listing->folders[index];
        if (folder->depth == 1)
            listing->class_names[dataset->classes++] = listing->text + folder->name;
    }
    dataset->class_names = listing->class_names;
    dataset->index_bytes += dataset->classes * (int64_t)sizeof(char *);
    return check_folders(dataset, listing);
}

// A name that has been through a checkpoint has U+FFFD for each byte that was not UTF-8.
static bool is_spelt(const char *folder, const char *name) {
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

static bool is_same_number(const char *one, const char *other) {
    int64_t value, other_value;
    return text_to_integer(one, &value) && text_to_integer(other, &other_value) &&
           value == other_value;
}

// The search begins at `start`, as both lists are usually sorted. Failing the same bytes, `7` is
// `007`, and case and Unicode form do not count.
static int64_t find_name(const char *folder, const char *const *names, int64_t count,
                         int64_t start) {
    int64_t first, value;
    if (text_to_integer(folder, &value) && text_to_integer(names[0], &first) && first >= 0 &&
        value >= first && value - first < count)
        start = value - first;
    for (int64_t tries = 0; tries < count; tries++)
        if (is_spelt(folder, names[(start + tries) % count]))
            return (start + tries) % count;
    for (int64_t index = 0; index < count; index++)
        if (is_same_number(folder, names[index]) ||
            strcmp(name_key(folder).text, name_key(names[index]).text) == 0)
            return index;
    return -1;
}

// Labels the folders by their places among the names. Returns one that has no place, or NULL.
static const char *label_folders(struct listing *listing, const char *const *names, int64_t count) {
    int64_t label = -1;
    for (int64_t index = 0; index < listing->folder_count; index++) {
        struct listed_folder *folder = &listing->folders[index];
        if (folder->depth != 1)
            continue;
        label = find_name(listing->text + folder->name, names, count, label + 1);
        if (label < 0)
            return listing->text + folder->name;
        folder->label = (int32_t)label;
    }
    return NULL;
}

static int compare_numbers(const void *left, const void *right) {
    const char *one = *(const char *const *)left, *other = *(const char *const *)right;
    int64_t value = 0, other_value = 0;
    text_to_integer(one, &value);
    text_to_integer(other, &other_value);
    return value == other_value ? strcmp(one, other) : value < other_value ? -1 : 1;
}

// Calls the model's outputs 0, 1 and so on. The names' text lies after their pointers.
static tly_status name_outputs(struct dataset *dataset, struct listing *listing) {
    enum { DIGITS = 12 };
    int32_t count = (int32_t)dataset->request.classes;
    const char **names = calloc((size_t)count + 1, sizeof *names + DIGITS);
    if (!names)
        return OUT_OF_MEMORY();
    char *text = (char *)(names + count + 1);
    for (int32_t index = 0; index < count; index++, text += DIGITS) {
        snprintf(text, DIGITS, "%d", index);
        names[index] = text;
    }
    free(listing->class_names);
    dataset->class_names = listing->class_names = names;
    dataset->classes = count;
    dataset->index_bytes += count * (int64_t)(sizeof *names + DIGITS);
    return TLY_OK;
}

static tly_status order_numbers(struct dataset *dataset, struct listing *listing) {
    int64_t outputs = dataset->request.classes, value;
    bool are_outputs = dataset->classes < outputs && outputs <= MOST_CLASSES;
    for (int64_t index = 0; index < dataset->classes; index++) {
        if (!text_to_integer(listing->class_names[index], &value))
            return TLY_OK;
        are_outputs &= value >= 0 && value < outputs;
    }
    qsort(listing->class_names, (size_t)dataset->classes, sizeof(char *), compare_numbers);
    return are_outputs ? name_outputs(dataset, listing) : TLY_OK;
}

bool classes_match_number(const struct dataset_request *request, int64_t *label) {
    int64_t count = request->class_name_count, value;
    if (count < 2 || *label < 0 || !text_to_integer(request->class_names[0], &value) ||
        !text_to_integer(request->class_names[count - 1], &value))
        return true;
    int64_t found = find_name(text_of_integer(*label).text, request->class_names, count, 0);
    *label = found < 0 ? *label : found;
    return found >= 0;
}

tly_status classes_number(struct dataset *dataset, struct listing *listing) {
    const struct dataset_request *request = &dataset->request;
    TRY(find_classes(dataset, listing));
    if (request->class_name_count > (request->labels.kind == LABEL_VALUES)) {
        // One yes or no has one name, but two folders, and is not matched.
        dataset->classes = request->class_name_count;
        dataset->class_names = request->class_names;
    } else if (request->earlier_name_count == dataset->classes &&
               !label_folders(listing, request->earlier_names, dataset->classes)) {
        memcpy(listing->class_names, request->earlier_names,
               (size_t)dataset->classes * sizeof(char *));
    } else {
        TRY(order_numbers(dataset, listing));
    }
    const char *stray = label_folders(listing, dataset->class_names, dataset->classes);
    if (stray)
        return FAIL(TLY_INVALID,
                    "%s: '%s' is not one of the model's %" PRId64 " classes, such as '%s'",
                    request->path, stray, dataset->classes, dataset->class_names[0]);
    int64_t most = source_most_classes(dataset);
    if (dataset->classes > most)
        return FAIL(TLY_INVALID,
                    "%s: has %" PRId64 " classes, but the model has outputs for %" PRId64
                    "; '%s' is the first past them. `dense classes` takes its size from the data",
                    request->path, dataset->classes, most, dataset->class_names[most]);
    return TLY_OK;
}

tly_status classes_check_none_empty(const struct dataset *dataset, const struct listing *listing) {
    int64_t example = 0; // they are in the order of their folders
    for (int64_t index = 0; index < listing->folder_count; index++) {
        const struct listed_folder *folder = &listing->folders[index];
        int64_t first = example;
        if (folder->depth != 1)
            continue;
        while (example < dataset->examples && dataset->labels[example] == folder->label)
            example++;
        if (example == first)
            return FAIL(TLY_INVALID, "%s: the class folder '%s' has no usable pictures",
                        dataset->request.path, listing->text + folder->name);
    }
    return TLY_OK;
}
