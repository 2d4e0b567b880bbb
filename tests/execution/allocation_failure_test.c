// Fails the Nth allocation, for every N. The call that meets it must return a status, work when it
// is tried again, and leave the same checkpoint, no block, no mapping and no open file.
#include "tests/support/test.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "execution/session.h"

// ---- The linker sends the library's calls here: see allocation_failure.mk ----

static struct {
    bool watching, failed;
    int64_t countdown;
    const void *blocks[1 << 14];
    int block_count;
} heap;

static bool must_fail(void) {
    if (!heap.watching || heap.countdown-- != 0)
        return false;
    errno = ENOMEM;
    return heap.failed = true;
}

static void *remember(void *block) {
    if (heap.watching && block && block != MAP_FAILED) {
        assert_true(heap.block_count < (int)COUNT_OF(heap.blocks));
        heap.blocks[heap.block_count++] = block;
    }
    return block;
}

static void forget(const void *block) {
    for (int i = heap.block_count - 1; i >= 0; i--) {
        if (heap.blocks[i] == block) {
            heap.blocks[i] = heap.blocks[--heap.block_count];
            return;
        }
    }
}

static void *moved(const void *block, void *successor) {
    if (successor && successor != MAP_FAILED)
        forget(block);
    return remember(successor);
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, parameters, result) \
    type __real_##name parameters;           \
    type __wrap_##name parameters {          \
        return result;                       \
    }
WRAP(void *, malloc, (size_t size), must_fail() ? NULL : remember(__real_malloc(size)))
WRAP(void *, calloc, (size_t count, size_t size),
     must_fail() ? NULL : remember(__real_calloc(count, size)))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size),
     must_fail() ? NULL : remember(__real_aligned_alloc(alignment, size)))
WRAP(void *, realloc, (void *block, size_t size),
     must_fail() ? NULL : moved(block, __real_realloc(block, size)))
WRAP(void *, reallocarray, (void *block, size_t count, size_t size),
     must_fail() ? NULL : moved(block, __real_reallocarray(block, count, size)))
WRAP(char *, strdup, (const char *text), must_fail() ? NULL : remember(__real_strdup(text)))
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     must_fail() ? MAP_FAILED : moved(at, __real_mmap(at, size, access, flags, file, offset)))
WRAP(void *, mremap, (void *block, size_t old_size, size_t size, int flags),
     must_fail() ? MAP_FAILED : moved(block, __real_mremap(block, old_size, size, flags)))
WRAP(int, munmap, (void *block, size_t size), (forget(block), __real_munmap(block, size)))
WRAP(FILE *, fopen, (const char *path, const char *mode),
     must_fail() ? NULL : __real_fopen(path, mode))
WRAP(FILE *, fdopen, (int file, const char *mode), must_fail() ? NULL : __real_fdopen(file, mode))
WRAP(FILE *, open_memstream, (char **bytes, size_t *size),
     must_fail() ? NULL : __real_open_memstream(bytes, size))
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*work)(void *), void *argument),
     must_fail() ? EAGAIN : __real_pthread_create(thread, attributes, work, argument))
WRAP(int, fsync, (int file), file < 0) // thousands of saves need not wait for the disk

