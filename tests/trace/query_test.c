// The streaming queries against loops over plain arrays, on seeded random traces.
#include <malloc.h>
#include <stdlib.h>

#include "tests/support/test.h"
#include "trace/advice/advice.h"
#include "trace/query/query.h"
#include "trace/query/summary.h"

enum { EVENTS = 400, IDS = 60, SEEDS = 200 };

static struct event event_at(int64_t line, enum event_kind kind, int64_t id, int64_t bytes,
                             int64_t offset) {
    return (struct event){.kind = kind,
                          .line = line,
                          .ns = line,
                          .step = 1,
                          .op = "op",
                          .phase = PHASE_FORWARD,
                          .tensor = {.id = id,
                                     .name = "t",
                                     .dtype = "",
                                     .device = "cpu:0",
                                     .bytes = bytes,
                                     .offset = offset}};
}

static const char *write_trace(const struct event *events, size_t count) {
    const char *path = scratch_path("trace");
    FILE *file = fopen(path, "w");
    struct trace_writer *writer = trace_writer_create(fileno(file), SYNTAX_NATIVE);
    for (size_t i = 0; i < count; i++)
        trace_write(writer, &events[i]);
    assert_int_equal(trace_writer_destroy(writer), 0);
    fclose(file);
    return path;
}

static json_t *result_of(trace_query_function *run, struct trace_query_options options,
                         const char *path) {
    struct trace_query query = {options, &path, .notes = stderr};
    run(&query);
    assert_non_null(query.result);
    return query.result;
}

static int64_t figure(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

// Tensor i is alive on lines [made[i], freed[i]).
struct history {
    struct event events[EVENTS];
    int64_t made[EVENTS], freed[EVENTS], bytes[EVENTS];
    int tensors;
};

static void draw_history(struct history *history, uint64_t seed) {
    history->tensors = 0;
    for (int line = 1; line <= EVENTS; line++) {
        int64_t id = draw_integer(&seed, 0, history->tensors);
        if (id < history->tensors && history->freed[id] > EVENTS) {
            history->freed[id] = line;
            history->events[line - 1] = event_at(line, EVENT_FREE, id, 0, -1);
            continue;
        }
        id = history->tensors++;
        history->made[id] = line;
        history->freed[id] = EVENTS + 1;
        history->bytes[id] = draw_integer(&seed, 0, 1000);
        history->events[line - 1] = event_at(line, EVENT_ALLOC, id, history->bytes[id], -1);
    }
}

static int64_t live_on(const struct history *history, int64_t line, size_t *count) {
    int64_t bytes = 0;
    *count = 0;
    for (int i = 0; i < history->tensors; i++)
        if (history->made[i] <= line && line < history->freed[i])
            bytes += history->bytes[i], ++*count;
    return bytes;
}

static void the_peak_and_its_tensors_match_a_replay(void **state) {
    (void)state;
    static struct history history;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        draw_history(&history, seed);
        struct summary summary = {0};
        int64_t peak = 0, peak_line = 0;
        size_t count;
        for (int line = 1; line <= EVENTS; line++) {
            assert_true(summary_add(&summary, &history.events[line - 1]));
            int64_t bytes = live_on(&history, line, &count);
            if (bytes > peak)
                peak = bytes, peak_line = line;
        }
        assert_true(summary_finish(&summary, &(struct trace_source){0}));
        assert_int_equal(summary.ledger.marked_bytes, peak);
        assert_int_equal(summary.ledger.mark.line, peak_line);
        live_on(&history, peak_line, &count);
        assert_int_equal(summary.at_peak.count, count);
        for (size_t i = 0; i < count; i++)
            assert_in_range(peak_line, history.made[summary.at_peak.tensors[i]->about.id],
                            history.freed[summary.at_peak.tensors[i]->about.id] - 1);
        summary_free(&summary);
    }
}

static int descending(const void *left, const void *right) {
    return (int)(*(const int64_t *)right - *(const int64_t *)left);
}

