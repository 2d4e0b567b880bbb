// tensortally-mpi against one process, on this machine alone.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

#define LAUNCH                                                                                   \
    "cd $SCRATCH && UCX_TLS=self,sm UCX_NET_DEVICES=lo FI_PROVIDER=shm OMPI_MCA_btl=self,vader " \
    "timeout -s KILL 100 mpirun.mpich -hosts 127.0.0.1 -launcher fork -iface lo"

static struct outcome launch(int status, const char *arguments) {
    if (SANITIZED) // MPI's own allocations and hooks are not ours to judge
        skip();
    struct outcome outcome = shell(LAUNCH " %s", arguments);
    if (outcome.status != status)
        fail_msg("%s: exit %d: %s%s", arguments, outcome.status, outcome.output, outcome.errors);
    return outcome;
}

static struct outcome on_ranks(int status, int ranks, const char *arguments) {
    return launch(status, formatted("-n %d $TENSORTALLY-mpi %s", ranks, arguments));
}

static int set_up(void **state) {
    (void)state;
    scratch_pictures("p/a", 8, 8, 100);
    scratch_pictures("p/b", 8, 8, 140);
    for (int bag = 0; bag < 7; bag++)
        scratch_pictures(formatted("bags/%d/%d", bag % 2, bag), 2 + bag % 3, 8, 90 + 10 * bag);
    scratch_pictures("m/images", 5, 8, 120);
    for (int index = 0; index < 5; index++)
        scratch_picture(
            formatted("m/masks/%d.pgm", index), 8, 8, 1,
            (const uint8_t[64]){1, 1, (uint8_t)(index % 3), 2, [40] = (uint8_t)(index / 2)});
    const char *start = "optimizer momentum lr=0.05\ninput 8x8x1\nrandom_flip\nconv 4 "
                        "pad=same\nbatchnorm\ntanh\ndropout rate=0.3\n";
    scratch_text("rows.net",
                 formatted("batch 11\n%sdense classes\nloss softmax weights=1,3\n", start));
    scratch_text("bags.net",
                 formatted("%sdense 5\nbag attention\ndropout rate=0.2\ndense classes\n", start));
    scratch_text(
        "masks.net",
        formatted("batch 4\n%sconv classes size=1\nloss pixel_softmax ignore=2 dice=1\n", start));
    return 0;
}

// Each has a last batch with fewer examples than there are ranks.
static void the_steps_are_one_process_s(void **state) {
    (void)state;
    const char *const runs[] = {"rows.net --data p --validation 0.25",
                                "bags.net --data bags --bags 6 --eval bags",
                                "masks.net --data m --eval m --mask-values 0,1"};
    for (size_t index = 0; index < COUNT_OF(runs); index++) {
        const char *train = formatted("train %s --epochs 2 --json --save", runs[index]);
        const char *alone = tensortally(0, "%s alone", train).output;
        for (int ranks = 2; ranks <= 3; ranks++) {
            const char *shared = on_ranks(0, ranks, formatted("%s shared", train)).output;
            assert_int_equal(line_count(shared), line_count(alone));
            assert_true(checkpoint_distance("alone", "shared") < 1e-5);
            for (int step = 0; step < line_count(alone) - 1; step++)
                assert_true(fabs(number_at(json_line(alone, step), "loss") -
                                 number_at(json_line(shared, step), "loss")) < 1e-5);
            const char *const keys[] = {"eval_loss", "accuracy", index == 2 ? "dice" : "auc"};
            for (size_t key = 0; key < COUNT_OF(keys); key++)
                assert_true(fabs(number_at(json_line(alone, -1), keys[key]) -
                                 number_at(json_line(shared, -1), keys[key])) < 1e-5);
            assert_true(integer_at(json_line(shared, -1), "step_exchanges") > 4);
        }
    }
}

