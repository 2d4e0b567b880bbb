// What a kernel runs on: an instruction set and a team of threads.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum instruction_set { SET_PORTABLE, SET_AVX2, SET_AVX512, SET_NEON, SET_COUNT };
extern const char *const instruction_set_names[SET_COUNT + 1]; // ends with NULL

bool instruction_set_runs_here(enum instruction_set set);
enum instruction_set instruction_set_best(void);

// What multiplies: floats, or pairs of bfloat16 by AVX-512 BF16's vectors or by AMX's tiles.
enum multiplier { MULTIPLIER_FLOATS, MULTIPLIER_PAIRS, MULTIPLIER_TILES, MULTIPLIER_COUNT };
// Its multiply-adds in the time of one of floats; 0 if it does not run here. The other sets have a
// slow stand-in for pairs, so that the code around them can be tested anywhere.
double multiplier_speed(enum instruction_set, enum multiplier);

// The largest cache that a core has to itself, the second, as far as blocks should count on it.
int64_t own_cache_bytes(void);

enum { MOST_THREADS = 64 };

// Work is cut into a share for each of `threads`. Without a team, the caller does them all in turn.
struct processor {
    enum instruction_set set;
    int threads;
    struct thread_team *team;
};

bool processor_start(struct processor *processor); // false if memory or threads ran out
void processor_stop(struct processor *processor);  // harmless if never started
// Started, and by this process: a child of fork inherits the team but not its threads.
bool processor_is_running(const struct processor *processor);

// Runs job(context, thread, threads) once for each `thread`, with denormal numbers flushed to zero.
// A share goes to whoever is free, so none may wait for another, and no result depends on who ran
// it. The caller's floating-point mode is restored afterwards.
typedef void thread_job(void *context, int thread, int threads);
void processor_run(const struct processor *processor, thread_job *job, void *context);

// The same shares and the same results, for work too small to be worth waking a thread.
static inline struct processor processor_alone(const struct processor *processor) {
    return (struct processor){processor->set, processor->threads, 0};
}

struct span {
    int64_t first, end;
};

static inline int64_t span_length(struct span span) {
    return span.end - span.first;
}

// Thread `thread`'s even share of [0, count). Fixed shares keep sums in a fixed order.
static inline struct span thread_share(int64_t count, int thread, int threads) {
    return (struct span){count * thread / threads, count * (thread + 1) / threads};
}
