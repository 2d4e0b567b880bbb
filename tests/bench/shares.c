// Linked into the command, so that the times that it prints are an estimate for more cores than
// there are. Each job's shares run one after another, and the clock counts only the longest. All
// else, the loader included, counts as serial.
#include <stdatomic.h>
#include <time.h>

#include "kernels/sharing.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void __real_processor_run(const struct processor *, thread_job *, void *);
void __wrap_processor_run(const struct processor *, thread_job *, void *);
void __real_sweep_run(const struct sweep *, const struct processor *, const void *);
void __wrap_sweep_run(const struct sweep *, const struct processor *, const void *);
int64_t __wrap_machine_nanoseconds(void);

static atomic_llong overlapped; // the nanoseconds that the other cores would have taken

static int64_t nanoseconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

struct timed_job {
    thread_job *job;
    void *context;
    int64_t now, longest;
};

static void time_share(void *context, int thread, int threads) {
    struct timed_job *timed = context;
    int64_t start = timed->now;
    timed->job(timed->context, thread, threads);
    timed->now = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    timed->longest = size_max(timed->longest, timed->now - start);
}

void __wrap_processor_run(const struct processor *processor, thread_job *job, void *context) {
    if (!processor->team) {
        __real_processor_run(processor, job, context);
        return;
    }
    struct processor alone = processor_alone(processor);
    int64_t start = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    struct timed_job timed = {job, context, start, 0};
    __real_processor_run(&alone, time_share, &timed);
    overlapped += timed.now - start - timed.longest;
}

// A thread that has finished helps the others, so here the first would do all their work.
void __wrap_sweep_run(const struct sweep *sweep, const struct processor *processor,
                      const void *context) {
    struct sweep fixed = *sweep;
    fixed.fixed = true;
    __real_sweep_run(&fixed, processor, context);
}

int64_t __wrap_machine_nanoseconds(void) {
    return nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) - overlapped;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
