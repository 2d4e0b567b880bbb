#include "base/paths.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool same_place(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

// Returns the file's own name, or NULL if there is no such folder.
static const char *find_folder(const char *path, struct stat *folder) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *slash = strrchr(path, '/');
    return stat(dirname(copy), folder) != 0 ? NULL : slash ? slash + 1 : path;
}

bool same_file(const char *first, const char *second) {
    struct stat one, other;
    if (!first || !second)
        return false;
    if (stat(first, &one) == 0 && stat(second, &other) == 0)
        return S_ISREG(one.st_mode) && same_place(&one, &other);
    const char *name = find_folder(first, &one), *other_name = find_folder(second, &other);
    return name && other_name && strcmp(name, other_name) == 0 && same_place(&one, &other);
}

const char *find_model(const char *name, char buffer[PATH_MAX]) {
    // From the command's folder: as installed, and in a checkout.
    static const char *const folders[] = {"../share/tensortally/models", "../demos/models",
                                          "../demos/lesson", NULL};
    char command[PATH_MAX], path[PATH_MAX];
    if (strchr(name, '/') || access(name, F_OK) == 0 || !realpath("/proc/self/exe", command))
        return name;
    const char *home = dirname(command);
    for (const char *const *folder = folders; *folder; folder++)
        if (snprintf(path, sizeof path, "%s/%s/%s", home, *folder, name) < PATH_MAX &&
            realpath(path, buffer))
            return buffer;
    return name;
}
