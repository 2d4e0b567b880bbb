// The kernel's count of resident memory, against the prediction and the budget.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

// The command's peak as its parent is told it, which includes whatever follows its last line.
// It is never less than the parent's own size, so tests of small budgets run first.
static int64_t peak_resident(int expected, const char *arguments) {
    const char *line =
        formatted("MODELS=$PWD/demos/models; cd %s && exec $TENSORTALLY %s >out 2>&1",
                  scratch_path(""), arguments);
    pid_t child = fork();
    if (child == 0)
        _exit(execl("/bin/sh", "sh", "-c", line, NULL));
    int status = 0;
    struct rusage usage = {0};
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != expected)
        fail_msg("%s: %s", arguments, file_contents(scratch_path("out"), NULL));
    return usage.ru_maxrss * KIB;
}

static int64_t planned(int status, const char *options, const char *key) {
    return integer_at(json_line(tensortally(status, "plan %s --json", options).output, 0), key);
}

// The overhead allows for code and buffers that not every run touches. It does not grow with the
// tensors, so the large runs below hold their count to one part in a hundred.
enum { SPARE_BYTES = 3 * MIB };

static void check_prediction(const char *options, const char *train_options) {
    int64_t predicted = planned(0, options, "process_peak_bytes");
    int64_t measured = peak_resident(0, formatted("train %s %s", options, train_options));
    if (measured > predicted || predicted - measured > SPARE_BYTES)
        fail_msg("%s: predicted %" PRId64 ", measured %" PRId64, options, predicted, measured);
}

static int write_inputs(void **state) {
    (void)state;
    scratch_text("tiny.net", "batch 4\ninput 8x8x1\nconv 2\nrelu\ndense 2\n");
    scratch_text("deep.net", "batch 16\ninput 48x48x3\nconv 16 pad=same\nbatchnorm\nrelu\n"
                             "conv 16 pad=same\nbatchnorm\nrelu\nconv 16 size=7 stride=2\nrelu\n"
                             "dropout\ndense 64\nrelu\ndense 2\n");
    scratch_pictures("pictures/dark", 20, 200, 60);
    scratch_pictures("pictures/light", 20, 150, 190);
    return 0;
}

static void the_prediction_is_close_and_never_below(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    check_prediction("tiny.net --data synthetic --threads 1", "");
    check_prediction("deep.net --data synthetic --steps 2 --policy keep-all", "--save w --trace t");
    check_prediction("deep.net --data synthetic --steps 2 --policy last-use", "--init w --profile");
    check_prediction("deep.net --data synthetic --steps 2 --devices 2 --threads 2", "");
    check_prediction("deep.net --data pictures --epochs 2 --validation 0.25", "--save w");
    check_prediction("$MODELS/resnet18.net --data synthetic --steps 1 --batch 8 --policy last-use",
                     "");
    check_prediction("$MODELS/patches.net --data synthetic --steps 1 --batch 32 --budget 480MiB",
                     "");
}

static void every_tower_has_the_threads_of_the_first(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *job = "tiny.net --data synthetic --devices 4";
    assert_int_equal(
        planned(0, formatted("%s --threads 1 --device cpu:0.threads=16", job), "overhead_bytes"),
        planned(0, formatted("%s --threads 64", job), "overhead_bytes"));
}

static void the_smallest_budget_holds_for_the_whole_run(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *job = "deep.net --data pictures --eval pictures --epochs 2";
    int64_t smallest = planned(3, formatted("%s --budget 1", job), "smallest_budget_bytes");
    assert_true(smallest < planned(0, job, "process_peak_bytes"));
    check_prediction(formatted("%s --budget %" PRId64, job, smallest),
                     "--save w --save-every 2 --trace t --report page.html");
    assert_true(peak_resident(0, formatted("predict deep.net --weights w pictures --json "
                                           "--budget %" PRId64,
                                           smallest)) <= smallest);
}

static void memory_is_flat_over_ten_thousand_steps(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *train = "train tiny.net --data synthetic --threads 1 --json --trace /dev/null";
    assert_true(peak_resident(0, formatted("%s --steps 10000", train)) <
                peak_resident(0, formatted("%s --steps 10", train)) + MIB);
}

static void link_pictures(const char *folder, int count) {
    for (int index = 0; index < count; index++) {
        const char *class_folder = formatted("%s/%d", folder, index % 2);
        if (index < 2)
            scratch_pictures(class_folder, 1, 8, 100);
        else
            assert_int_equal(link(scratch_path(formatted("%s/0.pgm", class_folder)),
                                  scratch_path(formatted("%s/%d.pgm", class_folder, index))),
                             0);
    }
}

