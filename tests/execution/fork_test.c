// A child of fork inherits a session without its threads, and shares its trace's descriptor.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/execution/trainer.h"

enum use { RUNS, SAVES, SETS_AN_OPTION, ONLY_CLOSES, USE_COUNT };

static int use_in_child(struct trainer *trainer, enum use use, float expected) {
    alarm(60); // a hang ends as a failure
    float loss = expected;
    tly_status status = TLY_OK;
    if (use == SAVES)
        status = tly_session_save(trainer->session, scratch_path("child.safetensors"));
    if (use == SETS_AN_OPTION)
        status = tly_session_set(trainer->session, "policy", "lean");
    if (use != ONLY_CLOSES && status == TLY_OK) // more rows, so that the pool grows
        status = trainer_run(trainer, TLY_TRAIN, MOST_ROWS, trainer->loss, &loss);
    return status != TLY_OK || tly_session_close(trainer->session) != TLY_OK || loss != expected;
}

static void a_child_takes_the_step_that_its_parent_would(void **state) {
    (void)state;
    static const char *const settings[] = {"threads=3 convolution=im2col", "threads=4 devices=2"};
    for (int index = 0; index < 2; index++) {
        struct trainer trainer;
        trainer_open(&trainer, RESIDUAL_MODEL, settings[index]);
        trainer_step(&trainer, 4);
        float expected = trainer_step(&trainer, MOST_ROWS);
        trainer_close(&trainer);

        const char *trace = scratch_path("trace.jsonl");
        trainer_open(&trainer, RESIDUAL_MODEL, formatted("%s trace=%s", settings[index], trace));
        trainer_step(&trainer, 4);
        const char *before = file_contents(trace, NULL);
        for (enum use use = 0; use < USE_COUNT; use++) {
            pid_t child = fork();
            if (child == 0)
                _exit(use_in_child(&trainer, use, expected));
            int status = -1;
            assert_int_equal(waitpid(child, &status, 0), child);
            assert_int_equal(status, 0);
        }
        assert_string_equal(file_contents(trace, NULL), before);
        assert_true(trainer_step(&trainer, MOST_ROWS) == expected);
        assert_true(strlen(file_contents(trace, NULL)) > strlen(before));
        trainer_close(&trainer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_takes_the_step_that_its_parent_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
