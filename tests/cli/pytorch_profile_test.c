// PyTorch's profiles, written here as its profiler writes them: each kind of event apart.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/test.h"

#define BACKWARD "autograd::engine::evaluate_function: "
#define MIB (INT64_C(1) << 20)

static struct {
    FILE *file, *changes; // spans go straight into the file, and changes of memory after them
    char *text;
    size_t size;
    int64_t total;
} out;

static void begin(void) {
    out.file = fopen(scratch_path("profile"), "w");
    out.changes = open_memstream(&out.text, &out.size);
    out.total = 0;
    fputs("{\"schemaVersion\":1,\"traceEvents\":[\n", out.file);
}

static void end(void) {
    fclose(out.changes);
    fprintf(out.file, "%s{}]}", out.text);
    fclose(out.file);
    free(out.text);
}

static void span_on(int thread, const char *category, const char *name, int at, int length,
                    const char *arguments) {
    fprintf(out.file,
            "{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"tid\":%d,\"ts\":%d,\"dur\":%d,"
            "\"args\":{%s}},\n",
            category, name, thread, at, length, arguments);
}

static void call(const char *name, int at, int number) {
    span_on(1, "cpu_op", name, at, 8, formatted("\"Sequence number\":%d", number));
}

// An address of 0 is left out.
static void memory_event(const char *name, int at, int64_t address, int64_t bytes) {
    fprintf(out.changes, "{\"name\":\"%s\",\"tid\":1,\"ts\":%d,\"args\":{\"Bytes\":%lld", name, at,
            (long long)bytes);
    if (address)
        fprintf(out.changes, ",\"Addr\":%lld,\"Total Allocated\":%lld", (long long)address,
                (long long)out.total);
    fputs("}},\n", out.changes);
}

static void change(int at, int64_t address, int64_t bytes) {
    out.total += bytes;
    memory_event("[memory]", at, address, bytes);
}

enum { CLOSURE = 1, LEAK = 2 };

// Linear(8, 16) on four rows, a loss, and momentum. The weights are older than the profile.
static void train(int steps, int flags) {
    enum {
        OUTPUT = 1000,
        SCRATCH = 2000,
        GRADIENT = 3000,
        WEIGHT_GRADIENT = 4000,
        SLOT = 5000,
        KEPT = 6000
    };
    begin();
    for (int step = 0, at = 0; step < steps; step++, at += 200) {
        span_on(1, "user_annotation", "Optimizer.step#SGD.step", flags & CLOSURE ? at : at + 80,
                flags & CLOSURE ? 100 : 20, "");
        span_on(1, "user_annotation", "Optimizer.zero_grad#SGD.zero_grad", at + 1, 4, "");
        if (step)
            change(at + 2, WEIGHT_GRADIENT, -512);
        span_on(1, "python_function", "nn.Module: Linear_0", at + 9, 10, "");
        call("aten::linear", at + 10, 2 * step);
        span_on(
            1, "cpu_op", "aten::addmm", at + 11, 6,
            "\"Input Dims\":[[16],[4,8],[8,16]],\"Input type\":[\"float\",\"float\",\"float\"]");
        change(at + 12, OUTPUT, 256);
        change(at + 13, SCRATCH, 64);
        change(at + 14, SCRATCH, -64);
        span_on(1, "user_annotation", "criterion", at + 29, 10, "");
        call("aten::mse_loss", at + 30, 2 * step + 1);
        call(BACKWARD "MseLossBackward0", at + 40, 2 * step + 1);
        change(at + 41, GRADIENT, 256);
        change(at + 42, OUTPUT, -256);
        call(BACKWARD "AddmmBackward0", at + 50, 2 * step);
        change(at + 51, WEIGHT_GRADIENT, 512);
        change(at + 52, GRADIENT, -256);
        call("aten::clone", at + 85, -1);
        if (!step)
            change(at + 86, SLOT, 512);
        if (flags & LEAK) {
            call("aten::relu", at + 120, -1);
            change(at + 121, KEPT + 100 * step, 100);
        }
    }
    end();
}

static const char *answer(const char *command, const char *filter) {
    struct outcome outcome =
        shell("cd $SCRATCH && $TENSORTALLY trace %s --json | jq -jc '%s'", command, filter);
    assert_int_equal(outcome.status, 0);
    return outcome.output;
}

#define TENSORS "[.tensors[] | [.name, .category, .made.phase, .bytes]] | sort"

static void tensors_get_layers_categories_and_phases(void **state) {
    (void)state;
    for (int flags = 0; flags <= CLOSURE; flags++) {
        train(3, flags);
        assert_string_equal(answer("top profile", TENSORS),
                            "[[\"(optimizer state)\",\"optimizer\",\"update\",512],"
                            "[\"Linear_0\",\"activation\",\"forward\",256],"
                            "[\"Linear_0.grad\",\"gradient\",\"backward\",256],"
                            "[\"Linear_0.weight_gradient\",\"weight_gradient\",\"backward\",512],"
                            "[\"Linear_0.workspace\",\"workspace\",\"forward\",64]]");
        assert_string_equal(
            answer("why profile Linear_0", ".lives[0].buffer | [.shape, .kept_for]"),
            "[[4,16],\"criterion\"]");
        assert_string_equal(
            answer("summary profile", "[.steps, .growth.grows, .tensor_peak_bytes]"),
            "[3,false,1280]");
        assert_contains(answer("summary profile", ".notes"), "before profiling: 512 bytes");
        assert_string_equal(answer("check profile", ".ok"), "true");
    }
}

