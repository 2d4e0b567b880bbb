#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/test.h"

#define TRACE "$TENSORTALLY trace "
#define STORY "tests/trace/fixtures/story.jsonl"
#define LOG "tests/trace/fixtures/tensorflow.log"

static const char *output_of(const char *command) {
    struct outcome outcome = shell("%s", command);
    if (outcome.status)
        fail_msg("%s: %s", command, outcome.errors);
    return outcome.output;
}

// The value at a path such as "tensors/0/name", as compact JSON.
static const char *pick(const char *text, const char *path) {
    json_t *root = json_loads(text, 0, NULL), *value = root;
    while (*path) {
        int length = (int)strcspn(path, "/");
        const char *key = formatted("%.*s", length, path);
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
        path += length + (path[length] == '/');
    }
    char *dump = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    const char *result = formatted("%s", dump ? dump : "absent");
    free(dump);
    json_decref(root);
    return result;
}

#define assert_json(text, path, expected) assert_string_equal(pick(text, path), expected)

static void expect_failure(const char *command, int status, const char *message) {
    struct outcome outcome = shell("%s", command);
    assert_int_equal(outcome.status, status);
    assert_contains(outcome.errors, message);
}

static void summary_gives_the_peak_and_its_parts(void **state) {
    (void)state;
    const char *json = output_of("gzip < " STORY " | " TRACE "summary - --json");
    assert_json(json, "tensor_peak_bytes", "864");
    assert_json(json, "allocations", "7");
    assert_json(json, "frees", "7");
    assert_json(json, "live_at_end_bytes", "0");
    assert_json(json, "peak/op", "\"dense1\"");
    assert_json(json, "peak_by_category/activation", "592");
    assert_json(json, "peak_by_layer/block.conv", "144");
    assert_json(json, "peak_by_device/cpu:0", "864");
    assert_contains(output_of(TRACE "summary " STORY), "dense1's forward step (step 1,");
}

static void a_killed_trace_says_where_it_stopped(void **state) {
    (void)state;
    struct outcome outcome = shell("head -12 " STORY " | head -c -30 | " TRACE "summary - --json");
    assert_int_equal(outcome.status, 0);
    assert_contains(outcome.errors, "-:12: the last line is cut short");
    assert_json(outcome.output, "stopped_in/op", "\"dense1\"");
    assert_json(outcome.output, "live_at_end_bytes", "864");
}

static void an_incomplete_log_has_no_peak(void **state) {
    (void)state;
    output_of("sed 's/allocation_id: 17//' " LOG " > $SCRATCH/2.log; " TRACE
              "import $SCRATCH/2.log -o $SCRATCH/2.jsonl");
    const char *const files[] = {"2.log", "2.jsonl"};
    for (int i = 0; i < 2; i++) {
        struct outcome outcome = shell(TRACE "summary $SCRATCH/%s --json", files[i]);
        assert_contains(outcome.errors, "2 of 4 allocations and 2 of 4 frees could be paired");
        assert_json(outcome.output, "tensor_peak_bytes", "null");
        assert_json(outcome.output, "paired/tensor_peak_bytes", "80");
    }
    assert_contains(output_of(TRACE "summary $SCRATCH/2.log"), "unknown: the log is incomplete");
    assert_json(output_of(TRACE "top $SCRATCH/2.log --json"), "tensors/0/bytes", "1000");
    assert_json(output_of(TRACE "diff " LOG " $SCRATCH/2.log --json"), "tensor_peak_bytes",
                "{\"a\":1400,\"b\":null,\"change\":null}");
    assert_contains(output_of(TRACE "why $SCRATCH/2.log fc/MatMul"), "gives it no id");
}

#define EVENT(kind, rest) "{\"event\":\"" kind "\"," rest "}\n"
#define ALLOC(id, bytes, rest) EVENT("alloc", "\"id\":" #id ",\"bytes\":" #bytes "," rest)
#define ON(device) "\"device\":\"" device "\""
#define IN(layer, line) "\"step\":1,\"layer\":\"" layer "\",\"source\":\"a.py:" #line "\""

static const char *summary_of(const char *events, const char *options) {
    scratch_text(
        "events",
        formatted(EVENT("header", "\"format\":\"tensortally-trace\",\"version\":1") "%s", events));
    return output_of(formatted(TRACE "summary $SCRATCH/events %s", options));
}

