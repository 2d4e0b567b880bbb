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
#include <cpuid.h>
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
// Linux lets a process use tiles once it has asked, since they make its signal frames larger.
static bool may_use_tiles(void) {
    enum {
        LEAF = 7,
        TILES_AND_BF16 = 1 << 24 | 1 << 22,
        REQUEST_PERMISSION = 0x1023,
        TILE_DATA = 18
    };
    static atomic_int answer; // 0 until it is known
    unsigned unused, features = 0;
    if (!answer) {
        __get_cpuid_count(LEAF, 0, &unused, &unused, &unused, &features);
        bool granted = (features & TILES_AND_BF16) == TILES_AND_BF16 &&
                       syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
        answer = granted ? 1 : -1;
    }
    return answer > 0;
}
#endif

double multiplier_speed(enum instruction_set set, enum multiplier multiplier) {
    if (multiplier == MULTIPLIER_FLOATS)
        return 1;
    if (set != SET_AVX512)
        return multiplier == MULTIPLIER_PAIRS ? 0.25 : 0;
#if defined(__x86_64__)
    if (multiplier == MULTIPLIER_TILES)
        return may_use_tiles() ? 16 : 0;
    if (__builtin_cpu_supports("avx512bf16"))
        return __builtin_cpu_is("amd") ? 2 : 0.5; // measured on Zen 4 and on a Xeon with AMX
#endif
    return 0;
}

int64_t own_cache_bytes(void) {
    enum { LEAST = 512 << 10, MOST = 2 << 20 };
    static atomic_long known; // asking takes microseconds in a virtual machine
    if (!known) {
        long size = 0;
#if defined(_SC_LEVEL2_CACHE_SIZE)
        size = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
        known = size < LEAST ? LEAST : size > MOST ? MOST : size;
    }
    return known;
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
// busy machine that gives a whole time slice away at every job.
enum { SPIN_NANOSECONDS = 40000 };

// Only the pages that are touched count. The size leaves room for a host's thread-local storage.
enum { STACK_BYTES = 1 << 20 };

struct worker {
    struct thread_team *team;
    pthread_t handle;
    int thread;
};

// A count that threads can wait on.
struct signal {
    atomic_uint count, sleepers;
};

struct thread_team {
    struct signal posted, finished; // jobs
    atomic_ullong unclaimed;        // a bit for each share of the job at hand
    atomic_int unfinished;
    atomic_bool leaving;
    int threads, started;
    thread_job *job;
    void *context;
    pid_t process;
    struct worker workers[MOST_THREADS];
};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void await_change(struct signal *signal, unsigned count) {
    for (int64_t end = nanoseconds() + SPIN_NANOSECONDS; atomic_load(&signal->count) == count;) {
        if (nanoseconds() < end) {
            relax();
        } else {
            atomic_fetch_add(&signal->sleepers, 1);
            syscall(SYS_futex, &signal->count, FUTEX_WAIT_PRIVATE, count, NULL, NULL, 0);
            atomic_fetch_sub(&signal->sleepers, 1);
        }
    }
}

static void advance(struct signal *signal) {
    atomic_fetch_add(&signal->count, 1);
    if (atomic_load(&signal->sleepers) > 0)
        syscall(SYS_futex, &signal->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

// A thread's own share comes first, since its cache may hold what that reads. Then it takes those
// that nobody has begun, so a job never waits for a thread that the system has not let run.
static void take_shares(struct thread_team *team, int own) {
    for (unsigned long long left; (left = atomic_load(&team->unclaimed)) != 0;) {
        int share = left >> own & 1 ? own : 63 - __builtin_clzll(left);
        if (!(atomic_fetch_and(&team->unclaimed, ~(1ULL << share)) >> share & 1))
            continue;
        team->job(team->context, share, team->threads);
        if (atomic_fetch_sub(&team->unfinished, 1) == 1)
            advance(&team->finished);
    }
}

static void *work(void *argument) {
    struct worker *worker = argument;
    struct thread_team *team = worker->team;
    set_floating_point_mode(floating_point_mode() | FLUSH_DENORMALS);
    for (;;) {
        unsigned seen = atomic_load(&team->posted.count);
        if (atomic_load(&team->leaving))
            return NULL;
        take_shares(team, worker->thread);
        await_change(&team->posted, seen);
    }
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
    team->threads = processor->threads;
    team->started = start_workers(team, processor->threads);
    if (team->started == processor->threads)
        return true;
    processor_stop(processor);
    return false;
}

bool processor_is_running(const struct processor *processor) {
    return processor->team && processor->team->process == getpid();
}

void processor_stop(struct processor *processor) {
    struct thread_team *team = processor->team;
    if (processor_is_running(processor)) {
        atomic_store(&team->leaving, true);
        advance(&team->posted);
        for (int thread = 1; thread < team->started; thread++)
            pthread_join(team->workers[thread].handle, NULL);
    }
    free(team);
    processor->team = NULL;
}

static void run_together(struct thread_team *team, thread_job *job, void *context) {
    unsigned finished = atomic_load(&team->finished.count);
    team->job = job;
    team->context = context;
    atomic_store(&team->unfinished, team->threads);
    atomic_store(&team->unclaimed, ~0ULL >> (MOST_THREADS - team->threads));
    advance(&team->posted);
    take_shares(team, 0);
    await_change(&team->finished, finished);
}

void processor_run(const struct processor *processor, thread_job *job, void *context) {
    uint64_t mode = floating_point_mode();
    set_floating_point_mode(mode | FLUSH_DENORMALS);
    if (processor->team && processor->threads > 1)
        run_together(processor->team, job, context);
    else
        for (int thread = 0; thread < processor->threads; thread++)
            job(context, thread, processor->threads);
    set_floating_point_mode(mode);
}
