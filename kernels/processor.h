// What a kernel runs on: an instruction set and a team of threads.
#ifndef KERNELS_PROCESSOR_H
#define KERNELS_PROCESSOR_H

#include <stdbool.h>
#include <stdint.h>

enum instruction_set { SET_PORTABLE, SET_AVX2, SET_AVX512, SET_NEON, SET_COUNT };
extern const char *const instruction_set_names[SET_COUNT + 1]; // ends with NULL

bool instruction_set_runs_here(enum instruction_set set);
enum instruction_set instruction_set_best(void);

enum { MOST_THREADS = 64 };

// Planning needs only `set` and `threads`; running needs a started processor.
struct processor {
    enum instruction_set set;
    int threads;
    struct thread_team *team;
};

bool processor_start(struct processor *processor); // false if memory or threads ran out
void processor_stop(struct processor *processor);  // harmless if never started
// Started, and by this process: a child of fork inherits the team but not its threads.
bool processor_is_running(const struct processor *processor);

// Runs job(context, thread, threads) once on each thread, the caller being thread 0, with denormal
// numbers flushed to zero. The caller's floating-point mode is restored afterwards.
typedef void thread_job(void *context, int thread, int threads);
void processor_run(const struct processor *processor, thread_job *job, void *context);

// Inside a job: waits until every thread has come here.
void processor_barrier(const struct processor *processor);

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

#endif
