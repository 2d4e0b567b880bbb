// Paths, and names that are the same in any letter case and Unicode form.
#pragma once

#include <stdint.h>

#include "base/array.h"

struct data_name {
    char text[4096 + 32];
};

// Too long a result is cut, to a length that no system call accepts.
struct data_name name_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
// The same for names that differ only in letter case or in Unicode form, as a Mac's files do.
struct data_name name_key(const char *name);

bool path_is_folder(const char *path);
bool path_is_file(const char *path);
bool same_folder(const char *path, const char *other);
struct data_name path_join(const char *folder, const char *name);
struct data_name path_folder(const char *path); // with its slash; empty for a bare name
struct data_name path_stem(const char *path);   // without its extension

struct indexed_name {
    uint64_t key;
    uint32_t spelling, number;
};

// Finds the number that goes with a name, by the name's own bytes, or failing that by the name_key
// of its `loose` form. It keeps only hashes, 16 bytes a name, where base/map would
// keep the names. Zeroed, it is empty; free(entries.items) ends it.
struct name_index {
    ARRAY(struct indexed_name) entries;
    bool sorted;
};
enum { INDEXED_NAME_BYTES = 2 * sizeof(struct indexed_name) }; // with qsort's copy

bool name_index_add(struct name_index *index, const char *name, const char *loose, uint32_t number);
// Returns how many match, and gives the number of one of them. Add many, and then find many.
int64_t name_index_find(struct name_index *index, const char *name, const char *loose,
                        uint32_t *number);
