// Finds the trade of memory for time. The budget does not steer the search: it builds one frontier
// of plans, none both larger and slower than another, and a budget picks from it. So a smaller
// budget cannot give a larger plan, and the smallest budget is known exactly.
//
// Dynamic programming and simple splits seed the frontier. Local search then improves it, measuring
// every change on the real schedule. Work is counted in steps scheduled, never by the clock.
//
// It searches twice: first with one stretch of loops over images, and then, for what that cannot
// reach or reaches slowly, with several stretches, bands and gradients that are replayed.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plan/compiler.h"

enum { FIRST_CANDIDATES = 256, MOST_CANDIDATES = 384, MOST_SPLITS = 24, MOST_TARGETS = 48 };
#define MOST_TRIALS INT64_C(20000)
#define MOST_STEPS INT64_C(48000000)
// A graph with too many moves to try their pairs gets up to twice the trials, within these steps.
#define QUICK_STEPS INT64_C(12000000)
enum { MANY_ACTIONS = 200 };

// Replays make a step a few times as long; through many batch norms, many times.
enum {
    STEPS_PER_ACTION = 6,
    MOST_STEPS_PER_ACTION = 64,
    LONGEST_TIMELINE = 32768,
    MOST_BANDS = 2048
};
// A simple plan gives way only to one that is clearly faster.
#define SIMPLE_DISCOUNT 0.95
// And never while it takes no more than this, against the fastest.
#define CHEAP_SLOWDOWN 1.3

// One change to a set of choices.
struct move {
    enum { MOVE_KEEPING, MOVE_SPLIT, MOVE_CHUNKING, MOVE_WORKSPACES } kind;
    int which, value; // an action or a stretch
    double gain;      // in the latest scan
};

struct searcher {
    const struct compiler *compiler;
    struct timeline *timeline;
    int64_t effort; // left
    struct move *moves;
    int move_count;

    struct candidate *frontier; // by falling peak; entries past the count are spare
    bool explored[MOST_CANDIDATES + 1];
    int count, most;
    int64_t ceiling; // for a new candidate's peak
    struct choices current, trial;
};

struct outcome {
    double excess; // bytes above the target, summed over the steps; infinite if it cannot be run
    double seconds;
};

static void copy_choices(const struct searcher *searcher, struct choices *to,
                         const struct choices *from) {
    uint8_t *keeping =
        memcpy(to->keeping, from->keeping, (size_t)searcher->compiler->repeated_count);
    *to = *from;
    to->keeping = keeping;
}

// ---- The frontier ----

// Moves an entry, with its storage, shifting those between.
static void shift(struct searcher *searcher, int from, int to) {
    struct candidate moved = searcher->frontier[from];
    for (int way = from < to ? 1 : -1; from != to; from += way) {
        searcher->frontier[from] = searcher->frontier[from + way];
        searcher->explored[from] = searcher->explored[from + way];
    }
    searcher->frontier[to] = moved;
    searcher->explored[to] = false;
}

static void thin_out(struct searcher *searcher) {
    const struct candidate *frontier = searcher->frontier;
    int least = 1;
    double least_loss = INFINITY;
    for (int index = 1; index + 1 < searcher->count; index++) {
        double loss =
            (frontier[index + 1].seconds - frontier[index].seconds) *
            log((double)frontier[index - 1].peak_bytes / (double)frontier[index].peak_bytes);
        if (loss < least_loss) {
            least_loss = loss;
            least = index;
        }
    }
    shift(searcher, least, --searcher->count);
}

