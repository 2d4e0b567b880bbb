// The greedy method: every valley takes the best block that fits in it, and nothing is undone.
#include <limits.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "plan/placer/packing.h"

// A binary tree over the blocks. Each branch sums up those under it that still wait for a place.
struct branch {
    double top_priority; // 0 if there are none
    int earliest_end;
};

struct waiting {
    struct branch *branches; // the root is 1, and block i is leaf_count + i
    int leaf_count;
};

struct query {
    int from, to; // the blocks that start inside the valley, `to` not included
    int last;     // the valley's end
    int found;
    double priority;
};

static void sum_up(struct waiting *waiting, int index) {
    struct branch left = waiting->branches[2 * index], right = waiting->branches[2 * index + 1];
    waiting->branches[index] = (struct branch){
        left.top_priority > right.top_priority ? left.top_priority : right.top_priority,
        left.earliest_end < right.earliest_end ? left.earliest_end : right.earliest_end};
}

static void take(struct waiting *waiting, int block) {
    int index = waiting->leaf_count + block;
    waiting->branches[index] = (struct branch){0, INT_MAX};
    while ((index /= 2) > 0)
        sum_up(waiting, index);
}

// The branch at `index` holds `width` blocks, beginning with `block`.
static void find(const struct branch *branches, struct query *query, int index, int block,
                 int width) {
    if (block >= query->to || block + width <= query->from ||
        branches[index].earliest_end > query->last ||
        branches[index].top_priority <= query->priority)
        return;
    if (width == 1) {
        query->found = block;
        query->priority = branches[index].top_priority;
        return;
    }
    int better = branches[2 * index + 1].top_priority > branches[2 * index].top_priority;
    int half = width / 2;
    find(branches, query, 2 * index + better, block + better * half, half);
    find(branches, query, 2 * index + 1 - better, block + (1 - better) * half, half);
}

// The skyline is two stacks in one array: stretches [0, behind) fall towards the place being worked
// on, and [ahead, end) follow it.
struct skyline {
    struct skyline_segment *stretches;
    int behind, ahead, end;
};

static void put_back(struct skyline *skyline, int first, int last, int64_t height) {
    if (first <= last)
        skyline->stretches[--skyline->ahead] = (struct skyline_segment){first, last, height};
}

// Takes a valley out of the skyline, and gives the height of its lower neighbour.
static struct skyline_segment next_valley(struct skyline *skyline, int64_t *rim) {
    struct skyline_segment *stretches = skyline->stretches;
    struct skyline_segment here = stretches[skyline->ahead++];
    for (;;) {
        int64_t left = skyline->behind ? stretches[skyline->behind - 1].height : TOO_LARGE;
        int64_t right =
            skyline->ahead < skyline->end ? stretches[skyline->ahead].height : TOO_LARGE;
        if (left == here.height) {
            here.first = stretches[--skyline->behind].first;
        } else if (left < here.height) {
            put_back(skyline, here.first, here.last, here.height);
            here = stretches[--skyline->behind];
        } else if (right == here.height) {
            here.last = stretches[skyline->ahead++].last;
        } else if (right < here.height) {
            stretches[skyline->behind++] = here;
            here = stretches[skyline->ahead++];
        } else {
            *rim = size_min(left, right);
            return here;
        }
    }
}

static void fill(struct packing *packing, struct waiting *waiting, struct skyline *skyline) {
    for (int i = 0; i < waiting->leaf_count; i++)
        waiting->branches[waiting->leaf_count + i] =
            i < packing->block_count
                ? (struct branch){packing->blocks[i].priority, packing->blocks[i].last}
                : (struct branch){0, INT_MAX};
    for (int index = waiting->leaf_count - 1; index > 0; index--)
        sum_up(waiting, index);

    skyline->stretches[--skyline->ahead] =
        (struct skyline_segment){0, packing->moment_count - 1, 0};
    for (int placed = 0; placed < packing->block_count;) {
        int64_t rim;
        struct skyline_segment valley = next_valley(skyline, &rim);
        struct query query = {packing->starts[valley.first], packing->starts[valley.last + 1],
                              valley.last, .found = -1};
        find(waiting->branches, &query, 1, 0, waiting->leaf_count);
        if (query.found < 0) {
            put_back(skyline, valley.first, valley.last, rim);
            continue;
        }
        struct placer_block *block = &packing->blocks[query.found];
        take(waiting, query.found);
        block->offset = valley.height;
        put_back(skyline, block->last + 1, valley.last, valley.height);
        put_back(skyline, block->first, block->last, valley.height + block->bytes);
        put_back(skyline, valley.first, block->first - 1, valley.height);
        placed++;
    }
    packing_offer(packing);
}

tly_status packing_fill(struct packing *packing) {
    struct waiting waiting = {.leaf_count = 1};
    while (waiting.leaf_count < packing->block_count)
        waiting.leaf_count *= 2;
    waiting.branches = calloc(2 * (size_t)waiting.leaf_count, sizeof *waiting.branches);
    struct skyline skyline = {calloc((size_t)packing->moment_count, sizeof *skyline.stretches), 0,
                              packing->moment_count, packing->moment_count};
    tly_status status = waiting.branches && skyline.stretches ? TLY_OK : OUT_OF_MEMORY();
    if (status == TLY_OK)
        fill(packing, &waiting, &skyline);
    free(skyline.stretches);
    free(waiting.branches);
    return status;
}
