// Finds the trade of memory for time. The search never sees the budget: it builds one frontier of
// plans, none both larger and slower than another, and a budget picks from it. So a smaller budget
// cannot give a larger plan, and the smallest budget is known exactly.
//
// Dynamic programming and simple splits seed the frontier. Local search then improves it, measuring
// every change on the real schedule. Work is counted in steps scheduled, never by the clock.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plan/compiler.h"

enum { MOST_CANDIDATES = 256, MOST_SPLITS = 24, MOST_TARGETS = 48 };
#define MOST_TRIALS INT64_C(20000)
#define MOST_STEPS INT64_C(300000000)

// One change to a set of choices.
struct move {
    enum { MOVE_KEEPING, MOVE_SPLIT, MOVE_CHUNK, MOVE_THRIFT } kind;
    int task, value;
    double gain; // in the latest scan
};

struct searcher {
    const struct compiler *compiler;
    struct timeline *timeline;
    int64_t effort; // left
    struct move *moves;
    int move_count;

    struct candidate *frontier; // by falling peak; entries past the count are spare
    bool explored[MOST_CANDIDATES + 1];
    int count;
    struct choices current, trial;
};

struct outcome {
    double excess; // bytes above the target, summed over the steps; infinite if it cannot be run
    double seconds;
};

static void copy_choices(const struct searcher *searcher, struct choices *to,
                         const struct choices *from) {
    uint8_t *keeping =
        memcpy(to->keeping, from->keeping, (size_t)searcher->compiler->forward_count);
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
    if (place < searcher->count && frontier[place].seconds <= seconds)
        return;
    if (place < searcher->count && frontier[place].peak_bytes == peak)
        shift(searcher, place, --searcher->count);
    while (place > 0 && frontier[place - 1].seconds >= seconds)
        shift(searcher, --place, --searcher->count);
    shift(searcher, searcher->count++, place);
    copy_choices(searcher, &frontier[place].choices, choices);
    frontier[place].peak_bytes = peak;
    frontier[place].seconds = seconds;
    if (searcher->count > MOST_CANDIDATES)
        thin_out(searcher);
}

// Everything measured is also offered to the frontier.
static struct outcome measure(struct searcher *searcher, const struct choices *choices,
                              int64_t target) {
    struct timeline *timeline = searcher->timeline;
    bool runs = schedule(searcher->compiler, choices, timeline);
    searcher->effort -= timeline->step_count;
    if (!runs)
        return (struct outcome){INFINITY, INFINITY};
    find_lifetimes(searcher->compiler, choices, timeline);
    admit(searcher, choices, timeline->peak_bytes, timeline->seconds);
    struct outcome outcome = {0, timeline->seconds};
    for (int step = 0; timeline->peak_bytes > target && step < timeline->step_count; step++)
        outcome.excess += (double)size_max(0, timeline->live_bytes[step] - target);
    return outcome;
}

static void offer(void *searcher, const struct choices *choices) {
    measure(searcher, choices, TOO_LARGE);
}

// ---- Moves ----

static void add_move(struct searcher *searcher, struct move move) {
    searcher->moves[searcher->move_count++] = move;
}

// A long network is split only where its outputs are smallest, once in each stretch.
static void add_split_moves(struct searcher *searcher) {
    const struct plan *plan = searcher->compiler->plan;
    int stretches = (int)size_min(MOST_SPLITS, plan->block_count - 1);
    for (int stretch = 0; stretch < stretches; stretch++) {
        struct span nodes = thread_share(plan->block_count - 1, stretch, stretches);
        int64_t best = nodes.first;
        for (int64_t node = nodes.first; node < nodes.end; node++)
            if (shape_size(block_node(plan, (int)node)->shape) <=
                shape_size(block_node(plan, (int)best)->shape))
                best = node;
        add_move(searcher, (struct move){MOVE_SPLIT, .value = (int)best + 1});
    }
    add_move(searcher, (struct move){MOVE_SPLIT, .value = plan->block_count});
    add_move(searcher, (struct move){MOVE_SPLIT, .value = 0});
    for (int chunk = 1; chunk < searcher->compiler->chunk_count; chunk++)
        add_move(searcher, (struct move){MOVE_CHUNK, .value = chunk});
}

