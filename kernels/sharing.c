#include "kernels/sharing.h"

#include <stdatomic.h>

int64_t sweep_blocks(const struct sweep *sweep, int threads) {
    int64_t granules = pieces_of(sweep->items, sweep->granule);
    int64_t blocks = pieces_of(granules, pieces_of(sweep->capacity, sweep->granule));
    return smaller(padded(blocks, threads), granules);
}

double sweep_length(const struct sweep *sweep, int threads) {
    int64_t each = larger(pieces_of(sweep->items, threads), smaller(sweep->granule, sweep->items));
    return (double)(each * threads) / (double)sweep->capacity;
}

static struct span block_items(const struct sweep *sweep, int64_t block, int64_t blocks) {
    int64_t granules = pieces_of(sweep->items, sweep->granule);
    int64_t each = granules / blocks, longer = granules % blocks;
    int64_t first = block * each + smaller(block, longer), end = first + each + (block < longer);
    return (struct span){first * sweep->granule, smaller(end * sweep->granule, sweep->items)};
}

struct job {
    const struct processor *processor;
    const void *context;
    const struct sweep *sweep;
    const struct reduction *reduction;
    atomic_llong taken;
};

static void join_sweep(void *argument, int thread, int threads) {
    struct job *job = argument;
    const struct processor *processor = job->processor;
    const struct sweep *sweep = job->sweep;
    const void *context = job->context;
    int64_t blocks = sweep_blocks(sweep, threads);
    int64_t ticket = atomic_fetch_add(&job->taken, 1);
    for (int64_t slab = 0; slab < sweep->slabs; slab++) {
        if (sweep->prepare) {
            if (slab > 0)
                processor_barrier(processor);
            sweep->prepare(context, thread, slab);
            processor_barrier(processor);
        }
        for (; ticket < (slab + 1) * blocks; ticket = atomic_fetch_add(&job->taken, 1))
            sweep->work(context, thread, slab, block_items(sweep, ticket - slab * blocks, blocks));
    }
}

void sweep_run(const struct sweep *sweep, const struct processor *processor, const void *context) {
    processor_run(processor, join_sweep,
                  &(struct job){.processor = processor, .context = context, .sweep = sweep});
}

enum { BLOCKS_BETWEEN_FLUSHES = 48, ITEMS_THAT_A_FLUSH_COSTS = 16 };

// How many threads work on each part: the count with which the slowest finishes first.
static int count_members(const struct reduction *reduction, int threads) {
    int best = 1;
    double least = 0;
    for (int members = 1; members <= threads; members++) {
        double waves = (double)pieces_of(reduction->parts, threads / members);
        double time = waves * (double)(pieces_of(reduction->items, members) +
                                       ITEMS_THAT_A_FLUSH_COSTS * (members > 1 ? 2 : 1));
        if (members == 1 || time < 0.98 * least) {
            best = members;
            least = time;
        }
    }
    return best;
}

static int64_t round_items(const struct reduction *reduction, int members) {
    return even_piece(reduction->items, BLOCKS_BETWEEN_FLUSHES * reduction->capacity * members, 1);
}

double reduction_flushes(const struct reduction *reduction, int threads) {
    int members = count_members(reduction, threads);
    return (double)members * (double)pieces_of(reduction->items, round_items(reduction, members));
}

static void work_on(const struct reduction *reduction, const void *context, int thread,
                    int64_t part, int64_t first, int64_t count) {
    int64_t piece = even_piece(count, reduction->capacity, 1);
    for (int64_t done = 0; done < count; done += piece) {
        struct span items = {first + done, first + smaller(done + piece, count)};
        reduction->work(context, thread, part, items, done > 0);
    }
}

static void add_sums(float *restrict total, const float *restrict other, struct span share) {
    enum { GROUP = 16 }; // a fixed length is vectorised even at -O2
    int64_t index = share.first;
    for (; index + GROUP <= share.end; index += GROUP)
        for (int lane = 0; lane < GROUP; lane++)
            total[index + lane] += other[index + lane];
    for (; index < share.end; index++)
        total[index] += other[index];
}

struct seat {
    int thread, member, members;
    bool idle; // it still attends the barriers
    int64_t part;
};

static void run_round(const struct reduction *reduction, const struct processor *processor,
                      const void *context, struct seat seat, struct span items) {
    int workers = (int)smaller(seat.members, span_length(items));
    float *total = reduction->sums + (seat.thread - seat.member) * reduction->thread_pitch;
    if (!seat.idle && seat.member < workers) {
        struct span share = thread_share(span_length(items), seat.member, workers);
        work_on(reduction, context, seat.thread, seat.part, items.first + share.first,
                span_length(share));
    }
    if (seat.members > 1) {
        processor_barrier(processor);
        for (int other = 1; other < workers && !seat.idle; other++)
            add_sums(total, total + other * reduction->thread_pitch,
                     thread_share(reduction->length, seat.member, seat.members));
        processor_barrier(processor);
    }
    if (!seat.idle)
        reduction->flush(context, seat.part, total, seat.member, seat.members);
    if (seat.members > 1)
        processor_barrier(processor);
}

static void join_reduction(void *argument, int thread, int threads) {
    const struct job *job = argument;
    const struct reduction *reduction = job->reduction;
    int members = count_members(reduction, threads);
    int teams = threads / members, team = thread / members;
    int64_t piece = round_items(reduction, members);
    for (int64_t wave = 0; wave < reduction->parts; wave += teams) {
        bool idle = team >= teams || wave + team >= reduction->parts;
        struct seat seat = {thread, thread % members, members, idle, wave + team};
        for (int64_t round = 0; round * piece < reduction->items; round++)
            run_round(reduction, job->processor, job->context, seat,
                      piece_at(reduction->items, piece, round));
    }
}

void reduction_run(const struct reduction *reduction, const struct processor *processor,
                   const void *context) {
    processor_run(
        processor, join_reduction,
        &(struct job){.processor = processor, .context = context, .reduction = reduction});
}
