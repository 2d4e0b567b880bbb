// Finds the picture, or the bag's folder, that a table's cell names.
#include <ctype.h>
#include <dirent.h>

#include "data/pictures/picture.h"
#include "data/sources/table.h"

static bool is_example(const struct label_table *table, const char *path) {
    return table->dataset->request.bags ? path_is_folder(path)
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

enum match finder_try(const struct label_table *table, const char *cell, struct data_name *path) {
    const char *folder = *cell == '/' ? "" : table->folder.text;
    struct data_name tried = *path = name_format("%s%s", folder, cell);
    if (!*cell)
        return MATCH_NONE;
    if (is_example(table, path->text))
        return MATCH_EXACT;
    enum match match = table->dataset->request.bags ? MATCH_NONE : try_extensions(tried.text, path);
    for (int upper = 0; !match && upper < 2; upper++) {
        for (char *at = tried.text + strlen(folder); *at; at++)
            *at = (char)(upper ? toupper : tolower)((unsigned char)*at);
        match = is_example(table, tried.text) ? MATCH_EXACT : MATCH_NONE;
        *path = match ? tried : *path;
    }
    return match;
}

// A folder is entered with a slash, and a picture both with and without its extension.
static tly_status index_name(struct label_table *table, struct name_index *index,
                             const char *name) {
    struct data_name stem = path_stem(name);
    uint32_t offset = 0;
    TRY(listing_add_text(&table->indexed, name, &offset));
    if (!name_index_add(index, name, name, offset) ||
        (strcmp(stem.text, name) != 0 && !name_index_add(index, stem.text, stem.text, offset)))
        return OUT_OF_MEMORY();
    table->dataset->index_bytes += 2 * INDEXED_NAME_BYTES + (int64_t)strlen(name) + 1;
    return source_check_budget(table->dataset, listing_bytes(table->listing));
}

static tly_status find_index(struct label_table *table, const char *folder,
                             struct name_index **index) {
    bool added = false;
    if (!(*index = source_insert(table->dataset, &table->indexes, folder, sizeof **index, &added)))
        return TLY_NO_MEMORY;
    DIR *stream = added ? opendir(*folder ? folder : ".") : NULL;
    tly_status status = TLY_OK;
    for (const struct dirent *entry; status == TLY_OK && stream && (entry = readdir(stream));) {
        struct data_name path = name_format("%s%s", folder, entry->d_name);
        if (entry->d_type != DT_REG && path_is_folder(path.text))
            status = index_name(table, *index, path_join(entry->d_name, "").text);
        else if (entry->d_name[0] != '.' && picture_is_likely(path.text))
            status = index_name(table, *index, entry->d_name);
    }
    if (stream)
        closedir(stream);
    return status;
}

// Goes down from the table's folder, looking up each part of the cell that is not there as spelt.
tly_status finder_search(struct label_table *table, const char *cell, struct data_name *path,
                         enum match *match) {
    *match = finder_try(table, cell, path);
    if (*match || !*cell)
        return TLY_OK;
    struct data_name found = name_format("%s", *cell == '/' ? "" : table->folder.text);
    while (*cell) {
        int length = (int)strcspn(cell, "/\\");
        const char *ending = cell[length] || table->dataset->request.bags ? "/" : "";
        struct data_name part = name_format("%.*s%s", length, cell, ending);
        const char *name = part.text;
        cell += length + (cell[length] != '\0');
        if (!*ending || !path_is_folder(name_format("%s%s", found.text, name).text)) {
            struct name_index *index = NULL;
            uint32_t offset = 0;
            TRY(find_index(table, found.text, &index));
            int64_t count = name_index_find(index, name, name, &offset);
            *match = count > 1 ? MATCH_SEVERAL : MATCH_NONE;
            if (count != 1)
                return TLY_OK;
            name = table->indexed.text.items + offset;
        }
        found = name_format("%s%s", found.text, name);
    }
    *match = is_example(table, found.text) ? MATCH_LOOSE : MATCH_NONE;
    *path = *match ? found : *path;
    return TLY_OK;
}