static void admit(struct searcher *searcher, const struct choices *choices, int64_t peak,
                  double seconds) {
    struct candidate *frontier = searcher->frontier;
    int place = 0;
    while (place < searcher->count && frontier[place].peak_bytes > peak)
        place++;
    if (peak >= searcher->ceiling ||
        (place < searcher->count && frontier[place].seconds <= seconds))
        return;
    if (place < searcher->count && frontier[place].peak_bytes == peak)
        shift(searcher, place, --searcher->count);
    while (place > 0 && frontier[place - 1].seconds >= seconds)
        shift(searcher, --place, --searcher->count);
    shift(searcher, searcher->count++, place);
    copy_choices(searcher, &frontier[place].choices, choices);
    frontier[place].peak_bytes = peak;
    frontier[place].seconds = seconds;
    if (searcher->count > searcher->most)
        thin_out(searcher);
}

// Everything measured is also offered to the frontier.
static struct outcome measure(struct searcher *searcher, const struct choices *choices,
                              int64_t target) {
    struct timeline *timeline = searcher->timeline;
    bool runs = schedule(searcher->compiler, choices, timeline);
    searcher->effort -= timeline->step_count * (timeline->band_steps > 0 ? 3 : 1);
    if (!runs)
        return (struct outcome){INFINITY, INFINITY};
    find_bands(searcher->compiler, timeline, TYPICAL_BAND);
    find_lifetimes(searcher->compiler, timeline);
    admit(searcher, choices, timeline->peak_bytes, timeline->seconds);
    struct outcome outcome = {0, timeline->seconds};
    for (int step = 0; timeline->peak_bytes > target && step < timeline->step_count; step++)
        outcome.excess += (double)size_max(0, timeline->live_bytes[step] - target);
    return outcome;
}

static bool offer(void *context, const struct choices *choices) {
    struct searcher *searcher = context;
    measure(searcher, choices, TOO_LARGE);
    return searcher->effort > 0;
}

// ---- Moves ----

static void add_move(struct searcher *searcher, struct move move) {
    searcher->moves[searcher->move_count++] = move;
}

// A long network is split only where its outputs are smallest, once in each part.
static void add_stretch_moves(struct searcher *searcher, int stretch) {
    const struct plan *plan = searcher->compiler->plan;
    int parts = (int)size_min(MOST_SPLITS, plan->block_count - 1);
    for (int part = 0; part < parts; part++) {
        struct span blocks = thread_share(plan->block_count - 1, part, parts);
        int best = (int)blocks.first;
        for (int block = best; block < blocks.end; block++)
            if (shape_size(block_node(plan, block)->shape) <=
                shape_size(block_node(plan, best)->shape))
                best = block;
        add_move(searcher, (struct move){MOVE_SPLIT, stretch, .value = best + 1});
    }
    add_move(searcher, (struct move){MOVE_SPLIT, stretch, .value = plan->block_count});
    add_move(searcher, (struct move){MOVE_SPLIT, stretch, .value = 0});
    for (int chunking = 1; chunking < searcher->compiler->chunking_count; chunking++)
        add_move(searcher, (struct move){MOVE_CHUNKING, stretch, .value = chunking});
}

// Changes to the keeping of the first actions, and to the first stretches.
static void list_moves(struct searcher *searcher, int actions, int stretches) {
    const struct compiler *compiler = searcher->compiler;
    searcher->move_count = 0;
    for (int action = 0; action < actions; action++)
        for (int keeping = KEEP; compiler->actions[action].replayable && keeping <= REPLAY_EACH;
             keeping++)
            if (keeping != REPLAY_ONCE || !is_backward(&compiler->actions[action]))
                add_move(searcher, (struct move){MOVE_KEEPING, action, .value = keeping});
    for (int stretch = 0; compiler->chunking_count > 1 && stretch < stretches; stretch++)
        add_stretch_moves(searcher, stretch);
    for (int small_workspaces = 0; compiler->prices[true][0] && small_workspaces <= 1;
         small_workspaces++)
        add_move(searcher, (struct move){MOVE_WORKSPACES, .value = small_workspaces});
}

