#include "kernels/sharing.h"

enum { BLOCKS_BETWEEN_FLUSHES = 48, ITEMS_THAT_A_FLUSH_COSTS = 16 };

// How many threads work on each part: the count with which the slowest finishes first.
static int count_members(const struct reduction *reduction, int threads) {
    int best = 1;
    double least = 0;
    for (int members = 1; members <= threads; members++) {
        double waves = (double)divide_up(reduction->parts, threads / members);
        double time = waves * (double)(divide_up(reduction->items, members) +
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
    return (double)members * (double)divide_up(reduction->items, round_items(reduction, members));
}

static void work_on(const struct reduction *reduction, const void *context, int thread,
                    int64_t part, int64_t first, int64_t count) {
    int64_t piece = even_piece(count, reduction->capacity, 1);
    for (int64_t done = 0; done < count; done += piece) {
        struct span items = {first + done, first + size_min(done + piece, count)};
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

// A round gives each team of `members` threads one part, and all of them the same items.
struct reducing {
    const struct reduction *reduction;
    const void *context;
    int members;
    int64_t first_part;
    struct span items;
};

struct seat {
    int member, workers; // its team's first few have items
    int64_t part;
    float *total;
};

// False for a thread that sits the round out.
static bool find_seat(const struct reducing *job, int thread, int threads, struct seat *seat) {
    int team = thread / job->members, member = thread % job->members;
    *seat = (struct seat){member, (int)size_min(job->members, span_length(job->items)),
                          job->first_part + team,
                          job->reduction->sums + (thread - member) * job->reduction->thread_pitch};
    return team < threads / job->members && seat->part < job->reduction->parts;
}

static void sum_share(void *argument, int thread, int threads) {
    const struct reducing *job = argument;
    struct seat seat;
    if (!find_seat(job, thread, threads, &seat) || seat.member >= seat.workers)
        return;
    struct span share = thread_share(span_length(job->items), seat.member, seat.workers);
    work_on(job->reduction, job->context, thread, seat.part, job->items.first + share.first,
            span_length(share));
}

static void merge_share(void *argument, int thread, int threads) {
    const struct reducing *job = argument;
    struct seat seat;
    if (!find_seat(job, thread, threads, &seat))
        return;
    for (int other = 1; other < seat.workers; other++)
        add_sums(seat.total, seat.total + other * job->reduction->thread_pitch,
                 thread_share(job->reduction->length, seat.member, job->members));
}

static void flush_share(void *argument, int thread, int threads) {
    const struct reducing *job = argument;
    struct seat seat;
    if (find_seat(job, thread, threads, &seat))
        job->reduction->flush(job->context, seat.part, seat.total, seat.member, job->members);
}

// With a thread to a part, none needs another's sums.
static void sum_parts(const void *argument, int thread, int64_t slab, struct span parts) {
    (void)slab;
    const struct reducing *job = argument;
    const struct reduction *reduction = job->reduction;
    int64_t piece = round_items(reduction, 1);
    for (int64_t first = 0; first < reduction->items; first += piece) {
        work_on(reduction, job->context, thread, parts.first, first,
                size_min(piece, reduction->items - first));
        reduction->flush(job->context, parts.first,
                         reduction->sums + thread * reduction->thread_pitch, 0, 1);
    }
}

void reduction_run(const struct reduction *reduction, const struct processor *processor,
                   const void *context) {
    struct reducing job = {reduction, context,
                           .members = count_members(reduction, processor->threads)};
    if (job.members == 1) {
        sweep_run(&(struct sweep){1, reduction->parts, 1, 1, .work = sum_parts}, processor, &job);
        return;
    }
    int64_t piece = round_items(reduction, job.members);
    for (; job.first_part < reduction->parts; job.first_part += processor->threads / job.members) {
        for (int64_t round = 0; round * piece < reduction->items; round++) {
            job.items = piece_at(reduction->items, piece, round);
            processor_run(processor, sum_share, &job);
            processor_run(processor, merge_share, &job);
            processor_run(processor, flush_share, &job);
        }
    }
}
