#include "plan/placer.h"

#include <math.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "plan/placer/packing.h"

void packing_offer(struct packing *packing) {
    int64_t bytes = 0;
    for (int i = 0; i < packing->block_count; i++)
        bytes = size_max(bytes, packing->blocks[i].offset + packing->blocks[i].bytes);
    if (bytes >= packing->best_bytes)
        return;
    packing->best_bytes = bytes;
    for (int i = 0; i < packing->block_count; i++)
        packing->blocks[i].buffer->offset = packing->blocks[i].offset;
}

bool packing_is_tight(const struct packing *packing) {
    return packing->best_bytes - packing->lower_bound <= packing->lower_bound / 1000;
}

static int earlier_start(const void *left, const void *right) {
    const struct placed_buffer *a = ((const struct placer_block *)left)->buffer;
    const struct placed_buffer *b = ((const struct placer_block *)right)->buffer;
    return a->first != b->first ? (a->first > b->first) - (a->first < b->first) : (a > b) - (a < b);
}

static int earlier_end(const void *left, const void *right) {
    int a = (*(struct placer_block *const *)left)->buffer->last;
    int b = (*(struct placer_block *const *)right)->buffer->last;
    return (a > b) - (a < b);
}

// Sweeps over starts and ends; a moment is complete when an end follows a start.
static void find_moments(struct packing *packing, struct placer_block **ends) {
    struct placer_block *blocks = packing->blocks;
    int count = packing->block_count;
    qsort(blocks, (size_t)count, sizeof *blocks, earlier_start);
    for (int i = 0; i < count; i++)
        ends[i] = &blocks[i];
    qsort(ends, (size_t)count, sizeof *ends, earlier_end);

    int64_t live = 0;
    for (int ended = 0, started = 0; ended < count; ended++) {
        struct placer_block *ending = ends[ended];
        for (; started < count && blocks[started].buffer->first <= ending->buffer->last;
             started++) {
            blocks[started].first = packing->moment_count;
            live += blocks[started].bytes;
        }
        if (started > packing->starts[packing->moment_count]) {
            packing->live_bytes[packing->moment_count++] = live;
            packing->starts[packing->moment_count] = started;
            packing->lower_bound = size_max(packing->lower_bound, live);
        }
        ending->last = packing->moment_count - 1;
        live -= ending->bytes;
    }
}

// Longest first is exact when lifetimes nest, as most of a training step's do. The other orders
// give size more and more say.
static tly_status solve(struct packing *packing, int64_t effort) {
    static const double size_powers[] = {1e-6, 0.5, 1, 4};
    for (size_t order = 0; order < COUNT_OF(size_powers) && !packing_is_tight(packing); order++) {
        for (int i = 0; i < packing->block_count; i++) {
            struct placer_block *block = &packing->blocks[i];
            block->priority =
                (block->last - block->first + 1) * pow((double)block->bytes, size_powers[order]);
        }
        TRY(packing_fill(packing));
    }
    return packing_is_tight(packing) ? TLY_OK : packing_search(packing, effort);
}

tly_status place(struct placed_buffer *buffers, int count, int64_t effort, int64_t *arena_bytes) {
    // End to end is the first answer. If even its size can be counted, no later sum overflows.
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        buffers[i].offset = buffers[i].bytes ? total : 0;
        total = size_add(total, buffers[i].bytes);
    }
    *arena_bytes = total;
    if (total == 0 || total == TOO_LARGE)
        return TLY_OK;

    struct packing packing = {
        .blocks = malloc((size_t)count * sizeof *packing.blocks),
        .starts = calloc((size_t)count + 1, sizeof *packing.starts),
        .live_bytes = malloc((size_t)count * sizeof *packing.live_bytes),
        .best_bytes = total,
    };
    struct placer_block **ends = malloc((size_t)count * sizeof *ends);
    tly_status status;
    if (packing.blocks && packing.starts && packing.live_bytes && ends) {
        for (int i = 0; i < count; i++)
            if (buffers[i].bytes)
                packing.blocks[packing.block_count++] =
                    (struct placer_block){.bytes = buffers[i].bytes, .buffer = &buffers[i]};
        find_moments(&packing, ends);
        status = solve(&packing, effort);
    } else {
        status = OUT_OF_MEMORY();
    }
    *arena_bytes = packing.best_bytes;
    free(ends);
    free(packing.live_bytes);
    free(packing.starts);
    free(packing.blocks);
    return status;
}
