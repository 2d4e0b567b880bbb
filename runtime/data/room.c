#include "data/room.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

tly_status room_reserve(int64_t bytes, struct room *room) {
    *room = (struct room){0};
    if (bytes == 0)
        return TLY_OK;
    void *start = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (start == MAP_FAILED)
        return FAIL(TLY_NO_MEMORY, "cannot reserve %" PRId64 " bytes for reading the data", bytes);
    *room = (struct room){start, bytes};
    return TLY_OK;
}

void room_release(struct room *room) {
    if (room->start)
        munmap(room->start, (size_t)room->bytes);
    *room = (struct room){0};
}

bool room_lend(struct room *room, int64_t bytes) {
    if (bytes > room->bytes)
        return false;
    room->bytes -= bytes;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uint8_t *start = room->start + room->bytes;
    int64_t skipped = (int64_t)(-(uintptr_t)start % page);
    if (bytes > skipped)
        madvise(start + skipped, (size_t)(bytes - skipped) / page * page, MADV_DONTNEED);
    return true;
}
