// Runs that are killed, interrupted, resumed, or meet a full disk.
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/command.h"

#define TRAIN "train noisy.net --data pictures"

static int write_inputs(void **state) {
    (void)state;
    scratch_text("noisy.net", "batch 4\ninput 12x12x1\nrandom_flip\nconv 4\nbatchnorm\nrelu\n"
                              "dropout\ndense 2\n");
    scratch_pictures("pictures/dark", 7, 12, 60);
    scratch_pictures("pictures/light", 7, 12, 190);
    return 0;
}

static void assert_same_files(const char *first, const char *second) {
    size_t size, other_size;
    const char *bytes = file_contents(scratch_path(first), &size);
    const char *other = file_contents(scratch_path(second), &other_size);
    assert_int_equal(size, other_size);
    assert_memory_equal(bytes, other, size);
}

// Sends the signal once step 5 has been printed. The pipe keeps the run from getting far ahead.
static struct outcome signalled(const char *signal, const char *options) {
    return shell("cd $SCRATCH; { sh -c 'echo $$ >pid; exec $TENSORTALLY " TRAIN
                 " --steps 100000 --json %s'; echo $? >status; } |"
                 "{ for line in 1 2 3 4 5; do read -r line; done; kill -%s $(cat pid); cat; };"
                 "exit $(cat status)",
                 options, signal);
}

static void after_sigkill_a_resumed_run_ends_on_the_same_bits(void **state) {
    (void)state;
    const char *options = "--seed 7 --threads 3 --lr 0.01 --validation 0.2";
    struct outcome killed =
        signalled("KILL", formatted("%s --save broken --save-every 2", options));
    assert_int_equal(killed.status, 137);
    int steps = line_count(killed.output) + 15;
    struct outcome resumed = tensortally(0, TRAIN " --resume broken --steps %d", steps);
    assert_null(strstr(resumed.errors, "differ"));
    tensortally(0, TRAIN " %s --save whole --steps %d", options, steps);
    assert_same_files("broken", "whole");
}

static void resuming_reuses_the_budget_that_split_the_batch(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *job = "$MODELS/fashion.net --data synthetic";
    int64_t budget =
        integer_at(json_line(tensortally(3, "plan %s --batch 6 --budget 1 --json", job).output, 0),
                   "smallest_budget_bytes");
    const char *train = formatted("train %s --batch 6 --budget %" PRId64, job, budget);
    tensortally(0, "%s --steps 2 --save whole", train);
    tensortally(0, "%s --steps 1 --save broken", train);
    assert_contains(
        tensortally(0, "train %s --resume broken --steps 2 --budget 1GiB --save other", job).errors,
        "split was ");
    tensortally(0, "train %s --resume broken --steps 2", job);
    assert_same_files("broken", "whole");
}

static void signals_finish_the_step_and_save(void **state) {
    (void)state;
    for (const char *const *signal = (const char *const[]){"INT", "TERM", "HUP", NULL}; *signal;
         signal++) {
        struct outcome outcome = signalled(*signal, "--save stopped");
        assert_int_equal(outcome.status, 0);
        const json_t *last = json_line(outcome.output, -1);
        assert_true(json_is_true(json_object_get(last, "interrupted")));
        tensortally(0, TRAIN " --save whole --steps %d", (int)integer_at(last, "steps"));
        assert_same_files("stopped", "whole");
    }
}

static void resuming_warns_of_other_rates_and_device_threads(void **state) {
    (void)state;
    const char *layers = "batch 4\ninput 12x12x1\ndense 2\n";
    const char *train = "train rates.net --data pictures --threads 1 --steps";
    scratch_text("rates.net", formatted("%soptimizer adam lr=0.01\n", layers));
    tensortally(0, "%s 1 --save rates", train);
    assert_null(strstr(tensortally(0, "%s 2 --resume rates", train).errors, "differ"));
    scratch_text("rates.net", formatted("%soptimizer adam lr=0.5\n", layers));
    assert_contains(tensortally(0, "%s 3 --resume rates", train).errors, "lr=0.01");
    scratch_text("rates.net",
                 formatted("%soptimizer adam lr=0.5\nschedule cosine steps=9\n", layers));
    assert_contains(tensortally(0, "%s 4 --resume rates", train).errors, "cosine steps=9");
    assert_contains(tensortally(0, "%s 5 --resume rates --device cpu:0.threads=2", train).errors,
                    "is now cpu:0=2: the weights will differ");
}

static void resuming_with_nothing_to_do_writes_nothing(void **state) {
    (void)state;
    tensortally(0, TRAIN " --steps 9 --save over && cp over copy");
    assert_contains(tensortally(0, TRAIN " --resume over --freeze conv1").errors, "Nothing to do");
    assert_same_files("over", "copy");
}

