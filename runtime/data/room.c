#include "data/room.h"

#include <inttypes.h>
#include <sys/mman.h>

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
