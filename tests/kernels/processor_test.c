#include "tests/support/test.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "kernels/processor.h"

static void count_visit(void *context, int thread, int threads) {
    ((int *)context)[thread] += threads;
}

static void each_share_runs_once_and_ends_before_the_job(void **state) {
    (void)state;
    const int counts[] = {1, 2, 3, MOST_THREADS};
    for (int index = 0; index < 4; index++) {
        struct processor processor = {.threads = counts[index]};
        assert_true(processor_start(&processor));
        struct processor alone = processor_alone(&processor);
        int visits[MOST_THREADS] = {0};
        for (int run = 1; run <= 300; run++) {
            processor_run(run % 7 ? &processor : &alone, count_visit, visits);
            for (int thread = 0; thread < MOST_THREADS; thread++)
                assert_int_equal(visits[thread], thread < counts[index] ? run * counts[index] : 0);
            if (run % 100 == 0) // the workers fall asleep
                nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
        }
        processor_stop(&processor);
        processor_stop(&processor);
    }
}

static bool flushes_denormals(void) {
    volatile float small = 1e-30F;
    volatile float product = small * 1e-10F;
    return product == 0;
}

struct surroundings {
    bool flushes, blocks_interrupts;
};

// Neither share ends before both have begun, so they run on two threads.
static void look_around(void *context, int thread, int threads) {
    static atomic_int begun;
    for (begun++; begun < threads;)
        sched_yield();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    ((struct surroundings *)context)[thread] =
        (struct surroundings){flushes_denormals(), sigismember(&blocked, SIGINT) == 1};
}

static void jobs_flush_denormals_and_leave_the_caller_alone(void **state) {
    (void)state;
    struct processor processor = {.threads = 2};
    assert_true(processor_start(&processor));
    struct surroundings seen[2];
    processor_run(&processor, look_around, seen);
    processor_stop(&processor);
    assert_true(seen[0].flushes && seen[1].flushes);
    assert_false(flushes_denormals());
    assert_true(seen[0].blocks_interrupts != seen[1].blocks_interrupts);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_share_runs_once_and_ends_before_the_job),
        cmocka_unit_test(jobs_flush_denormals_and_leave_the_caller_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
