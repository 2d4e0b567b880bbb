#include "kernels/processor.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

const char *const instruction_set_names[SET_COUNT + 1] = {"portable", "avx2", "avx512", "neon",
                                                          NULL};

bool instruction_set_runs_here(enum instruction_set set) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (set == SET_AVX2)
        return avx2;
    if (set == SET_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (set == SET_NEON)
        return true;
#endif
    return set == SET_PORTABLE;
}

enum instruction_set instruction_set_best(void) {
    enum instruction_set set = SET_COUNT - 1;
    while (!instruction_set_runs_here(set))
        set--;
    return set;
}

#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 }; // MXCSR's FTZ and DAZ
#else
enum { FLUSH_DENORMALS = 1 << 24 }; // FPCR's FZ
#endif

static uint64_t floating_point_mode(void) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

static void set_floating_point_mode(uint64_t mode) {
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

static void relax(void) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// A waiting thread spins for about what waking it would cost, then sleeps. It never yields: on a
// busy machine that gives a whole time slice away at every barrier.
enum { SPIN_NANOSECONDS = 40000 };

// Only the pages that are touched count. The size leaves room for a host's thread-local storage.
enum { STACK_BYTES = 1 << 20 };

struct worker {
    struct thread_team *team;
    pthread_t handle;
    int thread;
};

struct thread_team {
    atomic_uint round, arrived, sleepers;
    atomic_int threads;
    thread_job *job; // NULL tells the workers to leave
    void *context;
    pid_t process;
    struct worker workers[MOST_THREADS];
};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void await_next_round(struct thread_team *team, unsigned round) {
    for (int64_t end = nanoseconds() + SPIN_NANOSECONDS; atomic_load(&team->round) == round;) {
        if (nanoseconds() < end) {
            relax();
        } else {
            atomic_fetch_add(&team->sleepers, 1);
            syscall(SYS_futex, &team->round, FUTEX_WAIT_PRIVATE, round, NULL, NULL, 0);
            atomic_fetch_sub(&team->sleepers, 1);
        }
    }
}

// The one way that threads meet: a job is what they do between two meetings.
static void meet(struct thread_team *team) {
    unsigned round = atomic_load(&team->round);
    unsigned arrived = atomic_fetch_add(&team->arrived, 1) + 1;
    if (arrived < (unsigned)atomic_load(&team->threads)) {
        await_next_round(team, round);
        return;
    }
    atomic_store(&team->arrived, 0);
    atomic_fetch_add(&team->round, 1);
    if (atomic_load(&team->sleepers) > 0)
        syscall(SYS_futex, &team->round, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    struct thread_team *team = worker->team;
    set_floating_point_mode(floating_point_mode() | FLUSH_DENORMALS);
    for (meet(team); team->job; meet(team)) {
        team->job(team->context, worker->thread, atomic_load(&team->threads));
        meet(team);
    }
    return NULL;
}

// Returns how many threads the team has. Signals are left to the host's own threads.
static int start_workers(struct thread_team *team, int threads) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return 1;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int started = 1;
    for (; started < threads; started++) {
        struct worker *worker = &team->workers[started];
        *worker = (struct worker){.team = team, .thread = started};
        if (pthread_create(&worker->handle, &attributes, work, worker) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

bool processor_start(struct processor *processor) {
    struct thread_team *team = calloc(1, sizeof *team);
    if (!team)
        return false;
    processor->team = team;
    team->process = getpid();
    atomic_store(&team->threads, processor->threads);
    int started = start_workers(team, processor->threads);
    if (started == processor->threads)
        return true;
    atomic_store(&team->threads, started);
    processor_stop(processor);
    return false;
}

bool processor_is_running(const struct processor *processor) {
    return processor->team && processor->team->process == getpid();
}

void processor_stop(struct processor *processor) {
    struct thread_team *team = processor->team;
    if (processor_is_running(processor)) {
        team->job = NULL;
        meet(team);
        for (int thread = 1; thread < atomic_load(&team->threads); thread++)
            pthread_join(team->workers[thread].handle, NULL);
    }
    free(team);
    processor->team = NULL;
}

void processor_run(const struct processor *processor, thread_job *job, void *context) {
    struct thread_team *team = processor->team;
    uint64_t mode = floating_point_mode();
    set_floating_point_mode(mode | FLUSH_DENORMALS);
    team->job = job;
    team->context = context;
    meet(team);
    job(context, 0, processor->threads);
    meet(team);
    set_floating_point_mode(mode);
}

void processor_barrier(const struct processor *processor) {
    meet(processor->team);
}