static void assert_begins(const char *text, const char *beginning) {
    assert_string_equal(formatted("%.*s", (int)strlen(beginning), text), beginning);
}

static void the_peak_is_summed_by_line_and_repeated_blocks_are_folded(void **state) {
    (void)state;
    const char *events =
        ALLOC(1, 10, IN("blocks.0.mlp.fc", 3)) ALLOC(2, 20, IN("blocks.11.mlp.fc", 3))
            ALLOC(3, 40, IN("blocks.0.attn", 7)) ALLOC(4, 5, "\"name\":\"x\"");
    const char *json = summary_of(events, "--json");
    assert_json(json, "peak_by_line", "{\"a.py:7\":40,\"a.py:3\":30,\"(unknown)\":5}");
    assert_json(json, "peak_by_block/0", "{\"name\":\"blocks.0.attn\",\"bytes\":40}");
    assert_json(json, "peak_by_block/1", "{\"name\":\"blocks.*.mlp.fc\",\"bytes\":30,\"times\":2}");
    assert_contains(summary_of(events, ""), "blocks.*.mlp.fc, 2 times");
    assert_json(
        summary_of(ALLOC(1, 1, IN("layer_0.fc1", 1)) ALLOC(2, 1, IN("layer_1.fc1", 1)), "--json"),
        "peak_by_block/0/name", "\"layer_*.fc1\"");
    assert_json(summary_of(events, "--json --depth 2"), "peak_by_layer",
                "{\"blocks.0\":50,\"blocks.11\":20,\"x\":5}");
}

static void devices_are_kept_apart(void **state) {
    (void)state;
    const char *events = ALLOC(1, 900, ON("cpu:0")) ALLOC(2, 30, ON("cuda:0"))
        ALLOC(3, 20, ON("cuda:1")) ALLOC(4, 20, ON("cuda:1")) EVENT("free", "\"id\":3")
            ALLOC(5, 5, ON("cuda:0")) EVENT("pool", ON("cuda:1") ",\"reserved_bytes\":64")
                EVENT("pool", ON("cuda:1") ",\"reserved_bytes\":32")
                    EVENT("pool", ON("cuda:0") ",\"reserved_bytes\":99");
    const char *json = summary_of(events, "--json");
    assert_json(json, "device", "\"cuda:1\"");
    assert_json(json, "tensor_peak_bytes", "40");
    assert_json(json, "live_at_end_bytes", "20");
    assert_json(json, "reserved_bytes", "32");
    assert_json(json, "peak_reserved_bytes", "64");
    assert_json(json, "device_peaks", "{\"cpu:0\":900,\"cuda:0\":35,\"cuda:1\":40}");
    assert_json(output_of(TRACE "live $SCRATCH/events --json"), "count", "2");
    assert_json(summary_of(events, "--json --device cuda:0"), "tensor_peak_bytes", "35");
    assert_json(summary_of(events, "--json --device cpu"), "tensor_peak_bytes", "900");
    expect_failure(TRACE "live $SCRATCH/events --device cuda", 2, "no tensor on the device 'cuda'");
}

static void fragmentation_is_named_only_where_it_is_the_cause(void **state) {
    (void)state;
    const char *format =
        ALLOC(1, 600, ON("cuda:0")) EVENT("pool", ON("cuda:0") ",\"reserved_bytes\":1000")
            EVENT("refused", ON("cuda:0") ",\"name\":\"mm\",\"bytes\":%d,\"device_free_bytes\":50");
    const char *text = summary_of(formatted(format, 300), "");
    assert_begins(text, "Out of memory: mm was refused 300 B with 600 B in use on cuda:0");
    assert_contains(text, "Fragmentation is the cause: the allocator held 400 B unused");
    assert_json(summary_of(formatted(format, 500), "--json"), "fragmented_bytes", "null");
}

