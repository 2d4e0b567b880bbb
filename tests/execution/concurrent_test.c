// Sessions in several threads, on one graph. CI also runs this under ThreadSanitizer.
#include "tests/execution/trainer.h"

#include <pthread.h>
#include <stdlib.h>

enum { SESSIONS = 3, STEPS = 4 };

struct worker {
    struct trainer trainer; // shares the graph, with a session of its own
    tly_status status;
    float losses[STEPS];
};

static void *train(void *context) {
    struct worker *worker = context;
    struct trainer *trainer = &worker->trainer;
    worker->status = tly_session_open(trainer->graph, &trainer->session);
    if (worker->status == TLY_OK)
        worker->status = tly_session_set(trainer->session, "devices", "2");
    for (int step = 0; step < STEPS && worker->status == TLY_OK; step++)
        worker->status = trainer_run(trainer, TLY_TRAIN, 6, trainer->loss, &worker->losses[step]);
    tly_session_close(trainer->session);
    return NULL;
}

static void train_side_by_side(void) {
    static struct worker alone, workers[SESSIONS];
    struct trainer trainer;
    trainer_open(&trainer, RESIDUAL_MODEL, "");
    alone.trainer = trainer;
    train(&alone);
    assert_ok(alone.status);

    pthread_t threads[SESSIONS];
    for (int index = 0; index < SESSIONS; index++) {
        workers[index].trainer = trainer;
        assert_int_equal(pthread_create(&threads[index], NULL, train, &workers[index]), 0);
    }
    for (int index = 0; index < SESSIONS; index++) {
        assert_int_equal(pthread_join(threads[index], NULL), 0);
        assert_ok(workers[index].status);
        assert_memory_equal(workers[index].losses, alone.losses, sizeof alone.losses);
    }
    trainer_close(&trainer);
}

static void sessions_do_not_disturb_each_other(void **state) {
    (void)state;
    train_side_by_side();
}

static void sessions_can_share_the_environments_trace(void **state) {
    (void)state;
    setenv("TENSORTALLY_TRACE", scratch_path("trace"), 1);
    train_side_by_side();
    unsetenv("TENSORTALLY_TRACE");
    assert_int_equal(
        strtol(shell("grep -o '\"session\":[0-9]*' $SCRATCH/trace | sort -u | wc -l").output, NULL,
               10),
        SESSIONS + 1);
    assert_string_equal(
        shell(
            "grep '\"event\":\"alloc\"' $SCRATCH/trace | grep -o '\"id\":[0-9]*' | sort | uniq -d")
            .output,
        "");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(sessions_do_not_disturb_each_other),
                                       cmocka_unit_test(sessions_can_share_the_environments_trace)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
