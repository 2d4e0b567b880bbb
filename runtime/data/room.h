// Memory that the data's readers work in, so that no file can move the process's peak.
#ifndef DATA_ROOM_H
#define DATA_ROOM_H

#include <stdbool.h>

#include "base/arithmetic.h"
#include "tensortally.h"

enum { ROOM_ALIGNMENT = 64 };

struct room {
    uint8_t *start;
    int64_t bytes;
};

// Maps pages that are resident at once, and that releasing gives back to the system.
tly_status room_reserve(int64_t bytes, struct room *room);
void room_release(struct room *room);

// What taking `bytes` uses up.
static inline int64_t room_needed(int64_t bytes) {
    return round_up(bytes, ROOM_ALIGNMENT);
}

// Cuts `bytes` off the front; NULL if there are not that many.
static inline void *room_take(struct room *room, int64_t bytes) {
    int64_t needed = room_needed(bytes);
    if (!room->start || needed > room->bytes)
        return NULL;
    room->start += needed;
    room->bytes -= needed;
    return room->start - needed;
}

// Cuts `bytes` off the end and gives their pages back to the system, so that a library which takes
// as much from the heap does not move the peak. False if there are not that many.
bool room_lend(struct room *room, int64_t bytes);

#endif