// The names of 50,000 files are all that grows.
static void memory_is_flat_over_the_size_of_a_folder(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    scratch_text("wide.net", "batch 4\ninput 64x64x3\navgpool global\ndense 2\n");
    link_pictures("few", 500);
    link_pictures("many", 50000);
    // A child is counted from its parent's size, which the names above have raised.
    int64_t peaks[2];
    for (int many = 0; many < 2; many++)
        peaks[many] =
            integer_at(json_line(tensortally(0, "train wide.net --data %s --steps 20 --json",
                                             many ? "many" : "few")
                                     .output,
                                 -1),
                       "process_peak_bytes");
    assert_true(peaks[1] < peaks[0] + 3 * MIB);
}

static void absurd_models_are_refused_in_little_memory(void **state) {
    (void)state;
    static const char *const models[] = {
        "batch 4000000000\ninput 224x224x3\nconv 8\nbatchnorm\ndense 10\n",
        "input 2000000000x2000000000x3\nconv 8\navgpool global\ndense 10\n",
        "input 1000x1000x3\ndense 1000000\ndense 10\n",
    };
    for (size_t index = 0; index < COUNT_OF(models); index++) {
        scratch_text("absurd.net", models[index]);
        int64_t peak = peak_resident(3, "train absurd.net --data synthetic");
        assert_true(SANITIZED || peak < 64 * MIB);
    }
}

static void under_a_limit_on_addresses_it_runs_or_refuses(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    int seen[4] = {0};
    for (int mebibytes = 100; mebibytes <= 600; mebibytes += 50) {
        struct outcome outcome =
            shell("ulimit -v %d; timeout -s KILL 60 $TENSORTALLY train $SCRATCH/deep.net --steps 1 "
                  "--data synthetic --threads 2 --convolution im2col",
                  mebibytes * 1024);
        if (outcome.status != 0 && outcome.status != 3)
            fail_msg("%d MiB: exit %d: %s", mebibytes, outcome.status, outcome.errors);
        seen[outcome.status & 3]++;
    }
    assert_true(seen[0] > 0 && seen[3] > 0);
}

static void check_smallest_budget(const char *command) {
    int64_t smallest =
        integer_at(json_line(tensortally(3, "%s --budget 1 --json", command).output, 0),
                   "smallest_budget_bytes");
    assert_true(peak_resident(0, formatted("%s --budget %" PRId64, command, smallest)) <= smallest);
}

static void the_smallest_budget_counts_unused_weights_and_the_page(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    scratch_text("heads.net",
                 "batch 4\ninput 32x32x1\ndense 2000 name=spare\ndense 2 from=input\n");
    check_smallest_budget("train heads.net --data synthetic --steps 1 --save heads");
    check_smallest_budget("eval heads.net --data synthetic --weights heads");
    check_smallest_budget("train tiny.net --data synthetic --steps 3 --report page.html");
    check_smallest_budget("train tiny.net --data synthetic --steps 1 --convolution im2col");
}

static void the_smallest_budget_counts_a_large_header(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    tensortally(0, "train tiny.net --data synthetic --steps 0 --save plain");
    size_t size;
    const char *plain = file_contents(scratch_path("plain"), &size);
    int64_t length;
    memcpy(&length, plain, sizeof length);
    enum { NOTE_BYTES = 4 * MIB };
    int64_t longer = length + NOTE_BYTES;
    size_t cut =
        (size_t)(strstr(plain + sizeof length, "\"model\":\"") - plain) + strlen("\"model\":\"");
    FILE *file = fopen(scratch_path("wordy"), "w");
    assert_non_null(file);
    fwrite(&longer, sizeof longer, 1, file);
    fwrite(plain + sizeof length, 1, cut - sizeof length, file);
    fprintf(file, "%*s", NOTE_BYTES, "");
    fwrite(plain + cut, 1, size - cut, file);
    assert_int_equal(fclose(file), 0);
    check_smallest_budget("eval tiny.net --data synthetic --weights wordy");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prediction_is_close_and_never_below),
        cmocka_unit_test(every_tower_has_the_threads_of_the_first),
        cmocka_unit_test(the_smallest_budget_holds_for_the_whole_run),
        cmocka_unit_test(the_smallest_budget_counts_unused_weights_and_the_page),
        cmocka_unit_test(the_smallest_budget_counts_a_large_header),
        cmocka_unit_test(memory_is_flat_over_ten_thousand_steps),
        cmocka_unit_test(absurd_models_are_refused_in_little_memory),
        cmocka_unit_test(under_a_limit_on_addresses_it_runs_or_refuses),
        cmocka_unit_test(memory_is_flat_over_the_size_of_a_folder),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