static void list_moves(struct searcher *searcher) {
    const struct compiler *compiler = searcher->compiler;
    searcher->moves = REGION_ARRAY(compiler->scratch, struct move,
                                   3 * compiler->forward_count + MOST_SPLITS + MOST_CHUNKS + 4);
    for (int task = 0; task < compiler->forward_count; task++)
        for (int keeping = KEEP; compiler->tasks[task].replayable && keeping <= REPLAY_EACH;
             keeping++)
            add_move(searcher, (struct move){MOVE_KEEPING, task, .value = keeping});
    if (compiler->chunk_count > 1)
        add_split_moves(searcher);
    for (int thrifty = 0; compiler->prices[true][0] && thrifty <= 1; thrifty++)
        add_move(searcher, (struct move){MOVE_THRIFT, .value = thrifty});
}

// Sets `trial` to `current` after a move. False if that changes nothing.
static bool try_move(struct searcher *searcher, const struct move *move) {
    const struct choices *current = &searcher->current;
    struct choices *trial = &searcher->trial;
    copy_choices(searcher, trial, current);
    switch (move->kind) {
    case MOVE_KEEPING:
        trial->keeping[move->task] = (uint8_t)move->value;
        return current->keeping[move->task] != move->value;
    case MOVE_SPLIT:
        trial->split = move->value;
        trial->chunk = move->value == 0 ? 0 : current->chunk == 0 ? 1 : current->chunk;
        return current->split != move->value;
    case MOVE_CHUNK:
        trial->chunk = move->value;
        return current->split > 0 && current->chunk != move->value;
    default:
        trial->thrifty = move->value;
        return current->thrifty != move->value;
    }
}

// ---- Searching ----

static void seed_splits(struct searcher *searcher) {
    const struct compiler *compiler = searcher->compiler;
    struct choices plain = plain_choices(compiler), *trial = &searcher->trial;
    for (const struct move *move = searcher->moves; move < searcher->moves + searcher->move_count;
         move++)
        for (int keeping = KEEP;
             move->kind == MOVE_SPLIT && move->value > 0 && keeping <= REPLAY_EACH; keeping++) {
            copy_choices(searcher, trial, &plain);
            trial->split = move->value;
            // The last node's output leaves the loop, so it stays as it is.
            for (int task = 0; keeping != KEEP && task < compiler->forward_count; task++)
                if (compiler->tasks[task].replayable &&
                    compiler->tasks[task].instruction.block + 1 < trial->split)
                    trial->keeping[task] = (uint8_t)keeping;
            for (trial->chunk = 1; trial->chunk < compiler->chunk_count; trial->chunk++)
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
            move->gain = try_move(searcher, move)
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
            move->kind == MOVE_KEEPING && move->value > searcher->current.keeping[move->task];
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
    double largest = (double)searcher->frontier[0].peak_bytes;
    double smallest = (double)searcher->frontier[searcher->count - 1].peak_bytes;
    int64_t per_target = 3 * (int64_t)searcher->move_count * searcher->compiler->task_count + 1;
    int64_t targets = size_max(2, size_min(MOST_TARGETS, searcher->effort / per_target / 2));
    double ratio = fmin(pow(smallest / largest, 1 / (double)targets), 0.97),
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

// Largest first, since the first is what a new split starts with.
static void list_chunks(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    int64_t rows = plan->options.towers;
    while (2 * rows < plan->pass_rows)
        rows *= 2;
    for (; rows >= plan->options.towers && rows < plan->pass_rows; rows /= 2)
        compiler->chunk_rows[compiler->chunk_count++] = rows;
}

struct candidate *search(struct compiler *compiler, struct timeline *timeline, int *count) {
    if (!compiler->plan->options.no_split) {
        list_chunks(compiler);
        set_prices(compiler, true, compiler->chunk_count);
    }
    set_prices(compiler, false, compiler->chunk_count);
    struct searcher searcher = {
        compiler,
        timeline,
        size_min(MOST_STEPS, MOST_TRIALS * compiler->task_count),
        .frontier = REGION_ARRAY(compiler->scratch, struct candidate, MOST_CANDIDATES + 1),
        .current = plain_choices(compiler),
        .trial = plain_choices(compiler)};
    for (int index = 0; index <= MOST_CANDIDATES; index++)
        searcher.frontier[index].choices = plain_choices(compiler);
    list_moves(&searcher);

    offer(&searcher, &searcher.current);
    segment_forward_pass(compiler, offer, &searcher);
    seed_splits(&searcher);
    sweep_targets(&searcher);
    explore(&searcher, false);
    explore(&searcher, true);
    *count = searcher.count;
    return searcher.frontier;
}
