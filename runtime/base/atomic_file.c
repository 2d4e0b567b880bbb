#include "base/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

struct destination {
    const char *path; // as the caller wrote it
    char resolved[PATH_MAX], folder[PATH_MAX], draft[PATH_MAX + 48];
    mode_t mode; // 0 if there is no such file yet
};

static tly_status cannot_write(const char *path, int cause) {
    return FAIL(cause == ENOMEM ? TLY_NO_MEMORY : TLY_FAILED, "%s: cannot write: %s", path,
                strerror(cause));
}

// Where a link to no file points, through any further links. realpath() refuses to say.
static bool follow_dangling_links(char path[PATH_MAX]) {
    enum { MOST_LINKS = 40 };
    for (int links = 0; links <= MOST_LINKS; links++) {
        char link[PATH_MAX];
        ssize_t length = readlink(path, link, sizeof link);
        if (length < 0)
            return true;
        const char *slash = strrchr(path, '/');
        ssize_t folder = slash && link[0] != '/' ? slash + 1 - path : 0;
        if (folder + length >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return false;
        }
        memcpy(path + folder, link, (size_t)length);
        path[folder + length] = '\0';
    }
    errno = ELOOP;
    return false;
}

// The draft's name follows from the user and the file's name, so one left by a killed process is
// reused, not added to.
static tly_status find_target(const char *path, struct destination *target) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return cannot_write(path, errno);
    if (exists && access(path, W_OK) != 0)
        return cannot_write(path, errno);
    *target = (struct destination){.path = path, .mode = exists ? status.st_mode : 0};
    snprintf(target->resolved, PATH_MAX, "%s", path);
    if (S_ISREG(target->mode) && !realpath(path, target->resolved))
        return cannot_write(path, errno);
    if (!exists && !follow_dangling_links(target->resolved))
        return cannot_write(path, errno);
    if (S_ISDIR(target->mode) || text_ends_with(target->resolved, "/"))
        return cannot_write(path, EISDIR);

    char copy[PATH_MAX];
    uint64_t name = random_mix_text(geteuid(), basename(memcpy(copy, target->resolved, PATH_MAX)));
    snprintf(target->folder, PATH_MAX, "%s", dirname(memcpy(copy, target->resolved, PATH_MAX)));
    snprintf(target->draft, sizeof target->draft, "%s/.tensortally-%016" PRIx64 ".draft",
             target->folder, name);
    return TLY_OK;
}

static bool is_special(const struct destination *target) {
    return target->mode && !S_ISREG(target->mode);
}

// Writers of one file take turns. The one before may rename the draft while we wait for its lock.
static FILE *open_draft(const struct destination *target) {
    for (;;) {
        int draft = open(target->draft, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (draft < 0)
            return NULL;
        struct stat opened, named;
        bool interrupted = flock(draft, LOCK_EX) != 0 && errno == EINTR;
        if (interrupted || lstat(target->draft, &named) != 0 ||
            (fstat(draft, &opened) == 0 && opened.st_ino != named.st_ino)) {
            close(draft);
            continue;
        }
        if (target->mode)
            fchmod(draft, target->mode & ACCESSPERMS); // some file systems have no permissions
        FILE *stream = ftruncate(draft, 0) == 0 ? fdopen(draft, "wb") : NULL;
        if (!stream) {
            int cause = errno;
            unlink(target->draft);
            close(draft);
            errno = cause;
        }
        return stream;
    }
}

static tly_status write_all(FILE *stream, const char *path, file_writer *writer, void *context) {
    TRY(writer(context, stream, path));
    return ferror(stream) || fflush(stream) != 0 ? cannot_write(path, errno) : TLY_OK;
}

// Makes the rename outlast a power cut. The file is whole either way, so a failure is no error.
static void sync_folder(const char *path) {
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

// A finished draft may be all that there is of a long run. It gets a name that no save takes over.
static tly_status rescue_draft(const struct destination *target, int cause) {
    const char *slash = strrchr(target->resolved, '/');
    char kept[PATH_MAX + NAME_MAX];
    struct stat status;
    int number = 0;
    do
        snprintf(kept, sizeof kept, "%s/rescued-%d-%.200s", target->folder, ++number,
                 slash ? slash + 1 : target->resolved);
    while (lstat(kept, &status) == 0);
    return FAIL(TLY_FAILED, "%s: cannot replace it: %s; the finished file is %s", target->path,
                strerror(cause), rename(target->draft, kept) == 0 ? kept : target->draft);
}

static tly_status write_draft(const struct destination *target, file_writer *writer, void *context,
                              bool keep) {
    FILE *stream = open_draft(target);
    if (!stream)
        return cannot_write(target->path, errno);
    tly_status status = write_all(stream, target->path, writer, context);
    if (status == TLY_OK && keep && fsync(fileno(stream)) != 0 && errno != EINVAL) // unsupported
        status = cannot_write(target->path, errno);
    if (status != TLY_OK)
        unlink(target->draft);
    else if (!keep) // a folder that lets nothing be removed lets nothing be renamed
        status = unlink(target->draft) == 0 ? TLY_OK : cannot_write(target->path, errno);
    else if (rename(target->draft, target->resolved) != 0)
        status = rescue_draft(target, errno);
    if (keep)
        sync_folder(target->folder);
    fclose(stream); // last, since it holds the lock
    return status;
}

tly_status atomic_file_write(const char *path, file_writer *writer, void *context) {
    struct destination target;
    TRY(find_target(path, &target));
    if (!is_special(&target))
        return write_draft(&target, writer, context, true);
    FILE *stream = fopen(path, "wbe");
    if (!stream)
        return cannot_write(path, errno);
    tly_status status = write_all(stream, path, writer, context);
    fclose(stream);
    return status;
}

static tly_status write_one_byte(void *context, FILE *stream, const char *path) {
    (void)context, (void)path;
    fputc(0, stream);
    return TLY_OK;
}

// A file that can be written may still be one that rename() cannot replace.
static tly_status check_replaceable(const struct destination *target) {
    struct statx status;
    if (statx(AT_FDCWD, target->resolved, 0, 0, &status) == 0 &&
        status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return FAIL(TLY_FAILED,
                    "%s: cannot replace it, since it is a mount point; mount its folder instead",
                    target->path);
    // rmdir() never removes a file, but first asks what rename() will: whether its name may go.
    if (rmdir(target->resolved) != 0 && errno == EPERM)
        return FAIL(TLY_FAILED,
                    "%s: cannot replace it, since it is another user's in a sticky folder, or is "
                    "append-only; choose another name",
                    target->path);
    return TLY_OK;
}

tly_status atomic_file_try(const char *path) {
    struct destination target;
    TRY(find_target(path, &target));
    if (is_special(&target))
        return TLY_OK;
    if (target.mode)
        TRY(check_replaceable(&target));
    return write_draft(&target, write_one_byte, NULL, false);
}

tly_status atomic_file_reserve(const char *path, int64_t bytes, int *descriptor) {
    *descriptor = -1;
    struct destination target;
    TRY(find_target(path, &target));
    if (is_special(&target))
        return TLY_OK;
    *descriptor = open(target.folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (*descriptor < 0 || fallocate(*descriptor, 0, 0, bytes) == 0)
        return TLY_OK;
    int cause = errno;
    close(*descriptor);
    *descriptor = -1;
    return cause == ENOSPC || cause == EDQUOT || cause == EFBIG ? cannot_write(path, cause)
                                                                : TLY_OK;
}
