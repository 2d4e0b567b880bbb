// Memory that the data's readers work in, so that no file can move the process's peak.
#pragma once

#include <stdbool.h>

#include "base/arithmetic.h"
#include "tensortally.h"

enum { WORK_BUFFER_ALIGNMENT = 64 };

struct work_buffer {
    uint8_t *start;
    int64_t bytes;
};

// Maps pages that are resident at once, and that releasing gives back to the system.
tly_status work_buffer_reserve(int64_t bytes, struct work_buffer *buffer);
void work_buffer_release(struct work_buffer *buffer);

// How much of a buffer work_buffer_take uses for `bytes`.
static inline int64_t work_buffer_needed(int64_t bytes) {
    return round_up(bytes, WORK_BUFFER_ALIGNMENT);
}

// Cuts `bytes` off the front; NULL if there are not that many.
static inline void *work_buffer_take(struct work_buffer *buffer, int64_t bytes) {
    int64_t needed = work_buffer_needed(bytes);
    if (!buffer->start || needed > buffer->bytes)
        return NULL;
    buffer->start += needed;
    buffer->bytes -= needed;
    return buffer->start - needed;
}

// Cuts `bytes` off the end and gives their pages back to the system, so that a library which takes
// as much from the heap does not move the peak. False if there are not that many.
bool work_buffer_give_back(struct work_buffer *buffer, int64_t bytes);
