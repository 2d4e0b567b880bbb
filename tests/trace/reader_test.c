#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/test.h"
#include "trace/query/summary.h"

#define FIXTURES "tests/trace/fixtures/"
#define HEADER "{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":1}\n"
#define ALLOC "{\"event\":\"alloc\",\"id\":1,\"bytes\":100}\n"

static struct summary summary;
static struct trace_source source;

static tly_status try_path(const char *path) {
    summary_free(&summary);
    tly_status status = trace_read(path, summary_add, &summary, &source);
    assert_true(summary_finish(&summary, &source));
    return status;
}

static int64_t peak_of(const char *path) {
    if (try_path(path) != TLY_OK)
        fail_msg("%s", tly_error());
    return summary.ledger.marked_bytes;
}

static const char *made_by(const char *command) {
    assert_int_equal(shell("(%s) > $SCRATCH/made", command).status, 0);
    return scratch_path("made");
}

static void expect_refusal(const char *path, const char *message) {
    assert_int_equal(try_path(path), TLY_INVALID);
    assert_contains(tly_error(), path);
    assert_contains(tly_error(), message);
}

static void saving_a_file_another_way_changes_nothing(void **state) {
    (void)state;
    const char *const filters[] = {
        "cat",       "gzip", "sed 's/$/\\r/'", "sed '1s/^/\\xEF\\xBB\\xBF/'", "sed 's/^/\\n\\t/'",
        "head -c -1"};
    for (size_t i = 0; i < sizeof filters / sizeof *filters; i++) {
        assert_int_equal(peak_of(made_by(formatted("%s < " FIXTURES "story.jsonl", filters[i]))),
                         864);
        assert_int_equal(summary.frees, 7);
        assert_int_equal(source.cut_line, 0);
        assert_int_equal(peak_of(made_by(formatted("%s < " FIXTURES "tensorflow.log", filters[i]))),
                         1400);
        assert_int_equal(summary.frees, 4);
    }
}

static void a_minimal_trace_and_unknown_parts_are_read(void **state) {
    (void)state;
    assert_int_equal(
        peak_of(scratch_text("minimal", HEADER
                             "{\"event\":\"weather\",\"bytes\":\"rain\"}\n"
                             "{\"colour\":[{}],\"bytes\":60.0,\"id\":2,\"category\":\"new\",\"kept_"
                             "for\":null,\"shape\":[1,1,1,1,1,15],\"event\":\"alloc\"}\n" ALLOC
                             "{\"event\":\"op\",\"op\":\"x\",\"reads\":[1,\"y\",{\"id\":2}]}\n{"
                             "\"event\":\"free\",\"id\":1}\n")),
        160);
    assert_int_equal(summary.peak_by_category[CATEGORY_UNKNOWN], 160);
    assert_int_equal(summary.at_peak.tensors[0]->last_read.line, 5);
    assert_int_equal(summary.at_peak.tensors[1]->about.rank, -1);
    assert_int_equal(peak_of(made_by("grep -w -e alloc -e free " FIXTURES "story.jsonl")), 864);
}

static void a_trace_cut_anywhere_is_read_up_to_there(void **state) {
    (void)state;
    size_t size;
    const char *text = file_contents(FIXTURES "story.jsonl", &size);
    int64_t line = 2;
    for (size_t end = strlen(HEADER) + 1; end < size; line += text[end - 1] == '\n', end++) {
        if (end % 13 || text[end - 1] == '\n' || text[end] == '\n')
            continue;
        peak_of(scratch_bytes("cut", text, end));
        assert_int_equal(source.cut_line, line);
        assert_int_equal(source.events, line - 2);
    }
    assert_int_equal(peak_of(made_by("gzip < " FIXTURES "story.jsonl | head -c -40")), 864);
    assert_true(source.cut_line);
    assert_int_equal(peak_of(made_by("head -c -20 " FIXTURES "tensorflow.log")), 1400);
    assert_int_equal(source.cut_line, 12);
}