// Sets `trial` to `current` after a move. False if that changes nothing.
static bool try_move(struct searcher *searcher, const struct move *move) {
    const struct choices *current = &searcher->current;
    struct choices *trial = &searcher->trial;
    copy_choices(searcher, trial, current);
    if (move->kind == MOVE_KEEPING) {
        trial->keeping[move->which] = (uint8_t)move->value;
        return current->keeping[move->which] != move->value;
    }
    if (move->kind == MOVE_WORKSPACES) {
        trial->small_workspaces = move->value;
        return current->small_workspaces != move->value;
    }
    struct stretch *stretch = &trial->stretches[move->which], before = *stretch;
    int start = move->which > 0 ? stretch[-1].end : 0;
    if (move->kind == MOVE_CHUNKING) {
        stretch->chunking = move->value;
        return before.end > start && before.chunking != move->value;
    }
    *stretch = (struct stretch){move->value, move->value == 0  ? 0
                                             : before.chunking ? before.chunking
                                                               : 1};
    return before.end != move->value && (move->value == 0 || move->value > start) &&
           (move->which == 0 || start > 0);
}

// ---- Searching ----

static void seed_splits(struct searcher *searcher) {
    const struct compiler *compiler = searcher->compiler;
    struct choices plain = plain_choices(compiler), *trial = &searcher->trial;
    struct stretch *stretch = trial->stretches;
    int most = compiler->plan->request.mode == TLY_TRAIN ? REPLAY_EACH : KEEP;
    for (const struct move *move = searcher->moves; move < searcher->moves + searcher->move_count;
         move++)
        for (int keeping = KEEP; move->kind == MOVE_SPLIT && move->value > 0 && keeping <= most;
             keeping++) {
            copy_choices(searcher, trial, &plain);
            stretch->end = move->value;
            // The last block's output leaves the loop, so it stays as it is.
            for (int action = 0; keeping != KEEP && action < compiler->forward_count; action++)
                if (compiler->actions[action].replayable &&
                    compiler->actions[action].instruction.block + 1 < stretch->end)
                    trial->keeping[action] = (uint8_t)keeping;
            for (stretch->chunking = 1; stretch->chunking < compiler->chunking_count;
                 stretch->chunking++)
                offer(searcher, trial);
        }
}

static double gain_of(struct outcome before, struct outcome after) {
    return after.excess < before.excess
               ? (before.excess - after.excess) /
                     fmax(after.seconds - before.seconds, 1e-6 * before.seconds)
               : 0;
}

static int by_gain(const void *left, const void *right) {
    const struct move *one = left, *other = right;
    if (one->gain != other->gain)
        return one->gain > other->gain ? -1 : 1;
    return memcmp(one, other, offsetof(struct move, value) + sizeof one->value);
}

// Brings `current` under the target by the moves that remove the most excess for their time.
// One scan ranks them, and they are taken in that order for as long as the ranking holds.
static bool descend(struct searcher *searcher, int64_t target) {
    struct move *moves = searcher->moves, *end = moves + searcher->move_count;
    struct outcome now = measure(searcher, &searcher->current, target);
    while (now.excess > 0 && searcher->effort > 0) {
        for (struct move *move = moves; move < end; move++)
            move->gain = searcher->effort > 0 && try_move(searcher, move)
                             ? gain_of(now, measure(searcher, &searcher->trial, target))
                             : 0;
        qsort(moves, (size_t)searcher->move_count, sizeof *moves, by_gain);
        if (moves == end || moves->gain == 0)
            return false;
        for (const struct move *move = moves;
             move < end && move->gain > moves->gain / 8 && now.excess > 0; move++) {
            if (!try_move(searcher, move))
                continue;
            struct outcome next = measure(searcher, &searcher->trial, target);
            if (gain_of(now, next) > move->gain / 2) {
                copy_choices(searcher, &searcher->current, &searcher->trial);
                now = next;
            }
        }
    }
    return now.excess == 0;
}

