#include "data/work_buffer.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

tly_status work_buffer_reserve(int64_t bytes, struct work_buffer *buffer) {
    *buffer = (struct work_buffer){0};
    if (bytes == 0)
        return TLY_OK;
    void *start = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (start == MAP_FAILED)
        return FAIL(TLY_NO_MEMORY, "cannot reserve %" PRId64 " bytes for reading the data", bytes);
    *buffer = (struct work_buffer){start, bytes};
    return TLY_OK;
}

void work_buffer_release(struct work_buffer *buffer) {
    if (buffer->start)
        munmap(buffer->start, (size_t)buffer->bytes);
    *buffer = (struct work_buffer){0};
}

bool work_buffer_give_back(struct work_buffer *buffer, int64_t bytes) {
    if (bytes > buffer->bytes)
        return false;
    buffer->bytes -= bytes;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uint8_t *start = buffer->start + buffer->bytes;
    int64_t skipped = (int64_t)(-(uintptr_t)start % page);
    if (bytes > skipped)
        madvise(start + skipped, (size_t)(bytes - skipped) / page * page, MADV_DONTNEED);
    return true;
}
