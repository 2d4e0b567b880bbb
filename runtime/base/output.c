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
#include "base/text.h"

// ---- Marks ----

// The first bytes of a file, and a NUL.
struct file_start {
    char bytes[64 * KIB];
    size_t size;
};

static bool starts_with(const struct file_start *start, const char *text) {
    return strncmp(start->bytes, text, strlen(text)) == 0;
}

static bool has_within(const struct file_start *start, size_t size, const char *text) {
    return memmem(start->bytes, size < start->size ? size : start->size, text, strlen(text));
}

// Darknet's format has no place for a mark. It opens with three small version numbers.
static bool is_darknet(const struct file_start *start) {
    uint32_t version[3];
    memcpy(version, start->bytes, sizeof version);
    return version[0] < 10 && version[1] < 10 && version[2] < 10 && (version[0] || version[1]);
}

static bool is_our_table(const struct file_start *start) {
    const char *header_end = strpbrk(start->bytes, "\r\n");
    if (!header_end || strncmp(header_end, TABLE_HEADER_END "\"", 3) != 0)
        return false;
    const char *row_end = strchr(header_end + 2, '\n');
    return row_end && row_end[-1] != '\r';
}

static bool is_ours(const struct file_start *start, enum output_kind kind) {
    switch (kind) {
    case OUTPUT_WEIGHTS:
        return is_darknet(start) || (start->bytes[8] == '{' &&
                                     has_within(start, SIZE_MAX, "\"producer\":\"tensortally"));
    case OUTPUT_NET:
        return starts_with(start, NET_MARK);
    case OUTPUT_ONNX: // the producer's name is field 2, of 11 bytes
        return has_within(start, 16, "\x12\x0btensortally");
    case OUTPUT_TRACE:
        return starts_with(start, "{\"event\":\"header\",\"format\":\"tensortally-trace\"");
    case OUTPUT_EXPORT:
        return starts_with(start, "id,name,layer,category,shape,dtype,bytes,device,offset,") ||
               (starts_with(start, "{\"traceEvents\"") && has_within(start, 128, "tensortally"));
    case OUTPUT_PAGE:
        return has_within(start, KIB, "<title>tensortally</title>");
    case OUTPUT_PNG:
        return starts_with(start, "\x89PNG") && has_within(start, KIB, PNG_MARK "tensortally");
    case OUTPUT_TABLE:
        return is_our_table(start);
    }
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
    struct file_start start = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        start.size = (size_t)size_max(read(descriptor, start.bytes, sizeof start.bytes - 1), 0);
        close(descriptor);
    }
    if (overwrite || is_ours(&start, kind))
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

tly_status output_write_keeping(const char *path, file_writer *writer, void *context,
                                char earlier[PATH_MAX]) {
    *earlier = '\0';
    if (!output_identity(path))
        return atomic_file_write(path, writer, context);
    TRY(link_aside(path, earlier));
    tly_status status = atomic_file_write(path, writer, context);
    if (status != TLY_OK && output_identity(path) == output_identity(earlier)) {
        unlink(earlier);
        *earlier = '\0';
    }
    return status;
}