static void bad_files_name_the_line_and_the_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {HEADER "{\"event\":\n" ALLOC, ":2: not JSON"},
        {HEADER ALLOC "{\"event\":\"alloc\",\"id\":2}\n", ":3: this alloc event has no \"bytes\""},
        {HEADER "{\"event\":\"alloc\",\"id\":2,\"bytes\":\"9\"}\n",
         ":2: \"bytes\" must be a whole"},
        {HEADER "{\"event\":\"alloc\",\"id\":2,\"bytes\":-9}\n", ":2: a tensor's size is negative"},
        {HEADER ALLOC "{\"event\":\"alloc\",\"id\":2,\"bytes\":9223372036854775807}\n",
         ":3: the sizes add"},
        {HEADER "{\"event\":\"run\"}\r{\"event\":\"run\"}\r", ":2: more follows the event"},
        {HEADER "[1]\n", ":2: the line has no \"event\""},
        {"{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":2}\n",
         ":1: this trace is of version 2"},
        {"", "empty"},
        {"\xFF\xFE{", "UTF-16"},
        {"\x1F\x8B\x08\x01 this is not what gzip writes", "gzip"},
        {"{\"traceEvents\":[{\"name\":\"aten::add\"}]}", "profile_memory=True"},
        {"{\"traceEvents\":[\n{\"name\":", ":2: this PyTorch profile is cut"},
        {"{\"traceEvents\":[{\"name\":\"[memory]\",\"args\":{}}]}",
         "event 1 is a [memory] event without"},
        {"batch 8\ninput 8x8x1\n", "not a tensortally trace"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(scratch_text("bad", cases[i][0]), cases[i][1]);
    assert_true(source.unrecognised);
    expect_refusal(scratch_path("absent"), "No such file");
    expect_refusal("tests", "Is a directory");
}

static void files_past_the_limits_are_refused(void **state) {
    (void)state;
    expect_refusal("/dev/zero", ":1: the line is longer than the limit of 16 MiB");
    expect_refusal(made_by("printf '{\"traceEvents\":[\"'; head -c 40M /dev/zero | tr '\\0' a"),
                   "over the limit of 32 MiB");
    expect_refusal(made_by("printf '{\"traceEvents\":'; head -c 3000 /dev/zero | tr '\\0' '['"),
                   "deeper than the limit of 2,048");
}

static void tensorflow_pairs_by_allocator_and_id(void **state) {
    (void)state;
    assert_int_equal(peak_of(FIXTURES "tensorflow.log"), 320 + 1000 + 64 + 16);
    assert_int_equal(source.format, FORMAT_TENSORFLOW);
    assert_true(summary.complete);
    assert_int_equal(summary.ledger.live_count, 0);
    const struct tensor *product = summary.at_peak.tensors[1];
    assert_string_equal(product->about.name, "fc/MatMul");
    assert_string_equal(product->layer, "fc");
    assert_string_equal(product->about.dtype, "f32");
    assert_int_equal(product->about.rank, 2);
    assert_int_equal(product->about.shape[1], 10);
    assert_int_equal(product->freed.ns - product->made.ns, 1500000000); // across midnight
    assert_int_equal(summary.at_peak.tensors[0]->made.step, 4);
    assert_int_equal(peak_of(made_by("tr '\\n' '\\r' < " FIXTURES "tensorflow.log")), 1400);
    assert_int_equal(summary.ledger.last_ns, 2000000000);
}

static void tensorflow_times_come_from_any_form_of_stamp(void **state) {
    (void)state;
    static const char *const stamps[][2] = {
        {"2024-03-01 09:59:59.75: I log_memory.cc:34]", "2024-03-01 10:00:01.000: I a.cc:3]"},
        {"I0000 00:00:1700000000.500000 77 a.cc:3]", "v1.2 I0000 00:00:1700000001.75 a.cc:3]"}};
    const char *record = "__LOG_MEMORY__ MemoryLogTensorDeallocation { allocation_id: 1 }";
    for (size_t i = 0; i < sizeof stamps / sizeof *stamps; i++) {
        peak_of(scratch_text(
            "stamps", formatted("%s %s\n%s %s\n", stamps[i][0], record, stamps[i][1], record)));
        assert_int_equal(summary.ledger.last_ns, 1250000000);
    }
}

static void tensorflow_records_without_ids_stay_unpaired(void **state) {
    (void)state;
    assert_int_equal(peak_of(made_by("sed 's/allocation_id: 17//' " FIXTURES "tensorflow.log")),
                     80);
    assert_false(summary.complete);
    assert_int_equal(summary.unpaired_allocations, 2);
    assert_int_equal(summary.unpaired_frees, 2);
    assert_int_equal(summary.unpaired_bytes, 1320);
    peak_of(made_by("sed '2s/handle.*//' " FIXTURES "tensorflow.log"));
    assert_int_equal(source.damaged_lines, 1);
    assert_false(summary.complete);
}

