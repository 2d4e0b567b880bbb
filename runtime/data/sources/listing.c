#include "data/sources/listing.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>

#include "data/pictures/picture.h"

enum { MOST_FOLDER_DEPTH = 64, MOST_FOLDERS = 1 << 22 };

void report_unusable(struct dataset *dataset) {
    dataset->summary.unusable++;
    if (dataset->request.on_unusable)
        dataset->request.on_unusable(dataset->request.context, tly_error());
}

// ---- The arrays ----

tly_status listing_add_text(struct listing *listing, const char *text, uint32_t *offset) {
    size_t bytes = strlen(text) + 1, end = listing->text.count + bytes;
    if (end > UINT32_MAX)
        return FAIL(TLY_INVALID, "%s: the files' names take more than the limit of 4 GiB", text);
    if (!ARRAY_RESERVE(&listing->text, end))
        return OUT_OF_MEMORY();
    *offset = (uint32_t)listing->text.count;
    memcpy(listing->text.items + *offset, text, bytes);
    listing->text.count = end;
    return TLY_OK;
}

static tly_status add_folder(struct listing *listing, const char *prefix,
                             struct listed_folder *folder) {
    uint32_t index = (uint32_t)listing->folders.count;
    if (index == MOST_FOLDERS)
        return FAIL(TLY_INVALID, "%s: is past the limit of %d folders", prefix, MOST_FOLDERS);
    TRY(listing_add_text(listing, prefix, &folder->prefix));
    folder->class_folder = folder->depth == 1 ? index : folder->class_folder;
    folder->bag_folder = folder->depth == 2 ? index : folder->bag_folder;
    return ARRAY_PUSH(&listing->folders, *folder) ? TLY_OK : OUT_OF_MEMORY();
}