static void resuming_refuses_another_run_and_warns_of_other_results(void **state) {
    (void)state;
    tensortally(0, TRAIN " --steps 2 --threads 1 --save first");
    scratch_text("other.net", "batch 4\ninput 12x12x1\nconv 5\ndense 2\n");
    tensortally(2, "train other.net --data pictures --resume first --steps 4");
    scratch_pictures("more/dark", 8, 12, 60);
    scratch_pictures("more/light", 7, 12, 190);
    const char *errors = tensortally(2, "train noisy.net --data more --resume first").errors;
    assert_contains(errors, "was 14 images");
    assert_contains(errors, "now 15 images");
    scratch_pictures("altered/dark", 7, 12, 61);
    scratch_pictures("altered/light", 7, 12, 190);
    assert_contains(tensortally(2, "train noisy.net --data altered --resume first").errors,
                    "other data");
    assert_contains(tensortally(2, TRAIN " --resume first --seed 1").errors, "seed was 0");

    struct outcome outcome = tensortally(0, TRAIN " --resume first --steps 3 --threads 2 --json");
    assert_contains(outcome.errors, "threads was 1, and is now 2: the weights will differ");
    assert_int_equal(integer_at(json_line(outcome.output, 0), "step"), 3);
    assert_int_equal(line_count(tensortally(0, TRAIN " --resume first --steps 3 --json").output),
                     1);
}

static void the_path_is_tried_before_the_first_step(void **state) {
    (void)state;
    struct outcome outcome =
        shell("cd $SCRATCH; $TENSORTALLY " TRAIN " --json --save no/such/file");
    assert_in_range(outcome.status, 1, 2);
    assert_contains(outcome.errors, "no/such/file");
    assert_string_equal(outcome.output, "");
    outcome = shell("cd $SCRATCH; ulimit -f 2; $TENSORTALLY " TRAIN " --json --save large");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "Saving takes");
    assert_string_equal(outcome.output, "");
    assert_contains(tensortally(0, TRAIN " --steps 1").errors, "saving to noisy.run-");
}

static void failures_leave_the_earlier_checkpoint_whole(void **state) {
    (void)state;
    tensortally(0, TRAIN " --steps 2 --optimizer sgd --save good && cp good copy");
    struct outcome full = shell("cd $SCRATCH; ulimit -f 2; $TENSORTALLY " TRAIN " --resume good");
    assert_int_equal(full.status, 1);
    assert_contains(full.errors, "good");
    assert_same_files("good", "copy");

    assert_contains(tensortally(1, TRAIN " --resume good --steps 50 --lr 1e38").errors,
                    "not finite");
    assert_same_files("good", "copy");
    assert_contains(tensortally(1, TRAIN " --trace /dev/full").errors, "No space left");
}

// The run failed with `cause`, and "rescued" holds what an unbroken run has at the step it names.
static void assert_rescued(struct outcome outcome, const char *cause) {
    if (cause) {
        assert_in_range(outcome.status, 1, 2);
        assert_contains(outcome.errors, cause);
    } else { // a closed pipe ends it quietly
        assert_int_equal(outcome.status, 128 + SIGPIPE);
        assert_null(strstr(outcome.errors, "tensortally:"));
    }
    assert_contains(outcome.errors, "Saved step ");
    long step = strtol(strstr(outcome.errors, "Saved step ") + strlen("Saved step "), NULL, 10);
    assert_true(step > 0);
    tensortally(0, TRAIN " --save whole --steps %ld", step);
    assert_same_files("rescued", "whole");
    assert_int_equal(remove(scratch_path("rescued")), 0);
}

static void a_run_that_fails_saves_its_last_whole_step(void **state) {
    (void)state;
    const char *train = "$TENSORTALLY " TRAIN " --save rescued --steps 1000000";
    assert_rescued(
        shell("cd $SCRATCH; { %s --json; echo $? >status; } | head -1; exit $(cat status)", train),
        NULL);
    assert_rescued(shell("cd $SCRATCH; ulimit -f 400; %s --trace long", train), "long");
    assert_rescued(shell("cd $SCRATCH; { %s --json --cache 1; echo $? >status; } |"
                         "{ read -r line; mv pictures/dark/3.pgm away; cat; };"
                         "mv away pictures/dark/3.pgm; exit $(cat status)",
                         train),
                   "3.pgm");
}

static void a_run_that_fails_leaves_another_runs_checkpoint(void **state) {
    (void)state;
    tensortally(0, TRAIN " --steps 9 --seed 3 --save prized && cp prized copy");
    assert_contains(tensortally(1, TRAIN " --save ./prized --trace /dev/full").errors,
                    "Saved step 1 to ./rescued-prized");
    assert_same_files("prized", "copy");
    tensortally(0, TRAIN " --steps 1 --save whole");
    assert_same_files("rescued-prized", "whole");

    tensortally(1, TRAIN " --steps 20 --resume prized --trace /dev/full");
    tensortally(0, TRAIN " --steps 10 --seed 3 --save whole");
    assert_same_files("prized", "whole");
}