void __real_free(void *block);
void __wrap_free(void *block) {
    forget(block);
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

// ---- A whole life of a graph and a session ----

struct scenario {
    const char *model, *checkpoint, *options[4][2];
    bool traced, fitted;
    int64_t refusals;
};

#define ATTEMPT(call)                                                            \
    do {                                                                         \
        bool failed_before = heap.failed;                                        \
        tly_status status = (call);                                              \
        if (status != TLY_OK && heap.failed && !failed_before && *tly_error()) { \
            scenario->refusals++;                                                \
            status = (call);                                                     \
        }                                                                        \
        assert_ok(status);                                                       \
    } while (0)

static void train(struct scenario *scenario, tly_session *session, tly_node loss) {
    enum { ROWS = 8 };
    static uint8_t pixels[ROWS * 16 * 16 * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(i * i / 7);
    tly_feed feeds[] = {{0, TLY_U8, ROWS, pixels, NULL},
                        {loss, TLY_I32, ROWS, (int32_t[ROWS]){0, 1, 2, 1, 0, 2}, NULL}};
    float output[ROWS * 3];
    tly_fetch losses = {loss, output, NULL}, logits = {loss - 1, output, NULL};
    ATTEMPT(tly_session_plan(session, TLY_TRAIN, feeds, 2, &losses, 1));
    assert_int_equal(session_plan(session)->fitted, scenario->fitted);
    ATTEMPT(tly_session_run(session, TLY_TRAIN, feeds, 2, &losses, 1));
    ATTEMPT(tly_session_run(session, TLY_INFER, feeds, 1, &logits, 1));
}

static void live(struct scenario *scenario, const char *model, const char *checkpoint,
                 const char *trace) {
    tly_graph *graph;
    ATTEMPT(tly_graph_load(model, &graph));
    tly_node loss = tly_graph_node_count(graph) - 1;
    ATTEMPT(tly_graph_add(graph, "argmax", NULL, NULL));
    int sessions = scenario->fitted ? 1 : 2; // fitting a budget is slow, and the others resume
    for (int resumed = 0; resumed < sessions; resumed++) {
        tly_session *session;
        ATTEMPT(tly_session_open(graph, &session));
        for (int i = 0; scenario->options[i][0]; i++)
            ATTEMPT(tly_session_set(session, scenario->options[i][0], scenario->options[i][1]));
        if (scenario->traced)
            ATTEMPT(tly_session_set(session, "trace", trace));
        if (resumed)
            ATTEMPT(tly_session_load(session, checkpoint, "resume=yes"));
        train(scenario, session, loss);
        ATTEMPT(tly_session_save(session, checkpoint));
        assert_ok(tly_session_close(session));
    }
    tly_graph_free(graph);
}

static int count_open_files(void) {
    int count = 0;
    for (int file = 0; file < 64; file++)
        count += fcntl(file, F_GETFD) != -1;
    return count;
}

static void fail_each_allocation(void **state) {
    struct scenario *scenario = *state;
    const char *model =
        scratch_text(strchr(scenario->model, '[') ? "model.cfg" : "model.net", scenario->model);
    const char *checkpoint = scratch_path(scenario->checkpoint), *trace = scratch_path("trace");
    live(scenario, model, checkpoint, trace);
    size_t size, expected_size;
    const char *expected = file_contents(checkpoint, &expected_size);
    int open_files = count_open_files();

    int64_t allocation = 0;
    do {
        heap.countdown = allocation++;
        heap.failed = false;
        heap.watching = true;
        live(scenario, model, checkpoint, trace);
        heap.watching = false;
        assert_int_equal(heap.block_count, 0);
        assert_int_equal(count_open_files(), open_files);
        const char *bytes = file_contents(checkpoint, &size);
        assert_int_equal(size, expected_size);
        assert_memory_equal(bytes, expected, size);
    } while (heap.failed);
    print_message("%lld allocations, %lld refusals\n", (long long)allocation - 1,
                  (long long)scenario->refusals);
    assert_true(scenario->refusals > 20);
    assert_string_equal(shell("find $SCRATCH -name '*.draft'").output, "");
}

static int stop_watching(void **state) {
    (void)state;
    heap.watching = false;
    heap.block_count = 0;
    return 0;
}

int main(void) {
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    static struct scenario towers = {
        "batch 8\noptimizer momentum\ninput 16x16x3\nconv 3 pad=1 bias=no\nbatchnorm name=a\n"
        "add from=a,input\nmaxpool device=cpu:1\ndropout\ndense 3 bias=no\n",
        "towers.safetensors",
        {{"devices", "2"}, {"threads", "2"}, {"metadata.note", "kept"}},
        .traced = true};
    static struct scenario budget = {
        "batch 8\noptimizer sgd\ninput 16x16x3\nconv 8 size=1\nrelu\nconv 8 size=1\nrelu\n"
        "avgpool global\ndense 3\n",
        "budget.safetensors", .options = {{"budget", "100KiB"}, {"threads", "1"}}, .fitted = true};
    static struct scenario darknet = {
        "[net]\nbatch=8\nwidth=16\nheight=16\nchannels=3\nmomentum=0\n[convolutional]\nfilters=3\n"
        "batch_normalize=1\nactivation=leaky\n[avgpool]\n[softmax]\n",
        "darknet.weights", .options = {{"policy", "keep-all"}, {"threads", "2"}}};
    const struct CMUnitTest tests[] = {
        {"towers_with_a_trace", fail_each_allocation, NULL, stop_watching, &towers},
        {"a_budget", fail_each_allocation, NULL, stop_watching, &budget},
        {"darknet_files", fail_each_allocation, NULL, stop_watching, &darknet},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
