// Jobs through the public header: they give what the command prints.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

struct heard {
    tly_job *job;
    char texts[TLY_WARNING + 1][1 << 16];
    int stop_after; // pieces of progress, or 0
    tly_status answer;
};

static tly_status hear(void *context, tly_news kind, const char *text, size_t size) {
    struct heard *heard = context;
    assert_true(strlen(heard->texts[kind]) + size < sizeof heard->texts[kind]);
    strncat(heard->texts[kind], text, size);
    if (kind == TLY_PROGRESS && line_count(heard->texts[kind]) == heard->stop_after)
        tly_job_stop(heard->job);
    return kind == TLY_PROGRESS ? heard->answer : TLY_OK;
}

static struct heard heard;

// `options` is such as "steps=2 save=@file", where @ is the scratch folder.
static tly_status run_job(const char *command, const char *options, const char *input) {
    memset(heard.texts, 0, sizeof heard.texts);
    assert_ok(tly_job_create(command, &heard.job));
    char *rest = (char *)formatted("%s", options);
    for (char *value; (value = strsep(&rest, " ")) && *value;) {
        const char *key = strsep(&value, "=");
        assert_ok(
            tly_job_set(heard.job, key, value && *value == '@' ? scratch_path(value + 1) : value));
    }
    tly_job_listen(heard.job, hear, &heard);
    tly_status status = tly_job_run(heard.job, &input, input != NULL);
    tly_job_free(heard.job);
    heard.stop_after = 0;
    heard.answer = TLY_OK;
    return status;
}

static int write_inputs(void **state) {
    (void)state;
    scratch_text("m.net", "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense classes\n");
    scratch_pictures("pictures/dark", 10, 8, 60);
    scratch_pictures("pictures/light", 10, 8, 190);
    return 0;
}

static void a_job_trains_and_asks_as_the_command_does(void **state) {
    (void)state;
    assert_ok(
        run_job("train", "model=@m.net data=@pictures steps=7 threads=1 save=@job trace=@t", NULL));
    assert_int_equal(integer_at(json_line(heard.texts[TLY_RESULT], -1), "steps"), 7);
    assert_contains(heard.texts[TLY_NOTE], "20 images in 2 classes");
    tensortally(0, "train m.net --data pictures --steps 7 --threads 1 --save command");
    assert_int_equal(shell("cmp $SCRATCH/job $SCRATCH/command").status, 0);

    assert_ok(run_job("eval", "model=@m.net data=@pictures weights=@job", NULL));
    assert_string_equal(
        heard.texts[TLY_RESULT],
        tensortally(0, "eval m.net --data $SCRATCH/pictures --weights job --json").output);
    assert_ok(run_job("trace top", "limit=3", scratch_path("t")));
    assert_string_equal(heard.texts[TLY_RESULT], tensortally(0, "trace top t -n 3 --json").output);
}

static void a_listener_stops_a_run_or_fails_it(void **state) {
    (void)state;
    heard.stop_after = 4; // the first tells where the run starts
    assert_ok(run_job("train", "model=@m.net data=@pictures steps=100 save=@stopped", NULL));
    assert_int_equal(integer_at(json_line(heard.texts[TLY_RESULT], -1), "steps"), 3);
    assert_contains(file_contents(scratch_path("stopped"), NULL) + 8, "\"step\":\"3\"");
    heard.answer = TLY_FAILED;
    assert_status(run_job("train", "model=@m.net data=@pictures no_save", NULL), TLY_FAILED);
    assert_contains(tly_error(), "listener");
}

static void a_budget_can_leave_out_the_host(void **state) {
    (void)state;
    volatile char *held = malloc(128 * MIB);
    assert_non_null(held);
    for (int64_t at = 0; at < 128 * MIB; at += 4 * KIB)
        held[at] = 1;
    const char *options = "model=@m.net data=@pictures steps=1 budget=64MiB";
    assert_status(run_job("train", options, NULL), TLY_NO_MEMORY);
    assert_ok(run_job("train", formatted("%s exclude_host no_save", options), NULL));
    free((char *)held);
}

static void mistakes_are_named(void **state) {
    (void)state;
    tly_job *job;
    assert_status(tly_job_create("trian", &job), TLY_INVALID);
    assert_contains(tly_error(), "did you mean 'train'");
    assert_ok(tly_job_create("eval", &job));
    assert_status(tly_job_set(job, "epochs", "1"), TLY_INVALID);
    assert_status(tly_job_set(job, "batch", "many"), TLY_INVALID);
    assert_status(tly_job_run(job, NULL, 0), TLY_INVALID);
    assert_contains(tly_error(), "model");
    tly_job_free(job);
    assert_status(run_job("trace diff", "", "one"), TLY_INVALID);
    assert_contains(tly_error(), "takes 2 inputs");
}

static void the_demo_trains_a_folder(void **state) {
    (void)state;
    struct outcome outcome =
        shell("cd $SCRATCH && ${TENSORTALLY%%/*}/train_folder m.net pictures 1GiB");
    assert_int_equal(outcome.status, 0);
    assert_int_equal(integer_at(json_line(outcome.output, -1), "steps"), 12);
    tensortally(0, "predict m.net --weights trained.safetensors pictures/dark");
    assert_true(line_count(file_contents("demos/train_folder.c", NULL)) < 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_trains_and_asks_as_the_command_does),
        cmocka_unit_test(a_listener_stops_a_run_or_fails_it),
        cmocka_unit_test(a_budget_can_leave_out_the_host),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(the_demo_trains_a_folder),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