static void a_recording_tells_of_compiling_resident_memory_and_a_kill(void **state) {
    (void)state;
    const char *events = EVENT("start", "\"resident_bytes\":500,\"peak_resident_bytes\":600")
        EVENT("module", "\"name\":\"encoder\",\"compiled\":true") ALLOC(1, 100, "\"step\":0")
            ALLOC(2, 200, IN("a", 1))
                EVENT("pool", ON("cpu:0") ",\"resident_bytes\":650,\"peak_resident_bytes\":750");
    assert_begins(summary_of(events, ""), "encoder was compiled");
    const char *json = summary_of(events, "--json");
    assert_json(json, "killed", "true");
    assert_json(json, "tensor_peak_bytes", "300");
    assert_json(json, "resident_bytes", "750");
    assert_json(json, "resident_before_bytes", "400");
    assert_json(json, "resident_other_bytes", "50");
    expect_failure(TRACE "check $SCRATCH/events", 1, "events: 1 unfinished run\n");
    assert_json(summary_of(formatted("%s" EVENT("stop", "\"step\":1"), events), "--json"), "killed",
                "false");
    output_of(TRACE "check $SCRATCH/events");
}

static void live_answers_for_any_point(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "864"},           {"--step 0", "144"},      {"--op relu1 --phase forward", "352"},
        {"--op relu1", "432"}, {"--op maxpool1", "784"}, {"--phase recompute", "608"},
        {"--time 4us", "352"}, {"--time 3999", "864"},   {"--time 0", "0"},
        {"--time 1s", "0"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_json(shell(TRACE "live " STORY " --json %s", cases[i][0]).output, "live_bytes",
                    cases[i][1]);
    assert_contains(output_of(TRACE "live " STORY), "2x4x4x4");
    expect_failure(TRACE "live " STORY " --step 9", 2, "no event in step 9");
    expect_failure(TRACE "live " STORY " --time soon", 2, "'soon'");
}

static void top_ranks_and_filters(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"", "\"maxpool1\""},
                                           {"--by lifetime", "\"block.conv.weight\""},
                                           {"--category gradient", "\"dense1.grad\""},
                                           {"--name '*.grad'", "\"dense1.grad\""},
                                           {"--layer block.conv", "\"block.conv.weight\""},
                                           {"--phase load", "\"input\""},
                                           {"--step 0", "\"block.conv.weight\""},
                                           {"--device cpu:1", "absent"},
                                           {"--min-size 1KiB", "absent"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_json(shell(TRACE "top " STORY " --json %s", cases[i][0]).output, "tensors/0/name",
                    cases[i][1]);
    assert_json(output_of(TRACE "top " STORY " --json"), "tensors/2/bytes", "144");
    assert_json(output_of(TRACE "top " STORY " --json --each"), "tensors/2/bytes", "256");
}

static void why_covers_every_kind_of_life(void **state) {
    (void)state;
    const char *json = output_of(TRACE "why " STORY " maxpool1 --json");
    assert_json(json, "lives/0/last_read/phase", "\"forward\"");
    assert_json(json, "lives/0/fused_layers", "\"block.conv, maxpool1\"");
    assert_json(json, "lives/1/made/phase", "\"recompute\"");
    assert_json(json, "lives/1/times", "2");
    assert_contains(pick(json, "lives/1/why"),
                    "dense1's backward step needs its input to compute the weight gradient");
    assert_json(output_of(TRACE "why " STORY " dense1 --json"), "lives/0/overwritten_by",
                "\"relu1\"");
    assert_contains(output_of(TRACE "why relu1 " STORY), "takes over the buffer of dense1");
    assert_contains(output_of(TRACE "why " STORY " block.conv"), "never stored");
    assert_contains(output_of(TRACE "why " STORY " block.conv.grad"), "never stored");
    assert_contains(output_of(TRACE "why " STORY " block.conv.weight --step 1"), "the whole run");
    assert_contains(output_of("grep -w -e alloc -e free " STORY " | " TRACE "why - input"),
                    "block.conv's backward step needs it");
    expect_failure(TRACE "why " STORY " maxpol1", 2, "did you mean 'maxpool1'?");
    expect_failure(TRACE "why " STORY " argmax1", 2, "is a layer, but");
    expect_failure(TRACE "why " STORY " relu1 --step 2", 2, "other steps do");
}