static void top_matches_a_sort(void **state) {
    (void)state;
    static struct history history;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        draw_history(&history, seed);
        bool by_lifetime = seed % 2;
        struct trace_query_options options = {
            .ranking = by_lifetime ? "lifetime" : "bytes", .each = true, .limit = 7};
        json_t *result = result_of(query_top, options, write_trace(history.events, EVENTS));
        const json_t *rows = json_object_get(result, "tensors");
        int64_t scores[EVENTS];
        for (int i = 0; i < history.tensors; i++) {
            int64_t end = history.freed[i] > EVENTS ? EVENTS : history.freed[i];
            scores[i] = history.bytes[i] * (by_lifetime ? end - history.made[i] : 1);
        }
        qsort(scores, (size_t)history.tensors, sizeof *scores, descending);
        assert_int_equal(json_array_size(rows), 7);
        for (size_t i = 0; i < 7; i++) {
            const json_t *row = json_array_get(rows, i);
            assert_int_equal(figure(row, "bytes") * (by_lifetime ? figure(row, "lifetime_ns") : 1),
                             scores[i]);
        }
        json_decref(result);
    }
}

enum {
    FAULT_LEAK,
    FAULT_DOUBLE_FREE,
    FAULT_UNKNOWN_ID,
    FAULT_OVERLAP,
    FAULT_REUSED_ID,
    FAULT_KINDS
};
static const char *const fault_keys[] = {"leak", "double_free", "unknown_id", "overlap",
                                         "reused_id"};

struct slot {
    bool seen, live, placed;
    int64_t start, end;
};

static void expect_faults(struct slot *slots, const struct event *event, int64_t *counts) {
    struct slot *slot = &slots[event->tensor.id];
    if (event->kind == EVENT_FREE) {
        counts[slot->seen ? FAULT_DOUBLE_FREE : FAULT_UNKNOWN_ID] += !slot->live;
        counts[FAULT_LEAK] -= slot->live;
        slot->live = slot->placed = false;
        return;
    }
    counts[FAULT_REUSED_ID] += slot->seen;
    if (slot->live)
        return;
    int64_t start = event->tensor.offset, end = start + event->tensor.bytes;
    bool overlaps = false;
    for (int i = 0; i < IDS; i++)
        overlaps |= slots[i].placed && slots[i].start < end && start < slots[i].end;
    *slot = (struct slot){true, true, !overlaps, start, end};
    counts[FAULT_OVERLAP] += overlaps;
    counts[FAULT_LEAK]++;
}

static void check_counts_every_fault(void **state) {
    (void)state;
    static struct event events[EVENTS];
    for (uint64_t round = 1; round <= SEEDS; round++) {
        uint64_t seed = round;
        struct slot slots[IDS] = {0};
        int64_t counts[FAULT_KINDS] = {0};
        for (int line = 1; line <= EVENTS; line++) {
            enum event_kind kind = draw_integer(&seed, 0, 1) ? EVENT_ALLOC : EVENT_FREE;
            int64_t id = draw_integer(&seed, 0, IDS - 1), bytes = draw_integer(&seed, 1, 8);
            events[line - 1] = event_at(line, kind, id, bytes, draw_integer(&seed, 0, 300));
            expect_faults(slots, &events[line - 1], counts);
        }
        json_t *result = result_of(query_check, (struct trace_query_options){.limit = 5},
                                   write_trace(events, EVENTS));
        for (int kind = 0; kind < FAULT_KINDS; kind++)
            assert_int_equal(figure(json_object_get(result, "counts"), fault_keys[kind]),
                             counts[kind]);
        json_decref(result);
    }
}

// Each step frees a scratch tensor, and leaks one if its bit is set.
static bool grows(unsigned leaks, int64_t steps) {
    struct summary summary = {0};
    for (int64_t step = 1; step <= steps; step++) {
        struct event events[] = {
            event_at(1, EVENT_ALLOC, 2 * step, 500, -1),
            event_at(1, EVENT_ALLOC, 2 * step + 1, leaks >> (step - 1) & 1, -1),
            event_at(1, EVENT_FREE, 2 * step, 0, -1)};
        for (int i = 0; i < 3; i++) {
            events[i].step = step;
            assert_true(summary_add(&summary, &events[i]));
        }
    }
    assert_true(summary_finish(&summary, &(struct trace_source){0}));
    bool answer = summary.growth.grows;
    summary_free(&summary);
    return answer;
}

