// Linked into the command in place of processor_run, to estimate its time on more cores than there
// are. Each job's shares run one after another, and only the longest counts. All else, the loader
// included, counts as serial. The estimate goes to the standard error as the command ends.
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "kernels/processor.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void __real_processor_run(const struct processor *, thread_job *, void *);
void __wrap_processor_run(const struct processor *, thread_job *, void *);

static double overlapped_seconds; // what the other cores would have taken

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

struct timed_job {
    thread_job *job;
    void *context;
    double longest;
};

static void time_share(void *context, int thread, int threads) {
    struct timed_job *timed = context;
    double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    timed->job(timed->context, thread, threads);
    double seconds = seconds_on(CLOCK_THREAD_CPUTIME_ID) - start;
    overlapped_seconds += seconds;
    timed->longest = fmax(timed->longest, seconds);
}

void __wrap_processor_run(const struct processor *processor, thread_job *job, void *context) {
    if (!processor->team) {
        __real_processor_run(processor, job, context);
        return;
    }
    struct processor alone = processor_alone(processor);
    struct timed_job timed = {job, context, 0};
    __real_processor_run(&alone, time_share, &timed);
    overlapped_seconds -= timed.longest;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

__attribute__((destructor)) static void print_estimate(void) {
    fprintf(stderr, "\n%f\n", seconds_on(CLOCK_PROCESS_CPUTIME_ID) - overlapped_seconds);
}