static void pytorch_adds_up_to_the_profilers_totals(void **state) {
    (void)state;
    json_t *root = json_load_file(made_by("gunzip < " FIXTURES "profile.json.gz"), 0, NULL), *event;
    int64_t largest = 0, last = 0;
    size_t i;
    json_array_foreach(json_object_get(root, "traceEvents"), i, event) {
        json_t *total = json_object_get(json_object_get(event, "args"), "Total Allocated");
        last = total ? json_integer_value(total) : last;
        largest = last > largest ? last : largest;
    }
    json_decref(root);
    assert_int_equal(peak_of(FIXTURES "profile.json.gz"), largest);
    assert_int_equal(summary.ledger.live_bytes, last);
    int64_t stand_in_bytes = 0;
    for (i = 0; i < summary.at_peak.count; i++)
        if (!strcmp(summary.at_peak.tensors[i]->about.name, STAND_IN_NAME))
            stand_in_bytes += summary.at_peak.tensors[i]->about.bytes;
    assert_int_equal(stand_in_bytes, 5000 * sizeof(float));
    assert_int_equal(summary.growth.steps, 2);
}

#define MEMORY(ts, address, bytes, total)                                                       \
    "{\"name\":\"[memory]\",\"ph\":\"i\",\"ts\":" #ts ",\"tid\":1,\"args\":{\"Addr\":" #address \
    ",\"Bytes\":" #bytes ",\"Total Allocated\":" #total ",\"Device Type\":1,\"Device Id\":0}}"

static void pytorch_events_are_sorted_and_given_their_operator(void **state) {
    (void)state;
    assert_int_equal(
        peak_of(scratch_text("profile",
                             "[" MEMORY(30, 8, 50, 150) "," MEMORY(12.5, 8, 400, 500) "," MEMORY(
                                 5, 4, -900, 100) ","
                                                  "{\"name\":\"aten::empty\",\"ph\":\"X\",\"cat\":"
                                                  "\"cpu_op\",\"tid\":1,\"ts\":12,\"dur\":1},"
                                                  "{\"name\":\"autograd::engine::evaluate_function:"
                                                  " MmBackward0\",\"ph\":\"X\",\"cat\":\"cpu_op\","
                                                  "\"tid\":1,\"ts\":10,\"dur\":9}]")),
        500);
    assert_string_equal(summary.ledger.mark.op, "MmBackward0");
    assert_int_equal(summary.ledger.mark.phase, PHASE_BACKWARD);
    assert_int_equal(summary.ledger.mark.ns, 7500);
    assert_string_equal(map_key_of(map_first(&summary.devices)), "cuda:0");
    assert_int_equal(summary.ledger.live_bytes, 150);
}

static void a_profiles_host_memory_is_not_added_to_its_gpus(void **state) {
    (void)state;
    const char *host = "{\"name\":\"[memory]\",\"ts\":1,\"args\":{\"Addr\":8,\"Bytes\":7000,"
                       "\"Total Allocated\":7000,\"Device Type\":0,\"Device Id\":-1}}";
    const char *profile = formatted("[%s,%s]", host, MEMORY(2, 8, 50, 50));
    assert_int_equal(peak_of(scratch_text("profile", profile)), 50);
    const struct device_use *cpu = map_find(&summary.devices, text_key("cpu:0"));
    assert_int_equal(cpu->peak_bytes, 7000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saving_a_file_another_way_changes_nothing),
        cmocka_unit_test(a_minimal_trace_and_unknown_parts_are_read),
        cmocka_unit_test(a_trace_cut_anywhere_is_read_up_to_there),
        cmocka_unit_test(bad_files_name_the_line_and_the_cause),
        cmocka_unit_test(files_past_the_limits_are_refused),
        cmocka_unit_test(tensorflow_pairs_by_allocator_and_id),
        cmocka_unit_test(tensorflow_times_come_from_any_form_of_stamp),
        cmocka_unit_test(tensorflow_records_without_ids_stay_unpaired),
        cmocka_unit_test(pytorch_adds_up_to_the_profilers_totals),
        cmocka_unit_test(pytorch_events_are_sorted_and_given_their_operator),
        cmocka_unit_test(a_profiles_host_memory_is_not_added_to_its_gpus),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    summary_free(&summary);
    return failures;
}
