#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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