static void why_names_every_backward_step_that_needs_a_tensor(void **state) {
    (void)state;
    scratch_text("two.net", "batch 2\ninput 8x8x1\nconv 2\nrelu\nconv 2\ndense 3\n");
    output_of("cd $SCRATCH; $TENSORTALLY plan two.net --policy last-use --trace two");
    const char *json = output_of(TRACE "why $SCRATCH/two relu1 --json");
    assert_json(json, "why",
                "\"conv2's backward step needs its input to compute the weight gradient, and "
                "relu1's backward step needs its output to see which values were positive\"");
    assert_json(json, "lives/0/needed_by/0/op", "\"conv2\"");
    assert_json(json, "lives/0/needed_by/1/op", "\"relu1\"");
    assert_json(json, "lives/0/needed_by/2", "absent");
    assert_json(output_of(TRACE "why $SCRATCH/two conv1 --json"), "lives/0/needed_by", "[]");
}

static void log_lists_allocations_and_frees_in_order(void **state) {
    (void)state;
    assert_string_equal(output_of(TRACE "log " STORY " --json | jq -jc '[.events[].live_bytes]'"),
                        "[144,272,784,864,352,432,352,608,352,608,352,272,144,0]");
    assert_string_equal(
        output_of(TRACE "log " STORY " --step 1 | sed -n '3p;5p' | tr -s ' '"),
        " 1 alloc maxpool1 512 B 784 B 2x4x4x4 activation block.conv's forward step\n"
        " 1 free maxpool1 512 B 352 B 2x4x4x4 activation after dense1's forward step\n");
    expect_failure(TRACE "log " STORY " --step 7", 2, "no allocation or free in that step");
}

// The trace never ends, so only the closed pipe can stop the command.
static void output_into_a_closed_pipe_ends_quietly(void **state) {
    (void)state;
    static const char *const commands[] = {"log", "log --json", "import", "export",
                                           "export --format csv"};
    scratch_text("pair", ALLOC(1, 4, ON("cpu:0")) "{\"event\":\"free\",\"id\":1}");
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct outcome outcome =
            shell("cd $SCRATCH; yes \"$(cat pair)\" 2>/dev/null | { timeout 60 " TRACE
                  "%s -; echo $? >status; } | head -c 1; exit $(cat status)",
                  commands[i]);
        assert_string_equal(outcome.errors, "");
        assert_int_equal(outcome.status, 128 + SIGPIPE);
    }
}

static void diff_puts_the_largest_change_first(void **state) {
    (void)state;
    const char *json =
        output_of("sed 's/\"bytes\":128/\"bytes\":28/; 14s/\"bytes\":80/\"bytes\":90/' " STORY
                  " | " TRACE "diff " STORY " - --json");
    assert_json(json, "tensor_peak_bytes/change", "-100");
    assert_json(json, "tensors/0/name", "\"input\"");
    assert_json(json, "tensors/1/bytes", "{\"a\":80,\"b\":90,\"change\":10}");
    assert_json(json, "tensors/2", "absent");
    assert_contains(output_of(TRACE "diff " STORY " " STORY), "No tensor changed");
}

static void check_names_the_lines(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"12d; s/\"offset\":320,//", "-:8: leak: maxpool1"},
        {"12p", "-:13: double free: id 3 was already freed on line 12"},
        {"12{p;s/\"id\":3/\"id\":99/}", "-:13: unknown id: id 99"},
        {"s/\"offset\":832/\"offset\":831/", "-:10: overlap: dense1"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct outcome outcome = shell("sed '%s' " STORY " | " TRACE "check -", cases[i][0]);
        assert_int_equal(outcome.status, 1);
        assert_contains(outcome.output, cases[i][1]);
    }
    assert_json(output_of(TRACE "check " STORY " --json"), "ok", "true");
    output_of("sed '10s/\"cpu:0\",\"offset\":832/\"cpu:1\",\"offset\":0/' " STORY " | " TRACE
              "check -");
    output_of("sed '10s/\"offset\":832/\"offset\":0,\"session\":2/' " STORY " | " TRACE "check -");
    expect_failure("sed '$p' " LOG " | " TRACE "check -", 1, "1 unknown id");
}

static void export_writes_slices_and_counters(void **state) {
    (void)state;
    const char *json = output_of(TRACE "export " STORY);
    assert_json(json, "traceEvents/5/ph", "\"X\"");
    assert_json(json, "traceEvents/5/name", "\"block.conv\"");
    assert_contains(json, "\"ts\":2.100,\"dur\":0.900");
    assert_json(json, "traceEvents/6/ph", "\"C\"");
    assert_json(json, "traceEvents/6/args/activation", "592");
}

