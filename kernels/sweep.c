#include "kernels/sharing.h"

#include <stdatomic.h>

// Slabs that need no preparing are taken as they come, and may be enough to go round.
static int threads_to_a_slab(const struct sweep *sweep, int threads) {
    bool plenty = sweep->slabs % threads == 0 || sweep->slabs >= 4 * threads;
    return plenty && sweep->ready && !sweep->by_block ? 1 : threads;
}

int64_t sweep_blocks(const struct sweep *sweep, int threads) {
    int64_t granules = divide_up(sweep->items, sweep->granule);
    int64_t blocks = divide_up(granules, divide_up(sweep->capacity, sweep->granule));
    return size_min(round_up(blocks, threads_to_a_slab(sweep, threads)), granules);
}

double sweep_length(const struct sweep *sweep, int threads) {
    threads = threads_to_a_slab(sweep, threads);
    int64_t each =
        size_max(divide_up(sweep->items, threads), size_min(sweep->granule, sweep->items));
    return (double)(each * threads) / (double)sweep->capacity;
}

static struct span block_items(const struct sweep *sweep, int64_t block, int64_t blocks) {
    int64_t granules = divide_up(sweep->items, sweep->granule);
    int64_t each = granules / blocks, longer = granules % blocks;
    int64_t first = block * each + size_min(block, longer), end = first + each + (block < longer);
    return (struct span){first * sweep->granule, size_min(end * sweep->granule, sweep->items)};
}

struct counter {
    _Alignas(64) atomic_llong count;
};

struct sweeping {
    const struct sweep *sweep;
    const void *context;
    struct span slabs;
    int64_t blocks;
    struct counter *taken; // of each thread's share
};

static void prepare_share(void *argument, int thread, int threads) {
    (void)threads;
    const struct sweeping *job = argument;
    for (int64_t slab = job->slabs.first; slab < job->slabs.end; slab++)
        job->sweep->prepare(job->context, thread, slab);
}

// A thread goes through its own share in order, since it fetches ahead and may still hold what it
// wrote there for the layer before. Then it helps the others.
static void take_blocks(void *argument, int thread, int threads) {
    const struct sweeping *job = argument;
    const struct sweep *sweep = job->sweep;
    int64_t blocks = job->blocks, each = sweep->by_block ? span_length(job->slabs) : 1;
    for (int turn = 0; turn < (sweep->fixed ? 1 : threads); turn++) {
        int owner = (thread + turn) % threads;
        struct span share = thread_share(span_length(job->slabs) / each * blocks, owner, threads);
        for (int64_t ticket;
             (ticket = share.first + atomic_fetch_add(&job->taken[owner].count, 1)) < share.end;) {
            struct span items = block_items(sweep, ticket % blocks, blocks);
            for (int64_t slab = 0; slab < each; slab++)
                sweep->work(job->context, thread, job->slabs.first + ticket / blocks + slab, items);
        }
    }
}

void sweep_prepare(const struct sweep *sweep, const struct processor *processor,
                   const void *context) {
    processor_run(processor, prepare_share,
                  &(struct sweeping){sweep, context, .slabs = {0, sweep->slabs}});
}

void sweep_run(const struct sweep *sweep, const struct processor *processor, const void *context) {
    bool prepares = sweep->prepare && !sweep->ready;
    int64_t together = prepares ? 1 : sweep->slabs,
            blocks = sweep_blocks(sweep, processor->threads);
    for (int64_t slab = 0; slab < sweep->slabs; slab += together) {
        struct counter taken[MOST_THREADS];
        for (int thread = 0; thread < processor->threads; thread++)
            atomic_init(&taken[thread].count, 0);
        struct sweeping job = {sweep, context, {slab, slab + together}, blocks, taken};
        if (prepares)
            processor_run(processor, prepare_share, &job);
        processor_run(processor, take_blocks, &job);
    }
}
