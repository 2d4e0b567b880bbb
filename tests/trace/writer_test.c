
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/test.h"
#include "trace/query/summary.h"

static int descriptor;

static struct trace_writer *begin(const char *name, enum trace_syntax syntax) {
    descriptor = open(scratch_path(name), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    struct trace_writer *writer = trace_writer_create(descriptor, syntax);
    assert_non_null(writer);
    return writer;
}

static void finish(struct trace_writer *writer) {
    assert_int_equal(trace_writer_destroy(writer), 0);
    close(descriptor);
}

static struct event tensor_event(enum event_kind kind, int64_t id, const char *name,
                                 int64_t bytes) {
    return (struct event){.kind = kind,
                          .op = "conv1",
                          .phase = PHASE_FORWARD,
                          .step = 1,
                          .ns = 5,
                          .tensor = {.id = id,
                                     .name = name,
                                     .dtype = "f32",
                                     .device = "cpu:0",
                                     .shape = {bytes / 4},
                                     .rank = 1,
                                     .bytes = bytes,
                                     .offset = 64,
                                     .category = CATEGORY_ACTIVATION}};
}

static void write_tensor(struct trace_writer *writer, enum event_kind kind, int64_t id,
                         const char *name, int64_t bytes) {
    struct event event = tensor_event(kind, id, name, bytes);
    trace_write(writer, &event);
}

static struct summary summarise(const char *name) {
    struct summary summary = {0};
    struct trace_source source;
    assert_int_equal(trace_read(scratch_path(name), summary_add, &summary, &source), TLY_OK);
    assert_true(summary_finish(&summary, &source));
    return summary;
}

static void lines_have_the_published_keys(void **state) {
    (void)state;
    struct trace_writer *writer = begin("keys", SYNTAX_NATIVE);
    struct event event = tensor_event(EVENT_ALLOC, 7, "conv1", 40);
    event.tensor.kept_for = "maxpool1";
    trace_write(writer, &event);
    event.kind = EVENT_FREE;
    event.session = 2;
    trace_write(writer, &event);
    finish(writer);
    assert_string_equal(file_contents(scratch_path("keys"), NULL),
                        "{\"event\":\"header\",\"format\":\"tensortally-trace\",\"version\":1}\n"
                        "{\"event\":\"alloc\",\"id\":7,\"name\":\"conv1\",\"shape\":[10],\"dtype\":"
                        "\"f32\",\"bytes\":40,"
                        "\"category\":\"activation\",\"op\":\"conv1\",\"phase\":\"forward\","
                        "\"step\":1,\"device\":\"cpu:0\","
                        "\"offset\":64,\"kept_for\":\"maxpool1\",\"ns\":5}\n"
                        "{\"event\":\"free\",\"id\":7,\"name\":\"conv1\",\"op\":\"conv1\","
                        "\"phase\":\"forward\",\"step\":1,"
                        "\"device\":\"cpu:0\",\"session\":2,\"ns\":5}\n");
}

// Jansson is the judge of what is UTF-8: such a name comes back whole, and any other still parses.
static void any_bytes_in_a_name_stay_json(void **state) {
    (void)state;
    enum { NAMES = 3000 };
    static const unsigned char bytes[] = {'a',  '"',  '\\', '\n', 1,    0x7F, 0x80, 0x9F, 0xA0,
                                          0xBF, 0xC0, 0xC3, 0xE0, 0xED, 0xF0, 0xF4, 0xFF};
    static char names[NAMES][6];
    uint64_t seed = 1;
    struct trace_writer *writer = begin("names", SYNTAX_NATIVE);
    for (int i = 0; i < NAMES; i++) {
        for (int64_t at = draw_integer(&seed, 0, 4); at >= 0; at--)
            names[i][at] = (char)bytes[draw_integer(&seed, 0, sizeof bytes - 1)];
        write_tensor(writer, EVENT_ALLOC, i, names[i], 4);
    }
    finish(writer);
    const char *line = file_contents(scratch_path("names"), NULL);
    for (int i = 0; i < NAMES; i++) {
        line = strchr(line, '\n') + 1;
        json_t *object = json_loadb(line, strcspn(line, "\n"), 0, NULL),
               *valid = json_string(names[i]);
        assert_non_null(object);
        const char *name = json_string_value(json_object_get(object, "name"));
        if (valid)
            assert_string_equal(name, names[i]);
        else
            assert_contains(name, "\xEF\xBF\xBD");
        json_decref(object);
        json_decref(valid);
    }
}

static void a_name_longer_than_the_buffer_is_whole(void **state) {
    (void)state;
    static char name[50000];
    memset(name, 'n', sizeof name - 1);
    struct trace_writer *writer = begin("long", SYNTAX_NATIVE);
    write_tensor(writer, EVENT_ALLOC, 1, name, 4);
    finish(writer);
    struct summary summary = summarise("long");
    assert_string_equal(summary.at_peak.tensors[0]->about.name, name);
    summary_free(&summary);
}

static void losses_ignore_the_locale(void **state) {
    (void)state;
    scratch_text(
        "comma.source",
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n");
    shell("localedef -c -i $SCRATCH/comma.source $SCRATCH/comma");
    setenv("LOCPATH", scratch_path(""), 1);
    if (!setlocale(LC_NUMERIC, "comma"))
        skip();
    assert_string_equal(formatted("%.1f", 0.5), "0,5");
    struct trace_writer *writer = begin("losses", SYNTAX_NATIVE);
    const double losses[] = {2.25, -1.5e-7, NAN};
    for (int i = 0; i < 3; i++)
        trace_write(writer,
                    &(struct event){.kind = EVENT_STEP, .step = i, .usage = {.loss = losses[i]}});
    finish(writer);
    setlocale(LC_NUMERIC, "C");
    const char *text = file_contents(scratch_path("losses"), NULL);
    assert_contains(text, "\"loss\":2.25,");
    assert_contains(text, "\"loss\":-1.5e-07,");
    assert_contains(text, "\"step\":2,\"in_use_bytes\"");
}

static void a_killed_process_leaves_its_running_operation(void **state) {
    (void)state;
    pid_t child = fork();
    if (!child) {
        struct trace_writer *writer = begin("killed", SYNTAX_NATIVE);
        trace_write(writer, &(struct event){.kind = EVENT_RUN, .step = 1});
        write_tensor(writer, EVENT_ALLOC, 1, "conv1", 400);
        trace_write(writer, &(struct event){.kind = EVENT_OP, .op = "conv1", .step = 1});
        raise(SIGKILL);
    }
    int status;
    waitpid(child, &status, 0);
    assert_true(WIFSIGNALED(status));
    struct summary summary = summarise("killed");
    assert_int_equal(summary.ledger.live_bytes, 400);
    assert_int_equal(summary.open_runs, 1);
    assert_string_equal(summary.last_op.op, "conv1");
    summary_free(&summary);
}

static void a_full_disk_is_reported(void **state) {
    (void)state;
    int full = open("/dev/full", O_WRONLY);
    struct trace_writer *writer = trace_writer_create(full, SYNTAX_NATIVE);
    write_tensor(writer, EVENT_ALLOC, 1, "conv1", 4);
    assert_int_equal(trace_writer_flush(writer), ENOSPC);
    assert_int_equal(trace_writer_destroy(writer), ENOSPC);
    close(full);
}

enum { THREADS = 4, TENSORS_A_THREAD = 500 };

static void *write_many(void *writer) {
    static _Atomic int64_t last_id;
    for (int i = 0; i < TENSORS_A_THREAD; i++)
        write_tensor(writer, EVENT_ALLOC, ++last_id, "conv1", 4);
    return NULL;
}

static void threads_share_a_writer(void **state) {
    (void)state;
    struct trace_writer *writer = begin("threads", SYNTAX_NATIVE);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, write_many, writer), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    finish(writer);
    struct summary summary = summarise("threads");
    assert_int_equal(summary.ledger.live_count, THREADS * TENSORS_A_THREAD);
    summary_free(&summary);
}

static void the_memory_log_imports_to_the_same_peak(void **state) {
    (void)state;
    const char *awkward = "a \"b\" }\n\\ \xC3\xA9";
    struct trace_writer *writer = begin("log", SYNTAX_TENSORFLOW);
    trace_write(writer, &(struct event){.kind = EVENT_RUN, .step = 1, .plan = {.mode = "train"}});
    write_tensor(writer, EVENT_ALLOC, 1, awkward, 400);
    write_tensor(writer, EVENT_ALLOC, 2, "conv1.workspace", 80);
    write_tensor(writer, EVENT_FREE, 2, "conv1.workspace", 0);
    write_tensor(writer, EVENT_ALLOC, 3, "empty", 0);
    write_tensor(writer, EVENT_FREE, 3, "empty", 0);
    write_tensor(writer, EVENT_FREE, 1, awkward, 0);
    finish(writer);
    const char *text = file_contents(scratch_path("log"), NULL);
    assert_contains(text, "__LOG_MEMORY__ MemoryLogStep { step_id: 1 handle: \"train\" }\n");
    assert_contains(
        text,
        "tensor { dtype: DT_FLOAT shape { dim { size: 100 } } allocation_description { "
        "requested_bytes: 400 allocated_bytes: 400 allocator_name: \"cpu:0\" allocation_id: 1 ");
    assert_contains(text, "MemoryLogTensorOutput { step_id: 1 kernel_name: \"empty\"");
    assert_contains(
        text, "MemoryLogRawAllocation { step_id: 1 operation: \"conv1.workspace\" num_bytes: 80 ");
    assert_contains(
        text,
        "MemoryLogRawDeallocation { step_id: 1 operation: \"conv1.workspace\" allocation_id: 2 ");
    assert_contains(text,
                    "MemoryLogTensorDeallocation { allocation_id: 1 allocator_name: \"cpu:0\" }\n");

    struct summary summary = summarise("log");
    assert_true(summary.complete);
    assert_int_equal(summary.ledger.marked_bytes, 480);
    assert_int_equal(summary.peak_by_category[CATEGORY_WORKSPACE], 80);
    assert_int_equal(summary.ledger.live_count, 0);
    assert_string_equal(summary.at_peak.tensors[0]->about.name, awkward);
    summary_free(&summary);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_have_the_published_keys),
        cmocka_unit_test(any_bytes_in_a_name_stay_json),
        cmocka_unit_test(a_name_longer_than_the_buffer_is_whole),
        cmocka_unit_test(losses_ignore_the_locale),
        cmocka_unit_test(a_killed_process_leaves_its_running_operation),
        cmocka_unit_test(a_full_disk_is_reported),
        cmocka_unit_test(threads_share_a_writer),
        cmocka_unit_test(the_memory_log_imports_to_the_same_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