// Into the folder that was added last.
static tly_status add_picture(struct listing *listing, const char *name) {
    if (listing_count(listing) == MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: is past the limit of %d pictures", name, MOST_ROWS);
    struct listed_picture picture = {.folder = (uint32_t)(listing->folders.count - 1) & INT32_MAX};
    TRY(listing_add_text(listing, name, &picture.name));
    return ARRAY_PUSH(&listing->pictures, picture) ? TLY_OK : OUT_OF_MEMORY();
}

struct data_name listing_path(const struct listing *listing, int64_t picture) {
    return name_format("%s%s", listing->text.items + listing_folder(listing, picture)->prefix,
                       listing->text.items + listing->pictures.items[picture].name);
}

int64_t listing_bytes(const struct listing *listing) {
    return (int64_t)(listing->text.count + listing->folders.count * sizeof(struct listed_folder) +
                     listing->pictures.count * sizeof(struct listed_picture));
}

void listing_free(struct listing *listing) {
    free(listing->text.items);
    free(listing->folders.items);
    free(listing->pictures.items);
}

// ---- Files named one by one ----

tly_status listing_add_file(struct listing *listing, const char *path) {
    struct data_name prefix = path_folder(path);
    size_t count = listing->folders.count;
    if (count == 0 ||
        strcmp(listing->text.items + listing->folders.items[count - 1].prefix, prefix.text) != 0)
        TRY(add_folder(listing, prefix.text, &(struct listed_folder){0}));
    return add_picture(listing, basename(path));
}

struct list {
    struct listing *listing;
    const char *path;
};

// Darknet reads paths from the working folder; people also write them from the list's.
static tly_status add_line(void *context, char *line, int number) {
    (void)number;
    const struct list *list = context;
    line = text_trim(line);
    if (!line[0])
        return TLY_OK;
    struct data_name beside = name_format("%s%s", path_folder(list->path).text, line);
    return listing_add_file(list->listing,
                            !path_is_file(line) && path_is_file(beside.text) ? beside.text : line);
}

tly_status listing_add_list(struct listing *listing, const char *path) {
    return text_read_lines(path, GIB, add_line, &(struct list){listing, path});
}

// ---- Walking folders ----

struct walk {
    struct listing *listing;
    struct dataset *dataset;
    const struct walk *parent;
    struct listed_folder folder;
    struct data_name prefix;
    char real_path[PATH_MAX];
    ARRAY(uint32_t) subfolders; // their names
};

static bool lies_within(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

// A link is followed unless it leads back up, or from inside a class to what is listed anyway.
static bool is_listed_elsewhere(const struct walk *walk) {
    const struct walk *root = walk;
    for (const struct walk *above = walk->parent; above; above = above->parent) {
        if (lies_within(above->real_path, walk->real_path))
            return true;
        root = above;
    }
    return walk->folder.depth > 1 && !lies_within(walk->real_path, walk->parent->real_path) &&
           lies_within(walk->real_path, root->real_path) &&
           !strstr(walk->real_path + strlen(root->real_path), "/.");
}

static tly_status add_entry(struct walk *walk, const struct dirent *entry) {
    struct data_name path = name_format("%s%s", walk->prefix.text, entry->d_name);
    if (entry->d_type != DT_REG && path_is_folder(path.text)) {
        uint32_t name = 0;
        TRY(listing_add_text(walk->listing, entry->d_name, &name));
        return ARRAY_PUSH(&walk->subfolders, name) ? TLY_OK : OUT_OF_MEMORY();
    }
    if (picture_is_likely(path.text))
        return add_picture(walk->listing, entry->d_name);
    struct short_text name, *table = &walk->dataset->summary.table;
    snprintf(name.text, sizeof name.text, "%.*s", (int)sizeof name.text - 1, entry->d_name);
    // Of several, as Kaggle has them, the one to train on sorts last.
    if (walk->folder.depth == 0 && dataset_is_table(path.text) &&
        !text_ends_with(path.text, ".txt") && strcmp(entry->d_name, table->text) > 0)
        *table = name;
    if (walk->dataset->summary.other_files++ == 0)
        walk->dataset->summary.other_file = name;
    return TLY_OK;
}

static tly_status unreadable(const struct walk *walk) {
    if (errno == ENOMEM)
        return OUT_OF_MEMORY();
    error_set("%s: %s", walk->prefix.text, strerror(errno));
    report_unusable(walk->dataset);
    return TLY_OK;
}

static tly_status add_entries(struct walk *walk) {
    DIR *stream = opendir(walk->prefix.text);
    if (!stream)
        return unreadable(walk);
    tly_status status = TLY_OK;
    for (const struct dirent *entry; status == TLY_OK && (errno = 0, entry = readdir(stream));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0)
            status = add_entry(walk, entry);
    if (status == TLY_OK && errno)
        status = unreadable(walk);
    closedir(stream);
    return status;
}

static int compare_names(const void *left, const void *right, void *text) {
    return strcmp((char *)text + *(const uint32_t *)left, (char *)text + *(const uint32_t *)right);
}

static int compare_pictures(const void *left, const void *right, void *text) {
    return compare_names(&((const struct listed_picture *)left)->name,
                         &((const struct listed_picture *)right)->name, text);
}

static tly_status walk_folder(struct walk *walk) {
    struct listing *listing = walk->listing;
    if (!realpath(walk->prefix.text, walk->real_path))
        return unreadable(walk);
    if (is_listed_elsewhere(walk))
        return TLY_OK;
    if (walk->folder.depth > MOST_FOLDER_DEPTH)
        return FAIL(TLY_INVALID, "%s: is past the limit of %d folders deep", walk->prefix.text,
                    MOST_FOLDER_DEPTH);
    TRY(add_folder(listing, walk->prefix.text, &walk->folder));

    size_t first = listing->pictures.count;
    tly_status status = add_entries(walk);
    if (listing->pictures.count > first)
        qsort_r(listing->pictures.items + first, listing->pictures.count - first,
                sizeof(struct listed_picture), compare_pictures, listing->text.items);
    if (!walk->subfolders.items)
        return status;
    qsort_r(walk->subfolders.items, walk->subfolders.count, sizeof(uint32_t), compare_names,
            listing->text.items);
    for (size_t index = 0; status == TLY_OK && index < walk->subfolders.count; index++) {
        struct walk inner = {
            .listing = listing, .dataset = walk->dataset, .parent = walk, .folder = walk->folder};
        inner.folder.name = walk->subfolders.items[index];
        inner.folder.depth++;
        inner.prefix =
            name_format("%s%s/", walk->prefix.text, listing->text.items + inner.folder.name);
        status = walk_folder(&inner);
    }
    free(walk->subfolders.items);
    return status;
}

tly_status listing_add_folder(struct listing *listing, const char *path, struct dataset *dataset) {
    return walk_folder(&(struct walk){listing, dataset, .prefix = path_join(path, "")});
}
