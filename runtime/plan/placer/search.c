// The thorough method: many short depth-first searches, each for a packing under a ceiling drawn
// between the lower bound and the best so far.
//
// A search works in the lowest valley, at its tightest moment, and either places a block there or
// bars that block from this height. It fails as soon as a moment would have to waste more than the
// ceiling leaves it, and then jumps back to the last move that touched the moments involved.
// Moments that cause failures count as tighter in the searches that follow.
#include <math.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/random.h"
#include "plan/placer/packing.h"

enum { STEPS_PER_BLOCK = 4, NOT_PLACED = -1, WORK_PER_LOOK = 3 };

struct placer_moment {
    int64_t height; // TOO_LARGE once no block waits, which makes it a wall
    int64_t waiting_bytes;
    int coverage_change; // how many more candidates cover it than the moment before
    double trouble;
};

struct time_range {
    int first, last;
};

struct placer_move {
    enum { PLACE, BAR, RAISE } kind;
    int block;
    int64_t height, barred_before;
    struct time_range changed; // the moments whose future it decides
    struct time_range causes;  // the moments that led to it
};

struct search {
    struct packing *packing;
    struct placer_moment *moments; // with a wall at -1 and one at moment_count
    int64_t *barred;               // for each block, the height at which it must not lie
    struct placer_move *moves;
    int depth;
    int64_t ceiling, work_left;
    uint64_t draws;
};

static double draw(struct search *search) {
    return random_unit(random_mix(0, search->draws++));
}

// Its height is TOO_LARGE when every block is placed.
static struct skyline_segment lowest_valley(const struct search *search) {
    const struct placer_moment *moments = search->moments;
    struct skyline_segment valley = {.height = TOO_LARGE};
    for (int i = 0; i < search->packing->moment_count; i++)
        if (moments[i].height < valley.height)
            valley = (struct skyline_segment){i, i, moments[i].height};
    while (valley.height != TOO_LARGE && moments[valley.last + 1].height == valley.height)
        valley.last++;
    return valley;
}

static int64_t rim(const struct search *search, struct skyline_segment valley) {
    return size_min(search->moments[valley.first - 1].height,
                    search->moments[valley.last + 1].height);
}

static bool is_candidate(const struct search *search, int block, struct skyline_segment valley) {
    const struct placer_block *blocks = search->packing->blocks;
    return blocks[block].offset == NOT_PLACED && blocks[block].last <= valley.last &&
           search->barred[block] != valley.height;
}

// Counts candidates, and returns the least that a moment wastes if none of them covers it.
static int64_t survey(struct search *search, struct skyline_segment valley) {
    const struct packing *packing = search->packing;
    int64_t least_waste = rim(search, valley) - valley.height;
    for (int i = valley.first; i <= valley.last; i++)
        search->moments[i].coverage_change = 0;
    for (int i = packing->starts[valley.first]; i < packing->starts[valley.last + 1]; i++) {
        if (!is_candidate(search, i, valley))
            continue;
        search->moments[packing->blocks[i].first].coverage_change++;
        if (packing->blocks[i].last < valley.last)
            search->moments[packing->blocks[i].last + 1].coverage_change--;
        least_waste = size_min(least_waste, packing->blocks[i].bytes);
    }
    return least_waste;
}

// False at a dead end. `tightest` is left alone if the valley has no candidate.
static bool find_tightest(struct search *search, struct skyline_segment valley, int *tightest) {
    int64_t least_waste = survey(search, valley);
    double least_freedom = INFINITY;
    bool possible = true;
    for (int i = valley.first, coverage = 0; i <= valley.last; i++) {
        struct placer_moment *moment = &search->moments[i];
        int64_t slack = search->ceiling - valley.height - moment->waiting_bytes;
        coverage += moment->coverage_change;
        double freedom = ((double)slack + 0.01 * (double)search->ceiling) * coverage;
        if (coverage == 0 && slack < least_waste) {
            moment->trouble++;
            possible = false;
        } else if (coverage > 0 && freedom < least_freedom * moment->trouble) {
            least_freedom = freedom / moment->trouble;
            *tightest = i;
        }
    }
    return possible;
}

// A block that touches a side of the valley keeps the skyline simple; more so if it ends level.
static double snugness(bool touches, int64_t top, int64_t neighbour) {
    return !touches ? 1 : top == neighbour ? 4.5 : 1.6;
}

static int best_candidate(const struct search *search, struct skyline_segment valley, int moment) {
    const struct packing *packing = search->packing;
    int best = 0;
    double best_score = 0;
    for (int i = packing->starts[valley.first]; i < packing->starts[moment + 1]; i++) {
        const struct placer_block *block = &packing->blocks[i];
        if (block->last < moment || !is_candidate(search, i, valley))
            continue;
        int64_t top = valley.height + block->bytes;
        double score =
            block->priority *
            snugness(block->first == valley.first, top, search->moments[valley.first - 1].height) *
            snugness(block->last == valley.last, top, search->moments[valley.last + 1].height);
        if (score > best_score)
            best = i, best_score = score;
    }
    return best;
}