// The lost picture is last in its step, so three subdivisions have moved the statistics by then.
static void half_a_step_never_replaces_a_whole_one(void **state) {
    (void)state;
    scratch_text("parts.net",
                 "batch 4 subdivisions=4\ninput 12x12x1\nconv 4\nbatchnorm\ndense 2\n");
    const char *train = "train parts.net --data pictures --no-shuffle --cache 1 --save parts";
    struct outcome outcome =
        shell("cd $SCRATCH; { $TENSORTALLY %s --steps 1000000 --json; echo $? >status; } |"
              "{ read -r line; mv pictures/dark/3.pgm away; cat; };"
              "mv away pictures/dark/3.pgm; exit $(cat status)",
              train);
    assert_int_equal(outcome.status, 2);
    assert_contains(outcome.errors, "rescued-parts, with running statistics from part of the next");
    assert_int_equal(shell("cd $SCRATCH; test -s rescued-parts && test ! -e parts").status, 0);
}

static void resuming_does_not_change_a_files_format(void **state) {
    (void)state;
    scratch_text("plain.net", "batch 4\ninput 12x12x1\nconv 4\ndense 2\n");
    const char *train = "train plain.net --data pictures --steps";
    tensortally(0, "%s 1 --save a.weights && cp a.weights a.backup", train);
    assert_contains(tensortally(2, "%s 2 --resume a.backup", train).errors, "--save");
    assert_same_files("a.weights", "a.backup");
    tensortally(0, "%s 2 --resume a.backup --save b.weights", train);
    tensortally(0, "%s 2 --resume a.weights", train);
    assert_same_files("a.weights", "b.weights");
}

static void resuming_leaves_out_the_slots_of_layers_now_frozen(void **state) {
    (void)state;
    tensortally(0, TRAIN " --steps 1 --optimizer adam --save thawed");
    struct outcome outcome = tensortally(0, TRAIN " --steps 2 --resume thawed --freeze dense1");
    assert_contains(outcome.errors, "the weights will differ");
    assert_int_equal(shell("grep -q conv1.weight.adam_m $SCRATCH/thawed").status, 0);
    assert_int_equal(shell("grep -q dense1.weight.adam_m $SCRATCH/thawed").status, 1);
}

static void what_would_fail_late_or_lose_a_file_is_refused_first(void **state) {
    (void)state;
    struct outcome outcome = tensortally(2, TRAIN " --json --trace /dev/null --report page.html");
    assert_contains(outcome.errors, "regular file");
    assert_string_equal(outcome.output, "");

    scratch_text("squares.net", "batch 4\ninput 12x12x1\ndense 2\nbag mean\noutput dense1\n");
    outcome = tensortally(2, "train squares.net --data synthetic --eval synthetic --json");
    assert_contains(outcome.errors, "cannot be evaluated");
    assert_string_equal(outcome.output, "");

    const char *model = "batch 2\ninput 4x4x1\ndense 2 name=scores\n";
    for (int loss = 0; loss < 15; loss++)
        model = formatted("%sloss from=scores\n", model);
    scratch_text("losses.net", model);
    tensortally(0, "train losses.net --data synthetic --steps 1");
    scratch_text("losses.net", formatted("%sloss from=scores\n", model));
    assert_contains(tensortally(2, "train losses.net --data synthetic").errors, "16 losses");

    tensortally(0, TRAIN " --steps 0 --save new && cp pictures/dark/1.pgm one.pgm");
    const char *predict = "predict noisy.net --weights new pictures/dark/2.pgm";
    assert_contains(tensortally(2, "%s one.pgm --trace ./one.pgm", predict).errors, "written over");
    assert_contains(tensortally(2, "%s --names one.pgm --trace one.pgm", predict).errors,
                    "written over");
    for (const char *const *option = (const char *const[]){"trace", "report", "save", NULL};
         *option; option++)
        assert_contains(tensortally(2, TRAIN " --%s pictures/dark/1.pgm", *option).errors,
                        "written over");
    assert_same_files("one.pgm", "pictures/dark/1.pgm");
    assert_contains(tensortally(2, TRAIN " --save unborn --report pictures/../unborn").errors,
                    "given twice");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_sigkill_a_resumed_run_ends_on_the_same_bits),
        cmocka_unit_test(resuming_reuses_the_budget_that_split_the_batch),
        cmocka_unit_test(signals_finish_the_step_and_save),
        cmocka_unit_test(resuming_warns_of_other_rates_and_device_threads),
        cmocka_unit_test(resuming_with_nothing_to_do_writes_nothing),
        cmocka_unit_test(resuming_refuses_another_run_and_warns_of_other_results),
        cmocka_unit_test(the_path_is_tried_before_the_first_step),
        cmocka_unit_test(failures_leave_the_earlier_checkpoint_whole),
        cmocka_unit_test(a_run_that_fails_saves_its_last_whole_step),
        cmocka_unit_test(a_run_that_fails_leaves_another_runs_checkpoint),
        cmocka_unit_test(half_a_step_never_replaces_a_whole_one),
        cmocka_unit_test(resuming_does_not_change_a_files_format),
        cmocka_unit_test(resuming_leaves_out_the_slots_of_layers_now_frozen),
        cmocka_unit_test(what_would_fail_late_or_lose_a_file_is_refused_first),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
