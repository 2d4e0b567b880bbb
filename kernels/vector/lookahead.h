// Memory that a later block will need. A kernel asks for a few lines of it each time round its
// loop, so that waiting for memory overlaps with multiplying.
#pragma once

#include "kernels/vector/lanes.h"

struct lookahead {
    int count;
    int64_t lines_at_once;
    struct stream {
        uintptr_t next, end;                 // addresses that are only ever prefetched
        uintptr_t run_end, run_bytes, pitch; // it is runs of so many bytes, that far apart
    } streams[6];
};

static inline struct stream stream_of(uintptr_t start, int64_t runs, int64_t run_bytes,
                                      int64_t pitch) {
    return (struct stream){start, start + (uintptr_t)(runs * pitch), start + (uintptr_t)run_bytes,
                           (uintptr_t)run_bytes, (uintptr_t)pitch};
}

enum { LINE_BYTES = LINE_FLOATS * sizeof(float) };

static inline uintptr_t prefetch_lines(uintptr_t address, int64_t lines) {
    for (; lines > 0; lines--, address += LINE_BYTES)
        __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
    return address;
}

struct lines_ahead {
    uintptr_t first;
    int64_t count;
};

// Moves past so many lines, or to the end of a run.
static inline struct lines_ahead take_ahead(struct lookahead *lookahead, int64_t count) {
    struct stream *stream = &lookahead->streams[lookahead->count - 1];
    struct lines_ahead lines = {stream->next, count};
    stream->next += (uintptr_t)(count * LINE_BYTES);
    if (stream->next >= stream->run_end) {
        lines.count -= (int64_t)((stream->next - stream->run_end) / LINE_BYTES);
        stream->run_end += stream->pitch;
        stream->next = stream->run_end - stream->run_bytes;
        lookahead->count -= stream->next >= stream->end;
    }
    return lines;
}

// Asks for that many, in as many runs as it takes.
static inline void ask_ahead(struct lookahead *lookahead, int64_t count) {
    while (count > 0 && lookahead->count > 0) {
        struct lines_ahead lines = take_ahead(lookahead, count);
        prefetch_lines(lines.first, lines.count);
        count -= lines.count;
    }
}

static inline void look_ahead(struct lookahead *lookahead) {
    if (lookahead)
        ask_ahead(lookahead, lookahead->lines_at_once);
}