// Takes back whatever `current` does not need in order to stay under the target.
static void relax(struct searcher *searcher, int64_t target) {
    double seconds = measure(searcher, &searcher->current, target).seconds;
    for (int index = searcher->move_count - 1; index >= 0 && searcher->effort > 0; index--) {
        const struct move *move = &searcher->moves[index];
        bool replays_more =
            move->kind == MOVE_KEEPING && move->value > searcher->current.keeping[move->which];
        if (replays_more || !try_move(searcher, move))
            continue;
        struct outcome next = measure(searcher, &searcher->trial, target);
        if (next.excess == 0 && next.seconds < seconds) {
            copy_choices(searcher, &searcher->current, &searcher->trial);
            seconds = next.seconds;
        }
    }
}

// Approaches a target from the nearest plans on both sides of it. False if none gets under it.
static bool aim_at(struct searcher *searcher, int64_t target) {
    int above = 0;
    while (above + 1 < searcher->count && searcher->frontier[above + 1].peak_bytes > target)
        above++;
    copy_choices(searcher, &searcher->current, &searcher->frontier[above].choices);
    if (descend(searcher, target))
        relax(searcher, target);
    for (int below = 0; below < searcher->count; below++)
        if (searcher->frontier[below].peak_bytes <= target) {
            copy_choices(searcher, &searcher->current, &searcher->frontier[below].choices);
            relax(searcher, target);
            return true;
        }
    return false;
}

static void sweep_targets(struct searcher *searcher) {
    double largest = (double)size_min(searcher->frontier[0].peak_bytes, searcher->ceiling);
    double smallest = (double)searcher->frontier[searcher->count - 1].peak_bytes;
    int64_t per_target = 3 * (int64_t)searcher->move_count * searcher->compiler->action_count + 1;
    int64_t targets = size_max(2, size_min(MOST_TARGETS, searcher->effort / per_target / 2));
    double ratio = fmin(pow(smallest / largest, 1 / (double)targets), 0.985),
           target = largest * ratio;
    while (searcher->effort > 0 && aim_at(searcher, (int64_t)target))
        target *= ratio;
}

// Offers a plan after each move, and with `pairs` after each two of them.
static void try_neighbours(struct searcher *searcher, const struct choices *from, bool pairs) {
    for (int first = 0; first < searcher->move_count && searcher->effort > 0; first++) {
        copy_choices(searcher, &searcher->current, from);
        if (!try_move(searcher, &searcher->moves[first]))
            continue;
        offer(searcher, &searcher->trial);
        copy_choices(searcher, &searcher->current, &searcher->trial);
        for (int second = first + 1; pairs && second < searcher->move_count; second++)
            if (searcher->effort > 0 && try_move(searcher, &searcher->moves[second]))
                offer(searcher, &searcher->trial);
    }
}

// Tries the neighbours of every plan on the frontier, smallest first, until none is new.
static void explore(struct searcher *searcher, bool pairs) {
    struct choices from = plain_choices(searcher->compiler);
    memset(searcher->explored, 0, sizeof searcher->explored);
    for (int index = searcher->count - 1; index >= 0 && searcher->effort > 0; index--) {
        if (searcher->explored[index])
            continue;
        searcher->explored[index] = true;
        copy_choices(searcher, &from, &searcher->frontier[index].choices);
        try_neighbours(searcher, &from, pairs);
        index = searcher->count;
    }
}

// 2, 3, 4, 6, 8, 12 and so on. A round has one image, so there is nothing for towers to share.
static void add_band_chunkings(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    int64_t tallest = 0;
    for (int value = 0; value < plan->value_count; value++)
        tallest = size_max(tallest, plan->values[value].lines);
    int64_t most = plan->options.towers > 1 || tallest > INT32_MAX / 4 ? 0 : tallest / 2;
    compiler->first_band_chunking = compiler->chunking_count;
    for (int bands = 2; bands <= size_min(most, MOST_BANDS);
         bands += bands & (bands - 1) ? bands / 3 : bands / 2)
        compiler->chunkings[compiler->chunking_count++] = (struct chunking){1, bands};
}

