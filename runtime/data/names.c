#include "data/names.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "base/text.h"

struct data_name name_format(const char *format, ...) {
    struct data_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

struct data_name name_key(const char *name) {
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
    utf8proc_int32_t points[sizeof(struct data_name)];
    utf8proc_ssize_t most = (utf8proc_ssize_t)COUNT_OF(points) - 1;
    utf8proc_ssize_t count = utf8proc_decompose(
        (const utf8proc_uint8_t *)name, (utf8proc_ssize_t)strlen(name), points, most, options);
    // A file's name need not be UTF-8, and is then its own key.
    bool folded = count >= 0 && count <= most && utf8proc_reencode(points, count, options) >= 0;
    return name_format("%s", folded ? (const char *)points : name);
}

bool path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool path_is_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool same_folder(const char *path, const char *other) {
    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct data_name path_join(const char *folder, const char *name) {
    return name_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

struct data_name path_folder(const char *path) {
    return name_format("%.*s", (int)(basename(path) - path), path);
}

struct data_name path_stem(const char *path) {
    const char *dot = strrchr(basename(path), '.');
    return name_format("%.*s", (int)(dot ? (size_t)(dot - path) : strlen(path)), path);
}

// ---- The index ----

static struct indexed_name hash_name(const char *name, const char *loose, uint32_t number) {
    return (struct indexed_name){random_mix_text(0, name_key(loose).text),
                                 (uint32_t)random_mix_text(0, name), number};
}

static int compare_keys(const void *left, const void *right) {
    const struct indexed_name *one = left, *other = right;
    return (one->key > other->key) - (one->key < other->key);
}

bool name_index_add(struct name_index *index, const char *name, const char *loose,
                    uint32_t number) {
    index->sorted = false;
    return ARRAY_PUSH(&index->entries, hash_name(name, loose, number));
}

int64_t name_index_find(struct name_index *index, const char *name, const char *loose,
                        uint32_t *number) {
    struct indexed_name wanted = hash_name(name, loose, 0), *all = index->entries.items;
    size_t count = index->entries.count;
    if (count > 0 && !index->sorted)
        qsort(all, count, sizeof *all, compare_keys);
    index->sorted = true;
    const struct indexed_name *at =
        count > 0 ? bsearch(&wanted, all, count, sizeof *all, compare_keys) : NULL;
    while (at && at > all && at[-1].key == wanted.key)
        at--;
    int64_t alike = 0, exact = 0;
    for (; at && at < all + count && at->key == wanted.key; at++, alike++) {
        exact += at->spelling == wanted.spelling;
        if (at->spelling == wanted.spelling || !exact)
            *number = at->number;
    }
    return exact ? exact : alike;
}