static void operators_names_answer_also_after_importing(void **state) {
    (void)state;
    train(2, 0);
    assert_string_equal(answer("import profile -o imported", ".complete"), "true");
    for (const char *const *file = (const char *[]){"profile", "imported", NULL}; *file; file++) {
        assert_string_equal(
            answer(formatted("why %s aten::clone", *file), ".lives[0].buffer.bytes"), "512");
        assert_string_equal(answer(formatted("live %s --op aten::linear", *file), ".at.op"),
                            "Linear_0");
        assert_string_equal(answer(formatted("top %s --name 'Mse*'", *file), ".tensors[].name"),
                            "Linear_0.grad");
        assert_string_equal(answer(formatted("check %s", *file), ".ok"), "true");
    }
}

static void what_earlier_steps_leave_behind_is_a_leak(void **state) {
    (void)state;
    train(5, LEAK);
    assert_string_equal(answer("summary profile",
                               "[.steps, .growth.grows, .growth.last_bytes - .growth.first_bytes]"),
                        "[5,true,400]");
    assert_string_equal(answer("check profile", "[.faults[].message[:10]] | unique"),
                        "[\"aten::relu\"]");
}

static void a_refusal_is_the_headline(void **state) {
    (void)state;
    begin();
    change(1, 64, 6 * MIB);
    call("aten::linear", 10, 0);
    memory_event("[OutOfMemory]", 11, 0, 64 * MIB);
    end();
    assert_contains(shell("$TENSORTALLY trace summary $SCRATCH/profile | head -1").output,
                    "aten::linear was refused 64.0 MiB with 6.00 MiB in use");
}

static void the_profilers_total_shows_a_missed_free(void **state) {
    (void)state;
    begin();
    change(1, -8 * MIB, 4 * MIB); // some devices' addresses have the top bit set
    change(2, -4 * MIB, MIB);
    out.total -= 4 * MIB;
    change(3, -3 * MIB, 3 * MIB);
    change(4, -3 * MIB, -3 * MIB);
    change(5, -4 * MIB, -MIB);
    end();
    assert_string_equal(
        answer("summary profile", "[.tensor_peak_bytes / 1048576, .live_at_end_bytes]"), "[5,0]");
}

// More events than are sorted in memory, out of order, and without addresses.
static void a_long_profile_has_the_peak_of_a_running_sum(void **state) {
    (void)state;
    enum { TENSORS_MADE = 280000, LONGEST_LIFE = 50 };
    static int64_t changes[2 * (TENSORS_MADE + LONGEST_LIFE)];
    begin();
    for (int frees = 0; frees <= 1; frees++) {
        uint64_t seed = 1;
        for (int made = 0; made < TENSORS_MADE; made++) {
            int64_t bytes = draw_integer(&seed, 1, 999) * (frees ? -1 : 1);
            int at = 2 * made + frees * (2 * (int)draw_integer(&seed, 0, LONGEST_LIFE - 1) + 1);
            change(at, 0, bytes);
            changes[at] += bytes;
        }
    }
    end();
    int64_t total = 0, peak = 0;
    for (size_t at = 0; at < sizeof changes / sizeof *changes; at++) {
        total += changes[at];
        peak = total > peak ? total : peak;
    }
    assert_string_equal(
        answer("summary profile",
               "[.tensor_peak_bytes, .frees, (.notes[0] | test(\"no addresses\"))]"),
        formatted("[%lld,%d,true]", (long long)peak, TENSORS_MADE));
    struct outcome outcome =
        shell("TMPDIR=$SCRATCH/absent $TENSORTALLY trace summary $SCRATCH/profile");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "cannot make a temporary file in");
}

static void exported_slices_nest_though_threads_overlap(void **state) {
    (void)state;
    begin();
    uint64_t seed = 1;
    for (int thread = 1; thread <= 40; thread++)
        span_on(thread, "cpu_op", "aten::mm", (int)draw_integer(&seed, 0, 60), 40, "");
    change(1, 64, 8);
    end();
    struct outcome outcome = shell("$TENSORTALLY trace export $SCRATCH/profile | jq -jc "
                                   "'[.traceEvents[] | select(.ph == \"X\")] | "
                                   "[length, (group_by(.tid) | all(. as $s | all(range(1; length); "
                                   "$s[. - 1].ts + $s[. - 1].dur <= $s[.].ts)))]'");
    assert_string_equal(outcome.output, "[40,true]");
}

static void known_kinds_of_bad_file_get_advice(void **state) {
    (void)state;
    for (const char *const *name = (const char *[]){"<\"a\">", "C:\\Users", "caf\xE9.py", NULL};
         *name; name++) {
        begin();
        span_on(1, "python_function", *name, 0, 1, "");
        end();
        assert_contains(shell("$TENSORTALLY trace summary $SCRATCH/profile").errors,
                        ":2: PyTorch wrote a Python file's");
    }
    scratch_text("dump", "Epoch 1\nW bfc_allocator.cc:9] Allocator (GPU_0_bfc) ran out of memory "
                         "trying to allocate 2MiB\n");
    struct outcome outcome = shell("$TENSORTALLY trace summary $SCRATCH/dump");
    assert_contains(outcome.errors, ":2: this is TensorFlow's out-of-memory dump");
    assert_contains(outcome.errors, "TF_CPP_VMODULE=log_memory=2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_get_layers_categories_and_phases),
        cmocka_unit_test(operators_names_answer_also_after_importing),
        cmocka_unit_test(what_earlier_steps_leave_behind_is_a_leak),
        cmocka_unit_test(a_refusal_is_the_headline),
        cmocka_unit_test(the_profilers_total_shows_a_missed_free),
        cmocka_unit_test(a_long_profile_has_the_peak_of_a_running_sum),
        cmocka_unit_test(exported_slices_nest_though_threads_overlap),
        cmocka_unit_test(known_kinds_of_bad_file_get_advice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
