#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/random.h"

// ---- Marks ----

static const struct mark {
    enum output_kind kind;
    size_t latest; // the offset by which it starts
    const char *text;
} marks[] = {
    {OUTPUT_WEIGHTS, 60 * KIB, "\"producer\":\"tensortally"},
    {OUTPUT_NET, 0, NET_MARK},
    {OUTPUT_ONNX, 3, "\x12\x0btensortally"}, // the producer's name is field 2, of 11 bytes
    {OUTPUT_TRACE, 0, "{\"event\":\"header\",\"format\":\"tensortally-trace\""},
    {OUTPUT_EXPORT, 0, "id,name,layer,category,shape,dtype,bytes,device,offset,"},
    {OUTPUT_EXPORT, 128, "\"args\":{\"name\":\"tensortally\"}"},
    {OUTPUT_PAGE, KIB, "<title>tensortally</title>"},
    {OUTPUT_PNG, KIB, PNG_MARK "tensortally"},
};

void output_read_start(const char *path, void *bytes, size_t size) {
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    size_t count = file < 0 ? 0 : (size_t)size_max(pread(file, bytes, size, 0), 0);
    memset((char *)bytes + count, 0, size - count);
    if (file >= 0)
        close(file);
}

bool starts_as_darknet(const void *bytes) {
    uint32_t version[3];
    memcpy(version, bytes, sizeof version);
    return version[0] < 10 && version[1] < 10 && version[2] < 10 && (version[0] || version[1]);
}

static bool starts_as_our_table(const char *start) {
    const char *header_end = strpbrk(start, "\r\n");
    if (!header_end || strncmp(header_end, TABLE_HEADER_END "\"", 3) != 0)
        return false;
    const char *row_end = strchr(header_end + 2, '\n');
    return row_end && row_end[-1] != '\r';
}

static bool is_ours(const char *path, enum output_kind kind) {
    char start[64 * KIB] = "";
    output_read_start(path, start, sizeof start - 1);
    if (kind == OUTPUT_TABLE)
        return starts_as_our_table(start);
    if (kind == OUTPUT_WEIGHTS && start[8] != '{')
        return starts_as_darknet(start);
    for (const struct mark *mark = marks; mark < marks + COUNT_OF(marks); mark++)
        if (mark->kind == kind &&
            memmem(start, mark->latest + strlen(mark->text), mark->text, strlen(mark->text)))
            return true;
    return false;
}

// ---- The decision ----

uint64_t output_identity(const char *path) {
    struct stat file;
    if (!path || stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0)
        return 0;
    // A file system may give a removed file's number to the next one.
    uint64_t changed = random_mix((uint64_t)file.st_mtim.tv_sec, (uint64_t)file.st_mtim.tv_nsec);
    return random_mix(random_mix(changed, file.st_dev), file.st_ino) | 1;
}

tly_status output_check(const char *path, enum output_kind kind, bool overwrite,
                        struct hash_set *inputs) {
    static const char *const names[] = {
        "a checkpoint",      "a model", "an ONNX file", "a trace",
        "an exported trace", "a page",  "a picture",    "a table",
    };
    uint64_t identity = output_identity(path);
    if (!identity)
        return TLY_OK;
    if (inputs && hash_set_has(inputs, identity))
        return FAIL(TLY_INVALID, "%s is an input, and would be written over; choose another name",
                    path);
    if (overwrite || is_ours(path, kind))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s is not %s that tensortally wrote, and would be written over; choose another "
                "name, or give --overwrite",
                path, names[kind]);
}

// ---- Keeping an earlier file ----

// A second link keeps the old contents under their own name too, until the new ones are whole.
static tly_status link_aside(const char *path, char earlier[PATH_MAX]) {
    char target[PATH_MAX];
    struct stat file;
    if (lstat(path, &file) == 0 && S_ISLNK(file.st_mode) && realpath(path, target))
        path = target;
    const char *dot = strrchr(basename(path), '.');
    int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));
    for (int number = 1;; number++) {
        snprintf(earlier, PATH_MAX, "%.*s.earlier-%d%s", stem, path, number, path + stem);
        if (lstat(earlier, &file) == 0)
            continue;
        if (link(path, earlier) == 0 || (errno != EEXIST && rename(path, earlier) == 0))
            return TLY_OK;
        if (errno != EEXIST)
            return FAIL(TLY_FAILED, "%s: cannot keep it as %s: %s", path, earlier, strerror(errno));
    }
}

tly_status output_move_aside(const char *path, char earlier[PATH_MAX]) {
    char target[PATH_MAX];
    TRY(link_aside(path, earlier));
    if (realpath(path, target))
        unlink(target);
    return TLY_OK;
}

void output_move_back(const char *path, const char *earlier) {
    char target[PATH_MAX];
    rename(earlier, realpath(path, target) ? target : path);
}

tly_status output_write(const char *path, file_writer *writer, void *context, bool keep,
                        char earlier[PATH_MAX]) {
    *earlier = '\0';
    if (!keep || !output_identity(path))
        return atomic_file_write(path, writer, context);
    TRY(link_aside(path, earlier));
    tly_status status = atomic_file_write(path, writer, context);
    if (status != TLY_OK && output_identity(path) == output_identity(earlier)) {
        unlink(earlier);
        *earlier = '\0';
    }
    return status;
}