static void growth_is_told_from_a_one_off(void **state) {
    (void)state;
    assert_false(grows(0x00, 8));
    assert_false(grows(0x01, 8));
    assert_false(grows(0x08, 8));
    assert_true(grows(0xFF, 8));
    assert_true(grows(0x88, 8));
    assert_true(grows(0x03, 2));
    assert_false(grows(0x01, 1));
}

// Called each time that a query prints a note, which it does just after it has read the file.
static ssize_t measure_heap(void *bytes, const char *text, size_t size) {
    (void)text;
    *(size_t *)bytes = mallinfo2().uordblks;
    return (ssize_t)size;
}

static size_t heap_after_reading(trace_query_function *run, int64_t lines) {
    struct event *events = calloc((size_t)lines + 1, sizeof *events);
    for (int64_t line = 0; line < lines; line++)
        events[line + 1] =
            event_at(line + 1, line % 2 ? EVENT_FREE : EVENT_ALLOC, line / 2, line, 0);
    events[0] = (struct event){.kind = EVENT_RUN}; // left open, to draw a note
    const char *path = write_trace(events, (size_t)lines + 1);
    free(events);
    size_t bytes = SIZE_MAX;
    FILE *notes = fopencookie(&bytes, "w", (cookie_io_functions_t){.write = measure_heap});
    setbuf(notes, NULL);
    struct trace_query query = {{.ranking = "bytes", .limit = 5}, &path, .notes = notes};
    assert_status(run(&query), run == query_check ? TLY_FAILED : TLY_OK); // for the open run
    json_decref(query.result);
    fclose(notes);
    assert_int_not_equal(bytes, SIZE_MAX);
    return bytes;
}

static void memory_does_not_follow_the_length(void **state) {
    (void)state;
    trace_query_function *const queries[] = {query_summary, query_top, query_check};
    for (int i = 0; i < 3; i++) {
        size_t early = heap_after_reading(queries[i], 1000);
        assert_in_range(heap_after_reading(queries[i], 50000), 0, early + 16384);
    }
}

// A weight, and an activation in each step, of which one early on is the largest.
static void advice_keeps_only_the_excerpt_with_the_peak(void **state) {
    (void)state;
    struct summary summary = {.started = true, .stopped = true};
    struct trace_timeline timeline = {0};
    for (int64_t line = 0; line < 700000; line++) {
        int64_t step = (line + 1) / 2, bytes = !step ? 1000 : step == 150000 ? 6000 : 10;
        struct event event =
            event_at(line + 1, line % 2 || !line ? EVENT_ALLOC : EVENT_FREE, step, bytes, -1);
        event.step = step;
        event.tensor.category = step ? CATEGORY_ACTIVATION : CATEGORY_WEIGHT;
        assert_true(summary_add(&summary, &event) &&
                    timeline_add(&timeline, &summary.ledger, &event));
    }
    assert_in_range(timeline.open.spans.count + timeline.kept.spans.count, 1, 210000);
    assert_true(summary_finish(&summary, &(struct trace_source){0}));
    json_t *advice = json_advice(&timeline, &summary, 0);
    assert_int_equal(
        figure(json_array_get(json_object_get(advice, "changes"), 0), "tensor_peak_bytes"), 4000);
    json_decref(advice);
    timeline_free(&timeline);
    summary_free(&summary);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_peak_and_its_tensors_match_a_replay),
        cmocka_unit_test(top_matches_a_sort),
        cmocka_unit_test(check_counts_every_fault),
        cmocka_unit_test(growth_is_told_from_a_one_off),
        cmocka_unit_test(memory_does_not_follow_the_length),
        cmocka_unit_test(advice_keeps_only_the_excerpt_with_the_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
