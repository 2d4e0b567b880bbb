#include "base/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"

enum { MOST_RESIDENT_BYTES = 256 * KIB };

int64_t spill_resident_bytes(int64_t bytes) {
    return size_min(bytes, MOST_RESIDENT_BYTES);
}

static tly_status write_failure(void) {
    return FAIL(TLY_FAILED, "a temporary file cannot be written: %s; set TMPDIR", strerror(errno));
}

tly_status spill_open_in_memory(int64_t bytes, struct spill *spill) {
    *spill = (struct spill){.memory = calloc(1, (size_t)bytes + 1)};
    return spill->memory ? TLY_OK : OUT_OF_MEMORY();
}

tly_status spill_open(int64_t bytes, struct spill *spill) {
    *spill = (struct spill){0};
    if (bytes <= MOST_RESIDENT_BYTES)
        return spill_open_in_memory(bytes, spill);
    TRY(file_open_scratch(&spill->descriptor));
    spill->has_file = true;
    errno = posix_fallocate(spill->descriptor, 0, bytes); // so that a full disk shows now
    return errno == 0 ? TLY_OK : write_failure();
}

tly_status spill_write(const struct spill *spill, int64_t offset, int64_t count,
                       const void *bytes) {
    if (!spill->has_file) {
        memcpy(spill->memory + offset, bytes, (size_t)count);
        return TLY_OK;
    }
    errno = ENOSPC; // what writing nothing means
    for (ssize_t done = 0, written; done < count; done += written) {
        written = pwrite(spill->descriptor, (const char *)bytes + done, (size_t)(count - done),
                         offset + done);
        if (written <= 0)
            return write_failure();
    }
    return TLY_OK;
}

tly_status spill_read(const struct spill *spill, int64_t offset, int64_t count, void *bytes) {
    if (spill->has_file)
        return file_read_at(spill->descriptor, "a temporary file", offset, count, bytes);
    memcpy(bytes, spill->memory + offset, (size_t)count);
    return TLY_OK;
}

void spill_close(struct spill *spill) {
    free(spill->memory);
    if (spill->has_file)
        close(spill->descriptor);
    *spill = (struct spill){0};
}