static void names_stay_text(void **state) {
    (void)state;
    scratch_text("names", "{\"event\":\"alloc\",\"id\":1,\"bytes\":4,\"name\":\"=1+\\\"a\\\","
                          "\\u001b[2J\",\"op\":\" @x\"}\n");
    output_of(TRACE "export $SCRATCH/names -o $SCRATCH/names.CSV");
    const char *csv = file_contents(scratch_path("names.CSV"), NULL);
    assert_contains(csv, "\n1,\"'=1+\"\"a\"\",\033[2J\",");
    assert_contains(csv, ",\"' @x\",");
    const char *const commands[] = {"summary", "live", "top", "check"};
    for (int i = 0; i < 4; i++) {
        const char *output = shell(TRACE "%s $SCRATCH/names", commands[i]).output;
        assert_contains(output, "[2J");
        assert_null(strchr(output, '\033'));
    }
}

static void converting_never_loses_a_file(void **state) {
    (void)state;
    const char *kept = scratch_text("kept", "precious");
    expect_failure(TRACE "import Makefile -o $SCRATCH/kept --overwrite", 2,
                   "not a tensortally trace");
    expect_failure(TRACE "export $SCRATCH/kept -o $SCRATCH/./kept --overwrite", 2, "is an input");
    assert_string_equal(file_contents(kept, NULL), "precious");
    expect_failure(TRACE "export " STORY " > /dev/full", 1, "No space left");
    expect_failure(TRACE "import " LOG " -o /dev/full", 1, "No space left");
}

static void real_runs_add_up_in_both_syntaxes(void **state) {
    (void)state;
    scratch_text("small.net",
                 "batch 4\ninput 12x12x1\nconv 4\nmaxpool\nrelu\ndense 8\nrelu\ndense 3\n");
    const char *const options[] = {"--policy keep-all", "--policy last-use", "--policy lean",
                                   "--devices 2"};
    const char *const names[] = {"conv1", "conv1.grad", "relu2", "dense1.grad", "dense2.weight"};
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        const char *run = output_of(formatted(
            "cd $SCRATCH; TENSORTALLY_LOG=memory $TENSORTALLY train small.net --data synthetic "
            "--steps 3 --json --trace run %s 2> log | tail -1",
            options[i]));
        const char *peak = pick(run, "tensor_peak_bytes"),
                   *json = output_of(TRACE "summary $SCRATCH/run --json");
        assert_json(json, "tensor_peak_bytes", peak);
        assert_json(json, "steps", "3");
        assert_json(json, "growth/grows", "false");
        assert_json(output_of(TRACE "summary $SCRATCH/log --json"), "tensor_peak_bytes", peak);
        output_of(TRACE "check $SCRATCH/run && " TRACE "check $SCRATCH/log");
        for (size_t name = 0; name < sizeof names / sizeof *names; name++)
            assert_contains(output_of(formatted(TRACE "why $SCRATCH/run %s", names[name])),
                            "made by");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(summary_gives_the_peak_and_its_parts),
        cmocka_unit_test(a_killed_trace_says_where_it_stopped),
        cmocka_unit_test(an_incomplete_log_has_no_peak),
        cmocka_unit_test(the_peak_is_summed_by_line_and_repeated_blocks_are_folded),
        cmocka_unit_test(devices_are_kept_apart),
        cmocka_unit_test(fragmentation_is_named_only_where_it_is_the_cause),
        cmocka_unit_test(a_recording_tells_of_compiling_resident_memory_and_a_kill),
        cmocka_unit_test(live_answers_for_any_point),
        cmocka_unit_test(top_ranks_and_filters),
        cmocka_unit_test(why_covers_every_kind_of_life),
        cmocka_unit_test(why_names_every_backward_step_that_needs_a_tensor),
        cmocka_unit_test(log_lists_allocations_and_frees_in_order),
        cmocka_unit_test(output_into_a_closed_pipe_ends_quietly),
        cmocka_unit_test(diff_puts_the_largest_change_first),
        cmocka_unit_test(check_names_the_lines),
        cmocka_unit_test(export_writes_slices_and_counters),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(converting_never_loses_a_file),
        cmocka_unit_test(real_runs_add_up_in_both_syntaxes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
