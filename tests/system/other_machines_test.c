// The command on machines unlike this one, which other_machine.c imitates.
#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

#define IM2COL "small.net --data synthetic --steps 2 --convolution im2col --json"

static struct outcome run_on(const char *machine, int status, const char *arguments) {
    if (SANITIZED) // its runtime must be the first library
        skip();
    scratch_text("small.net",
                 "batch 16\ninput 28x28x1\nconv 32 size=5\nconv 32\nmaxpool\ndense 4\n");
    struct outcome outcome =
        shell("cd $SCRATCH && timeout -s KILL 60 env %s "
              "LD_PRELOAD=$(dirname $TENSORTALLY)/other_machine.so $TENSORTALLY %s",
              machine, arguments);
    if (outcome.status != status)
        fail_msg("%s %s: exit %d: %s", machine, arguments, outcome.status, outcome.errors);
    return outcome;
}

static int64_t last_figure(struct outcome outcome, const char *key) {
    return integer_at(json_line(outcome.output, -1), key);
}

// `files` is pairs of a path and its text, ending with NULL.
static const char *machine_with(const char *const *files) {
    static int count;
    count++;
    for (; *files; files += 2)
        scratch_text(formatted("root%d/%s", count, files[0]), files[1]);
    return formatted("MOCK_ROOT=$SCRATCH/root%d", count);
}
#define MACHINE(...) machine_with((const char *const[]){__VA_ARGS__, NULL})
#define GROUPS "proc/self/cgroup"
#define IN(file) ("sys/fs/cgroup/" file)

static const char *mebibytes(int64_t count) {
    return formatted("%" PRId64 "\n", count * MIB);
}

static void the_smallest_budget_holds_with_huge_pages_everywhere(void **state) {
    (void)state;
    const char *machine = "MOCK_HUGE_PAGES=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1";
    const char *train = "train " IM2COL " --threads 8";
    int64_t budget =
        last_figure(run_on(machine, 3, formatted("%s --budget 1", train)), "smallest_budget_bytes");
    struct outcome run = run_on(machine, 0, formatted("%s --budget %" PRId64, train, budget));
    assert_in_range(last_figure(run, "process_peak_bytes"), 1, budget);
}

// Whether the heap gets one depends on where it happens to lie, so this looks at what it may get.
static void the_heap_never_asks_for_huge_pages(void **state) {
    (void)state;
    if (SANITIZED) // it has a heap of its own
        skip();
    scratch_text("tiny.net", "input 8x8x1\ndense 4\n");
    struct outcome heap = shell(
        "cd $SCRATCH && mkfifo lines && { GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $TENSORTALLY train "
        "tiny.net --data synthetic --steps 1000000000 --trace lines >/dev/null 2>&1 & } && "
        "{ head -c 1 >/dev/null; sed -n '/\\[heap]/,/VmFlags/p' /proc/$!/smaps; kill -9 $!; } "
        "<lines");
    assert_contains(heap.output, "VmFlags");
    assert_null(strstr(heap.output, " hg"));
    assert_null(strstr(heap.output, "Size:               2048 kB"));
}

// What a model that needs terabytes is told that it may have. A few MiB are the process's own.
static void check_available(const char *machine, int64_t expected) {
    scratch_text("vast.net", "input 1000x1000x3\ndense 1000000\ndense 10\n");
    struct outcome refusal = run_on(machine, 3, "train vast.net --data synthetic --json");
    assert_in_range(last_figure(refusal, "budget_bytes"), expected * MIB, (expected + 4) * MIB);
}