static void search_simply(struct searcher *searcher) {
    const struct compiler *compiler = searcher->compiler;
    bool trains = compiler->plan->request.mode == TLY_TRAIN;
    list_moves(searcher, trains ? compiler->forward_count : 0, 1);
    offer(searcher, &searcher->current);
    if (trains)
        segment_forward_pass(compiler, offer, searcher);
    seed_splits(searcher);
    sweep_targets(searcher);
    explore(searcher, false);
    explore(searcher, true);
}

static void search_further(struct searcher *searcher, int64_t effort) {
    const struct compiler *compiler = searcher->compiler;
    for (int index = 0; index < searcher->count; index++)
        searcher->frontier[index].seconds *= SIMPLE_DISCOUNT;
    searcher->most = MOST_CANDIDATES;
    searcher->effort = effort / 2;
    stream_stretches(compiler, offer, searcher);
    searcher->effort = effort / 6;
    list_moves(searcher, 0, MOST_STRETCHES);
    explore(searcher, false);
    searcher->effort = effort / 3;
    list_moves(searcher, compiler->repeated_count, MOST_STRETCHES);
    sweep_targets(searcher);
    explore(searcher, false);
}

static int64_t least_cheap_peak(const struct searcher *searcher) {
    const struct candidate *frontier = searcher->frontier;
    int cheap = 0;
    while (cheap + 1 < searcher->count &&
           frontier[cheap + 1].seconds <= CHEAP_SLOWDOWN * frontier[0].seconds)
        cheap++;
    return frontier[cheap].peak_bytes;
}

// The timeline must stay small beside the memory that there is to save.
static int longer_timeline(const struct compiler *compiler, int64_t bytes_to_save) {
    int64_t steps = size_min((int64_t)MOST_STEPS_PER_ACTION * compiler->action_count,
                             size_min(LONGEST_TIMELINE, KIB + bytes_to_save / (2 * KIB)));
    return (int)size_max(steps, (int64_t)STEPS_PER_ACTION * compiler->action_count);
}

struct candidate *search(struct compiler *compiler, struct timeline *timeline, int64_t enough,
                         int *count) {
    struct region *scratch = compiler->scratch;
    bool splits = !compiler->plan->options.no_split;
    int64_t effort = size_min(MOST_STEPS, MOST_TRIALS * compiler->action_count);
    if (compiler->action_count >= MANY_ACTIONS)
        effort = size_max(effort, size_min(2 * effort, QUICK_STEPS));
    struct searcher searcher = {
        compiler,
        timeline,
        effort,
        REGION_ARRAY(scratch, struct move,
                     3 * compiler->action_count +
                         MOST_STRETCHES * (MOST_SPLITS + MOST_CHUNKINGS + 4)),
        .frontier = REGION_ARRAY(scratch, struct candidate, MOST_CANDIDATES + 1),
        .most = FIRST_CANDIDATES,
        .ceiling = TOO_LARGE,
        .current = plain_choices(compiler),
        .trial = plain_choices(compiler)};
    for (int index = 0; index <= MOST_CANDIDATES; index++)
        searcher.frontier[index].choices.keeping =
            REGION_ARRAY(scratch, uint8_t, compiler->action_count);
    *timeline = timeline_create(compiler, STEPS_PER_ACTION * compiler->action_count);
    if (splits) {
        add_row_chunkings(compiler);
        set_prices(compiler, true);
    }
    set_prices(compiler, false);
    search_simply(&searcher);

    searcher.ceiling = least_cheap_peak(&searcher);
    if (splits && searcher.ceiling > enough) {
        int steps = longer_timeline(compiler, searcher.frontier[searcher.count - 1].peak_bytes);
        if (steps > timeline->most_steps)
            *timeline = timeline_create(compiler, steps);
        add_band_chunkings(compiler);
        set_prices(compiler, true);
        set_prices(compiler, false);
        search_further(&searcher, effort / 2);
    }
    *count = searcher.count;
    return searcher.frontier;
}
