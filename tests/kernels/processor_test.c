#include "tests/support/test.h"

#include <signal.h>
#include <time.h>

#include "kernels/processor.h"

struct relay {
    const struct processor *processor;
    int values[MOST_THREADS], errors[MOST_THREADS];
};

static void read_the_neighbour(void *context, int thread, int threads) {
    struct relay *relay = context;
    for (int round = 1; round <= 20; round++) {
        relay->values[thread] = round;
        processor_barrier(relay->processor);
        relay->errors[thread] += relay->values[(thread + 1) % threads] != round;
        processor_barrier(relay->processor);
    }
}

static void barriers_order_any_number_of_threads(void **state) {
    (void)state;
    const int counts[] = {1, 2, 3, MOST_THREADS};
    for (int index = 0; index < 4; index++) {
        struct processor processor = {.threads = counts[index]};
        assert_true(processor_start(&processor));
        for (int run = 0; run < 2; run++) {
            struct relay relay = {.processor = &processor};
            processor_run(&processor, read_the_neighbour, &relay);
            for (int thread = 0; thread < processor.threads; thread++) {
                assert_int_equal(relay.values[thread], 20);
                assert_int_equal(relay.errors[thread], 0);
            }
            nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL); // the workers fall asleep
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

static void look_around(void *context, int thread, int threads) {
    (void)threads;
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
    assert_false(seen[0].blocks_interrupts);
    assert_true(seen[1].blocks_interrupts);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(barriers_order_any_number_of_threads),
        cmocka_unit_test(jobs_flush_denormals_and_leave_the_caller_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