static void a_cgroup_leaves_its_limit_less_what_it_cannot_reclaim(void **state) {
    (void)state;
    check_available(MACHINE(GROUPS, "0::/\n", IN("memory.max"), mebibytes(200), IN("memory.high"),
                            "max\n", IN("memory.current"), mebibytes(150)),
                    50);
    check_available(MACHINE(GROUPS, "0::/a\n", IN("a/memory.max"), mebibytes(200),
                            IN("a/memory.high"), mebibytes(90)),
                    90);
    const char *parts = formatted("anon 1\nfile %sinactive_file %sactive_file %s", mebibytes(70),
                                  mebibytes(40), mebibytes(20));
    check_available(MACHINE(GROUPS, "0::/a/b\n", IN("a/b/memory.max"), mebibytes(150),
                            IN("a/memory.max"), mebibytes(200), IN("a/memory.current"),
                            mebibytes(190), IN("a/memory.stat"), parts),
                    70);
    check_available(MACHINE(GROUPS, "5:cpu:/\n4:blkio,memory:/docker/id\n0::/\n",
                            IN("memory/memory.limit_in_bytes"), mebibytes(200),
                            IN("memory/memory.usage_in_bytes"), mebibytes(180),
                            IN("memory/memory.stat"),
                            formatted("active_file 9\ntotal_active_file %s", mebibytes(60))),
                    80);
    run_on(MACHINE(GROUPS, "0::/\n", IN("memory.high"), mebibytes(99), IN("memory.current"),
                   mebibytes(120)),
           3, "train " IM2COL);
}

static void a_quota_of_time_lowers_the_cores(void **state) {
    (void)state;
    const char *all = run_on(MACHINE(GROUPS, "0::/\n"), 0, "--version").output;
    const char *const cases[][2] = {
        {MACHINE(GROUPS, "0::/\n", IN("cpu.max"), "max 100000\n"), all},
        {MACHINE(GROUPS, "0::/\n", IN("cpu.max"), "900000000 1000\n"), all},
        {MACHINE(GROUPS, "0::/a/b\n", IN("a/cpu.max"), "20000 50000\n"), "cores: 1\n"},
        {MACHINE(GROUPS, "2:cpu,cpuacct:/\n", IN("cpu/cpu.cfs_quota_us"), "-1\n",
                 IN("cpu/cpu.cfs_period_us"), "100000\n"),
         all},
        {MACHINE(GROUPS, "2:cpu,cpuacct:/\n", IN("cpu/cpu.cfs_quota_us"), "100000\n",
                 IN("cpu/cpu.cfs_period_us"), "100000\n"),
         "cores: 1\n"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_contains(run_on(cases[index][0], 0, "--version").output, cases[index][1]);
}

static void strict_overcommit_refuses_before_openblas_can_hang(void **state) {
    (void)state;
    const char *memory = "MemTotal: 4000000 kB\nMemAvailable: 3000000 kB\n"
                         "CommitLimit: 2000000 kB\nCommitted_AS: 1700000 kB\n";
    const char *strict =
        MACHINE("proc/sys/vm/overcommit_memory", "2\n", "proc/sys/vm/admin_reserve_kbytes",
                "8192\n", "proc/meminfo", memory);
    run_on(strict, 0, "train " IM2COL " --threads 1");
    struct outcome refusal = run_on(strict, 3, "train " IM2COL " --threads 4");
    assert_contains(refusal.errors, "overcommit");
    assert_non_null(strstr(refusal.output, "smallest_budget_bytes"));
    run_on(strict, 0, "plan " IM2COL " --threads 4 --budget 1GiB");
    // Other processes may take the rest after the plan is made.
    assert_contains(run_on("MOCK_NO_COMMIT=1", 3, "train " IM2COL).errors, "overcommit");
    run_on("MOCK_NO_COMMIT=1", 3, "train small.net --data synthetic --steps 1 --profile");
}

static void a_serial_openblas_multiplies_one_at_a_time(void **state) {
    (void)state;
    double losses[2];
    for (int serial = 0; serial < 2; serial++) {
        struct outcome run =
            run_on(serial ? "MOCK_SERIAL_BLAS=1" : "", 0, "train " IM2COL " --threads 4");
        losses[serial] = number_at(json_line(run.output, 1), "loss");
    }
    assert_true(losses[0] == losses[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_smallest_budget_holds_with_huge_pages_everywhere),
        cmocka_unit_test(the_heap_never_asks_for_huge_pages),
        cmocka_unit_test(a_cgroup_leaves_its_limit_less_what_it_cannot_reclaim),
        cmocka_unit_test(a_quota_of_time_lowers_the_cores),
        cmocka_unit_test(strict_overcommit_refuses_before_openblas_can_hang),
        cmocka_unit_test(a_serial_openblas_multiplies_one_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
