#include "data/sources/finder.h"

#include <ctype.h>
#include <dirent.h>

#include "data/pictures/picture.h"

struct indexed_name {
    bool shared; // by several files
    char name[];
};

static bool is_example(const struct finder *finder, const char *path) {
    return finder->dataset->request.bags ? path_is_folder(path)
                                         : path_is_file(path) && picture_is_likely(path);
}

static enum match try_extensions(const char *stem, struct data_name *path) {
    static const char *const extensions[] = {"png",  "jpg", "jpeg", "tif", "tiff", "svs",
                                             "bmp",  "gif", "pgm",  "ppm", "PNG",  "JPG",
                                             "JPEG", "TIF", "TIFF", "BMP"};
    enum match match = MATCH_NONE;
    for (size_t index = 0; index < COUNT_OF(extensions); index++) {
        struct data_name tried = name_format("%s.%s", stem, extensions[index]);
        // Where the file system ignores case, the second spelling is the same file.
        if (path_is_file(tried.text) && !(match && text_same_word(tried.text, path->text))) {
            *path = tried;
            match = match ? MATCH_SEVERAL : MATCH_LOOSE;
        }
    }
    return match;
}

// Enters `name` under its first `length` bytes, followed by `ending`.
static tly_status index_name(struct finder *finder, struct map *index, const char *name,
                             size_t length, const char *ending) {
    struct data_name key = name_key(name_format("%.*s%s", (int)length, name, ending).text);
    size_t size = strlen(name) + 1;
    bool added;
    struct indexed_name *entry =
        source_insert(finder->dataset, index, key.text, sizeof *entry + size, &added);
    if (!entry)
        return TLY_NO_MEMORY;
    if (added)
        memcpy(entry->name, name, size);
    entry->shared = !added;
    return TLY_OK;
}

// A folder is entered with a slash, and a picture both with and without its extension.
static tly_status index_folder(struct finder *finder, const char *folder, struct map *index) {
    DIR *stream = opendir(*folder ? folder : ".");
    tly_status status = TLY_OK;
    for (const struct dirent *entry; status == TLY_OK && stream && (entry = readdir(stream));) {
        const char *name = entry->d_name, *dot = strrchr(name, '.');
        struct data_name path = name_format("%s%s", folder, name);
        if (entry->d_type != DT_REG && path_is_folder(path.text)) {
            status = index_name(finder, index, name, strlen(name), "/");
        } else if (name[0] != '.' && picture_is_likely(path.text)) {
            status = index_name(finder, index, name, strlen(name), "");
            if (status == TLY_OK && dot)
                status = index_name(finder, index, name, (size_t)(dot - name), "");
        }
    }
    if (stream)
        closedir(stream);
    return status;
}

// Goes down from `path`, looking up each part of `rest` that is not there as it is spelt.
static tly_status try_other_spellings(struct finder *finder, const char *rest,
                                      struct data_name *path, enum match *match) {
    while (*rest) {
        int length = (int)strcspn(rest, "/\\");
        const char *ending = rest[length] || finder->dataset->request.bags ? "/" : "";
        struct data_name part = name_format("%.*s%s", length, rest, ending);
        rest += length + (rest[length] != '\0');
        if (!*ending || !path_is_folder(name_format("%s%s", path->text, part.text).text)) {
            bool added;
            struct map *index =
                source_insert(finder->dataset, &finder->indexes, path->text, sizeof *index, &added);
            if (!index)
                return TLY_NO_MEMORY;
            if (added)
                TRY(index_folder(finder, path->text, index));
            const struct indexed_name *entry = map_find(index, text_key(name_key(part.text).text));
            if (!entry || entry->shared) {
                *match = entry ? MATCH_SEVERAL : MATCH_NONE;
                return TLY_OK;
            }
            part = name_format("%s%s", entry->name, ending);
        }
        *path = name_format("%s%s", path->text, part.text);
    }
    *match = is_example(finder, path->text) ? MATCH_LOOSE : MATCH_NONE;
    return TLY_OK;
}

static enum match try_name(const struct finder *finder, const char *folder, const char *cell,
                           int (*change_case)(int), struct data_name *path) {
    struct data_name tried = *path = name_format("%s%s", folder, cell);
    for (char *at = tried.text + strlen(folder); change_case && *at; at++)
        *at = (char)change_case((unsigned char)*at);
    if (!is_example(finder, tried.text))
        return finder->dataset->request.bags || change_case ? MATCH_NONE
                                                            : try_extensions(tried.text, path);
    *path = tried;
    return MATCH_EXACT;
}

tly_status finder_match(struct finder *finder, const char *cell, struct data_name *path,
                        enum match *match) {
    const char *folder = *cell == '/' ? "" : finder->folder.text;
    int (*const cases[])(int) = {NULL, tolower, toupper};
    *match = MATCH_NONE;
    for (size_t index = 0; *cell && !*match && index < COUNT_OF(cases); index++)
        *match = try_name(finder, folder, cell, cases[index], path);
    if (!*cell || *match || finder->exact)
        return TLY_OK;
    struct data_name found = name_format("%s", folder);
    TRY(try_other_spellings(finder, cell, &found, match));
    if (*match)
        *path = found;
    return TLY_OK;
}

tly_status finder_find(struct finder *finder, const char *cell, struct data_name *path) {
    if (!*cell)
        return FAIL(TLY_INVALID, "the picture's name is empty");
    enum match match;
    TRY(finder_match(finder, cell, path, &match));
    if (match == MATCH_SEVERAL)
        return FAIL(TLY_INVALID, "several pictures are called '%s'; write its whole name", cell);
    if (match == MATCH_NONE)
        return FAIL(TLY_INVALID, "there is no %s %s",
                    finder->dataset->request.bags ? "bag's folder" : "picture", path->text);
    return TLY_OK;
}

void finder_close(struct finder *finder) {
    for (struct map *index = map_first(&finder->indexes); index; index = map_next(index))
        map_free(index);
    map_free(&finder->indexes);
}
