#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/arithmetic.h"
#include "base/error.h"

tly_status file_open(const char *path, int *descriptor, int64_t *size) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return FAIL(TLY_INVALID, "%s: %s", path, strerror(errno));
    struct stat facts;
    if (fstat(*descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(*descriptor);
        *descriptor = -1;
        return FAIL(TLY_INVALID, "%s: is not a regular file", path);
    }
    *size = facts.st_size;
    return TLY_OK;
}

tly_status file_open_scratch(int *descriptor) {
    const char *folder = getenv("TMPDIR");
    folder = folder && folder[0] ? folder : "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tensortally-XXXXXX", folder);
    *descriptor = mkostemp(path, O_CLOEXEC);
    if (*descriptor < 0)
        return FAIL(TLY_FAILED, "cannot make a temporary file in %s: %s; set TMPDIR", folder,
                    strerror(errno));
    unlink(path);
    return TLY_OK;
}

tly_status file_read_at(int descriptor, const char *path, int64_t offset, int64_t count,
                        void *bytes) {
    for (int64_t done = 0; done < count;) {
        ssize_t got =
            pread(descriptor, (char *)bytes + done, (size_t)(count - done), offset + done);
        if (got == 0)
            return FAIL(TLY_INVALID, "%s: the file is cut short", path);
        if (got < 0 && errno != EINTR)
            return FAIL(TLY_FAILED, "%s: %s", path, strerror(errno));
        done += size_max(got, 0);
    }
    return TLY_OK;
}

// Among a million pictures, 32 bits would take about a hundred pairs for copies.
uint64_t checksum_add(uint64_t checksum, const void *bytes, int64_t count) {
    return (uint64_t)adler32_z(checksum >> 32, bytes, (size_t)count) << 32 |
           crc32_z((uint32_t)checksum, bytes, (size_t)count);
}

tly_status file_checksum(int descriptor, const char *path, int64_t offset, int64_t count,
                         uint64_t *checksum) {
    uint8_t piece[32 * KIB];
    for (int64_t done = 0; done < count; done += (int64_t)sizeof piece) {
        int64_t length = size_min(count - done, sizeof piece);
        TRY(file_read_at(descriptor, path, offset + done, length, piece));
        *checksum = checksum_add(*checksum, piece, length);
    }
    return TLY_OK;
}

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
