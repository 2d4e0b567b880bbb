#include "cli/paths.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool same_file(const char *first, const char *second) {
    struct stat one, other;
    if (!first || !second)
        return false;
    if (stat(first, &one) != 0 || stat(second, &other) != 0)
        return strcmp(first, second) == 0;
    return S_ISREG(one.st_mode) && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

const char *find_model(const char *name, char room[PATH_MAX]) {
    // From the command's folder: as installed, and in a checkout.
    static const char *const folders[] = {"../share/tensortally/models", "../demos/models", NULL};
    char command[PATH_MAX], path[PATH_MAX];
    if (strchr(name, '/') || access(name, F_OK) == 0 || !realpath("/proc/self/exe", command))
        return name;
    const char *home = dirname(command);
    for (const char *const *folder = folders; *folder; folder++)
        if (snprintf(path, sizeof path, "%s/%s/%s", home, *folder, name) < PATH_MAX &&
            realpath(path, room))
            return room;
    return name;
}