static void set_height(struct search *search, struct time_range window, int64_t height,
                       int64_t placed_bytes) {
    for (int i = window.first; i <= window.last; i++) {
        struct placer_moment *moment = &search->moments[i];
        moment->waiting_bytes -= placed_bytes;
        moment->height = moment->waiting_bytes ? height : TOO_LARGE;
    }
}

static bool advance(struct search *search, struct skyline_segment valley) {
    int tightest = -1;
    if (!find_tightest(search, valley, &tightest))
        return false;
    struct placer_move move = {RAISE, .height = valley.height,
                               .changed = {valley.first, valley.last},
                               .causes = {valley.first - 1, valley.last + 1}};
    if (tightest < 0) {
        set_height(search, move.changed, rim(search, valley), 0);
    } else {
        move.kind = PLACE;
        move.block = best_candidate(search, valley, tightest);
        struct placer_block *block = &search->packing->blocks[move.block];
        move.changed = (struct time_range){block->first, block->last};
        block->offset = valley.height;
        set_height(search, move.changed, valley.height + block->bytes, block->bytes);
    }
    search->moves[search->depth++] = move;
    return true;
}

static void undo(struct search *search, const struct placer_move *move) {
    struct placer_block *block = &search->packing->blocks[move->block];
    if (move->kind == BAR)
        search->barred[move->block] = move->barred_before;
    else
        set_height(search, move->changed, move->height, move->kind == PLACE ? -block->bytes : 0);
    if (move->kind == PLACE)
        block->offset = NOT_PLACED;
}

// Undoes moves up to the last placement that had a part in the failure, and bars it.
static bool retreat(struct search *search, struct time_range failure) {
    for (; search->depth > 0; search->depth--) {
        struct placer_move *move = &search->moves[search->depth - 1];
        undo(search, move);
        if (failure.first > move->changed.last || failure.last < move->changed.first)
            continue;
        failure = (struct time_range){(int)size_min(failure.first, move->causes.first),
                                      (int)size_max(failure.last, move->causes.last)};
        if (move->kind == PLACE) {
            move->kind = BAR;
            move->causes = failure;
            move->barred_before = search->barred[move->block];
            search->barred[move->block] = move->height;
            return true;
        }
    }
    return false;
}

static void restart(struct search *search) {
    struct packing *packing = search->packing;
    int64_t gap = packing->best_bytes - packing->lower_bound - 1;
    search->ceiling = packing->lower_bound + (int64_t)((double)gap * draw(search));
    search->depth = 0;
    for (int i = 0; i < packing->block_count; i++) {
        struct placer_block *block = &packing->blocks[i];
        block->offset = search->barred[i] = NOT_PLACED;
        block->priority = (block->last - block->first + 1) * sqrt((double)block->bytes) *
                          (1 + 0.65 * draw(search));
    }
    for (int i = 0; i < packing->moment_count; i++)
        search->moments[i] =
            (struct placer_moment){.waiting_bytes = packing->live_bytes[i],
                                   .trouble = 0.1 + 0.9 * search->moments[i].trouble};
}

static void search_once(struct search *search) {
    struct packing *packing = search->packing;
    restart(search);
    for (int step = 0; step < STEPS_PER_BLOCK * packing->block_count; step++) {
        struct skyline_segment valley = lowest_valley(search);
        if (valley.height == TOO_LARGE) {
            packing_offer(packing);
            return;
        }
        int inside = packing->starts[valley.last + 1] - packing->starts[valley.first];
        search->work_left -= packing->moment_count + WORK_PER_LOOK * (3 * inside + 40);
        if (search->work_left <= 0)
            return;
        if (!advance(search, valley) &&
            !retreat(search, (struct time_range){valley.first - 1, valley.last + 1}))
            return;
    }
}

tly_status packing_search(struct packing *packing, int64_t effort) {
    if (effort < (int64_t)packing->block_count * packing->moment_count)
        return TLY_OK; // too little to place each block once
    size_t blocks = (size_t)packing->block_count;
    struct placer_moment *moments = calloc((size_t)packing->moment_count + 2, sizeof *moments);
    struct search search = {
        .packing = packing,
        .barred = calloc(blocks, sizeof *search.barred),
        .moves = calloc(STEPS_PER_BLOCK * blocks, sizeof *search.moves),
        .work_left = effort,
    };
    tly_status status = moments && search.barred && search.moves ? TLY_OK : OUT_OF_MEMORY();
    if (status == TLY_OK) {
        for (int i = 0; i < packing->moment_count + 2; i++)
            moments[i] = (struct placer_moment){.height = TOO_LARGE, .trouble = 1};
        search.moments = moments + 1;
        while (search.work_left > 0 && !packing_is_tight(packing))
            search_once(&search);
    }
    free(search.moves);
    free(search.barred);
    free(moments);
    return status;
}