static void a_checkpoint_resumes_on_any_number(void **state) {
    (void)state;
    tensortally(0, "train rows.net --data p --steps 6 --save whole");
    on_ranks(0, 3, "train rows.net --data p --steps 2 --save parts --trace run.jsonl");
    on_ranks(0, 2, "train rows.net --data p --steps 4 --resume parts --devices 2");
    tensortally(0, "train rows.net --data p --steps 6 --resume parts");
    assert_true(checkpoint_distance("whole", "parts") < 1e-5);
    for (int rank = 0; rank < 3; rank++)
        tensortally(0, "trace check run.%d.jsonl", rank);
}

static void the_smallest_budget_holds_for_each(void **state) {
    (void)state;
    scratch_text("wide.net",
                 "batch 6\ninput 32x32x3\nconv 16\nbatchnorm\nrelu\ndense 100\nrelu\ndense 4\n");
    const char *train = "train wide.net --data synthetic --steps 2 --json --budget";
    int64_t budget = MIB + integer_at(json_line(on_ranks(3, 3, formatted("%s 1", train)).output, 0),
                                      "smallest_budget_bytes");
    launch(0, formatted("-n 3 /usr/bin/time -a -o peaks -f %%M $TENSORTALLY-mpi %s %lld", train,
                        (long long)budget));
    char *peaks = (char *)file_contents(scratch_path("peaks"), NULL);
    for (int rank = 0; rank < 3; rank++)
        assert_in_range(strtol(peaks, &peaks, 10) * KIB, MIB, budget);
}

static void assert_one_message(struct outcome outcome, const char *cause) {
    const char *first = strstr(outcome.errors, "tensortally-mpi: ");
    assert_non_null(first);
    assert_null(strstr(first + 1, "tensortally-mpi: "));
    assert_contains(outcome.errors, cause);
}

static struct outcome unlike(int status, const char *second) {
    return launch(
        status,
        formatted("-n 1 $TENSORTALLY-mpi train rows.net --data p : -n 1 $TENSORTALLY-mpi train %s",
                  second));
}

static void a_difference_or_a_fault_ends_all_with_one_message(void **state) {
    (void)state;
    assert_int_equal(shell("cd $SCRATCH && cp -r p q && cp p/a/1.pgm q/a/0.pgm && cp -r p r && "
                           "echo >r/b/3.pgm && sed s/tanh/relu/ rows.net >other.net")
                         .status,
                     0);
    assert_one_message(unlike(2, "rows.net --data q"), "ranks 0 and 1 differ in the data");
    assert_one_message(unlike(2, "other.net --data p"), "differ in the model");
    assert_one_message(unlike(2, "rows.net --data p --lr 1"), "differ in --lr");
    assert_one_message(unlike(2, "rows.net --data r"), "r/b/3.pgm");
    assert_one_message(on_ranks(2, 3, "train rows.net --data nowhere"), "nowhere");
}

// The second rank is signalled once the first has saved.
static struct outcome signalled(int status, const char *name) {
    const char *train = formatted(
        "$TENSORTALLY-mpi train rows.net --data p --steps 1000000 --save-every 5 --save %s", name);
    scratch_text(
        "signal.sh",
        formatted(
            "(while [ ! -s %s ] && kill -0 $$; do sleep 0.05; done; kill -%s $$) &\nexec %s\n",
            name, name, train));
    return launch(status, formatted("-n 1 %s : -n 1 sh signal.sh", train));
}

static void a_signal_or_a_death_leaves_the_checkpoint_whole(void **state) {
    (void)state;
    assert_contains(signalled(0, "TERM").errors, "Interrupted after step");
    signalled(9, "KILL");
    tensortally(0, "eval rows.net --data p --weights TERM");
    tensortally(0, "eval rows.net --data p --weights KILL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_steps_are_one_process_s),
        cmocka_unit_test(a_checkpoint_resumes_on_any_number),
        cmocka_unit_test(the_smallest_budget_holds_for_each),
        cmocka_unit_test(a_difference_or_a_fault_ends_all_with_one_message),
        cmocka_unit_test(a_signal_or_a_death_leaves_the_checkpoint_whole),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
